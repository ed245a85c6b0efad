"""Tables, rules, and the function that explains them."""

import json
import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from llm_kernels import explain_fp8_gemm, fp8_gemm
from llm_kernels.fp8 import _cuda_gemm, _dispatch, _rules, _tables, tune
from llm_kernels.fp8._configs import CudaConfig, TritonConfig
from llm_kernels.fp8._problems import Gemm, Gpu, Shape
from llm_kernels.fp8._tables import Key
from tests.llm_kernels.fp8.operands import DEVICE, H100, assert_exact, exact_operands

UNUSUAL = CudaConfig(16, 24, swap=True, cluster_k=3, stages=5)
sizes = st.integers(1, 300) | st.integers(1, 300_000)


def test_an_entry_serves_its_bucket_and_nothing_else(pretend_gpu, tables):
    pretend_gpu(H100)
    _tables.write(_tables.path_for(H100.name), {Key("cuda", True, Shape(16, 1280, 8192)): UNUSUAL})

    def explain(m=16, n=1280, k=8192, **options):
        return explain_fp8_gemm(m, n, k, device="cuda:0", **options)

    assert [m for m in range(1, 40) if explain(m)["source"] == "table"] == list(range(9, 17))
    listed = explain(11)
    assert CudaConfig(**listed["config"]) == UNUSUAL
    assert listed["reason"] == "nvidia-h100-80gb-hbm3.json lists 16x1280x8192 under 'cuda fast'"
    for change in ({"n": 1288}, {"k": 8208}, {"fast_accum": False}, {"backend": "triton"}):
        assert explain(**change)["source"] == "rule" and "lacks" in explain(**change)["reason"]
    pretend_gpu(H100._replace(name="NVIDIA H200"))
    assert explain()["reason"].startswith("NVIDIA H200 has no table; ")


def test_a_tall_cuda_entry_serves_only_as_many_rows_of_tiles_as_it_was_tuned_on():
    def served(backend):
        shapes = (Shape(m, 7168, 8192) for m in range(1000, 2200))
        return [s.m for s in shapes if _dispatch.choose(s, True, backend, H100).source == "table"]

    assert served("cuda") == list(range(1921, 2049))
    assert served("triton") == list(range(1025, 2049))


@pytest.mark.parametrize(
    ("kilohertz", "bits", "hints"),
    [(2619000, 5120, (256, True, True)), (3201000, 6016, (128, False, False))],
    ids=["H100", "H200"],
)
def test_hints_on_a_large_weight_are_for_the_slower_memory(pretend_gpu, kilohertz, bits, hints):
    device = pretend_gpu(H100._replace(name="Another GPU"))
    facts = torch.cuda.get_device_properties(device)
    facts.memory_clock_rate, facts.memory_bus_width = kilohertz, bits
    config = explain_fp8_gemm(4, 28672, 4096, device=device)["config"]
    assert (config["fetch"], config["evict_first"], config["stagger"]) == hints


def test_a_cpu_has_nothing_to_choose():
    explained = explain_fp8_gemm(1, 2, 3, device="cpu")
    assert (explained["backend"], explained["config"], explained["source"]) == ("torch", {}, None)


@pytest.mark.parametrize(("n", "k"), [(43, 48), (45, 41)])
def test_a_call_runs_what_is_explained(tables, monkeypatch, n, k):
    config, launched = TritonConfig(16, 32, 32, split_k=2), []
    path = _tables.path_for(Gpu.of(torch.device(DEVICE)).name)
    _tables.write(path, {Key("triton", True, Shape(8, n, 48)): config})
    real = _dispatch.gemm_launcher
    monkeypatch.setattr(_dispatch, "gemm_launcher", lambda *a: launched.append(a[1]) or real(*a))
    operands = exact_operands(3, n=n, k=k)
    assert_exact(fp8_gemm(*operands, backend="triton"), *operands)
    explained = explain_fp8_gemm(3, n, k, backend="triton")
    assert launched == [config] == [TritonConfig(**explained["config"])]


