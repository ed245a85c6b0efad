"""Finds the steps in one series of numbers."""
