"""Reads and safely writes asv results and their evidence. Never imports torch."""
