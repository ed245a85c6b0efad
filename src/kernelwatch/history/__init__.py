"""Judges many results: steps, their attribution, and the states of regressions."""
