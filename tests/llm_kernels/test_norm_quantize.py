"""rms_norm_quantize against float64. Without a GPU, Triton runs in its interpreter."""

import math

import pytest
import torch

from llm_kernels import quantize_rowwise, rms_norm, rms_norm_quantize
from llm_kernels.norm_quantize import _eager
from llm_kernels.rmsnorm import _plans
from tests.llm_kernels.fp8.operands import FP8
from tests.llm_kernels.fp8.test_quantize import assert_quantized
from tests.llm_kernels.test_models import needs_fp8
from tests.llm_kernels.test_rmsnorm import (
    DEVICE,
    DTYPES,
    EPS,
    GPU_BACKENDS,
    TOLERANCE,
    VIEWS,
    assert_normalised,
    every_backend,
    exact,
    normal,
)

pytestmark = needs_fp8


def assert_quantized_norm(result, x, weight):
    """The scale is that of the rounded norm, and each value the nearest but for that rounding."""
    xq, scale = result
    assert (xq.shape, xq.dtype, xq.is_contiguous()) == (x.shape, FP8, True)
    assert (scale.shape, scale.dtype) == (x.shape[:-1], torch.float32)
    truth, limits = exact(x, weight), torch.finfo(x.dtype)
    rounding = TOLERANCE[x.dtype] * limits.eps + 2**-23
    largest = truth.abs().amax(-1).clamp(min=1e-12)
    torch.testing.assert_close(scale.double(), largest / 448, rtol=rounding, atol=0)
    slack = rounding * truth.abs().clamp(min=limits.tiny)
    low, high = (
        (each / scale[..., None]).clamp(-448, 448).float().to(FP8).float()
        for each in (truth - slack, truth + slack)
    )
    assert ((low <= xq.float()) & (xq.float() <= high)).all()


def assert_both_forms(x, residual, weight, backend):
    original, total = x.clone(), (x.double() + residual.double()).to(x.dtype)
    assert_quantized_norm(rms_norm_quantize(x, weight, EPS, backend=backend), x, weight)
    *result, returned = rms_norm_quantize(x, weight, EPS, residual=residual, backend=backend)
    assert returned is residual and torch.equal(residual, total) and torch.equal(x, original)
    assert_quantized_norm(result, total, weight)


@every_backend
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("hidden", [1, 8, 123, 5120, 40000])
def test_any_hidden_size_is_right_and_leaves_its_neighbours(backend, dtype, hidden):
    # A program takes one long row, and the interpreter runs one program at a time.
    rows = 2 if DEVICE == "cpu" and hidden > 2048 else 37
    buffers = [normal(rows + 2, hidden + 16, dtype=dtype, seed=seed) for seed in (1, 2)]
    before = buffers[1].clone()
    inside = (slice(1, 1 + rows), slice(8, 8 + hidden))
    assert_both_forms(buffers[0][inside], buffers[1][inside], normal(hidden, dtype=dtype), backend)
    before[inside] = buffers[1][inside]
    assert torch.equal(buffers[1], before)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", GPU_BACKENDS)
@pytest.mark.parametrize("shape", [(200, 4096), (600, 2048), (4000, 4096), (4000, 7168)], ids=str)
def test_the_tilings_of_a_crowded_gpu(backend, shape):
    x, residual = torch.randn(2, *shape, dtype=torch.bfloat16, device=DEVICE)
    assert_both_forms(x, residual, normal(shape[1], dtype=torch.bfloat16), backend)


@every_backend
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views(backend, view):
    x, residual = (view(normal(4608, seed=seed)) for seed in (1, 2))
    assert_both_forms(x, residual, normal(64), backend)


@every_backend
def test_an_fp32_weight_and_an_expanded_input(backend):
    x, residual = normal(64, dtype=torch.bfloat16), normal(2, 3, 64, dtype=torch.bfloat16, seed=1)
    assert_both_forms(x.expand(2, 3, 64), residual, normal(64, dtype=torch.float32), backend)


@every_backend
def test_it_gives_the_bits_of_its_two_halves(backend):
    x, weight = normal(5, 256, dtype=torch.bfloat16), normal(256, dtype=torch.bfloat16, seed=1)
    x[1] = 0
    norm = rms_norm(x, weight, EPS, backend=backend)
    assert_quantized(rms_norm_quantize(x, weight, EPS, backend=backend), norm)


