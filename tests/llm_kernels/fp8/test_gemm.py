"""fp8_gemm against float64. Without a GPU, Triton runs in its interpreter."""

import threading

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from llm_kernels import fp8_gemm, quantize_rowwise
from llm_kernels.fp8 import _tables
from llm_kernels.fp8._configs import to_text
from llm_kernels.fp8._dispatch import gemm_launcher
from llm_kernels.fp8._problems import Gemm, Shape
from tests.llm_kernels.fp8.operands import (
    CUDA_CONFIGS,
    DEVICE,
    FP8,
    HOPPER,
    TRITON_CONFIGS,
    assert_exact,
    every_backend,
    exact_operands,
    kernel_backends,
    normal,
    product,
    relative_error,
)

both_modes = pytest.mark.parametrize("fast_accum", [True, False], ids=["fast", "precise"])
# Rounding normal values to bf16 leaves this much.
BF16_ERROR = 0.00166


def quantized_operands(m, n, k):
    (xq, x_scale), (wq, w_scale) = (
        quantize_rowwise(normal(rows, k, seed=seed), backend="torch")
        for seed, rows in enumerate((m, n))
    )
    return xq, wq, x_scale, w_scale


@every_backend
@pytest.mark.parametrize(
    "shape", ["1x1x1", "1x64x2064", "7x123x77", "17x200x256", "100x72x400", "130x257x144"]
)
def test_sizes_off_the_tile(backend, shape):
    m, n, k = Shape.parse(shape)
    operands = exact_operands(m, n=n, k=k)
    assert_exact(fp8_gemm(*operands, backend=backend), *operands)


@every_backend
@settings(max_examples=12)
@given(
    leading=st.lists(st.integers(1, 3), max_size=3),
    n=st.integers(1, 90),
    k=st.integers(0, 300),
    bias_dtype=st.sampled_from([None, torch.bfloat16, torch.float32]),
    fast_accum=st.booleans(),
)
def test_any_leading_dimensions_and_bias(backend, leading, n, k, bias_dtype, fast_accum):
    *operands, bias = exact_operands(*leading, n=n, k=k)
    operands.append(bias_dtype and bias.to(bias_dtype))
    y = fp8_gemm(*operands, fast_accum=fast_accum, backend=backend)
    assert y.is_contiguous()
    assert_exact(y, *operands)


def assert_configuration_is_exact(config, shape, fast_accum):
    """It must also write all of its output, and nothing around it."""
    m, n, k = shape
    operands = exact_operands(m, n=n, k=k)
    margin = 4096
    buffer = torch.full((m * n + 2 * margin,), torch.nan, dtype=torch.bfloat16, device=DEVICE)
    y = buffer[margin:-margin].view(m, n)
    gemm_launcher(Gemm(shape, k, k, torch.bfloat16, fast_accum, y.device), config)(y, *operands)
    assert_exact(y, *operands)
    assert buffer.isnan().sum() == 2 * margin


@both_modes
@pytest.mark.parametrize(
    "config", [*TRITON_CONFIGS, *(pytest.param(c, marks=HOPPER) for c in CUDA_CONFIGS)], ids=to_text
)
def test_every_kind_of_configuration(config, fast_accum):
    # The large ones give each block several tiles, and take its ring around several times.
    large = [Shape(1100, 5000, 2320), Shape(2100, 5000, 144), Shape(1301, 3001, 16)]
    for shape in (Shape(3, 8, 16), Shape(70, 136, 400), *(large if DEVICE == "cuda" else [])):
        assert_configuration_is_exact(config, shape, fast_accum)


@pytest.mark.gpu
def test_every_entry_of_this_gpus_table():
    table = _tables.committed(torch.cuda.get_device_name())
    if not table:
        pytest.skip("this GPU has no table")
    for key, config in table.items():
        # Three rows short of the bucket, which is what was tuned.
        assert_configuration_is_exact(config, key.shape._replace(m=key.shape.m - 3), key.fast_accum)


@every_backend
def test_precise_accumulation_adds_little_to_the_final_rounding(backend):
    operands = quantized_operands(32, 128, 16384 if DEVICE == "cuda" else 1024)
    y = fp8_gemm(*operands, fast_accum=False, backend=backend)
    assert relative_error(y, product(*operands)) < 1.05 * BF16_ERROR


