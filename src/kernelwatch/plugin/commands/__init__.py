"""The parts of asv's commands that kernelwatch replaces."""
