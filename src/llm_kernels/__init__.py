"""LLM kernels in Triton, CUDA C++ and PyTorch. The names in `__all__` are the whole interface."""

from llm_kernels.rmsnorm import fused_add_rms_norm, rms_norm

__all__ = ["fused_add_rms_norm", "rms_norm"]
