"""The formats of `kernelwatch export`."""