@pytest.mark.parametrize("backend", GPU_BACKENDS)
@pytest.mark.parametrize("hidden", [72, 33000])
def test_the_form_for_models_gives_the_norm_too(backend, hidden, monkeypatch):
    monkeypatch.setattr(_plans, "_backend", lambda *_: backend)
    # With an eps of its own, since a plan outlives the test.
    x, weight, eps = normal(2, hidden), normal(hidden, seed=1), len(backend) / 1000
    y, *result = _eager.norm_and_quantize(x, weight, eps)
    assert_normalised(y, x, weight, eps)
    assert_quantized(result, y)


@every_backend
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("poison", [math.nan, math.inf])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_value_that_is_not_finite_spoils_its_rows_visibly(backend, poison, dtype):
    x, weight = normal(3, 520, dtype=dtype), normal(520, dtype=dtype, seed=1)
    x[1, 77] = poison
    xq, scale = rms_norm_quantize(x, weight, EPS, backend=backend)
    assert not scale[1].isfinite()
    assert_quantized_norm((xq[::2].contiguous(), scale[::2]), x[::2], weight)
    weight[300] = poison
    assert not rms_norm_quantize(x, weight, EPS, backend=backend)[1].isfinite().any()


@every_backend
@pytest.mark.parametrize("shape", [(0, 64), (3, 0)])
def test_nothing_to_do(backend, shape):
    x, weight = normal(*shape), normal(shape[-1])
    xq, scale, _ = rms_norm_quantize(x, weight, residual=x.clone(), backend=backend)
    assert xq.shape == shape and torch.equal(scale, quantize_rowwise(x)[1])


@every_backend
def test_wrong_arguments_are_named_before_anything_is_written(backend):
    x, residual, weight = normal(4, 64), normal(4, 64, seed=1), normal(64)
    before = residual.clone()
    for message, arguments in {
        "x and residual share memory": {"x": residual},
        "residual and weight share memory": {"weight": residual[2]},
        "elements of residual share memory": {"residual": residual[:1].expand(4, 64)},
        "residual has shape": {"residual": residual[:3]},
        "residual has dtype": {"x": x.float(), "weight": weight.float()},
        "residual must be a tensor": {"residual": 1.0},
        "weight has shape": {"weight": weight[:8]},
        "eps must be finite": {"eps": -1.0},
        "backend must be": {"backend": "hip"},
    }.items():
        good = {"x": x, "weight": weight, "residual": residual, "backend": backend}
        with pytest.raises((TypeError, ValueError), match=message):
            rms_norm_quantize(**good | arguments)
    assert torch.equal(residual, before)


@every_backend
def test_autograd_notices_an_overwritten_residual(backend):
    residual, factor = normal(4, 64), normal(4, 64).requires_grad_()
    loss = (residual * factor).sum()
    rms_norm_quantize(normal(4, 64), normal(64), residual=residual, backend=backend)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("learned", range(3), ids=["x", "weight", "residual"])
def test_a_gradient_passes_through_the_sum_and_is_refused_through_the_norm(learned):
    x, weight, residual = tensors = normal(4, 64), normal(64), normal(4, 64, seed=1)
    tensors[learned].requires_grad_()
    _, scale, total = rms_norm_quantize(x, weight, residual=residual)
    assert torch.equal(total, x + residual)
    if learned != 1:
        assert (torch.autograd.grad(total.sum(), tensors[learned])[0] == 1).all()
    with pytest.raises(RuntimeError, match="rms_norm_quantize is for inference"):
        scale.sum().backward()


@pytest.mark.parametrize(
    "compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]
)
def test_compiled_it_still_updates_the_residual(compiler):
    x, residual, weight = normal(4, 64), normal(4, 64, seed=1), normal(64)
    total = x + residual
    torch.compiler.reset()
    run = torch.compile(rms_norm_quantize, fullgraph=True, backend=compiler)
    *result, returned = run(x, weight, EPS, residual=residual)
    assert torch.equal(residual, total) and torch.equal(returned, total)
    assert_quantized_norm(result, total, weight)
