"""The GRPO benchmarks accept right results, again after a restore, and reject wrong ones."""

import pytest
import torch

from benchmarks.grpo import Linear, Logits, Padded

OURS = "triton" if torch.cuda.is_available() else "torch"


def measured(form, provider, mode, batch="toy 4x64"):
    case = form()
    case.setup(provider, mode, batch)
    case.time_loss(provider, mode, batch)
    return case


@pytest.mark.parametrize("batch", ["toy 4x64", "toy 4x64 realistic", "toy 4x64 sequence"])
@pytest.mark.parametrize("mode", ["forward", "backward", "full"])
@pytest.mark.parametrize("provider", [OURS, "F.cross_entropy"])
@pytest.mark.parametrize("form", [Logits, Linear])
def test_right_results_pass(form, provider, mode, batch):
    case = measured(form, provider, mode, batch)
    case.check()
    assert (case.gradients is None) == (mode == "forward")


@pytest.mark.parametrize("mode", ["backward", "full"])
def test_a_call_can_be_repeated_on_restored_logits(mode):
    case, parameters = Logits(), (OURS, mode, "toy 4x64")
    case.setup(*parameters)
    original = case.logits.detach().clone()
    for _ in range(2):
        case.logits.detach().copy_(original)
        case.time_loss(*parameters)
        case.check()
        assert case.gradients[0].data_ptr() == case.logits.data_ptr()


def test_the_realistic_batch_has_padding_and_clipped_tokens():
    from llm_kernels import grpo_loss

    case = measured(Logits, OURS, "forward", "toy 4x64 realistic")
    rollout = case.expected.rollout
    _, (_, clipped) = grpo_loss(case.logits, *rollout, reduce=True)
    assert 0.05 < clipped < 0.15 and 0.25 < rollout.mask.mean() < 0.9


@pytest.mark.parametrize(
    ("form", "spoil"),
    [
        (Logits, lambda case: case.loss.add_(0.001)),
        (Logits, lambda case: case.gradients[0].mul_(1.02)),
        (Logits, lambda case: case.gradients[0][0, -1, 5].fill_(1e-3)),
        (Logits, lambda case: case.gradients[0][-1, -2, -1].fill_(torch.nan)),
        (Logits, lambda case: case.gradients[0].mul_(case.gradients[0].abs() > 1e-3)),
        (Linear, lambda case: case.gradients[0].mul_(1.03)),
        (Linear, lambda case: case.gradients[1][:-16].mul_(1.03)),
        (Linear, lambda case: case.gradients[1][-1].zero_()),
    ],
)
def test_the_check_rejects_a_slightly_wrong_result(form, spoil):
    case = measured(form, OURS, "full")
    with torch.no_grad():
        spoil(case)
    with pytest.raises(AssertionError, match="times the tolerance"):
        case.check()


def test_the_check_rejects_a_gradient_in_the_padding():
    case = Padded()
    case.setup(OURS, 0.5, "toy 4x64")
    case.time_loss()
    case.check()
    case.gradients[0][0, -1, 0] = 1e-9
    with pytest.raises(AssertionError, match="the padding has a gradient"):
        case.check()


def test_the_check_rejects_a_loss_that_is_not_one_number():
    case = measured(Logits, OURS, "full")
    case.loss = case.loss.detach().repeat(2)
    with pytest.raises(RuntimeError, match="2 elements"):
        case.check()
