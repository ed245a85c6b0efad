"""Runs inside benchmark processes, which may have nothing but asv_runner installed."""
