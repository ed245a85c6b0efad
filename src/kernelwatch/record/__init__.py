"""`kernelwatch record`: from one run of a program to a benchmark file."""
