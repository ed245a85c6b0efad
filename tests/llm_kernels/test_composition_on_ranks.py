"""Each function and layer under DDP, FSDP2 and DTensor, on two ranks of a CPU."""

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import RowwiseParallel, SequenceParallel, parallelize_module

import llm_kernels
from llm_kernels.grpo import _torch
from tests.llm_kernels.blocks import FP8, LOSSES, NORMS, WIDTH, assert_near, batch, block, step
from tests.llm_kernels.ranks import Ranks
from tests.llm_kernels.test_rmsnorm import EPS, exact

pytestmark = pytest.mark.xdist_group("models")


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    group = Ranks(2, "gloo", "cpu", tmp_path_factory.mktemp("ranks"))
    yield group
    group.close()


def mesh():
    return DeviceMesh.from_group(dist.group.WORLD, "cpu")


def whole(tensors):
    return [each.full_tensor() if isinstance(each, DTensor) else each for each in tensors]


def check_data_parallel(device, name, kind):
    model, batches = block(name, device), [batch(device, seed) for seed in (0, 1)]
    twin, own = model.twin(), batches[dist.get_rank()]
    if kind == "DDP":
        wrapped = nn.parallel.DistributedDataParallel(model)
    else:
        for child in model.children():
            fully_shard(child, mesh=mesh())
        wrapped = fully_shard(model, mesh=mesh())
    if name in FP8:
        if name == "fp8_gemm" and kind == "FSDP2":
            # It reads the parameters of a child that it does not call.
            with pytest.raises(TypeError, match=r"x is a DTensor.*inside its module's forward"):
                wrapped(own)
        else:
            assert_near([wrapped(own)], [twin(own.double())], 0.02)
        return
    losses = torch.stack([twin(each.double()) for each in batches])
    losses.mean().backward()
    loss, _, *gradients = step(model, own, wrapped)
    assert_near([loss], [losses[dist.get_rank()]])
    assert_near(whole(gradients), [each.grad for each in twin.parameters()])


@pytest.mark.parametrize("name", [*NORMS, *LOSSES, *FP8])
@pytest.mark.parametrize("kind", ["DDP", "FSDP2"])
def test_data_parallelism(ranks, name, kind):
    ranks.run(check_data_parallel, name, kind)


def check_sequence_parallel(device, name, is_compiled):
    model = block(name, device)
    twin, x = model.twin(), batch(device).view(1, -1, WIDTH).requires_grad_()
    truth = exact(x, twin.norm.weight + twin.offset)
    (x_gradient, weight_gradient) = torch.autograd.grad(truth.sin().sum(), (x, twin.norm.weight))
    norm = parallelize_module(model.norm, mesh(), SequenceParallel())
    own = x.detach().chunk(2, 1)[dist.get_rank()].requires_grad_()
    y = (torch.compile(norm, fullgraph=True, backend="aot_eager") if is_compiled else norm)(own)
    assert y.placements == (Shard(1),)
    y.to_local().sin().sum().backward()
    expected = truth, weight_gradient, x_gradient.double().chunk(2, 1)[dist.get_rank()]
    assert_near(whole([y, norm.weight.grad, own.grad]), expected)


@pytest.mark.parametrize("name", ["RMSNorm", "patched Llama", "patched Gemma"])
@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_sequence_parallelism(ranks, name, is_compiled):
    ranks.run(check_sequence_parallel, name, is_compiled)


def check_placement(device, of_x, of_weight):
    """Three rows do not divide evenly."""
    model, x = block("rms_norm", device), batch(device)
    wide = [each.detach().double().requires_grad_() for each in (x, model.weight)]
    truths = exact(*wide), exact(2 * wide[0], wide[1]), 2 * wide[0]
    if of_x.is_partial():
        x = DTensor.from_local(x / 2 + (dist.get_rank() - 0.5) * x.cos(), mesh(), [of_x])
    else:
        x = distribute_tensor(x, mesh(), [of_x])
    leaves = x.requires_grad_(), distribute_tensor(model.weight, mesh(), [of_weight])
    y = llm_kernels.rms_norm(*leaves, EPS, **model.options)
    with torch.no_grad():
        fused = llm_kernels.fused_add_rms_norm(x.clone(), x.clone(), leaves[1], EPS)
    assert_near(whole([y, *fused]), truths)
    gradients = torch.autograd.grad(y.full_tensor().sin().sum(), leaves)
    assert_near(whole(gradients), torch.autograd.grad(truths[0].sin().sum(), wide))


@pytest.mark.parametrize(
    ("of_x", "of_weight"),
    [(Shard(1), Replicate()), (Shard(2), Shard(0)), (Partial(), Replicate()), (Shard(0), Shard(0))],
    ids=str,
)
def test_a_norm_takes_any_placement(ranks, of_x, of_weight):
    ranks.run(check_placement, of_x, of_weight)


def check_refusal(device, name):
    x = distribute_tensor(batch(device), mesh(), [Shard(2)])
    with pytest.raises(TypeError, match="is a DTensor"):
        block(name, device).ours(x)


@pytest.mark.parametrize("name", ["rms_norm", "fused_add_rms_norm", *LOSSES, *FP8])
def test_a_dtensor_that_cannot_be_taken_is_named(ranks, name):
    ranks.run(check_refusal, name)


def check_pending_input(device, name):
    model, x = block(name, device), batch(device)
    truth = step(model.twin(), x.double())
    parallelize_module(model.before, mesh(), RowwiseParallel(input_layouts=Replicate()))
    assert type(model.before(x)).__name__ == "AsyncCollectiveTensor"
    score = _torch.score

    def score_as_a_kernel_would(problem, rows):
        assert rows.logits.data_ptr()
        score(problem, rows)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(_torch, "score", score_as_a_kernel_would)
        assert_near(whole(step(model, x)), truth)


@pytest.mark.parametrize("name", ["rms_norm", "grpo_loss", "fused_linear_grpo_loss"])
def test_the_pending_output_of_a_parallel_layer(ranks, name):
    ranks.run(check_pending_input, name)
