"""Sets another git repository up for kernelwatch."""
