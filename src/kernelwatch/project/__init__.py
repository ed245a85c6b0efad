"""An asv project as kernelwatch needs it: its commits, environments and suite."""