@pytest.mark.gpu
@kernel_backends
@both_modes
@pytest.mark.parametrize("shape", ["16x1280x8192", "128x8192x1024", "512x4096x16384"])
def test_the_error_is_no_larger_than_torchs(backend, shape, fast_accum):
    xq, wq, x_scale, w_scale = operands = quantized_operands(*Shape.parse(shape))
    theirs = torch._scaled_mm(
        xq, wq.T, x_scale[:, None], w_scale[None], None, None, torch.bfloat16, fast_accum
    )
    ours, exact = fp8_gemm(*operands, fast_accum=fast_accum, backend=backend), product(*operands)
    assert relative_error(ours, exact) <= 1.1 * relative_error(theirs, exact)


@every_backend
def test_every_e4m3_value_is_read_as_itself(backend):
    xq = torch.zeros(256, 16, dtype=torch.uint8, device=DEVICE)
    xq[:, 5] = torch.arange(256)
    ones = torch.ones(256, device=DEVICE)
    operands = xq.view(FP8), torch.ones(8, 16, device=DEVICE).to(FP8), ones, ones[:8]
    assert_exact(fp8_gemm(*operands, backend=backend), *operands)


def surrounded_by_nan(operand, before, after):
    rows, columns = operand.shape
    buffer = torch.full((rows + 2, before + columns + after), torch.nan, device=DEVICE).to(FP8)
    return buffer[1:-1, before : before + columns].copy_(operand)


VIEWS = {
    "aligned slice": lambda operand: surrounded_by_nan(operand, 16, 32),
    "misaligned slice": lambda operand: surrounded_by_nan(operand, 3, 13),
    "odd stride": lambda operand: surrounded_by_nan(operand, 0, 1),
    "transposed": lambda operand: operand.T.contiguous().T,
    "expanded": lambda operand: operand[:1].expand_as(operand),
}


@every_backend
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("k", [80, 75])
def test_views_of_the_operands(backend, view, k):
    xq, wq, *others = exact_operands(5, n=24, k=k)
    operands = VIEWS[view](xq), VIEWS[view](wq), *others
    assert_exact(fp8_gemm(*operands, backend=backend), *operands)


@every_backend
def test_views_and_other_shapes_of_the_scales(backend):
    xq, wq, x_scale, w_scale, bias = operands = exact_operands(2, 3, n=24, k=32)
    for change in (
        lambda each: torch.stack([each, -each], -1)[..., 0],
        lambda each: torch.cat([each.new_zeros(1), each.flatten()])[1:],
    ):
        assert_exact(fp8_gemm(xq, wq, *map(change, operands[2:]), backend=backend), *operands)
    for column in (x_scale[..., None], x_scale.reshape(6, 1)):
        assert_exact(fp8_gemm(xq, wq, column, w_scale[:, None], bias, backend=backend), *operands)


@every_backend
@pytest.mark.parametrize(("m", "n", "k"), [(0, 8, 16), (4, 0, 16), (4, 8, 0)])
def test_nothing_to_multiply(backend, m, n, k):
    operands = exact_operands(m, n=n, k=k)
    assert_exact(fp8_gemm(*operands, backend=backend), *operands)


def test_meta_tensors_give_the_shape():
    y = fp8_gemm(*(each.to("meta") for each in exact_operands(2, 3, n=24, k=32)))
    assert (y.shape, y.dtype, y.is_meta) == ((2, 3, 24), torch.bfloat16, True)


def test_autocast_changes_nothing():
    operands = quantized_operands(4, 24, 256)
    with torch.autocast(DEVICE, torch.float16):
        y = fp8_gemm(*operands, backend="torch")
    assert torch.equal(y, fp8_gemm(*operands, backend="torch"))


def test_a_backward_pass_raises_instead_of_dropping_the_gradient():
    *operands, bias = exact_operands(4, n=24, k=32)
    y = fp8_gemm(*operands, torch.nn.Parameter(bias))
    assert_exact(y.detach(), *operands, bias)
    with pytest.raises(RuntimeError, match="fp8_gemm is for inference"):
        y.sum().backward()