@settings(max_examples=300)
@given(
    shape=st.builds(Shape, sizes, sizes, sizes),
    fast_accum=st.booleans(),
    backend=st.sampled_from(["cuda", "triton"]),
    multiprocessors=st.sampled_from([1, 16, 78, 114, 132, 148]),
)
def test_the_rules_give_every_shape_a_kernel_that_can_run(
    shape, fast_accum, backend, multiprocessors
):
    gpu = H100._replace(multiprocessors=multiprocessors)
    config, _ = _rules.choose(shape, fast_accum, backend, gpu)
    assert config.obstacle(fast_accum) is None
    assert backend == "triton" or config.shared_bytes() <= 227 * 1024
    if backend == "cuda" and config.cluster_k > 1 and multiprocessors >= 16:
        assert config.cluster * math.prod(config.tiles(shape)) <= multiprocessors


@pytest.mark.parametrize("card", [H100.name, "NVIDIA H200"])
def test_a_table_is_as_the_tuner_writes_it_and_covers_llama(tmp_path, card):
    path = _tables.path_for(card)
    table = _tables.read(path)
    assert {Key("cuda", fast, s) for fast in (True, False) for s in tune._LLAMA} <= set(table)
    _tables.write(tmp_path / "again.json", table)
    assert (tmp_path / "again.json").read_text() == path.read_text()


def test_one_entry_is_one_line(tmp_path):
    table = {
        Key("cuda", fast, Shape(m, 64, 64)): UNUSUAL for m in (8, 16) for fast in (True, False)
    }
    changed = table | {next(iter(table)): replace(UNUSUAL, stages=4)}
    lines = []
    for each in (table, changed):
        _tables.write(tmp_path / "table.json", each)
        assert _tables.read(tmp_path / "table.json") == each
        lines.append((tmp_path / "table.json").read_text().splitlines())
    assert sum(old != new for old, new in zip(*lines, strict=True)) == 1


@pytest.mark.parametrize(
    ("section", "shape", "change", "message"),
    [
        ("cuda quick", "8x64x64", {}, "'fast' or 'precise'"),
        ("torch fast", "8x64x64", {}, "backend must be"),
        ("cuda fast", "8x64", {}, "a shape is MxNxK"),
        ("cuda fast", "12x64x64", {}, "its bucket is 16x64x64"),
        ("cuda fast", "8x64x64", {"stage": 3}, "'cuda fast', 8x64x64: .*'stage'"),
        ("cuda fast", "8x64x64", {"stages": "3"}, "stages cannot be '3'"),
        ("cuda fast", "8x64x64", {"stages": 9}, "stages must be from 2 to 4"),
        ("cuda fast", "8x64x64", {"burst": 2}, "less than stages"),
        ("cuda fast", "8x64x64", {"cluster_k": 0}, "a cluster has"),
        ("cuda precise", "8x64x64", {}, "do not fit in registers"),
    ],
)
def test_a_wrong_entry_is_an_error_that_names_it(tmp_path, section, shape, change, message):
    path = tmp_path / "table.json"
    path.write_text(json.dumps({section: {shape: {"block_m": 128, "block_n": 256} | change}}))
    with pytest.raises(ValueError, match=rf"table\.json is wrong.*{message}"):
        _tables.read(path)


@pytest.mark.parametrize(
    ("shape", "cluster_m", "overlaps"),
    [
        ("300x4096x14336", 1, False),
        ("300x4096x14336", 2, True),
        ("300x4096x1024", 1, True),
        ("128x4096x14336", 1, True),
        ("2000x4096x14336", 1, True),
    ],
)
def test_tiles_that_overlap_would_slow_are_launched_without(
    pretend_gpu, shape, cluster_m, overlaps
):
    shape = Shape.parse(shape)
    problem = Gemm(shape, shape.k, shape.k, None, True, pretend_gpu(H100))
    assert _cuda_gemm._overlaps(problem, CudaConfig(64, 160, cluster_m=cluster_m)) == overlaps
