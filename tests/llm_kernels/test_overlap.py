"""Kernels that overlap the one before them give what they give when each runs alone."""

import pytest
import torch
from cuda.bindings import driver

from llm_kernels import (
    fp8_gemm,
    fused_add_rms_norm,
    quantize_rowwise,
    rms_norm,
    rms_norm_quantize,
    set_launch_overlap,
)
from tests.llm_kernels.fp8.operands import HOPPER, normal

on_hopper = pytest.mark.parametrize(
    "backend", [pytest.param(name, marks=HOPPER) for name in ("cuda", "triton")]
)


@pytest.fixture(autouse=True)
def as_it_starts_out():
    yield
    set_launch_overlap(True)


def layers(x, residual, matrix, backend, after_each=lambda: None):
    """Every operand, the weights too, comes from a kernel just before, and memory is reused."""

    def call(function, *arguments, **options):
        result = function(*arguments, **options, backend=backend)
        after_each()
        return result

    first = torch.ones_like(x[0])
    for _ in range(8):
        weight = call(rms_norm, x[0], first)
        x, residual = call(fused_add_rms_norm, x, residual, weight)
        xq, x_scale = call(quantize_rowwise, x)
        wq, w_scale = call(quantize_rowwise, call(rms_norm, matrix, weight))
        x = call(fp8_gemm, xq, wq, x_scale, w_scale)
        xq, x_scale, residual = call(rms_norm_quantize, x, weight, residual=residual)
        x = call(fp8_gemm, xq, wq, x_scale, w_scale)
        del xq, wq, x_scale, w_scale
    return x, residual


def inputs(tokens, hidden, seed):
    return [normal(n, hidden, seed=seed + i) for i, n in enumerate((tokens, tokens, hidden))]


def captured(function):
    graph = torch.cuda.CUDAGraph(keep_graph=True)
    with torch.cuda.graph(graph):
        return graph, function()


def overlapping_edges(graph):
    handle = driver.CUgraph(graph.raw_cuda_graph())
    edges = driver.cuGraphGetEdges(handle, driver.cuGraphGetEdges(handle, 0)[-1])[-2]
    return sum(edge.type for edge in edges)


@on_hopper
@pytest.mark.parametrize(("tokens", "hidden"), [(1, 4096), (37, 2064), (300, 1024)])
def test_a_chain_gives_the_bits_of_kernels_that_run_alone(backend, tokens, hidden):
    static = inputs(tokens, hidden, 0)
    layers(*static, backend)
    graph, outputs = captured(lambda: layers(*static, backend))
    for seed in range(0, 30, 3):
        set_launch_overlap(False)
        expected = layers(*inputs(tokens, hidden, seed), backend, torch.cuda.synchronize)
        assert all(each.isfinite().all() and each.any() for each in expected)
        set_launch_overlap(True)
        torch._foreach_copy_(static, inputs(tokens, hidden, seed))
        graph.replay()
        eager = inputs(tokens, hidden, seed)
        # The host then queues all launches before the first runs.
        torch.cuda._sleep(10_000_000)
        for got in outputs, layers(*eager, backend):
            torch.testing.assert_close(got, expected, rtol=0, atol=0)


@on_hopper
def test_the_switch_reaches_calls_that_already_have_a_plan(backend):
    x, weight = normal(4, 512), normal(512)
    wq, w_scale = quantize_rowwise(normal(256, 512))

    def chain():
        y = rms_norm(rms_norm(x, weight, backend=backend), weight, backend=backend)
        xq, x_scale = quantize_rowwise(y, backend=backend)
        return fp8_gemm(xq, wq, x_scale, w_scale, backend=backend)

    for enabled in True, False, True:
        set_launch_overlap(enabled)
        chain()
        assert overlapping_edges(captured(chain)[0]) == 3 * enabled


def test_the_switch_takes_only_a_bool():
    with pytest.raises(TypeError, match="enabled must be True or False, got 'off'"):
        set_launch_overlap("off")
