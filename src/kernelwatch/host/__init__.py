"""Runs benchmark cases in fresh processes and returns their evidence."""
