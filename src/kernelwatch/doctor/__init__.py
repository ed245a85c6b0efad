"""The checks behind `kernelwatch doctor`."""
