"""Finds what a call produces, and makes sure that the calls that were timed produce it too."""
