"""The tuner. Without a GPU it tunes Triton's interpreter, by a clock that the test sets."""

import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from llm_kernels import explain_fp8_gemm
from llm_kernels.fp8 import _tables, tune
from llm_kernels.fp8._configs import CudaConfig, TritonConfig
from llm_kernels.fp8._problems import Gpu, Shape
from llm_kernels.fp8._tables import Key
from llm_kernels.fp8._tuner import candidates, compiling, trials
from llm_kernels.fp8._tuner.search import Result, choose, search
from tests.llm_kernels.fp8.operands import DEVICE, H100

KEY = Key("cuda", True, Shape(16, 1280, 8192))
QUICK, SLOW, SLOWEST = (TritonConfig(16, block_n, 64) for block_n in (16, 32, 64))
ARGUMENTS = ["--backend", "triton", "--accumulation", "fast", "--jobs", "1"]


@pytest.fixture
def bench(tables, tmp_path, monkeypatch):
    """Real kernels and checks on three tiles, of which the narrowest is said to be the fastest."""
    bench = SimpleNamespace(timed=[], spoil=lambda config, y: None, last=None)
    real = trials.gemm_launcher

    def launcher(problem, config):
        bench.last = problem.shape, config
        return lambda y, *others: (real(problem, config)(y, *others), bench.spoil(config, y))

    def seconds(calls, touched_bytes):
        bench.timed.append(bench.last)
        return bench.last[1].block_n * 1e-6

    timer, device = (
        SimpleNamespace(cache_bytes=1, seconds=seconds),
        torch.empty(0).to(DEVICE).device,
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(tune, "_gpu", lambda: (device, timer))
    monkeypatch.setattr(trials, "gemm_launcher", launcher)
    monkeypatch.setattr(candidates, "tiles", lambda key, gpu: [SLOWEST, QUICK, SLOW])
    monkeypatch.setattr(compiling, "_compile", lambda variant: None)
    bench.table = _tables.path_for(Gpu.of(device).name)
    return bench


def test_the_winner_reaches_the_dispatcher_and_other_entries_stay(bench, capsys):
    _tables.write(bench.table, {KEY: CudaConfig(64, 64)})
    assert tune._main(["3x16x60", *ARGUMENTS]) == 0
    assert TritonConfig(**explain_fp8_gemm(5, 16, 60, backend="triton")["config"]) == QUICK
    assert _tables.read(bench.table)[KEY] == CudaConfig(64, 64)
    assert "[  1/1]" in capsys.readouterr().err


@pytest.mark.parametrize(
    "spoil", [lambda y: y.mul_(1.03), lambda y: y[-1, -1:].fill_(torch.nan)], ids=["3% off", "NaN"]
)
def test_a_wrong_result_is_rejected_however_fast(bench, capsys, spoil):
    bench.spoil = lambda config, y: config == QUICK and spoil(y)
    assert tune._main(["8x16x64", *ARGUMENTS]) == 0
    assert list(_tables.read(bench.table).values()) == [SLOW]
    assert "rejected block_m=16 block_n=16" in capsys.readouterr().err


def test_a_shape_without_a_right_result_fails_and_the_others_are_saved(bench, capsys):
    bench.spoil = lambda config, y: len(y) == 8 and y.zero_()
    assert tune._main(["8x16x64", "16x16x64", *ARGUMENTS]) == 2
    assert "every configuration was rejected for 8x16x64" in capsys.readouterr().err
    assert [key.shape.m for key in _tables.read(bench.table)] == [16]


def test_an_interrupted_run_goes_on_where_it_stopped(bench, tmp_path):
    def interrupt(config, y):
        if len(y) == 16:
            raise KeyboardInterrupt

    bench.spoil, arguments = interrupt, ["8x16x64", "16x16x64", *ARGUMENTS]
    assert tune._main(arguments) == 130
    assert not bench.table.exists()
    (journal,) = tmp_path.glob("cache/*/*.jsonl")
    journal.write_text(journal.read_text() + '\n{"stamp": "cut sh')

    bench.spoil, bench.timed = lambda config, y: None, []
    assert tune._main(arguments) == 0
    assert {shape.m for shape, _ in bench.timed} == {16}
    assert len(_tables.read(bench.table)) == 2 and not journal.exists()


def test_timings_of_other_code_are_not_resumed(bench, tmp_path, monkeypatch):
    arguments = ["8x16x64", "--journal", str(tmp_path / "kept.jsonl"), *ARGUMENTS]
    counts = []
    for version in (torch.__version__, torch.__version__, "another"):
        monkeypatch.setattr(torch, "__version__", version)
        assert tune._main(arguments) == 0
        counts.append(len(bench.timed))
    assert 0 < counts[0] == counts[1] < counts[2]


def test_a_failed_write_leaves_the_old_table(bench, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    _tables.write(bench.table, {KEY: CudaConfig(64, 64)})
    before = bench.table.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    assert tune._main(["8x16x64", *ARGUMENTS]) == 2
    assert [path.read_bytes() for path in bench.table.parent.iterdir()] == [before]


@pytest.mark.parametrize(
    ("name", "message"), [("absent/table.json", "cannot write"), ("notes.txt", "is wrong")]
)
def test_a_table_that_cannot_be_updated_stops_it_first(bench, tmp_path, capsys, name, message):
    (tmp_path / "notes.txt").write_text("not a table")
    assert tune._main(["8x16x64", "--table", str(tmp_path / name), *ARGUMENTS]) == 2
    assert message in capsys.readouterr().err and not bench.timed


@pytest.mark.parametrize("wrong", [["8x16"], ["0x16x16"], ["8x16x9999999999"], ["--jobs", "0"]])
def test_wrong_arguments(wrong, capsys):
    with pytest.raises(SystemExit, match="2"):
        tune._main(wrong)
    assert "got" in capsys.readouterr().err


def test_it_says_that_it_needs_a_gpu(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert tune._main([]) == 2
    assert "needs a CUDA GPU" in capsys.readouterr().err


def test_the_search_turns_the_knobs_of_the_best_tile():
    tile = candidates.tiles(KEY, H100)[-1]

    def seconds(config):
        same_tile = (config.block_n, config.cluster_k) == (tile.block_n, tile.cluster_k)
        return 10 - 5 * same_tile - (config.stages == 6) - (config.burst == 2)

    (best,) = choose({KEY: search(KEY, H100, seconds)}).values()
    assert seconds(best) == 3


def test_one_lucky_time_does_not_win():
    lucky, steady, *_ = candidates.tiles(KEY, H100)
    luck = [1]

    def seconds(config):
        return luck.pop() if config == lucky and luck else 5 if config == steady else 9

    assert choose({KEY: search(KEY, H100, seconds)}) == {KEY: steady}


def test_near_ties_share_a_configuration_and_clear_wins_do_not():
    times = {
        8: {QUICK: 1.000, SLOW: 1.002},
        16: {SLOWEST: 1.000, SLOW: 1.003},
        32: {QUICK: 1.000, SLOW: 1.050},
        64: {SLOW: 1.000},
    }
    chosen = choose({m: Result(finalists, {}, {}) for m, finalists in times.items()})
    assert chosen == {8: SLOW, 16: SLOW, 32: QUICK, 64: SLOW}


@pytest.mark.slow
def test_other_processes_compile_each_binary_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    first, second = (CudaConfig(16, block_n, swap=True) for block_n in (8, 16))
    monkeypatch.setattr(candidates, "tiles", lambda *_: [first, replace(first, stages=5), second])
    variants = compiling.variants([KEY], H100, torch.device("cuda", 0))
    assert len(list(compiling.compile_all(variants, jobs=2))) == 2
    assert len(list(tmp_path.glob("llm_kernels/gemm-*"))) == 2


@pytest.mark.gpu
def test_the_command_on_a_gpu(tmp_path):
    table = tmp_path / "table.json"
    command = [sys.executable, "-m", "llm_kernels.fp8.tune", "3x200x500", "--jobs", "2"]
    subprocess.run([*command, "--accumulation", "fast", "--table", table], check=True)
    assert [key.shape for key in _tables.read(table)] == [Shape(8, 200, 512)]
