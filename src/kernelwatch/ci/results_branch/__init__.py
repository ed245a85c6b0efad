"""Keeps the results on a git branch."""
