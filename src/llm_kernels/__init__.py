"""LLM kernels in Triton, CUDA C++ and PyTorch. The names in `__all__` are the whole interface."""

from llm_kernels.grpo import fused_linear_grpo_loss, grpo_loss
from llm_kernels.rmsnorm import fused_add_rms_norm, rms_norm

__all__ = ["fused_add_rms_norm", "fused_linear_grpo_loss", "grpo_loss", "rms_norm"]
