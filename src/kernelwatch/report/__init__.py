"""Turns verdicts into text, Markdown and JSON."""
