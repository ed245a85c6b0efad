"""Measures the commits that have no result yet."""
