"""The GRPO family of policy losses, on logits or fused with the output projection."""

from typing import Any, Literal

from torch import Tensor
from torch._compile import _disable_dynamo
from torch.compiler import is_compiling

from llm_kernels._backends import Backend
from llm_kernels.grpo import _linear, _linear_ops, _logits
from llm_kernels.grpo._arguments import BiasCorrection, Inputs, Options

__all__ = ["fused_linear_grpo_loss", "grpo_loss"]


# Here and no deeper, or torch.compile would compile this frame again for new option values.
@_disable_dynamo
def grpo_loss(
    logits: Tensor,
    old_logp: Tensor | None,
    ref_logp: Tensor | None,
    completion_ids: Tensor,
    advantages: Tensor,
    completion_mask: Tensor | None = None,
    temperature: float = 0.9,
    beta: float = 0.04,
    eps_low: float = 0.2,
    eps_high: float = 0.4,
    inplace: bool | Literal["forward"] = False,
    loss_type: str = "dapo",
    max_completion_length: int | None = None,
    importance_sampling_level: str = "token",
    reduce: bool = False,
    sapo_temperature_pos: float = 1.0,
    sapo_temperature_neg: float = 1.05,
    vllm_is_ratio: Tensor | None = None,
    delta: float | None = None,
    use_bias_correction_kl: BiasCorrection = False,
    num_items_in_batch: float | Tensor | None = None,
    vespo_k_pos: float = 2.0,
    vespo_lambda_pos: float = 3.0,
    vespo_k_neg: float = 3.0,
    vespo_lambda_neg: float = 2.0,
    *,
    grad_scale: float | None = None,
    backend: Backend | None = None,
    softcap: float | None = None,
) -> tuple[Any, ...]:
    """The loss of `completion_ids` `[B, L]` under `logits` `[B, L + 1, V]`, as Liger defines it.

    Returns `(loss, kl or None, is_clipped)`, each `[B, L]`; with `reduce`, `(loss, [kl, clip])`,
    without kl when `beta` is 0. Only the loss is differentiable, and only in `logits`.

    With `inplace`, backward overwrites the logits with their gradient. `grad_scale`, the upstream
    gradient that backward is expected to get, has the gradient computed during forward, in the
    same pass over the logits. It goes to a new tensor, or over the logits if `inplace="forward"`.
    `softcap` is for logits that are not capped yet: it takes `softcap * tanh(logits / softcap)`.
    """
    inputs = Inputs(old_logp, ref_logp, completion_ids, advantages, completion_mask, vllm_is_ratio)
    options = Options(
        temperature=temperature,
        beta=beta,
        eps_low=eps_low,
        eps_high=eps_high,
        loss_type=loss_type,
        max_completion_length=max_completion_length,
        importance_sampling_level=importance_sampling_level,
        sapo_temperature_pos=sapo_temperature_pos,
        sapo_temperature_neg=sapo_temperature_neg,
        delta=delta,
        use_bias_correction_kl=use_bias_correction_kl,
        num_items_in_batch=num_items_in_batch,
        vespo_k_pos=vespo_k_pos,
        vespo_lambda_pos=vespo_lambda_pos,
        vespo_k_neg=vespo_k_neg,
        vespo_lambda_neg=vespo_lambda_neg,
        softcap=softcap,
        backend=backend,
    )
    return _logits.loss(logits, inputs, options, reduce, inplace, grad_scale)


def fused_linear_grpo_loss(
    hidden: Tensor,
    weight: Tensor,
    old_logp: Tensor | None,
    ref_logp: Tensor | None,
    completion_ids: Tensor,
    advantages: Tensor,
    completion_mask: Tensor | None = None,
    *,
    temperature: float = 0.9,
    beta: float = 0.04,
    eps_low: float = 0.2,
    eps_high: float = 0.4,
    loss_type: str = "dapo",
    max_completion_length: int | None = None,
    importance_sampling_level: str = "token",
    sapo_temperature_pos: float = 1.0,
    sapo_temperature_neg: float = 1.05,
    vllm_is_ratio: Tensor | None = None,
    delta: float | None = None,
    use_bias_correction_kl: BiasCorrection = False,
    num_items_in_batch: float | Tensor | None = None,
    vespo_k_pos: float = 2.0,
    vespo_lambda_pos: float = 3.0,
    vespo_k_neg: float = 3.0,
    vespo_lambda_neg: float = 2.0,
    backend: Backend | None = None,
    softcap: float | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """The reduced `grpo_loss` of the logits `hidden @ weight.T`, made a few rows at a time.

    `hidden` is `[B, L, H]` and `weight` `[V, H]`. Returns `(loss, [kl, clip])`, without kl when
    `beta` is 0. The loss is differentiable in `hidden` and `weight`. With a mask, and outside a
    CUDA graph, the host waits for the device to count the valid tokens. `softcap` caps the logits
    as Gemma 2 does, to `softcap * tanh(logits / softcap)`.
    """
    inputs = Inputs(old_logp, ref_logp, completion_ids, advantages, completion_mask, vllm_is_ratio)
    options = Options(
        temperature=temperature,
        beta=beta,
        eps_low=eps_low,
        eps_high=eps_high,
        loss_type=loss_type,
        max_completion_length=max_completion_length,
        importance_sampling_level=importance_sampling_level,
        sapo_temperature_pos=sapo_temperature_pos,
        sapo_temperature_neg=sapo_temperature_neg,
        delta=delta,
        use_bias_correction_kl=use_bias_correction_kl,
        num_items_in_batch=num_items_in_batch,
        vespo_k_pos=vespo_k_pos,
        vespo_lambda_pos=vespo_lambda_pos,
        vespo_k_neg=vespo_k_neg,
        vespo_lambda_neg=vespo_lambda_neg,
        softcap=softcap,
        backend=backend,
    )
    if is_compiling():
        return _linear_ops.loss(hidden, weight, inputs, options)
    return _linear.loss(hidden, weight, inputs, options)