@kernel_backends
def test_torch_compile_takes_both_functions_whole(backend):
    _, wq, _, w_scale, bias = exact_operands(1, n=24, k=64)

    def layer(x, bound):
        xq, x_scale = quantize_rowwise(x, bound, backend=backend)
        return fp8_gemm(xq, wq, x_scale, w_scale, bias, backend=backend)

    torch.compiler.reset()
    compiler = "inductor" if DEVICE == "cuda" else "aot_eager"
    compiled = torch.compile(layer, fullgraph=True, backend=compiler)
    for rows, bound in ((3, None), (5, 1.5), (6, 2.5), (7, torch.ones(1, device=DEVICE))):
        x = normal(2, rows, 64)
        assert torch.equal(compiled(x, bound), layer(x, bound))


@pytest.mark.gpu
@kernel_backends
@pytest.mark.parametrize("shape", ["8x1280x8192", "128x1280x8192", "2048x1280x8192"])
def test_the_same_bits_on_every_run(backend, shape):
    operands = quantized_operands(*Shape.parse(shape))
    first, *others = (fp8_gemm(*operands, backend=backend) for _ in range(50))
    assert all(torch.equal(first, other) for other in others)


@pytest.mark.gpu
@kernel_backends
def test_a_graph_replays_on_new_values(backend):
    x, bound = normal(16, 4096), torch.full((1,), 100.0, device=DEVICE)
    _, wq, _, w_scale = quantized_operands(1, 512, 4096)

    def layer():
        xq, x_scale = quantize_rowwise(x, bound, backend=backend)
        return fp8_gemm(xq, wq, x_scale, w_scale, backend=backend)

    # Without a call beforehand: compiling and loading must be legal during a capture.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = layer()
    x.copy_(normal(16, 4096, seed=9))
    bound.fill_(2)
    graph.replay()
    assert torch.equal(y, layer())


@pytest.mark.gpu
@kernel_backends
def test_a_plan_serves_factors_at_any_address(backend):
    xq, wq, *factors = exact_operands(24, n=256, k=2048)
    for shift in 0, 0, 1, 3:
        moved = [torch.cat([each[:shift], each])[shift:] for each in factors]
        assert_exact(fp8_gemm(xq, wq, *moved, backend=backend), xq, wq, *factors)


@pytest.mark.gpu
def test_a_profiler_that_hooks_into_triton_sees_every_launch():
    from triton import knobs

    operands, seen = exact_operands(24, n=256, k=128), []
    fp8_gemm(*operands, backend="triton")
    knobs.runtime.launch_enter_hook.add(seen.append)
    try:
        for _ in range(2):
            assert_exact(fp8_gemm(*operands, backend="triton"), *operands)
    finally:
        knobs.runtime.launch_enter_hook.remove(seen.append)
    assert [each.get()["name"] for each in seen] == ["fp8_gemm"] * 2


@pytest.mark.gpu
@kernel_backends
def test_another_stream_and_thread(backend):
    xq, *others = exact_operands(9, n=72, k=256)
    late, stream, results = torch.zeros_like(xq), torch.cuda.Stream(), []
    fp8_gemm(xq, *others, backend=backend)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(50_000_000)
        results.append(fp8_gemm(late.copy_(xq), *others, backend=backend))
    fresh = xq.clone()
    thread = threading.Thread(
        target=lambda: results.append(fp8_gemm(fresh, *others, backend=backend))
    )
    thread.start()
    thread.join()
    torch.cuda.synchronize()
    assert len(results) == 2
    for y in results:
        assert_exact(y, xq, *others)


@pytest.mark.gpu
@kernel_backends
@pytest.mark.parametrize(
    ("m", "n", "k"), [(2**23 + 16, 264, 256), (3, 2**23 + 16, 256)], ids=["x and y", "w"]
)
@pytest.mark.xdist_group("huge")
def test_offsets_past_two_to_the_31(backend, m, n, k):
    def repeated(tensor, rows):
        raw = tensor.view(torch.uint8) if tensor.dtype == FP8 else tensor
        # The period is odd, so an offset that wraps around lands on other values.
        return raw[torch.arange(rows, device=DEVICE) % len(raw)].view(tensor.dtype)

    xq, wq, x_scale, w_scale = map(repeated, exact_operands(7, n=11, k=k), (m, n, m, n))
    y = fp8_gemm(xq, wq, x_scale, w_scale, backend=backend)
    assert_exact(y[-40:, -40:], xq[-40:], wq[-40:], x_scale[-40:], w_scale[-40:])
