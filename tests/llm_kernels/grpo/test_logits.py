"""`grpo_loss` against float64 autograd."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from llm_kernels import grpo_loss
from tests.llm_kernels.grpo.reference import (
    CLIPPING_TYPES,
    DTYPES,
    LOSS_TYPES,
    VARIANTS,
    assert_gradient_close,
    assert_values_close,
    exact_loss,
    flattened,
    random_logits,
    token_inputs,
)

# The ways to get a reduced loss's gradient.
PATHS = {
    "in backward": {"inplace": False},
    "in backward, in place": {"inplace": True},
    "in forward": {"grad_scale": 1.0},
    "in forward, in place": {"grad_scale": 1.0, "inplace": "forward"},
}
each_path = pytest.mark.parametrize("path", PATHS.values(), ids=list(PATHS))


def case(backend, shape=(3, 4, 50), dtype=torch.float32, seed=0):
    logits = random_logits(shape, dtype, backend[1], seed)
    return logits, token_inputs(logits[:, :-1], seed)


def run(backend, logits, inputs, upstream=1.0, **options):
    """The outputs and the gradient. `logits` is used as it is, view or not."""
    logits = logits.detach().requires_grad_()
    outputs = flattened(grpo_loss(logits, **inputs, **options, backend=backend[0]))
    return outputs, torch.autograd.grad((outputs[0] * upstream).sum(), logits)[0]


def compare(backend, logits, inputs, upstream=1.0, path=None, roundings=1, **options):
    wide = logits.detach().double().requires_grad_()
    exact = exact_loss(wide[:, :-1], **inputs, **options)
    (exact_gradient,) = torch.autograd.grad((exact[0] * upstream).sum(), wide)
    outputs, gradient = run(backend, logits, inputs, upstream, **options, **(path or {}))
    assert_values_close(outputs, exact)
    assert gradient.dtype == logits.dtype
    assert_gradient_close(gradient, exact_gradient, roundings)
    return outputs, gradient


@pytest.mark.parametrize(("loss_type", "level"), VARIANTS)
def test_every_type_and_level_reduced(backend, loss_type, level):
    options = {"loss_type": loss_type, "importance_sampling_level": level}
    (*_, clipped), gradient = compare(backend, *case(backend), 0.37, reduce=True, **options)
    assert gradient.abs().max() > 1e-4
    assert 0 < clipped < 1 or loss_type in ("sapo", "vespo")


@pytest.mark.parametrize(("loss_type", "level"), [*VARIANTS[4:8], ("grpo", "sequence")])
@pytest.mark.parametrize("ratio_shape", [(3,), (3, 3)])
def test_per_token_with_every_option_changed(backend, loss_type, level, ratio_shape):
    logits = random_logits((3, 4, 50), torch.float32, backend[1])
    upstream = random_logits((3, 3), torch.float32, backend[1], seed=1)
    compare(
        backend, logits, token_inputs(logits[:, :-1], temperature=1.3), upstream,
        loss_type=loss_type, importance_sampling_level=level, temperature=1.3, beta=0.3,
        eps_low=0.1, eps_high=1.2 if loss_type == "cispo" else 0.25, use_bias_correction_kl=True,
        vllm_is_ratio=random_logits(ratio_shape, torch.float32, backend[1], 2).div(8).exp(),
        sapo_temperature_pos=0.7, sapo_temperature_neg=1.6,
        vespo_k_pos=1.5, vespo_lambda_pos=1.0, vespo_k_neg=2.5, vespo_lambda_neg=0.5,
    )  # fmt: skip


@pytest.mark.parametrize("loss_type", LOSS_TYPES)
def test_gradient_in_forward_for_every_type(backend, loss_type):
    logits, inputs = case(backend)
    options = {"vllm_is_ratio": 1 + inputs["ref_logp"] / 40, "use_bias_correction_kl": True}
    path = {"grad_scale": 0.25, "inplace": "forward"}
    compare(backend, logits, inputs, 0.25, path, reduce=True, loss_type=loss_type, **options)


@each_path
@pytest.mark.parametrize("dtype", DTYPES)
def test_dtypes_and_an_unexpected_upstream_gradient(backend, path, dtype):
    overwrites = path.get("inplace") == "forward"
    if overwrites and dtype == torch.float16:
        with pytest.raises(ValueError, match="float16 gradient underflows"):
            run(backend, *case(backend, dtype=dtype), reduce=True, **path)
        return
    # As large as a loss scale: what underflowed at the expected gradient must not stay lost.
    logits, inputs = case(backend, (2, 3, 301), dtype)
    compare(backend, logits, inputs, -3000.0, path, roundings=1 + overwrites, reduce=True)


@pytest.mark.parametrize("level", ["token", "sequence"])
@pytest.mark.parametrize("delta", [1.1, 1.45])
def test_delta_on_either_side_of_the_upper_bound(backend, level, delta):
    logits, inputs = case(backend, (4, 4, 20))
    inputs["advantages"] = -inputs["advantages"].abs()
    inputs["old_logp"] -= 0.3
    options = {"importance_sampling_level": level, "reduce": True}
    capped, _ = compare(backend, logits.clone(), inputs, delta=delta, **options)
    assert capped[0] < exact_loss(logits[:, :-1], **inputs, **options)[0] - 1e-3


@pytest.mark.parametrize(("loss_type", "level"), [VARIANTS[0], VARIANTS[7], VARIANTS[8]])
def test_without_old_ref_and_mask(backend, loss_type, level):
    logits, inputs = case(backend)
    inputs |= {"old_logp": None, "ref_logp": None, "completion_mask": None}
    options = {"loss_type": loss_type, "importance_sampling_level": level, "beta": 0}
    _, gradient = compare(backend, logits, inputs, **options)
    assert gradient[:, :-1].abs().amax(-1).min() > 0.01


def test_what_is_returned(backend):
    logits, inputs = case(backend, (2, 3, 9))
    logits.requires_grad_()
    loss, kl, clipped = grpo_loss(logits, *inputs.values(), backend=backend[0])
    assert loss.shape == kl.shape == clipped.shape == (2, 2)
    assert loss.requires_grad and not kl.requires_grad and not clipped.requires_grad
    assert grpo_loss(logits, **inputs, beta=0.0, backend=backend[0])[1] is None
    for beta, metrics in ((0.0, 1), (0.1, 2)):
        returned = grpo_loss(logits, **inputs, beta=beta, reduce=True, backend=backend[0])
        assert isinstance(returned[1], list) and len(returned[1]) == metrics


def test_micro_batches_add_up_to_the_whole_batch(backend):
    logits, inputs = case(backend, (4, 4, 20))
    total = inputs["completion_mask"].sum()
    _, whole = compare(backend, logits.clone(), inputs, reduce=True)
    for part, count in ((slice(0, 1), total), (slice(1, 4), int(total))):
        leaf = logits[part].clone().requires_grad_()
        sliced = {name: value[part] for name, value in inputs.items()}
        loss, _ = grpo_loss(
            leaf, **sliced, reduce=True, num_items_in_batch=count, backend=backend[0]
        )
        loss /= 4
        loss.backward()
        torch.testing.assert_close(4 * leaf.grad, whole[part])


@pytest.mark.parametrize("level", ["token", "sequence"])
def test_bias_correction_by_each_tokens_own_ratio(backend, level):
    options = {"importance_sampling_level": level, "use_bias_correction_kl": "token", "beta": 0.5}
    compare(backend, *case(backend), **options)


@pytest.mark.parametrize(
    ("dtype", "cap", "path"),
    [
        (torch.float32, 1.5, "in backward"),
        (torch.float32, 1e6, "in forward, in place"),
        (torch.bfloat16, 0.5, "in forward"),
        (torch.float16, 30, "in backward, in place"),
    ],
)
def test_soft_capping(backend, dtype, cap, path):
    logits, inputs = case(backend, (2, 3, 75), dtype)
    inputs["old_logp"] = None
    _, gradient = compare(backend, logits, inputs, 64.0, PATHS[path], reduce=True, softcap=cap)
    logits[:, -1] = logits[1, 1] = torch.nan
    _, dirty = run(backend, logits, inputs, 64.0, **PATHS[path], reduce=True, softcap=cap)
    assert torch.equal(dirty, gradient)


def test_by_default_the_logits_stay(backend):
    logits, inputs = case(backend, (2, 3, 20))
    original = logits.clone()
    run(backend, logits, inputs)
    assert torch.equal(logits, original)


def test_max_completion_length(backend):
    compare(backend, *case(backend), reduce=True, loss_type="dr_grpo", max_completion_length=11)


@each_path
def test_when_the_logits_are_overwritten(backend, path):
    logits, inputs = case(backend, (2, 3, 20))
    original = logits.clone()
    with torch.no_grad():
        grpo_loss(logits.requires_grad_(), **inputs, reduce=True, backend=backend[0], **path)
    assert torch.equal(logits, original)
    loss, _ = grpo_loss(logits, **inputs, reduce=True, backend=backend[0], **path)
    assert torch.equal(logits, original) == (path.get("inplace") != "forward")
    (gradient,) = torch.autograd.grad(loss, logits, retain_graph=True)
    if path.get("inplace"):
        assert gradient.data_ptr() == logits.data_ptr()
        with pytest.raises(RuntimeError, match=r"inplace"):
            torch.autograd.grad(loss, logits)
    else:
        assert torch.equal(logits, original)
        first = gradient.clone()
        gradient.zero_()
        torch.testing.assert_close(torch.autograd.grad(2 * loss, logits)[0], 2 * first)


@pytest.mark.parametrize("path", [PATHS["in backward, in place"], PATHS["in forward, in place"]])
def test_an_operation_that_needs_the_overwritten_logits_raises(backend, path):
    raw, inputs = case(backend, (2, 3, 20))
    loss, _ = grpo_loss(
        raw.requires_grad_().tanh(), **inputs, reduce=True, backend=backend[0], **path
    )
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_editing_the_ids_before_backward_raises(backend):
    logits, inputs = case(backend, (2, 3, 20))
    loss, _ = grpo_loss(logits.requires_grad_(), **inputs, reduce=True, backend=backend[0])
    inputs["completion_ids"].zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


VIEWS = {
    "the end of longer sequences": lambda buffer: buffer[:, 2:5],
    "a misaligned part of each row": lambda buffer: buffer[:, :3, 3:-2],
    "transposed": lambda buffer: buffer[:, :, :3].transpose(1, 2),
}


@each_path
@pytest.mark.parametrize("view", VIEWS.values(), ids=list(VIEWS))
def test_views_leave_their_neighbours_alone(backend, path, view):
    buffer = random_logits((2, 5, 211), torch.bfloat16, backend[1])
    expected = buffer.clone()
    inputs = token_inputs(view(buffer)[:, :-1])
    inputs = {name: torch.stack([v, v], -1)[..., 0] for name, v in inputs.items()}
    compare(backend, view(buffer), inputs, path=path, reduce=True)
    view(expected).copy_(view(buffer))
    assert torch.equal(buffer, expected)


def test_logits_shared_between_sequences(backend):
    logits = random_logits((1, 3, 20), torch.float32, backend[1]).expand(2, 3, 20)
    compare(backend, logits, token_inputs(logits[:, :-1]), path={"inplace": True})


@pytest.mark.parametrize("path", [PATHS["in backward"], PATHS["in forward, in place"]])
@pytest.mark.parametrize("vocabulary", [1, 7, 64, 50257])
def test_any_vocabulary_with_ids_at_its_ends(backend, path, vocabulary):
    logits, inputs = case(backend, (1, 4, vocabulary), torch.bfloat16)
    inputs["completion_ids"][0, :2] = torch.tensor([vocabulary - 1, 0])
    compare(backend, logits, inputs | {"old_logp": None}, path=path, reduce=True, beta=0)


@pytest.mark.parametrize(("loss_type", "level"), [VARIANTS[0], VARIANTS[7], VARIANTS[12]])
def test_garbage_under_the_mask_changes_nothing(backend, loss_type, level):
    logits, inputs = case(backend)
    inputs["vllm_is_ratio"] = 1 + inputs["ref_logp"] / 40
    masked = inputs["completion_mask"] == 0
    options = {"loss_type": loss_type, "importance_sampling_level": level}
    if level == "token":
        options |= {"reduce": True, "grad_scale": 1.0}
    clean = run(backend, logits.clone(), inputs, **options)
    for garbage in (torch.nan, 1e30):
        names = "old_logp", "ref_logp", "vllm_is_ratio"
        dirty = {name: inputs[name].masked_fill(masked, garbage) for name in names}
        dirty["completion_ids"] = inputs["completion_ids"].masked_fill(masked, -100)
        dirty_logits = logits.clone()
        dirty_logits[:, -1] = dirty_logits[:, :-1][masked] = garbage
        per_token = torch.ones_like(inputs["old_logp"]).masked_fill(masked, garbage)
        upstream = 1.0 if level == "token" else per_token
        torch.testing.assert_close(
            run(backend, dirty_logits, inputs | dirty, upstream, **options), clean, rtol=0, atol=0
        )


@pytest.mark.parametrize(("loss_type", "level"), [*VARIANTS[:5], VARIANTS[7], VARIANTS[8]])
def test_no_valid_token(backend, loss_type, level):
    logits, inputs = case(backend, (2, 3, 9))
    options = {"loss_type": loss_type, "importance_sampling_level": level, "reduce": True}
    inputs["completion_mask"][0] = 0
    compare(backend, logits.clone(), inputs, **options)
    inputs["completion_mask"][1] = 0
    outputs, gradient = run(backend, logits, inputs, **options)
    assert not any(outputs) and not gradient.any()


@each_path
@pytest.mark.parametrize("shape", [(0, 4, 9), (2, 1, 9)])
def test_nothing_to_score(backend, path, shape):
    outputs, gradient = run(backend, *case(backend, shape), reduce=True, loss_type="grpo", **path)
    assert not any(outputs) and gradient.shape == shape and not gradient.any()


@pytest.mark.parametrize("path", [PATHS["in backward"], PATHS["in forward"]])
@pytest.mark.parametrize("banned", [-torch.inf, -1e20, torch.finfo(torch.float32).min])
def test_banned_tokens(backend, path, banned):
    logits, inputs = case(backend, (1, 4, 3000))
    kept = torch.zeros_like(logits, dtype=torch.bool)
    kept[:, :-1].scatter_(-1, inputs["completion_ids"][..., None], True)
    kept[:, 1:, 2900:] = True
    logits = logits.where(kept, banned)
    compare(backend, logits, inputs | {"old_logp": None}, path=path, reduce=True, beta=0)


def test_large_half_precision_logits(backend):
    logits = random_logits((2, 3, 200), torch.float16, backend[1]) + 1000
    logits[..., ::2] *= -1
    inputs = token_inputs(logits[:, :-1])
    inputs["completion_ids"] |= 1
    compare(backend, logits, inputs | {"old_logp": None}, beta=0)


def test_a_sure_token_keeps_its_small_gradient(backend):
    logits, inputs = case(backend, (1, 3, 200))
    logits[:, :-1].scatter_(-1, inputs["completion_ids"][..., None], 22.0)
    _, gradient = compare(backend, logits, inputs | {"old_logp": None}, beta=0)
    assert 0 < gradient.abs().max() < 1e-6


def test_a_tiny_kl_is_accurate(backend):
    logits = torch.zeros(1, 3, 1, device=backend[1])
    inputs = token_inputs(logits[:, :-1]) | {"ref_logp": logits.new_tensor([[-1e-4, -0.2]])}
    _, kl, _ = grpo_loss(logits, **inputs, backend=backend[0])
    exact = inputs["ref_logp"].double().expm1() - inputs["ref_logp"]
    torch.testing.assert_close(kl.double(), exact, rtol=1e-6, atol=0)


@pytest.mark.parametrize("loss_type", ["grpo", "cispo", "sapo"])
def test_a_ratio_past_fp32_is_still_bounded(backend, loss_type):
    logits, inputs = case(backend, (1, 3, 9))
    inputs["old_logp"][0, 0] = -200
    compare(backend, logits, inputs, loss_type=loss_type, beta=0, use_bias_correction_kl=True)


@pytest.mark.parametrize("path", [PATHS["in backward"], PATHS["in forward"]])
@pytest.mark.parametrize("wrong_id", [-100, 20, 2**32 + 1, -(2**62)])
def test_an_id_outside_the_vocabulary_gives_nan(backend, path, wrong_id):
    logits, inputs = case(backend, (1, 3, 20))
    inputs["completion_ids"][0, 1] = wrong_id
    (loss, *_), gradient = run(backend, logits, inputs, reduce=True, **path)
    assert loss.isnan() and gradient[0, 1].isnan().all() and gradient[0, 0].isfinite().all()


@settings(max_examples=12)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(2, 4), st.integers(2, 400)),
    dtype=st.sampled_from(DTYPES),
    variant=st.sampled_from(VARIANTS),
    seed=st.integers(0, 1000),
    beta=st.sampled_from([0.0, 0.5]),
    bias=st.booleans(),
    early=st.booleans(),
    mask_dtype=st.sampled_from([torch.bool, torch.int64, torch.bfloat16]),
)
def test_random_problems(backend, shape, dtype, variant, seed, beta, bias, early, mask_dtype):
    logits, inputs = case(backend, shape, dtype, seed)
    holes = random_logits(inputs["old_logp"].shape, torch.float32, backend[1], seed)
    inputs["completion_mask"] = (holes > -1).to(mask_dtype)
    inputs["old_logp"] = inputs["old_logp"].to(dtype)
    compare(
        backend, logits, inputs, 8.0,
        {"grad_scale": 8.0} if early and variant[1] == "token" else {},
        loss_type=variant[0], importance_sampling_level=variant[1], reduce=True, beta=beta,
        use_bias_correction_kl=bias, delta=1.6 if variant[0] in CLIPPING_TYPES else None,
    )  # fmt: skip


def test_a_sequence_longer_than_a_block_of_tokens(backend):
    logits, inputs = case(backend, (1, 1100, 3))
    # Few enough valid tokens for the interpreter, on both sides of the block's end.
    inputs["completion_mask"][0, 2:1021] = inputs["completion_mask"][0, 1027:] = 0
    options = {"importance_sampling_level": "sequence"}
    got = grpo_loss(logits, **inputs, **options, backend=backend[0])
    assert_values_close(got, exact_loss(logits[:, :-1], **inputs, **options))


@pytest.mark.parametrize("level", ["token", "sequence"])
def test_in_luspo_a_sequence_weighs_its_length(backend, level):
    longest = 32 if backend[1] == "cuda" else 8
    lengths = longest // torch.tensor([1, 4, 8, 2], device=backend[1])
    logits, inputs = case(backend, (4, longest + 1, 8))
    mask = torch.arange(longest).to(lengths) < lengths[:, None]
    inputs |= {"completion_mask": mask, "old_logp": None}
    options = {"loss_type": "luspo", "importance_sampling_level": level, "beta": 0, "reduce": True}
    (loss, *_), _ = run(backend, logits, inputs, **options)
    # With a ratio of 1, each token's loss is minus its advantage.
    torch.testing.assert_close(loss, -(inputs["advantages"] * lengths).mean())


@pytest.mark.parametrize("zero", ["advantages", "vllm_is_ratio"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"grad_scale": 1.0},
        {"importance_sampling_level": "sequence"},
        {"eps_high": float("inf"), "use_bias_correction_kl": True},
        {"loss_type": "cispo", "eps_high": float("inf")},
        {"loss_type": "sapo"},
    ],
    ids=str,
)
def test_a_token_that_counts_for_nothing_survives_a_ratio_that_overflows(backend, zero, options):
    logits, inputs = case(backend, (2, 3, 8))
    inputs |= {"old_logp": inputs["old_logp"] - 300, zero: torch.zeros(2, device=backend[1])}
    (loss, *_), gradient = run(backend, logits, inputs, beta=0, reduce=True, **options)
    assert loss == 0 and not gradient.any()


def test_inside_a_compiled_function():
    logits, inputs = case(("torch", "cpu"))
    _, expected = run(("torch", "cpu"), logits.clone(), inputs, reduce=True)
    step = torch.compile(lambda z: grpo_loss(z + 0, **inputs, reduce=True)[0], backend="aot_eager")
    torch.testing.assert_close(
        torch.autograd.grad(step(logits.requires_grad_()), logits)[0], expected
    )


def test_a_new_option_value_compiles_nothing():
    logits, inputs = case(("torch", "cpu"))

    def step(beta):
        return 2 * grpo_loss(logits + 0, **inputs, beta=beta, reduce=True)[0]

    torch.compiler.reset()
    compiled = torch.compile(step, backend="aot_eager")
    compiled(0.1)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert torch.equal(compiled(0.2), step(0.2))
