"""Verdicts, change points and causes: pure functions over numbers. Never imports torch."""
