"""Every backend against float64. Without a GPU, Triton runs in its interpreter."""

import threading

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from llm_kernels import fused_add_rms_norm, rms_norm

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPES = [torch.float16, torch.bfloat16, torch.float32]
GPU_BACKENDS = ["triton", pytest.param("cuda", marks=pytest.mark.gpu)]
EPS = 1e-5
# In units of the dtype's epsilon: half is one rounding, the rest is fp32 arithmetic.
TOLERANCE = {torch.float16: 0.502, torch.bfloat16: 0.501, torch.float32: 6}

every_backend = pytest.mark.parametrize("backend", ["torch", *GPU_BACKENDS])
kernel_backends = pytest.mark.parametrize("backend", GPU_BACKENDS)


def normal(*shape, dtype=torch.float16, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, generator=generator).to(DEVICE, dtype)


def exact(x, weight, eps=EPS):
    x = x.double()
    return x / (x.pow(2).mean(-1, keepdim=True) + eps).sqrt() * weight.double()


def assert_normalised(y, x, weight, eps=EPS):
    assert (y.shape, y.dtype, y.device) == (x.shape, x.dtype, x.device)
    limits = torch.finfo(x.dtype)
    relative = TOLERANCE[x.dtype] * limits.eps
    expected = exact(x, weight, eps)
    torch.testing.assert_close(y.double(), expected, rtol=relative, atol=relative * limits.tiny)


def assert_both_forms(x, residual, weight, backend):
    original, total = x.clone(), (x.double() + residual.double()).to(x.dtype)
    y = rms_norm(x, weight, EPS, backend=backend)
    assert y.is_contiguous()
    assert torch.equal(x, original)
    assert_normalised(y, x, weight)

    returned = fused_add_rms_norm(x, residual, weight, EPS, backend=backend)
    assert returned[0] is x and returned[1] is residual
    assert torch.equal(residual, total)
    assert_normalised(x, total, weight)


@every_backend
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("hidden", [1, 8, 123, 128, 3584, 5120, 8191, 16384, 65536])
def test_any_hidden_size_is_right_and_leaves_its_neighbours(backend, dtype, hidden):
    # A program takes one long row, and the interpreter runs one program at a time.
    rows = 2 if DEVICE == "cpu" and hidden > 2048 else 5
    buffers = [normal(rows + 2, hidden + 16, dtype=dtype, seed=seed) for seed in (1, 2)]
    before = [buffer.clone() for buffer in buffers]
    inside = (slice(1, 1 + rows), slice(8, 8 + hidden))
    assert_both_forms(buffers[0][inside], buffers[1][inside], normal(hidden, dtype=dtype), backend)
    for buffer, untouched in zip(buffers, before, strict=True):
        untouched[inside] = buffer[inside]
        assert torch.equal(buffer, untouched)


@every_backend
@settings(max_examples=20)
@given(
    leading=st.lists(st.integers(1, 5), max_size=3),
    hidden=st.integers(1, 300) | st.integers(1, 200).map(lambda n: 8 * n),
    dtype=st.sampled_from(DTYPES),
)
def test_any_leading_dimensions(backend, leading, hidden, dtype):
    x, residual = (normal(*leading, hidden, dtype=dtype, seed=seed) for seed in (1, 2))
    assert_both_forms(x, residual, normal(hidden, dtype=dtype), backend)


VIEWS = {
    "query of a fused QKV": lambda base: base.view(6, 3, 4, 64)[:, 0],
    "transposed": lambda base: base.view(64, -1).T,
    "leading dimensions swapped": lambda base: base.view(8, 9, 64).transpose(0, 1),
    "misaligned": lambda base: base[1 : 1 + 5 * 64].view(5, 64),
    "misaligned rows": lambda base: base[: 5 * 67].view(5, 67)[:, :64],
    "every other column": lambda base: base.view(-1, 128)[:, ::2],
    "last token": lambda base: base.view(8, 9, 64)[:, -1:],
}


