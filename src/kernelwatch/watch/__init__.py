"""The gate, run again on each save of the working tree."""
