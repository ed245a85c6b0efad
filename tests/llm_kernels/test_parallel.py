"""Both workloads on real ranks, against one process in float64."""

import itertools
import random
import time

import pytest
import torch
import torch.distributed as dist
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.parallel import _inference_oracle as inference
from benchmarks.parallel import _training_oracle as training
from kernelwatch.worker.timers.distributed import step_metrics as tracked_metrics
from llm_kernels.parallel import _inference
from llm_kernels.parallel._graph import GraphedStep
from llm_kernels.parallel._memory import peak_bytes
from llm_kernels.parallel._model import Architecture, Classifier, training_step
from llm_kernels.parallel._sharding import shard
from llm_kernels.parallel._steps import largest_over_ranks, step_metrics, time_steps
from tests.llm_kernels.ranks import Ranks

pytestmark = pytest.mark.xdist_group("parallel")

GROUPS = [
    pytest.param((2, "gloo", "cpu"), id="2 gloo"),
    pytest.param((4, "gloo", "cpu"), id="4 gloo"),
    pytest.param((1, "nccl", "cuda"), id="1 nccl", marks=pytest.mark.gpu),
    pytest.param((2, "gloo", "cuda"), id="2 gloo on one GPU", marks=pytest.mark.gpu),
]
LAYERS = list(
    itertools.product(_inference.COMPUTATIONS, _inference.COLLECTIVES, _inference.ACTIVATIONS)
)
SHAPE = training.Shape(hidden=64, intermediate=88, heads=4, layers=2, labels=5, vocabulary=52)


@pytest.fixture(scope="module", params=GROUPS)
def ranks(request, tmp_path_factory):
    group = Ranks(*request.param, tmp_path_factory.mktemp("ranks"))
    yield group
    group.close()


def random_sizes(count):
    """Yields the same sizes on every rank."""
    draw = random.Random(0).randint
    for _ in range(count):
        batch = dist.get_world_size() * draw(1, 5)
        yield inference.Size(batch, draw(8, 40), draw(8, 40), draw(1, 3))


def check_every_mode(step, inputs, exact):
    world_size = dist.get_world_size()
    before = [tensor.clone() for tensor in inputs]
    inference.check(step(), exact, world_size)
    assert all(map(torch.equal, before, inputs))
    if dist.get_backend() == "nccl":
        # Captured on other values, so only a replay that computes everything again can pass.
        torch._foreach_zero_(list(inputs))
        graphed = GraphedStep(step)
        torch._foreach_copy_(list(inputs), before)
        for _ in range(2):
            inference.check(graphed(), exact, world_size)


def check_collective_layers(device):
    place = dist.get_rank(), dist.get_world_size()
    for layer, size in zip(LAYERS, random_sizes(len(LAYERS)), strict=True):
        inputs = inference.collective_inputs(size, layer[0], place[0], device)
        exact = inference.collective_outputs(size, *layer, *place, device)
        check_every_mode(_inference.collective_step(*inputs, *layer), inputs, exact)
    return len(LAYERS)


def test_every_computation_collective_and_activation(ranks):
    assert ranks.run(check_collective_layers) == [27] * ranks.size


def check_gemm_pairs(device):
    factors = [(1.0, 1.0), (0.75, 0.5), (-2.0, 0.0), (0.0, 3.0)]
    for (alpha, beta), size in zip(factors, random_sizes(4), strict=True):
        inputs = inference.gemm_pair_inputs(size, dist.get_rank(), device)
        exact = inference.gemm_pair_outputs(size, alpha, beta, dist.get_world_size(), device)
        check_every_mode(_inference.gemm_pair_step(*inputs, alpha, beta), inputs, exact)
    return len(factors)


def test_gemm_pairs(ranks):
    assert ranks.run(check_gemm_pairs) == [4] * ranks.size


def built(problem, sharded, **switches):
    model = Classifier(Architecture(**problem.shape._asdict()), **switches)
    model.load_state_dict(training.weights(problem), assign=True)
    if sharded:
        shard(model)
    return model


def check_training(device, sharded, fused_norm, flash_attention):
    """Returns the loss beside the original model's. Raises unless every gradient is right."""
    is_half = flash_attention and device.type == "cuda"
    problem = training.Problem(SHAPE, 3, 19, torch.bfloat16 if is_half else torch.float32, device)
    model = built(problem, sharded, fused_norm=fused_norm, flash_attention=flash_attention)
    ids = training.token_ids(problem)
    # A step on other tokens first: nothing of it may be left in the gradients.
    training_step(model, ids.flip(1))
    logits = training_step(model, ids)
    gradients = {name: weight.grad for name, weight in model.named_parameters()}
    part = (dist.get_rank(), dist.get_world_size()) if sharded else (0, 1)
    training.check(logits, gradients, problem, *part)
    original = training_step(built(problem, sharded=False), ids)
    return logits.float().mean().item(), original.float().mean().item(), 0.02 if is_half else 1e-5


