"""Keeps GitHub's issues in step with the history's regressions."""
