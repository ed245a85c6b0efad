"""Every GRPO implementation as `(*activations, rollout) -> loss`.

The activations are the logits, or the hidden states and the weight.
"""

import functools
from collections.abc import Callable

from torch import Tensor
from torch.nn import functional

from .._common import import_peer, require_backend, require_cute, require_gpu
from . import _policy
from ._policy import BETA, EPS_HIGH, EPS_LOW, TEMPERATURE, Rollout

Loss = Callable[..., Tensor]


def on_logits(provider: str, level: str) -> Loss:
    if provider == "F.cross_entropy":
        return lambda logits, rollout: _eager(logits[:, :-1], rollout, level)
    if provider == "liger":
        require_gpu("Liger")
        function = import_peer("liger_kernel.transformers.grpo_loss").triton_grpo_loss
    else:
        backend, _, path = provider.partition(" ")
        require_backend(backend)
        from llm_kernels import grpo_loss

        one_pass = {"grad_scale": 1.0, "inplace": "forward"}
        in_place = one_pass if path == "one-pass" else {"inplace": True}
        function = functools.partial(grpo_loss, backend=backend, **in_place)
    options = _options(level)
    return lambda logits, rollout: function(logits, *rollout, reduce=True, **options)[0]


def on_hidden_states(provider: str, level: str) -> Loss:
    if provider == "F.cross_entropy":
        return lambda hidden, weight, rollout: _eager(hidden @ weight.T, rollout, level)
    if provider == "liger":
        return _liger_linear(level)
    require_backend(provider)
    from llm_kernels import fused_linear_grpo_loss

    function = functools.partial(fused_linear_grpo_loss, backend=provider, **_options(level))
    return lambda hidden, weight, rollout: function(hidden, weight, *rollout)[0]


def liger_cute(level: str) -> Loss:
    """Liger's kernel gives each token's log-probability, and leaves the loss to the trainer."""
    require_cute()
    function = import_peer("liger_kernel.ops").LigerFusedLinearScaledCrossEntropyFunction

    def loss(hidden: Tensor, weight: Tensor, rollout: Rollout) -> Tensor:
        # It passes over the tokens that have this id.
        ids = rollout.ids.masked_fill(rollout.mask == 0, -100)
        lp = -function.apply(hidden.flatten(0, 1), weight, ids.flatten(), TEMPERATURE)
        return _policy.loss(lp.view(ids.shape), rollout, level)

    return loss


def _options(level: str) -> dict[str, object]:
    return {
        "temperature": TEMPERATURE,
        "beta": BETA,
        "eps_low": EPS_LOW,
        "eps_high": EPS_HIGH,
        "loss_type": "dapo",
        "importance_sampling_level": level,
    }


def _eager(logits: Tensor, rollout: Rollout, level: str) -> Tensor:
    scaled = (logits.float() / TEMPERATURE).flatten(0, 1)
    lp = -functional.cross_entropy(scaled, rollout.ids.view(-1), reduction="none")
    return _policy.loss(lp.view(rollout.ids.shape), rollout, level)


def _liger_linear(level: str) -> Loss:
    require_gpu("Liger")
    options = {name.replace("eps_", "epsilon_"): value for name, value in _options(level).items()}
    module = import_peer("liger_kernel.chunked_loss").LigerFusedLinearGRPOLoss(**options)

    def loss(hidden: Tensor, weight: Tensor, rollout: Rollout) -> Tensor:
        old, ref, ids, advantages, mask = rollout
        logps = {"old_per_token_logps": old, "ref_per_token_logps": ref}
        return module(hidden, weight, ids, mask, advantages, **logps)[0]

    return loss
