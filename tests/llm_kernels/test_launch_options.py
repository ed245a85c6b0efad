"""Every Triton launch asks for fused multiply-adds, whatever Triton's default is."""

from pathlib import Path

import pytest
import torch
from triton.runtime import KernelInterface

import llm_kernels
from llm_kernels import fp8_gemm, fused_linear_grpo_loss, grpo_loss, quantize_rowwise, rms_norm
from tests.llm_kernels.grpo.reference import token_inputs
from tests.llm_kernels.test_rmsnorm import normal


def test_every_launch_asks_for_fusion(monkeypatch):
    if torch.cuda.is_available() and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("needs FP8")
    asked = {}

    def launcher(kernel, grid):
        def launch(*arguments, **options):
            asked[kernel.fn.__module__, kernel.fn.__name__] = options.get("enable_fp_fusion")
            return kernel.run(*arguments, grid=grid, warmup=False, **options)

        return launch

    monkeypatch.setattr(KernelInterface, "__getitem__", launcher)
    # Of shapes that no other test has: a plan keeps the launcher that it was made with.
    x, weight = (normal(*s, dtype=torch.float32).requires_grad_() for s in ((2, 3, 208), (19, 208)))
    rms_norm(x, weight[0], backend="triton").sum().backward()
    (xq, x_scale), (wq, w_scale) = (
        quantize_rowwise(each, backend="triton") for each in (x, weight)
    )
    fp8_gemm(xq, wq, x_scale, w_scale, backend="triton")
    inputs = token_inputs(x @ weight.T)
    fused_linear_grpo_loss(x, weight, **inputs, backend="triton")[0].backward()
    grpo_loss(x + 0, **token_inputs(x[:, :-1]), softcap=9, backend="triton")[0].sum().backward()

    assert set(asked.values()) == {True}
    root = Path(llm_kernels.__file__).parent
    with_kernels = {f"llm_kernels.{p.parent.name}.{p.stem}" for p in root.glob("*/_triton*.py")}
    only_helpers = {"llm_kernels.grpo._triton", "llm_kernels.fp8._triton_e4m3"}
    assert {module for module, _ in asked} == with_kernels - only_helpers
