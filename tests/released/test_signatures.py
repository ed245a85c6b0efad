"""The kernels keep the signatures that were released. More parameters may be added."""

import inspect

import pytest

import llm_kernels

GRPO = "old_logp, ref_logp, completion_ids, advantages, completion_mask=None"
CLIPPING = "temperature=0.9, beta=0.04, eps_low=0.2, eps_high=0.4"
LOSS = "loss_type='dapo', max_completion_length=None, importance_sampling_level='token'"
VARIANTS = (
    "sapo_temperature_pos=1.0, sapo_temperature_neg=1.05, vllm_is_ratio=None, delta=None, "
    "use_bias_correction_kl=False, num_items_in_batch=None, vespo_k_pos=2.0, "
    "vespo_lambda_pos=3.0, vespo_k_neg=3.0, vespo_lambda_neg=2.0"
)
SIGNATURES = {
    "rms_norm": "x, weight, eps=1e-06, *, backend=None",
    "fused_add_rms_norm": "x, residual, weight, eps=1e-06, *, backend=None",
    "quantize_rowwise": "x, scale_ub=None, *, backend=None",
    "fp8_gemm": "xq, wq, x_scale, w_scale, bias=None, *, fast_accum=True, backend=None",
    "explain_fp8_gemm": "m, n, k, *, fast_accum=True, backend=None, device=None",
    "grpo_loss": f"logits, {GRPO}, {CLIPPING}, inplace=False, {LOSS}, reduce=False, {VARIANTS}, "
    "*, grad_scale=None, backend=None",
    "fused_linear_grpo_loss": f"hidden, weight, {GRPO}, *, {CLIPPING}, {LOSS}, {VARIANTS}, "
    "backend=None",
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    parameters = inspect.signature(getattr(llm_kernels, name)).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    assert name in llm_kernels.__all__ and str(bare).startswith(f"({SIGNATURES[name]}")