@pytest.mark.parametrize("flash_attention", [False, True], ids=["", "flash"])
@pytest.mark.parametrize("fused_norm", [False, True], ids=["", "norm"])
@pytest.mark.parametrize("sharded", [False, True], ids=["", "tp"])
def test_loss_and_gradients_match_the_original(ranks, sharded, fused_norm, flash_attention):
    for loss, original, allowed in ranks.run(check_training, sharded, fused_norm, flash_attention):
        assert loss == pytest.approx(original, abs=allowed)


def operators_of_a_step(device, sharded, switches):
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    problem = training.Problem(SHAPE, 2, 8, dtype, device)
    model = built(problem, sharded, **switches)
    with torch.autograd.profiler.profile() as profile:
        training_step(model, training.token_ids(problem))
    return [event.name for event in profile.function_events]


def test_each_switch_changes_only_its_own_part(ranks):
    def used(sharded=False, **switches):
        names = ranks.run(operators_of_a_step, sharded, switches)[0]
        all_reduces = names.count("c10d::allreduce_")
        has_norm = any("RmsNorm" in name or "rms_norm" in name for name in names)
        return all_reduces, has_norm, any("flash" in name for name in names)

    if ranks.size != 2:
        pytest.skip("two ranks are enough")
    assert used() == (0, False, False)
    assert used(fused_norm=True) == (0, True, False)
    assert used(flash_attention=True) == (0, False, True)
    # One for the embedding, and one in each direction for each of a layer's two blocks.
    assert used(sharded=True) == (1 + 4 * SHAPE.layers, False, False)


def time_uneven_steps(device):
    calls = itertools.count()

    def step():
        call = next(calls)
        if call % dist.get_world_size() == dist.get_rank():
            time.sleep(0.001 * (1 + call))

    return time_steps(step, 20, device)


def test_uneven_steps_take_their_slowest_ranks_time_and_give_unequal_percentiles(ranks):
    first, *others = ranks.run(time_uneven_steps)
    assert all(other == first for other in others)
    assert all(seconds >= 0.001 * (1 + call) for call, seconds in enumerate(first))
    _, *percentiles = step_metrics(first).values()
    assert len(percentiles) == 5 and percentiles == sorted(set(percentiles))


@given(st.lists(st.floats(1e-6, 10), min_size=1, max_size=50))
def test_the_command_and_the_tracker_report_the_same_metrics(seconds):
    assert step_metrics(seconds) == tracked_metrics(seconds)


def largest_with_a_nan(device):
    rank = dist.get_rank()
    return largest_over_ranks([rank, float("nan") if rank == 0 else 1.0], device)


def test_one_ranks_nan_is_not_lost(ranks):
    assert ranks.run(largest_with_a_nan) == [[ranks.size - 1, float("inf")]] * ranks.size


def peak_of_known_tensors(device):
    kept = torch.ones(2**16, device=device)

    def step():
        for _ in range(3):
            dist.all_reduce(kept.add_(1))
            (kept.view(2, -1) * 2).repeat(2, 1)

    return peak_bytes(step, device)


def test_peak_memory_counts_new_tensors_that_are_alive_together(ranks):
    assert ranks.run(peak_of_known_tensors) == [3 * 4 * 2**16] * ranks.size


def refusals(device):
    x, weights, bias = inference.collective_inputs(inference.Size(3, 8, 8, 1), "matmul", 0, device)
    attempts = [
        lambda: _inference.collective_step(x, weights, bias, "matmul", "all_to_all", "relu"),
        lambda: _inference.collective_step(x, weights, bias, "matmul", "all_reduce", "gelu"),
        lambda: shard(Classifier(Architecture(12, 8, heads=3, vocabulary=8))),
        lambda: GraphedStep(list),
    ]
    messages = []
    for attempt in attempts:
        with pytest.raises(ValueError) as refusal:
            attempt()
        messages.append(str(refusal.value))
    return messages


def test_what_the_ranks_cannot_do_is_named(ranks):
    if ranks.size == 1:
        pytest.skip("one rank divides everything")
    assert ranks.run(refusals)[0] == [
        f"all_to_all needs a batch that the {ranks.size} ranks divide, got 3",
        "activation must be one of relu, sigmoid, tanh, got 'gelu'",
        f"{ranks.size} ranks do not divide the model's heads, 3",
        "a CUDA graph needs the nccl backend, got gloo",
    ]
