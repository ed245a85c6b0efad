"""LLM kernels in Triton, CUDA C++ and PyTorch. The names in `__all__` are the whole interface."""

from llm_kernels._overlap import set_launch_overlap
from llm_kernels._patch import patch
from llm_kernels.fp8 import explain_fp8_gemm, fp8_gemm, quantize_rowwise
from llm_kernels.fp8._module import FP8Linear
from llm_kernels.grpo import fused_linear_grpo_loss, grpo_loss
from llm_kernels.norm_quantize import rms_norm_quantize
from llm_kernels.rmsnorm import fused_add_rms_norm, rms_norm
from llm_kernels.rmsnorm._module import RMSNorm

__all__ = [
    "FP8Linear",
    "RMSNorm",
    "explain_fp8_gemm",
    "fp8_gemm",
    "fused_add_rms_norm",
    "fused_linear_grpo_loss",
    "grpo_loss",
    "patch",
    "quantize_rowwise",
    "rms_norm",
    "rms_norm_quantize",
    "set_launch_overlap",
]
