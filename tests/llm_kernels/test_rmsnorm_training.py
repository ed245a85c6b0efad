"""What a training loop needs of RMSNorm: an fp32 weight, and a residual with a gradient."""

import pytest
import torch

from llm_kernels import fused_add_rms_norm
from llm_kernels.rmsnorm import _plans, _triton, _triton_backward
from tests.llm_kernels.test_rmsnorm import (
    DEVICE,
    EPS,
    assert_both_forms,
    every_backend,
    exact,
    normal,
)
from tests.llm_kernels.test_rmsnorm_backward import assert_right


def assert_takes_an_fp32_weight(backend, dtype, rows, hidden):
    upstream, x, residual = (normal(rows, hidden, dtype=dtype, seed=seed) for seed in (1, 2, 3))
    weight = normal(hidden, dtype=torch.float32, seed=4)
    assert_right(upstream, x, weight, backend)
    assert_both_forms(x, residual, weight, backend)


@every_backend
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("rows", "hidden"), [(5, 123), (3, 128), (7, 2048)])
def test_an_fp32_weight_is_not_rounded(backend, dtype, rows, hidden):
    assert_takes_an_fp32_weight(backend, dtype, rows, hidden)


def test_the_cuda_kernels_are_never_given_two_dtypes(monkeypatch):
    """Triton stands in for them, so that this runs without a GPU too."""
    dtypes = set()

    def noting(stand_in):
        return lambda backend, problem: dtypes.add((backend, problem.dtype)) or stand_in(problem)

    monkeypatch.setattr(_plans, "choose_backend", lambda backend, *_: backend)
    monkeypatch.setattr(_plans, "_launcher", noting(_triton.launcher))
    monkeypatch.setattr(_plans, "_backward_kernels", noting(_triton_backward.kernels))
    # No other test has this shape, so none meets the plans that are remembered here.
    assert_takes_an_fp32_weight("cuda", torch.bfloat16, 3, 1001)
    assert dtypes == {("cuda", torch.float32)}


@every_backend
@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_chain_of_fused_norms_trains(backend, is_compiled):
    def chain(norm, x, residual, weight):
        for _ in range(3):
            x, residual = norm(x.tanh(), residual, weight)
        return (x * residual.cos()).sum()

    def ours(x, residual, weight):
        return fused_add_rms_norm(x, residual, weight, EPS, backend=backend)

    def theirs(x, residual, weight):
        return exact(x + residual, weight), x + residual

    shapes = (5, 24), (5, 24), (24,)
    leaves = [
        normal(*s, dtype=torch.float32, seed=i).requires_grad_() for i, s in enumerate(shapes)
    ]
    wide = [each.detach().double().requires_grad_() for each in leaves]
    torch.compiler.reset()
    run = torch.compile(chain, fullgraph=True, backend="aot_eager") if is_compiled else chain
    run(ours, *leaves).backward()
    chain(theirs, *wide).backward()
    for leaf, truth in zip(leaves, wide, strict=True):
        assert leaf.device.type == DEVICE and torch.equal(leaf.double(), truth)
        torch.testing.assert_close(leaf.grad.double(), truth.grad, rtol=1e-4, atol=1e-5)
