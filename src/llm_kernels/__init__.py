"""LLM kernels in Triton, CUDA C++ and PyTorch. The names in `__all__` are the whole interface."""

from llm_kernels.fp8 import explain_fp8_gemm, fp8_gemm, quantize_rowwise
from llm_kernels.grpo import fused_linear_grpo_loss, grpo_loss
from llm_kernels.rmsnorm import fused_add_rms_norm, rms_norm

__all__ = [
    "explain_fp8_gemm",
    "fp8_gemm",
    "fused_add_rms_norm",
    "fused_linear_grpo_loss",
    "grpo_loss",
    "quantize_rowwise",
    "rms_norm",
]
