"""Every backend's gradients against float64 autograd. Without a GPU, Triton is interpreted."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx

from llm_kernels import rms_norm
from llm_kernels.rmsnorm import _plans, _torch, _triton_backward
from tests.llm_kernels.test_rmsnorm import (
    DEVICE,
    DTYPES,
    EPS,
    VIEWS,
    every_backend,
    exact,
    kernel_backends,
    normal,
)

# What the interpreter runs of the long rows: one for each of Triton's paths.
LONG_ROWS = {3584: torch.float16, 12288: torch.float32}


def gradients(function, upstream, x, weight, eps=EPS, **options):
    leaves = x.detach().requires_grad_(), weight.detach().requires_grad_()
    return torch.autograd.grad(function(*leaves, eps, **options), leaves, upstream)


def assert_exact(got, upstream, x, weight, eps=EPS):
    """One rounding, plus fp32 arithmetic on terms that may cancel."""
    dtypes = x.dtype, weight.dtype
    upstream, wide, weight = upstream.double(), x.double(), weight.double()
    scale = (wide.square().mean(-1, keepdim=True) + eps).rsqrt()
    terms = (
        (upstream * weight * scale).abs().amax(-1, keepdim=True),
        (upstream * wide * scale).abs().sum_to_size(weight.shape),
    )
    expected = gradients(exact, upstream, wide, weight, eps)
    for result, truth, size, dtype in zip(got, expected, terms, dtypes, strict=True):
        assert (result.shape, result.dtype) == (truth.shape, dtype) and result.is_contiguous()
        limits = torch.finfo(dtype)
        allowed = 0.5 * limits.eps * (truth.abs() + limits.tiny) + 4e-6 * size
        assert ((result.double() - truth).abs() <= allowed).all()


def assert_right(upstream, x, weight, backend, eps=EPS):
    before = [tensor.clone() for tensor in (upstream, x, weight)]
    got = gradients(rms_norm, upstream, x, weight, eps, backend=backend)
    assert all(map(torch.equal, before, (upstream, x, weight)))
    assert_exact(got, upstream, x, weight, eps)
    return got


def operands(*shape, dtype=torch.float16):
    # With an offset, so that the projection onto x is a large part of the gradient.
    upstream, x = (normal(*shape, dtype=dtype, seed=seed) + 1 for seed in (1, 2))
    return upstream, x, normal(shape[-1], dtype=dtype, seed=3) / 2 + 1


@every_backend
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("hidden", [1, 8, 123, 128, 3584, 8191, 12288, 32768])
def test_any_hidden_size(backend, dtype, hidden, monkeypatch):
    if (backend, DEVICE) == ("triton", "cpu") and hidden > 128 and dtype != LONG_ROWS.get(hidden):
        pytest.skip("too slow in the interpreter")
    if DEVICE == "cpu" and hidden > 128:
        # Fewer programs for the interpreter. The short rows keep the real tile.
        monkeypatch.setitem(_triton_backward.SUM_TILE, "ROWS", 4)
        monkeypatch.setitem(_triton_backward.SUM_TILE, "COLUMNS", 2048)
    assert_right(*operands(3, hidden, dtype=dtype), backend)


@every_backend
@settings(max_examples=12)
@given(
    leading=st.lists(st.integers(1, 6), max_size=3),
    hidden=st.integers(1, 300) | st.integers(1, 200).map(lambda n: 8 * n),
    dtype=st.sampled_from(DTYPES),
)
def test_any_leading_dimensions(backend, leading, hidden, dtype):
    assert_right(*operands(*leading, hidden, dtype=dtype), backend)


@kernel_backends
@pytest.mark.parametrize(
    "shape", [(4099, 4096), (1500, 5120), (701, 601), (70001, 72), (9001, 520), (403, 16384)]
)
def test_many_rows_per_program_give_the_same_bits_each_time(backend, shape, monkeypatch):
    if DEVICE == "cpu":
        monkeypatch.setattr(_plans, "multiprocessors", lambda device: 3)
        shape = (7 + shape[0] // 400, shape[1])
        monkeypatch.setitem(_triton_backward.SUM_TILE, "ROWS", 2)
        monkeypatch.setitem(_triton_backward.SUM_TILE, "COLUMNS", 2048)
    inputs = operands(*shape, dtype=torch.bfloat16)
    first = assert_right(*inputs, backend)
    assert all(map(torch.equal, first, gradients(rms_norm, *inputs, backend=backend)))


@every_backend
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views(backend, view):
    upstream, x = (view(normal(4608, seed=seed)) for seed in (1, 2))
    assert_right(upstream, x.contiguous(), normal(129)[1::2], backend)
    assert_right(upstream.contiguous(), x, normal(64), backend)


@every_backend
@pytest.mark.parametrize("shape", [(), (64,), (5, 1)])
def test_a_broadcast_upstream_gradient_as_from_a_sum(backend, shape):
    assert_right(normal(*shape).expand(5, 64), normal(5, 64, seed=1), normal(64), backend)


@every_backend
def test_large_fp16_values_and_eps_zero(backend):
    upstream, x, weight = operands(5, 128)
    assert_right(upstream * 500, x.sign() * 1000, weight, backend, eps=0.0)


@every_backend
@pytest.mark.parametrize("shape", [(0, 64), (3, 0)])
def test_nothing_to_do(backend, shape):
    x_gradient, weight_gradient = gradients(rms_norm, *operands(*shape), backend=backend)
    assert x_gradient.shape == shape and weight_gradient.tolist() == [0] * shape[1]


@every_backend
def test_a_frozen_weight(backend):
    upstream, x, weight = operands(4, 64)
    expected = assert_right(upstream, x, weight, backend)[0]
    rms_norm(x.requires_grad_(), weight, EPS, backend=backend).backward(upstream)
    assert torch.equal(x.grad, expected) and weight.grad is None


@kernel_backends
def test_a_named_backend_never_falls_back(backend, monkeypatch):
    monkeypatch.delattr(_torch, "gradients")
    upstream, x, weight = operands(4, 64)
    assert_right(upstream, x, weight, backend)
    y = rms_norm(x.requires_grad_(), weight, backend=backend)
    with pytest.raises(RuntimeError, match=f"backend '{backend}' has no second derivative"):
        torch.autograd.grad(y, x, upstream, create_graph=True)


@pytest.mark.parametrize("backend", [None, "torch"])
def test_the_second_derivative(backend):
    def second(function, upstream, x, weight, **options):
        y = function(x.requires_grad_(), weight, EPS, **options)
        (first,) = torch.autograd.grad(y, x, upstream, create_graph=True)
        return torch.autograd.grad(first.square().sum(), x)[0].double()

    inputs = operands(4, 64, dtype=torch.float32)
    expected = second(exact, *(tensor.double() for tensor in inputs))
    got = second(rms_norm, *inputs, backend=backend)
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)


@kernel_backends
def test_torch_compile_needs_no_graph_break(backend):
    torch._dynamo.reset()
    compiler = "inductor" if DEVICE == "cuda" else "aot_eager"
    compiled = torch.compile(rms_norm, fullgraph=True, backend=compiler)
    for tokens in (4, 6):
        inputs = operands(tokens, 64)
        expected = assert_right(*inputs, backend)
        assert all(map(torch.equal, gradients(compiled, *inputs, backend=backend), expected))


@every_backend
def test_a_trace_records_both_passes(backend):
    def both(upstream, x, weight):
        return torch.autograd.grad(rms_norm(x, weight, EPS, backend=backend), (x, weight), upstream)

    upstream, x, weight = operands(4, 64)
    traced = make_fx(both)(upstream * 0, (x + 1).requires_grad_(), (weight * 2).requires_grad_())
    with torch.no_grad():
        got = traced(upstream, x, weight)
    assert_exact(got, upstream, x, weight)


@pytest.mark.gpu
@kernel_backends
def test_a_graph_replays_on_new_values(backend):
    # A size of its own, so that the kernels are first loaded during the capture.
    inputs = operands(300, 1560)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = gradients(rms_norm, *inputs, backend=backend)
    for seed, tensor in enumerate(inputs, 7):
        tensor.copy_(normal(*tensor.shape, seed=seed))
        graph.replay()
        assert_exact(got, *inputs)


@pytest.mark.gpu
@kernel_backends
@pytest.mark.xdist_group("huge")
def test_offsets_past_32_bits(backend):
    if torch.cuda.mem_get_info()[0] < 20e9:
        pytest.skip("needs 20 GB of GPU memory")
    x = torch.randn(2**23 + 16, 256, dtype=torch.bfloat16, device="cuda")
    upstream, weight = torch.zeros_like(x), normal(256, dtype=torch.bfloat16)
    upstream[-32:] = normal(32, 256)
    x_gradient, weight_gradient = gradients(rms_norm, upstream, x, weight, backend=backend)
    assert_exact((x_gradient[-32:], weight_gradient), upstream[-32:], x[-32:], weight)
