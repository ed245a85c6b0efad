"""The parts of `python -m llm_kernels.fp8.tune`."""