@every_backend
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_gives_what_its_contiguous_copy_gives(backend, view):
    bases = [normal(4608, seed=seed) for seed in (1, 2)]
    weight = normal(129)[1::2]
    expected = [base.clone() for base in bases]
    copies = [view(base).clone(memory_format=torch.contiguous_format) for base in bases]

    y = rms_norm(view(bases[0]), weight, EPS, backend=backend)
    assert_normalised(y, copies[0], weight)
    fused_add_rms_norm(*copies, weight.contiguous(), EPS, backend=backend)
    fused_add_rms_norm(*map(view, bases), weight.contiguous(), EPS, backend=backend)
    for base, whole, copy in zip(bases, expected, copies, strict=True):
        view(whole).copy_(copy)
        assert torch.equal(base, whole)


@every_backend
def test_halves_of_one_buffer_are_separate(backend):
    x, residual = normal(5, 256).chunk(2, dim=1)
    assert_both_forms(x, residual, normal(128), backend)


@every_backend
def test_a_broadcast_row_can_be_read(backend):
    x, weight = normal(1, 64).expand(5, 64), normal(64)
    assert_normalised(rms_norm(x, weight, EPS, backend=backend), x, weight)


@every_backend
def test_large_fp16_values_do_not_overflow(backend):
    x, residual = (normal(4, 5120, seed=seed).sign() * 1000 for seed in (1, 2))
    assert_both_forms(x, residual, normal(5120), backend)


@every_backend
def test_eps_matters_for_tiny_rows_and_nan_stays_in_its_row(backend):
    x, weight = normal(3, 64, dtype=torch.bfloat16) * 1e-3, normal(64, dtype=torch.bfloat16)
    x[0], x[2, 5] = 0, torch.nan
    for eps in (1e-6, 1e-2, 1):
        y = rms_norm(x, weight, eps, backend=backend)
        assert_normalised(y[:2], x[:2], weight, eps)
        assert y[2].isnan().all()


@every_backend
@pytest.mark.parametrize("shape", [(0, 64), (2, 0, 64), (3, 0)])
def test_nothing_to_do(backend, shape):
    x, weight = normal(*shape), normal(shape[-1])
    assert rms_norm(x, weight, backend=backend).shape == shape
    assert fused_add_rms_norm(x, x.clone(), weight, backend=backend)[0].shape == shape


@kernel_backends
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    "shape", [(200, 5120), (200, 8200), (700, 2880), (700, 5120), (701, 601), (4099, 128)]
)
def test_batches_that_crowd_the_gpu(backend, dtype, shape):
    # The interpreter counts as one multiprocessor, so a few rows crowd it.
    shape = shape if DEVICE == "cuda" else (7, shape[1])
    x, residual = (normal(*shape, dtype=dtype, seed=seed) for seed in (1, 2))
    assert_both_forms(x, residual, normal(shape[1], dtype=dtype), backend)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    "shape", [(3301, 8200), (3301, 5120), (141, 12296), (141, 20001), (141, 65544), (2, 300008)]
)
def test_rows_that_a_cluster_shares_or_cannot_hold(dtype, shape):
    x, residual = (normal(*shape, dtype=dtype, seed=seed) for seed in (1, 2))
    assert_both_forms(x, residual, normal(shape[1], dtype=dtype), "cuda")


@every_backend
def test_calls_of_one_shape_do_not_share_a_wrong_plan(backend):
    for _ in range(2):
        for dtype, padding in [(torch.float16, 0), (torch.bfloat16, 0), (torch.float16, 8)]:
            x, residual = (
                normal(3, 40 + padding, dtype=dtype, seed=seed)[:, :40] for seed in (1, 2)
            )
            assert_both_forms(x, residual, normal(40, dtype=dtype), backend)
            assert_both_forms(x, residual.contiguous(), normal(80, dtype=dtype)[::2], backend)


@every_backend
@pytest.mark.parametrize("shape", [(96,), (2, 3, 96)])
def test_gradients_match_float64(backend, shape):
    x, weight = (normal(*s, dtype=torch.float32, seed=len(s) + 1) for s in (shape, shape[-1:]))
    upstream = normal(*shape, dtype=torch.float32, seed=9)
    wide = x.double().requires_grad_(), weight.double().requires_grad_()
    y = rms_norm(x.requires_grad_(), weight.requires_grad_(), EPS, backend=backend)
    got = torch.autograd.grad(y, (x, weight), upstream)
    expected = torch.autograd.grad(exact(*wide), wide, upstream.double())
    torch.testing.assert_close(got, expected, check_dtype=False, rtol=1e-5, atol=1e-5)


