"""Runs git, and reads commits and trees with it."""
