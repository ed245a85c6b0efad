"""Measures one commit for the history, for `asv run` and `catch-up` alike."""