@every_backend
def test_autograd_notices_an_overwritten_input(backend):
    x, scale = normal(2, 64), normal(64).requires_grad_()
    loss = (x * scale).sum()
    fused_add_rms_norm(x, normal(2, 64), normal(64), backend=backend)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@every_backend
def test_inference_mode_with_a_parameter(backend):
    weight = torch.nn.Parameter(normal(64))
    with torch.inference_mode():
        assert_both_forms(normal(3, 64), normal(3, 64, seed=1), weight, backend)


@kernel_backends
def test_torch_compile_needs_no_graph_break(backend):
    def layer(x, residual, weight, eps):
        x, residual = fused_add_rms_norm(x, residual, weight, eps, backend=backend)
        return rms_norm(x, weight, eps, backend=backend)

    torch._dynamo.reset()
    # Inductor on a CPU needs a C++ compiler and half a minute; tracing is the same without it.
    compiled = torch.compile(
        layer, fullgraph=True, backend="inductor" if DEVICE == "cuda" else "aot_eager"
    )
    # The second round makes the token count and eps symbolic.
    for tokens, eps in ((4, 1e-5), (6, 1e-3)):
        inputs = normal(tokens, 64), normal(tokens, 64, seed=1), normal(64)
        copies = [tensor.clone() for tensor in inputs]
        assert torch.equal(compiled(*inputs, eps), layer(*copies, eps))
        assert all(map(torch.equal, inputs, copies))


@pytest.mark.gpu
@kernel_backends
def test_a_graph_replays_on_new_values(backend):
    # A size of its own, so that the kernel is first loaded during the capture.
    x, residual, weight = normal(4, 1544), normal(4, 1544), normal(1544)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = rms_norm(x, weight, EPS, backend=backend)
        fused_add_rms_norm(x, residual, weight, EPS, backend=backend)
    new_x, new_residual = normal(4, 1544, seed=1), normal(4, 1544, seed=2)
    x.copy_(new_x)
    residual.copy_(new_residual)
    graph.replay()
    assert_normalised(y, new_x, weight)
    assert_normalised(x, new_x + new_residual, weight)


@pytest.mark.gpu
@kernel_backends
def test_it_runs_on_the_current_stream(backend):
    x, late, weight = normal(4, 512), normal(4, 512, seed=1), normal(512)
    rms_norm(x, weight, EPS, backend=backend)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        x.copy_(late)
        y = rms_norm(x, weight, EPS, backend=backend)
    torch.cuda.synchronize()
    assert_normalised(y, late, weight)


@pytest.mark.gpu
@kernel_backends
def test_a_new_thread_needs_no_context_of_its_own(backend):
    x, residual, weight = normal(4, 512), normal(4, 512, seed=1), normal(512)
    fused_add_rms_norm(x.clone(), residual.clone(), weight, EPS, backend=backend)
    total = x + residual
    arguments, options = (x, residual, weight, EPS), {"backend": backend}
    thread = threading.Thread(target=fused_add_rms_norm, args=arguments, kwargs=options)
    thread.start()
    thread.join()
    assert_normalised(x, total, weight)


@pytest.mark.gpu
@kernel_backends
def test_it_runs_on_the_device_of_its_tensors(backend):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    x, residual, weight = (t.to("cuda:1") for t in (normal(4, 512), normal(4, 512), normal(512)))
    assert_both_forms(x, residual, weight, backend)


@pytest.mark.gpu
@kernel_backends
@pytest.mark.xdist_group("huge")
def test_offsets_past_32_bits(backend):
    if torch.cuda.mem_get_info()[0] < 14e9:
        pytest.skip("needs 14 GB of GPU memory")
    x, residual = (torch.randn(2**23 + 16, 256, dtype=torch.bfloat16, device="cuda") for _ in "xr")
    weight = normal(256, dtype=torch.bfloat16)
    assert_normalised(rms_norm(x, weight, EPS, backend=backend)[-32:], x[-32:], weight)
    total = x[-32:] + residual[-32:]
    fused_add_rms_norm(x, residual, weight, EPS, backend=backend)
    assert torch.equal(residual[-32:], total)
    assert_normalised(x[-32:], total, weight)
