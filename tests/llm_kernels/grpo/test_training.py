"""The losses in use: a short training run, and the token count over several ranks."""

import contextlib

import pytest
import torch
from torch import distributed, nn

from llm_kernels import fused_linear_grpo_loss, grpo_loss
from tests.llm_kernels.grpo.reference import (
    exact_loss,
    log_probabilities,
    random_logits,
    token_inputs,
)
from tests.llm_kernels.ranks import Ranks

FORMS = {
    "logits": lambda h, w, **rest: grpo_loss(h @ w.T, **rest, reduce=True),
    "one pass": lambda h, w, **rest: grpo_loss(
        h @ w.T, **rest, reduce=True, grad_scale=1.0, inplace="forward"
    ),
    "fused linear": lambda h, w, **rest: fused_linear_grpo_loss(h[:, :-1], w, **rest),
}


def loss_curve(device, loss_of):
    torch.manual_seed(0)
    body = nn.Sequential(nn.Embedding(30, 16), nn.Linear(16, 16), nn.Tanh()).to(device)
    head = nn.Linear(16, 30, bias=False).to(device)
    text = torch.randint(30, (2, 4)).to(device)
    start = log_probabilities(head(body(text))[:, :-1], text[:, 1:], 0.9).detach().float()
    inputs = {"old_logp": start, "ref_logp": start, "completion_ids": text[:, 1:]}
    inputs["advantages"] = start.new_tensor([1.0, -0.6])
    optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.1)
    curve = []
    for _ in range(8):
        loss = loss_of(body(text), head.weight, **inputs)[0]
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        curve.append(loss.item())
    return torch.tensor(curve)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS.values(), ids=list(FORMS))
def test_a_tiny_model_trains_alike_on_every_backend(backend, form):
    name, device = backend
    curve = loss_curve(device, lambda *operands, **rest: form(*operands, **rest, backend=name))
    exact = loss_curve(
        device, lambda h, w, **rest: exact_loss(h[:, :-1] @ w.T, **rest, reduce=True)
    )
    torch.testing.assert_close(curve, exact, rtol=0, atol=1e-5)
    assert curve[-1] < curve[0] - 0.2


def check_one_of_two_ranks(device):
    logits = random_logits((4, 4, 9), torch.float32, device)
    inputs = token_inputs(logits[:, :-1])
    whole = exact_loss(logits[:, :-1], **inputs, reduce=True)[0]
    own = slice(0, 1) if distributed.get_rank() == 0 else slice(1, 4)
    for count in (None, inputs["completion_mask"].sum()):
        part = {name: value[own] for name, value in inputs.items()}
        loss, _ = grpo_loss(logits[own], **part, reduce=True, num_items_in_batch=count)
        distributed.all_reduce(loss)
        torch.testing.assert_close(loss / 2, whole.float())


def test_the_mean_over_unequal_ranks_is_the_whole_batch_loss(tmp_path):
    with contextlib.closing(Ranks(2, "gloo", "cpu", tmp_path)) as ranks:
        ranks.run(check_one_of_two_ranks)
