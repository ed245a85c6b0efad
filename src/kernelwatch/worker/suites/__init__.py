"""Loads benchmarks and describes them."""
