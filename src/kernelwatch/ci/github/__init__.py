"""Talks to GitHub."""
