"""quantize_rowwise against float64. Without a GPU, Triton runs in its interpreter."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from llm_kernels import quantize_rowwise
from tests.llm_kernels.fp8.operands import DEVICE, FP8, normal

DTYPES = [torch.float16, torch.bfloat16, torch.float32]
KERNEL_BACKENDS = ["triton", pytest.param("cuda", marks=pytest.mark.gpu)]
every_backend = pytest.mark.parametrize("backend", ["torch", *KERNEL_BACKENDS])


def assert_quantized(result, x, bound=math.inf):
    """Compares bits: a float64 quotient of fp32 values, once rounded, is their fp32 quotient."""
    xq, scale = result
    limits = torch.tensor([1e-12, bound]).tolist()
    largest = x.double().abs().amax(-1).clamp(max=limits[1]).clamp(min=limits[0])
    torch.testing.assert_close(scale, (largest / 448).float(), rtol=0, atol=0)
    expected = (x.double() / scale.double()[..., None]).clamp(-448, 448).float().to(FP8)
    assert xq.dtype == FP8 and xq.is_contiguous() and scale.is_contiguous()
    torch.testing.assert_close(xq.view(torch.uint8), expected.view(torch.uint8), rtol=0, atol=0)


@every_backend
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("columns", [1, 123, 128, 3584, 8191, 65536])
def test_any_row_length(backend, dtype, columns):
    # A program takes one long row, and the interpreter runs one program at a time.
    x = normal(2 if DEVICE == "cpu" and columns > 2048 else 5, columns, dtype=dtype)
    assert_quantized(quantize_rowwise(x, backend=backend), x)


@every_backend
@settings(max_examples=20)
@given(
    leading=st.lists(st.integers(1, 4), max_size=3),
    columns=st.sampled_from([3, 64, 200]),
    exponent=st.integers(-60, 120),
    bound=st.none() | st.floats(1e-14, 1e4),
    as_tensor=st.booleans(),
)
def test_any_leading_dimensions_magnitude_and_bound(
    backend, leading, columns, exponent, bound, as_tensor
):
    x = normal(*leading, columns) * 2.0**exponent
    given_bound = torch.tensor([bound], device=DEVICE) if bound and as_tensor else bound
    assert_quantized(quantize_rowwise(x, given_bound, backend=backend), x, bound or math.inf)


@every_backend
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("bound", [448, 3.0, 0.7, 1000.0])
def test_every_value_rounds_to_nearest_even(backend, dtype, bound):
    x = torch.arange(-(2**15), 2**15, device=DEVICE).short().view(dtype)
    x = x.where(~x.isnan(), 0).reshape(8192, 8).T.contiguous()
    assert_quantized(quantize_rowwise(x, bound, backend=backend), x, bound)


@every_backend
def test_a_row_of_zeros_stays_zeros(backend):
    x = normal(3, 256)
    x[1] = 0
    xq, scale = quantize_rowwise(x, backend=backend)
    assert_quantized((xq, scale), x)
    assert not xq[1].float().any() and scale[1] > 0


@every_backend
@pytest.mark.parametrize(("poison", "bound"), [(math.nan, None), (math.nan, 2), (math.inf, None)])
def test_a_value_that_is_not_finite_spoils_its_own_row_visibly(backend, poison, bound):
    x = normal(3, 256)
    x[1, 77] = poison
    xq, scale = quantize_rowwise(x, bound, backend=backend)
    assert not (xq[1].float() * scale[1]).isfinite().any()
    assert_quantized((xq[::2].contiguous(), scale[::2].contiguous()), x[::2], bound or math.inf)


@every_backend
def test_views(backend):
    buffer = normal(4, 6, 3 * 64)
    for x in (
        buffer[..., 64:128],
        buffer[..., 1:65],
        buffer[..., 5:28],
        buffer[:, 1:4],
        buffer.transpose(0, 2),
        buffer[:1, :1].expand(2, 3, -1),
    ):
        assert_quantized(quantize_rowwise(x, backend=backend), x)


@every_backend
@pytest.mark.parametrize("shape", [(0, 64), (2, 0, 64), (3, 0)])
def test_nothing_to_quantize(backend, shape):
    xq, scale = quantize_rowwise(normal(*shape), backend=backend)
    assert (xq.shape, xq.dtype, scale.shape) == (shape, FP8, shape[:-1])
    assert (scale > 0).all()


@every_backend
def test_a_parameter_gives_results_without_a_gradient(backend):
    weight = torch.nn.Parameter(normal(4, 64))
    results = quantize_rowwise(weight, backend=backend)
    assert not any(each.requires_grad for each in results)
    assert_quantized(results, weight.detach())


def test_a_skip_connection_does_not_hide_the_missing_gradient():
    x = normal(4, 64).requires_grad_()
    xq, scale = quantize_rowwise(x)
    with pytest.raises(RuntimeError, match="quantize_rowwise is for inference"):
        (x + xq.float() * scale[:, None]).sum().backward()


@pytest.mark.gpu
@pytest.mark.parametrize("backend", KERNEL_BACKENDS)
@pytest.mark.parametrize("shape", [(2**23 + 16, 256), (3000, 8192), (3000, 6656)])
@pytest.mark.xdist_group("huge")
def test_many_rows_and_offsets_past_two_to_the_31(backend, shape):
    x = torch.randn(shape, dtype=torch.bfloat16, device=DEVICE)
    xq, scale = quantize_rowwise(x, backend=backend)
    assert_quantized((xq[-3000:], scale[-3000:]), x[-3000:])
