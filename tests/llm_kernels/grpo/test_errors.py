"""A wrong argument is named, before anything is written."""

import inspect

import pytest
import torch

from llm_kernels import fused_linear_grpo_loss, grpo_loss
from llm_kernels.grpo._rule import Hyperparameters
from tests.llm_kernels.grpo.reference import random_logits, token_inputs

LOGITS = random_logits((2, 4, 9), torch.float32, "cpu")
INPUTS = token_inputs(LOGITS[:, :-1])
OPERANDS = {"hidden": torch.ones(2, 3, 4), "weight": torch.ones(9, 4)}

SHARED = [
    ({"loss_type": "ppo"}, "loss_type must be one of .*'ppo'"),
    ({"importance_sampling_level": "row"}, "importance_sampling_level must be one of"),
    ({"loss_type": "sapo", "importance_sampling_level": "sequence"}, "'sapo' needs .*'token'"),
    ({"loss_type": "cispo", "delta": 2.0}, "delta does not apply to loss_type 'cispo'"),
    ({"delta": 0}, "delta must be positive"),
    ({"temperature": 0}, "temperature must be positive"),
    ({"temperature": "1"}, "temperature must be a number"),
    ({"beta": float("nan")}, "beta must be finite"),
    ({"eps_low": -0.1}, "eps_low must not be negative"),
    ({"loss_type": "sapo", "sapo_temperature_neg": 0}, "sapo_temperature_neg must be positive"),
    ({"loss_type": "dr_grpo", "max_completion_length": 0}, "max_completion_length must be pos"),
    ({"num_items_in_batch": -1}, "num_items_in_batch must not be negative"),
    ({"num_items_in_batch": torch.ones(2)}, r"num_items_in_batch has shape \(2,\)"),
    ({"softcap": 0}, "softcap must be positive"),
    ({"use_bias_correction_kl": "sequence"}, "use_bias_correction_kl must be True, False or"),
    ({"ref_logp": None}, "ref_logp is None, but beta is 0.04"),
    ({"old_logp": torch.zeros(2, 4)}, r"old_logp has shape \(2, 4\).* needs \(2, 3\)"),
    ({"advantages": torch.zeros(2, 1)}, r"advantages has shape \(2, 1\).* needs \(2,\)"),
    ({"advantages": [1.0, 2.0]}, "advantages must be a tensor, got list"),
    ({"completion_ids": torch.zeros(2, 3)}, "completion_ids has dtype torch.float32"),
    ({"completion_mask": torch.ones(2, 3, device="meta")}, "completion_mask is on device meta"),
    ({"vllm_is_ratio": torch.ones(3)}, r"vllm_is_ratio .* needs \(2, 3\) or \(2, 1\) or \(2,\)"),
    ({"backend": "cublas"}, "backend must be"),
    ({"backend": "cuda"}, "backend 'cuda' cannot run on device cpu"),
    *(({name: "1"}, f"^{name} must be a number") for name in Hyperparameters._fields),
]
ON_LOGITS = [
    ({"logits": LOGITS[0]}, r"logits has shape \(4, 9\), but needs \[B, L \+ 1, V\]"),
    ({"logits": LOGITS[:, :-1]}, r"completion_ids has shape \(2, 3\).* needs \(2, 2\)"),
    ({"logits": LOGITS[..., :0]}, "logits has shape .* empty"),
    ({"logits": LOGITS.double()}, "logits has dtype torch.float64"),
    ({"inplace": "yes"}, "inplace must be True, False or 'forward'"),
    ({"grad_scale": None}, "inplace='forward' needs grad_scale"),
    ({"grad_scale": 0}, "grad_scale must be between"),
    ({"reduce": False}, "grad_scale needs reduce=True"),
    ({"importance_sampling_level": "sequence"}, "grad_scale needs .*'token'"),
]
ON_HIDDEN = [
    ({"hidden": torch.ones(6, 4)}, r"hidden has shape \(6, 4\), but needs \[B, L, H\]"),
    ({"weight": torch.ones(4, 9)}, r"weight has shape \(4, 9\).* needs \[V, 4\]"),
    ({"weight": torch.ones(9, 4).half()}, "weight has dtype torch.float16, but hidden has"),
    ({"weight": torch.ones(9, 4, device="meta")}, "weight is on device meta"),
]


@pytest.mark.parametrize(("changed", "message"), SHARED + ON_LOGITS)
def test_on_logits(changed, message):
    logits = LOGITS.clone().requires_grad_()
    options = {"reduce": True}
    if "loss_type" not in changed:
        options |= {"inplace": "forward", "grad_scale": 1.0}
    with pytest.raises((ValueError, TypeError), match=message):
        grpo_loss(**{"logits": logits, **INPUTS, **options, **changed})
    assert torch.equal(logits, LOGITS)


@pytest.mark.parametrize(("changed", "message"), SHARED + ON_HIDDEN)
def test_on_hidden_states(changed, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fused_linear_grpo_loss(**{**OPERANDS, **INPUTS, **changed})


def test_both_forms_have_the_same_options_and_defaults():
    plain, fused = (
        {name: each.default for name, each in inspect.signature(function).parameters.items()}
        for function in (grpo_loss, fused_linear_grpo_loss)
    )
    for name in ("logits", "inplace", "reduce", "grad_scale"):
        del plain[name]
    assert plain == {name: value for name, value in fused.items() if name not in OPERANDS}
