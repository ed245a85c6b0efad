"""`fused_linear_grpo_loss` against float64 autograd."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from llm_kernels import fused_linear_grpo_loss
from llm_kernels.grpo import _sweep
from tests.llm_kernels.grpo.reference import (
    DTYPES,
    VARIANTS,
    assert_values_close,
    exact_loss,
    flattened,
    random_logits,
    token_inputs,
)

LEVELS = ["token", "sequence"]


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    """Chunks then end inside sequences, and the last is shorter."""
    monkeypatch.setattr(_sweep, "_MOST_ROWS", 4)


def case(backend, dtype=torch.float32, sequences=3, length=3, width=8, vocabulary=75):
    """Small multiples of a quarter, whose logits every dtype holds exactly."""
    hidden = random_logits((sequences, length + 1, width), dtype, backend[1]).round().clamp(-3, 3)
    weight = random_logits((vocabulary, width), dtype, backend[1], 1).round().clamp(-3, 3) / 4
    # A view, as a trainer's is.
    hidden = hidden[:, :-1]
    return hidden.requires_grad_(), weight.requires_grad_(), token_inputs(hidden @ weight.T)


def compare(backend, hidden, weight, inputs, upstream=1.0, loss=fused_linear_grpo_loss, **options):
    wide = [each.detach().double().requires_grad_() for each in (hidden, weight)]
    exact = exact_loss(wide[0] @ wide[1].T, **inputs, **options, reduce=True)
    (exact[0] * upstream).backward()
    got = flattened(loss(hidden, weight, **inputs, **options, backend=backend[0]))
    assert_values_close(got, exact)
    (got[0] * upstream).backward()
    for ours, theirs in zip((hidden, weight), wide, strict=True):
        if ours.requires_grad:
            error = (ours.grad.double() - theirs.grad).norm() / theirs.grad.norm()
            assert error < 0.6 * torch.finfo(ours.dtype).eps + 5e-6


# The types that clip differ only in their reduction, which is the same code as on logits.
@pytest.mark.parametrize(
    ("loss_type", "level"),
    [
        *VARIANTS[4:9],
        *(pytest.param(*v, marks=pytest.mark.slow) for v in VARIANTS[:4] + VARIANTS[9:]),
    ],
)
def test_every_type_and_level(backend, loss_type, level):
    hidden, weight, inputs = case(backend)
    compare(
        backend, hidden, weight, inputs, 0.37, loss_type=loss_type, importance_sampling_level=level,
        vllm_is_ratio=1 + inputs["ref_logp"] / 80, use_bias_correction_kl=True,
    )  # fmt: skip


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("dtype", DTYPES[:2])
@pytest.mark.parametrize("length", [2, 6], ids=["one chunk", "several"])
def test_half_precision(backend, dtype, level, length):
    compare(backend, *case(backend, dtype, length=length), 3.0, importance_sampling_level=level)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("valid", [[], [4], [0, 2, 3, 8], range(9), None], ids=str)
def test_any_tokens_may_be_masked(backend, level, valid):
    hidden, weight, inputs = case(backend)
    mask = torch.zeros(9, device=backend[1])
    mask[list(valid or ())] = 1
    inputs["completion_mask"] = None if valid is None else mask.view(3, 3)
    options = {"importance_sampling_level": level, "loss_type": "grpo"}
    if valid == []:
        loss, _ = fused_linear_grpo_loss(hidden, weight, **inputs, **options, backend=backend[0])
        assert not any(each.any() for each in (loss, *torch.autograd.grad(loss, (hidden, weight))))
    else:
        per_sequence = 1 + inputs["advantages"] / 9
        compare(backend, hidden, weight, inputs, 0.37, vllm_is_ratio=per_sequence, **options)


@pytest.mark.parametrize(
    ("dtype", "level"),
    [(torch.float32, "token"), (torch.float16, "token"), (torch.bfloat16, "sequence")],
)
def test_soft_capping(backend, dtype, level, monkeypatch):
    monkeypatch.setattr(_sweep, "_CAPPED_ROWS", 3)
    hidden, weight, inputs = case(backend, dtype)
    compare(backend, hidden, weight, inputs, 3.0, importance_sampling_level=level, softcap=4.0)


def test_a_loss_scale_rescues_a_float16_gradient(backend):
    compare(backend, *case(backend, torch.float16), 2.0**24, num_items_in_batch=2**24)


def test_many_chunks_do_not_round_the_weight_gradient_again():
    backend = "torch", "cpu"
    compare(backend, *case(backend, torch.bfloat16, sequences=4, length=200))


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("frozen", [0, 1])
def test_a_frozen_operand(backend, level, frozen):
    *operands, inputs = case(backend, sequences=2)
    operands[frozen].requires_grad_(False)
    compare(backend, *operands, inputs, importance_sampling_level=level)
    assert operands[frozen].grad is None


def test_a_second_backward_is_right_too(backend):
    hidden, weight, inputs = case(backend, sequences=2)
    loss, _ = fused_linear_grpo_loss(hidden, weight, **inputs, backend=backend[0])
    first = torch.autograd.grad(3 * loss, (hidden, weight), retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(3 * loss, (hidden, weight)), first)


@pytest.mark.parametrize("level", LEVELS)
def test_garbage_under_the_mask_changes_nothing(backend, level):
    hidden, weight, inputs = case(backend)
    masked = inputs["completion_mask"] == 0

    def results(states, **changed):
        loss, metrics = fused_linear_grpo_loss(
            states, weight, **inputs | changed, importance_sampling_level=level, backend=backend[0]
        )
        return loss, metrics, torch.autograd.grad(loss, (states, weight))

    dirty = results(
        hidden.masked_fill(masked[..., None], torch.nan),
        completion_ids=inputs["completion_ids"].masked_fill(masked, -100),
        old_logp=inputs["old_logp"].masked_fill(masked, torch.nan),
    )
    torch.testing.assert_close(dirty, results(hidden), rtol=0, atol=0)


@pytest.mark.parametrize(("sequences", "length"), [(0, 3), (2, 0)])
def test_no_tokens(backend, sequences, length):
    hidden, weight, inputs = case(backend, sequences=sequences, length=length)
    loss, _ = fused_linear_grpo_loss(hidden, weight, **inputs, backend=backend[0])
    loss.backward()
    assert loss == 0 and not weight.grad.any() and hidden.grad.shape == hidden.shape


def test_autocast_takes_a_float32_weight(backend):
    hidden, weight, inputs = case(backend, torch.bfloat16, sequences=2)
    expected, _ = fused_linear_grpo_loss(hidden, weight, **inputs, backend=backend[0])
    master = weight.detach().float().requires_grad_()
    with torch.autocast(backend[1], torch.bfloat16):
        loss, _ = fused_linear_grpo_loss(hidden, master, **inputs, backend=backend[0])
    assert loss == expected
    assert torch.equal(
        torch.autograd.grad(loss, master)[0], torch.autograd.grad(expected, weight)[0]
    )


class Watch(TorchDispatchMode):
    """The largest tensor that torch makes, and the multiplications in its matrix products."""

    largest = multiplications = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.largest = max(self.largest, result.numel())
        if "mm" in function.__name__:
            self.multiplications += result.numel() * args[-1].shape[0]
        return result


@pytest.mark.parametrize(
    ("level", "grad", "products"), [("token", True, 3), ("sequence", True, 4), ("token", False, 1)]
)
def test_the_logits_never_exist_whole_nor_are_made_needlessly(level, grad, products):
    hidden, weight, inputs = case(("torch", "cpu"), length=20, vocabulary=640)
    with Watch() as watch, torch.set_grad_enabled(grad):
        loss, _ = fused_linear_grpo_loss(hidden, weight, **inputs, importance_sampling_level=level)
        if grad:
            loss.backward()
    assert watch.largest == weight.numel()
    valid = inputs["completion_mask"].count_nonzero()
    assert 8 < valid < 60 and watch.multiplications == products * valid * weight.numel()


def compiled():
    torch.compiler.reset()
    return torch.compile(fused_linear_grpo_loss, fullgraph=True, backend="aot_eager")


@pytest.mark.parametrize(
    ("dtype", "frozen", "options"),
    [
        (torch.float32, None, {"delta": 1.3, "loss_type": "dr_grpo", "max_completion_length": 9}),
        (torch.float32, 0, {"importance_sampling_level": "sequence", "beta": 0}),
        (torch.float32, 1, {"loss_type": "vespo", "use_bias_correction_kl": True}),
        (torch.float16, None, {"num_items_in_batch": 11, "softcap": 4.0}),
    ],
    ids=str,
)
@pytest.mark.slow
def test_it_compiles_without_a_graph_break(backend, dtype, frozen, options):
    *operands, inputs = case(backend, dtype)
    if frozen is not None:
        operands[frozen].requires_grad_(False)
    compare(backend, *operands, inputs, 4.0, compiled(), **options)


def test_compiled_it_follows_new_lengths_and_counts_and_names_a_mistake():
    backend, loss = ("torch", "cpu"), compiled()
    for length in (3, 4):
        compare(backend, *case(backend, length=length), loss=loss, num_items_in_batch=10 + length)
    with torch.compiler.set_stance("fail_on_recompile"):
        compare(backend, *case(backend, length=6), loss=loss, num_items_in_batch=40)
    hidden, weight, inputs = case(backend)
    with pytest.raises(ValueError, match="temperature must be positive"):
        loss(hidden, weight, **inputs, temperature=-1)


def test_a_single_chunk_needs_no_sum_in_fp32():
    hidden, weight, inputs = case(("torch", "cpu"), torch.bfloat16, length=2)
    made = set()

    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if torch.is_tensor(result) and result.shape == weight.shape:
                made.add(result.dtype)
            return result

    with Spy():
        fused_linear_grpo_loss(hidden, weight, **inputs)[0].backward()
    assert made == {torch.bfloat16}


@pytest.mark.parametrize("level", LEVELS)
def test_the_operator_describes_its_outputs_truly(level):
    hidden, weight, inputs = case(("torch", "cpu"), torch.bfloat16)
    calls = []

    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator.namespace == "llm_kernels":
                calls.append((operator, args))
            return operator(*args, **kwargs or {})

    def watch(graph, _):
        def run(*arguments):
            with Spy():
                return graph(*arguments)

        return run

    torch.compiler.reset()
    loss = torch.compile(fused_linear_grpo_loss, fullgraph=True, backend=watch)
    value, _ = loss(hidden, weight, **inputs, importance_sampling_level=level)
    with Spy():
        value.backward()
    assert len(calls) == 1 + (level == "sequence")
    for operator, args in calls:
        plain = [each.detach() if torch.is_tensor(each) else each for each in args]
        torch.library.opcheck(operator, plain, test_utils=("test_schema", "test_faketensor"))
