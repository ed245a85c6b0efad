"""Finds the commits at which cases got worse, by the gate's verdicts."""
