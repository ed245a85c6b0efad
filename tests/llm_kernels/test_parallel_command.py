"""`torchrun -m llm_kernels.parallel`, on one node and on two."""

import gc
import inspect
import json
import os
import socket
import sys

import pytest
import torch
import torch.distributed as dist

from llm_kernels.parallel import _inference, _model, _run_training
from llm_kernels.parallel.__main__ import main
from tests.llm_kernels.ranks import warm_context

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
ONE_NODE = "--standalone --local-addr 127.0.0.1 --nproc-per-node"
TIMES = ["step_times", *(f"step_times_{percent}" for percent in (50, 90, 95, 99, 99.9))]
SWITCHES = ("tensor_parallel", "fused_norm", "flash_attention")
MODULE = ["-m", "llm_kernels.parallel"]
# Saves a rank the import of torch, which takes longer than its work. A GPU allows no such fork.
FORKED = ["--start-method", "fork", "--run-path", inspect.getfile(main)]
QUICKEST = MODULE if torch.cuda.is_available() else FORKED


def torchrun(launch, arguments, path, program=MODULE, **environ):
    """Starts torchrun in a warm process. Returns that process and the file of its output."""
    command = [*launch.split(), *program, *arguments.split(), "--json", str(path)]
    environ = os.environ | LOOPBACK | {"OMP_NUM_THREADS": "1"} | environ
    output = path.with_suffix(".txt")
    process = warm_context().Process(target=run_torchrun, args=(command, environ, output))
    process.start()
    return process, output


def run_torchrun(command, environ, output):
    from torch.distributed import run

    gc.freeze()
    os.environ.update(environ)
    sys.stdout = output.open("w")
    os.dup2(sys.stdout.fileno(), 1)
    run.main(command)


def finished(started):
    process, output = started
    process.join(240)
    process.terminate()
    assert process.exitcode == 0
    return output.read_text()


