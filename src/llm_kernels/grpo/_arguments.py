"""The arguments that both forms of the loss share, as the caller gave them: not yet checked."""

from typing import Literal, NamedTuple

from torch import Tensor

from llm_kernels._backends import Backend

# True multiplies the KL term by the loss's own ratio, and "token" by the token's at either level.
BiasCorrection = bool | Literal["token"]


class Inputs(NamedTuple):
    old_logp: Tensor | None
    ref_logp: Tensor | None
    completion_ids: Tensor
    advantages: Tensor
    completion_mask: Tensor | None
    vllm_is_ratio: Tensor | None


class Options(NamedTuple):
    temperature: float
    beta: float
    eps_low: float
    eps_high: float
    loss_type: str
    max_completion_length: int | None
    importance_sampling_level: str
    sapo_temperature_pos: float
    sapo_temperature_neg: float
    delta: float | None
    use_bias_correction_kl: BiasCorrection
    num_items_in_batch: float | Tensor | None
    vespo_k_pos: float
    vespo_lambda_pos: float
    vespo_k_neg: float
    vespo_lambda_neg: float
    softcap: float | None
    backend: Backend | None
