"""Judges two results: thresholds, intervals, causes and peers."""
