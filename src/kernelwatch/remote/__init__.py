"""Runs a command on another machine, through any program that connects its standard streams."""
