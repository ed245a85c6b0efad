"""What only a GPU shows: Liger's opinion, sizes of real models, and graphs."""

import inspect

import pytest
import torch

from llm_kernels import fused_linear_grpo_loss, grpo_loss
from tests.llm_kernels.grpo.reference import (
    VARIANTS,
    assert_gradient_close,
    assert_values_close,
    exact_loss,
    flattened,
    random_logits,
    token_inputs,
)

pytestmark = pytest.mark.gpu

FASTEST = {"grad_scale": 1.0, "inplace": "forward"}
PATHS = [{}, {"inplace": True}, FASTEST | {"backend": "cuda"}, FASTEST | {"backend": "triton"}]


def results(function, logits, inputs, **options):
    logits = logits.clone().requires_grad_()
    outputs = flattened(function(logits, **inputs, **options))
    return outputs, torch.autograd.grad(outputs[0].sum(), logits)[0]


def test_the_signature_starts_as_ligers_but_for_one_default():
    liger = pytest.importorskip("liger_kernel.transformers.grpo_loss").triton_grpo_loss
    ours, theirs = (
        [(each.name, each.default) for each in inspect.signature(function).parameters.values()]
        for function in (grpo_loss, liger)
    )
    theirs[theirs.index(("inplace", True))] = "inplace", False
    assert ours[: len(theirs)] == theirs


@pytest.mark.parametrize(("loss_type", "level"), VARIANTS)
def test_liger_agrees(loss_type, level):
    liger = pytest.importorskip("liger_kernel.transformers.grpo_loss").triton_grpo_loss
    logits = random_logits((4, 9, 5003), torch.float32, "cuda")
    inputs = token_inputs(logits[:, :-1])
    if loss_type == "luspo":
        # With padding, Liger's form on logits departs from TRL, which we follow.
        inputs["completion_mask"].fill_(1)
    for reduce in (False, True):
        options = {"loss_type": loss_type, "importance_sampling_level": level, "reduce": reduce}
        ours, theirs = (results(f, logits, inputs, **options) for f in (grpo_loss, liger))
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("path", [*PATHS, {"grad_scale": 2.0}])
@pytest.mark.parametrize("vocabulary", [32000, 50257, 128256, 152064, 262147, 1000003])
def test_real_vocabularies(vocabulary, path):
    torch.manual_seed(0)
    rows = min(200, 2**25 // vocabulary)
    logits = (2 * torch.randn(3, rows, vocabulary, device="cuda")).bfloat16()
    inputs = token_inputs(logits[:, :-1])
    exact = results(
        lambda z, **rest: exact_loss(z[:, :-1], **rest), logits.double(), inputs, reduce=True
    )
    got = results(grpo_loss, logits, inputs, reduce=True, **path)
    assert_values_close(got[0], exact[0])
    assert_gradient_close(got[1], exact[1])
    torch.testing.assert_close(
        results(grpo_loss, logits, inputs, reduce=True, **path), got, rtol=0, atol=0
    )


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.xdist_group("huge")
def test_more_than_2_to_the_31_logits(path):
    logits = torch.empty(130, 131, 128256, dtype=torch.bfloat16, device="cuda").normal_()
    assert logits[:-1].numel() > 2**31
    ids = torch.randint(128256, (130, 130), device="cuda")
    advantages = torch.ones(130, device="cuda")
    last = logits[-1:].double().requires_grad_()
    exact_loss(last[:, :-1], None, None, ids[-1:], advantages[-1:], beta=0)[0].sum().backward()
    loss, _ = grpo_loss(
        logits.requires_grad_(), None, None, ids, advantages,
        beta=0, reduce=True, num_items_in_batch=1, **path,
    )  # fmt: skip
    assert_gradient_close(torch.autograd.grad(loss, logits)[0][-1:], last.grad)


@pytest.mark.parametrize("level", ["token", "sequence"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("length", [101, 500], ids=["one chunk", "several"])
@pytest.mark.parametrize("softcap", [None, 3.0])
def test_fused_linear_in_chunks(dtype, level, length, softcap):
    torch.manual_seed(0)
    hidden = torch.randint(-1, 2, (3, length, 256), device="cuda").to(dtype).requires_grad_()
    weight = torch.randint(-1, 2, (5003, 256), device="cuda").to(dtype).div(8).requires_grad_()
    inputs = token_inputs(hidden @ weight.T) | {"importance_sampling_level": level}
    inputs["softcap"] = softcap
    wide = [each.detach().double().requires_grad_() for each in (hidden, weight)]
    exact = exact_loss(wide[0] @ wide[1].T, **inputs, reduce=True)
    got = flattened(fused_linear_grpo_loss(hidden, weight, **inputs))
    assert_values_close(got, exact)
    (1000 * (exact[0] + got[0])).backward()
    for ours, theirs in zip((hidden, weight), wide, strict=True):
        assert (ours.grad - theirs.grad).norm() < torch.finfo(dtype).eps * theirs.grad.norm()


@pytest.mark.parametrize("length", [101, 500], ids=["one chunk", "several"])
def test_fused_linear_in_a_graph_follows_a_new_mask(length):
    torch.manual_seed(0)
    hidden = torch.randint(-1, 2, (3, length, 256), device="cuda").bfloat16().requires_grad_()
    weight = torch.randint(-1, 2, (5003, 256), device="cuda").bfloat16().div(8).requires_grad_()
    inputs = token_inputs(hidden.detach() @ weight.detach().T)

    def step():
        loss, _ = fused_linear_grpo_loss(hidden, weight, **inputs)
        return loss.detach(), *torch.autograd.grad(0.3 * loss, (hidden, weight))

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = step()
    inputs["completion_mask"].copy_(torch.rand(3, length) < 0.8)
    graph.replay()
    wide = [each.detach().double().requires_grad_() for each in (hidden, weight)]
    exact = exact_loss(wide[0] @ wide[1].T, **inputs, reduce=True)[0]
    for ours, theirs in zip(got, (exact, *torch.autograd.grad(0.3 * exact, wide)), strict=True):
        assert (ours - theirs).norm() < torch.finfo(torch.bfloat16).eps * theirs.norm()


@pytest.mark.parametrize("path", PATHS)
def test_in_a_graph_on_another_stream(path):
    logits, other = (random_logits((3, 9, 5003), torch.bfloat16, "cuda", seed) for seed in (0, 1))
    inputs = token_inputs(logits[:, :-1])
    expected = results(grpo_loss, logits, inputs, reduce=True, **path)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = results(grpo_loss, other, inputs, reduce=True, **path)
    other.copy_(logits)
    graph.replay()
    torch.testing.assert_close(replayed, expected, rtol=0, atol=0)


@pytest.mark.parametrize("options", [{}, {"grad_scale": 1.0, "loss_type": "vespo"}])
def test_the_cuda_backend_never_falls_back(options):
    logits = random_logits((2, 3, 100), torch.bfloat16, "cuda")
    inputs = token_inputs(logits[:, :-1])
    with pytest.raises(ValueError, match="one-pass kernel alone"):
        results(grpo_loss, logits, inputs, reduce=True, backend="cuda", **options)
