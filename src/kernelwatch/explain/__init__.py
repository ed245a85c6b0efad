"""Shows what changed in the kernels of one case between two sides."""
