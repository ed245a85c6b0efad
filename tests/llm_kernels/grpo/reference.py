"""Inputs for the GRPO tests, and the loss from its definition, in float64 under autograd."""

import math

import torch

CLIPPING_TYPES = ["grpo", "bnpo", "dr_grpo", "dapo", "luspo"]
LOSS_TYPES = [*CLIPPING_TYPES, "cispo", "sapo", "vespo"]
VARIANTS = [(t, "token") for t in LOSS_TYPES] + [(t, "sequence") for t in CLIPPING_TYPES]
DTYPES = [torch.bfloat16, torch.float16, torch.float32]


def token_inputs(logits, seed=0, temperature=0.9):
    """Each row scores a token. Ratios lie on both sides of both bounds, and there is padding."""
    sequences, length, vocabulary = logits.shape
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(shape, generator=generator, dtype=torch.float32).to(logits.device)

    ids = torch.randint(vocabulary, (sequences, length), generator=generator).to(logits.device)
    lp = log_probabilities(logits.detach(), ids, temperature).float()
    index = torch.arange(sequences, device=logits.device)
    drift = torch.tensor([0.45, -0.4, -0.1, 0.1]).to(lp)[index % 4, None]
    return {
        "old_logp": lp - drift + 0.3 * normal(sequences, length),
        "ref_logp": lp + 0.4 * normal(sequences, length),
        "completion_ids": ids,
        "advantages": (0.5 + normal(sequences).abs()) * (1 - 2 * (index % 2)),
        "completion_mask": (torch.arange(length).to(ids) < length - index[:, None] % 3).int(),
    }


def random_logits(shape, dtype, device, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return (2 * torch.randn(shape, generator=generator, dtype=torch.float32)).to(device, dtype)


def log_probabilities(logits, ids, temperature):
    return (logits.double() / temperature).log_softmax(-1).gather(-1, ids[..., None])[..., 0]


def exact_loss(
    logits, old_logp, ref_logp, completion_ids, advantages, completion_mask=None, *,
    temperature=0.9, beta=0.04, eps_low=0.2, eps_high=0.4, loss_type="dapo",
    max_completion_length=None, importance_sampling_level="token", reduce=False,
    sapo_temperature_pos=1.0, sapo_temperature_neg=1.05, vllm_is_ratio=None, delta=None,
    use_bias_correction_kl=False, num_items_in_batch=None, softcap=None,
    vespo_k_pos=2.0, vespo_lambda_pos=3.0, vespo_k_neg=3.0, vespo_lambda_neg=2.0,
):  # fmt: skip
    """`[loss, kl, clipped]` of rows that each score a token."""
    if softcap is not None:
        logits = softcap * torch.tanh(logits.double() / softcap)
    lp = log_probabilities(logits, completion_ids, temperature)
    sequences, length = lp.shape
    mask = torch.ones_like(lp) if completion_mask is None else completion_mask.double()
    n, tokens = mask.sum(1, keepdim=True), mask.sum().clamp(min=1)
    a = advantages.double()[:, None]
    log_ratio = lp - (lp.detach() if old_logp is None else old_logp.double())
    own_ratio = log_ratio.exp()
    if importance_sampling_level == "sequence":
        log_ratio = ((log_ratio * mask).sum(1, keepdim=True) / n.clamp(min=1)).expand_as(lp)
    r = log_ratio.exp()
    w = torch.ones_like(a) if vllm_is_ratio is None else vllm_is_ratio.double().view(sequences, -1)

    def by_sign(is_positive, positive, negative):
        return torch.where(is_positive, a.new_tensor(positive), a.new_tensor(negative))

    clipped = torch.zeros_like(lp)
    if loss_type == "cispo":
        loss = -r.clamp(max=eps_high).detach() * a * lp * w
        clipped = (r > eps_high) & (a > 0)
    elif loss_type == "sapo":
        tau = by_sign(a > 0, sapo_temperature_pos, sapo_temperature_neg)
        loss = -a * 4 / tau * torch.sigmoid(tau * (r - 1)) * w
    elif loss_type == "vespo":
        k = by_sign(a >= 0, vespo_k_pos, vespo_k_neg)
        lam = by_sign(a >= 0, vespo_lambda_pos, vespo_lambda_neg)
        logs = w.log().clamp(math.log(1e-8), 20) * (mask if w.shape[1] > 1 else 1)
        total = (log_ratio.clamp(-20, 20) * mask).sum(1, keepdim=True) + logs.sum(1, keepdim=True)
        weight = total.clamp(math.log(1e-8), 20).exp()
        loss = -(lam.exp() * weight**k * (-lam * weight).exp()).detach() * a * lp
    else:
        capped = r if delta is None else r.clamp(max=delta)
        loss = -torch.minimum(capped * a, r.clamp(1 - eps_low, 1 + eps_high) * a) * w
        clipped = ((r < 1 - eps_low) & (a < 0)) | ((r > 1 + eps_high) & (a > 0))

    kl = torch.zeros_like(lp)
    if beta:
        d = ref_logp.double() - lp
        kl = (d.exp() - d - 1) * {False: 1, True: r, "token": own_ratio}[use_bias_correction_kl]
    loss, kl, clipped = (loss + beta * kl) * mask, kl * mask, clipped * mask
    if not reduce:
        return [loss, kl, clipped]

    if loss_type in ("grpo", "sapo"):
        reduced = (loss.sum(1, keepdim=True) / n.clamp(min=1)).mean()
    elif loss_type == "luspo":
        reduced = loss.sum(1).mean()
    elif loss_type == "dr_grpo":
        reduced = loss.sum() / (sequences * (max_completion_length or length))
    elif loss_type == "bnpo" or num_items_in_batch is None:
        reduced = loss.sum() / tokens
    else:
        reduced = loss.sum() / max(float(num_items_in_batch), 1)
    return [reduced, kl.sum() / tokens, clipped.sum() / tokens]


def flattened(returned):
    """Turns either form of the result into `[loss, kl, clipped]`, with zeros for an absent kl."""
    if len(returned) == 2:
        loss, (*kl, clipped) = returned
        returned = loss, kl[0] if kl else None, clipped
    return [torch.zeros_like(returned[0]) if each is None else each for each in returned]


def assert_values_close(got, exact, tolerance=2e-5):
    for ours, theirs in zip(got, exact, strict=True):
        assert ours.dtype == torch.float32
        torch.testing.assert_close(ours.double(), theirs, rtol=tolerance, atol=tolerance / 10)


def assert_gradient_close(got, exact, roundings=1):
    """Allows each element its dtype's rounding, beyond fp32 arithmetic on the row's largest."""
    limits = torch.finfo(got.dtype)
    allowed = (roundings * limits.eps / 2 + 2e-5) * exact.abs().clamp(min=limits.tiny)
    # Where the policy and KL terms of a slope nearly cancel, the slope keeps their error.
    largest = exact.abs().amax(-1, keepdim=True)
    allowed += 2e-6 * largest.max() * exact.abs() / largest.clamp(min=1e-300) + 1e-14 * largest
    worst = ((got.double() - exact).abs() / allowed).max()
    assert got.shape == exact.shape and worst <= 1, f"{worst:.3g} times the tolerance"