@pytest.mark.slow
def test_inference_on_two_nodes(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        launch = f"--nnodes 2 --master-addr 127.0.0.1 --master-port {free.getsockname()[1]}"
    arguments = "inference --device cpu --size 6x16x24x3 --steps 20 --dtype float16"
    arguments += " --computation matmul addmm mul --collective all_reduce all_gather all_to_all"
    paths = [tmp_path / f"{node}.json" for node in range(2)]
    nodes = [
        torchrun(f"{launch} --node-rank {node}", arguments, paths[node], program)
        for node, program in enumerate([MODULE, QUICKEST])
    ]
    table, silence = map(finished, nodes)
    assert table.count(" ok ") == 10 and "p99.9" in table
    assert "ok" not in silence and list(tmp_path.glob("*.json")) == paths[:1]
    report = json.loads(paths[0].read_text())
    assert (report["world_size"], report["nodes"], report["backend"]) == (2, 2, "gloo")
    assert [result["form"] for result in report["results"]] == ["collective"] * 9 + ["gemm_pair"]
    for result in report["results"]:
        assert result["correct"] and 0 < result["error"] < 1e-3
        assert [name for name in result if name.startswith("step_times")] == TIMES
        assert result["step_times_50"] < result["step_times_99.9"]


@pytest.mark.slow
def test_training_states_what_ran(tmp_path):
    arguments = "training --device cpu --n-ctx 8 32 --variant tp norm+flash"
    arguments += " --steps 2 --warm-up 0"
    table = finished(torchrun(f"{ONE_NODE} 2", arguments, tmp_path / "out.json", QUICKEST))
    assert "N_CTX is the tokens in each sequence" in table
    assert table.count("nothing (original)") == table.count("fused_norm, flash_attention") == 2
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert [result["n_ctx"] for result in results] == [8] * 3 + [32] * 3
    original, sharded, fused = results[3:]
    on = [[name for name in SWITCHES if result[name]] for result in results[3:]]
    assert on == [[], ["tensor_parallel"], ["fused_norm", "flash_attention"]]
    for result in (sharded, fused):
        assert result["correct"] and result["loss"] == pytest.approx(original["loss"], abs=1e-5)
        assert (result["hidden"], result["dtype"]) == (128, "float32")
        assert result["tokens_per_second"] == pytest.approx(4 * 32e3 / result["step_times_50"])
        assert result["speed_up"] == original["step_times_50"] / result["step_times_50"]
    # The embedding and its gradient alone.
    assert original["peak_memory_per_rank"] > 2 * 32000 * 128 * 4
    assert sharded["peak_memory_per_rank"] < original["peak_memory_per_rank"]


@pytest.mark.gpu
def test_two_ranks_on_one_gpu_match_the_original_and_get_no_time(tmp_path):
    gpu = f"GPU-{torch.cuda.get_device_properties().uuid}"
    arguments = "training --model small --n-ctx 256 1024"
    process = torchrun(f"{ONE_NODE} 2", arguments, tmp_path / "out.json", CUDA_VISIBLE_DEVICES=gpu)
    assert "checked but not timed" in finished(process)
    report = json.loads((tmp_path / "out.json").read_text())
    assert (report["backend"], report["shared_gpu"], len(report["results"])) == ("gloo", True, 6)
    assert all(result["correct"] and "step_times" not in result for result in report["results"])


@pytest.fixture
def one_rank(monkeypatch, tmp_path):
    """Runs the command in this process, as torchrun would start its only rank."""
    rank = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "MASTER_PORT": "0"}
    for name, value in (rank | LOOPBACK | {"MASTER_ADDR": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)

    def run(arguments, device="cpu"):
        monkeypatch.setattr(sys, "argv", ["parallel", *arguments.split(), "--device", device])
        try:
            return main()
        except SystemExit as refusal:
            return refusal.code

    yield run
    if dist.is_initialized():
        dist.destroy_process_group()


def saved(tmp_path):
    return json.loads((tmp_path / "out.json").read_text())["results"]


@pytest.mark.gpu
def test_under_nccl_the_graph_reports_what_eager_does(one_rank, tmp_path):
    assert one_rank("inference --size 128x128x80x50 --steps 5 --json out.json", "cuda") == 0
    results = saved(tmp_path)
    assert [result["mode"] for result in results] == ["eager", "graph"] * 2
    assert results[0].keys() == results[1].keys() >= set(TIMES)


@pytest.mark.parametrize("spoil", [lambda own: own * 1.001, lambda own: own * torch.nan])
def test_a_wrong_collective_gets_no_time(one_rank, tmp_path, monkeypatch, capsys, spoil):
    monkeypatch.setitem(_inference.COLLECTIVES, "all_reduce", spoil)
    assert one_rank("inference --size 4x8x8x2 --steps 2 --json out.json") == 1
    wrong, right = saved(tmp_path)
    assert not wrong["correct"] and "step_times" not in wrong and "step_times" in right
    assert capsys.readouterr().out.count("WRONG") == 1


def test_a_wrong_gradient_beside_a_right_loss_gets_no_time(one_rank, tmp_path, monkeypatch):
    def norm_with_wrong_gradient(x, weight, eps, right=_model.rms_norm):
        return right(x, weight + 0.001 * (weight - weight.detach()), eps)

    monkeypatch.setattr(_model, "rms_norm", norm_with_wrong_gradient)
    assert one_rank("training --n-ctx 8 --steps 1 --variant norm --json out.json") == 1
    original, wrong = saved(tmp_path)
    assert wrong["loss"] == pytest.approx(original["loss"], abs=1e-6)
    assert not wrong["correct"] and "speed_up" not in wrong


def test_a_failure_keeps_the_earlier_results(one_rank, tmp_path, monkeypatch, capsys):
    def run_out_of_memory(model):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(_run_training, "shard", run_out_of_memory)
    with pytest.raises(torch.OutOfMemoryError):
        one_rank("training --n-ctx 8 --steps 1 --json out.json")
    assert len(saved(tmp_path)) == 1 and "nothing (original)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("inference --size 1x2x3", "needs four sizes"),
        ("inference --alpha nan", "needs a finite number"),
        ("inference --steps 0", "needs a whole number, 1 or more"),
        ("inference --mode graph", "--mode graph needs a GPU for each rank"),
        ("inference --json missing/out.json", "--json needs a file in a folder that exists"),
        ("training --variant tp+fp8", "needs tp, norm or flash"),
        ("training --n-ctx 1", "needs a whole number, 2 or more"),
    ],
)
def test_a_bad_argument_is_named(one_rank, capsys, arguments, message):
    assert one_rank(arguments) == 2
    assert message in capsys.readouterr().err


def test_without_torchrun_it_says_how_to_start(one_rank, monkeypatch, capsys):
    monkeypatch.delenv("LOCAL_RANK")
    assert one_rank("inference") == 2
    assert "start it with torchrun" in capsys.readouterr().err
