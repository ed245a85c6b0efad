"""`patch` and Liger's patch, in either order. Without a GPU, Liger runs in Triton's interpreter."""

import copy
import importlib
from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn

from llm_kernels import FP8Linear, patch
from tests.llm_kernels.test_models import (
    IDS,
    NORMS,
    error,
    model_of,
    needs_fp8,
    worst_error,
)
from tests.llm_kernels.test_sharing import ONCE_EACH, launches

pytestmark = pytest.mark.xdist_group("models")

ORDERS = ["Liger, then build", "Liger, then ours", "ours, then Liger", "ours, copy, then Liger"]


def let_liger_be_interpreted(monkeypatch):
    """Triton's interpreter has no `tanh`, and leaves a float argument a Python number."""
    import triton.language as tl
    from triton.runtime import interpreter

    def tensor(values):
        handle = interpreter.TensorHandle(np.atleast_1d(np.float32(values)), tl.float32)
        shape = list(np.shape(values))
        return tl.tensor(handle, tl.block_type(tl.float32, shape) if shape else tl.float32)

    def tanh(x):
        return tensor(np.tanh(x.handle.data).reshape([int(each) for each in x.shape]))

    convert = interpreter._implicit_cvt
    monkeypatch.setattr(
        interpreter, "_implicit_cvt", lambda x: tensor(x) if isinstance(x, float) else convert(x)
    )
    for name in ("geglu", "cross_entropy"):
        monkeypatch.setattr(f"liger_kernel.ops.{name}.tanh", tanh)


@pytest.fixture
def apply_liger(family, monkeypatch):
    """Liger's patch also changes the family's module, which this restores."""
    liger = pytest.importorskip("liger_kernel.transformers")
    if not torch.cuda.is_available():
        let_liger_be_interpreted(monkeypatch)
    module = importlib.import_module(f"transformers.models.{family}.modeling_{family}")
    names = dict(vars(module))
    (causal,) = (each for name, each in names.items() if name.endswith("ForCausalLM"))
    forward = causal.forward
    yield getattr(liger, f"apply_liger_kernel_to_{family}")
    vars(module).update(names)
    causal.forward = forward


def with_both(family, apply_liger, order, fp8):
    if order == "Liger, then build":
        apply_liger()
    model = model_of(family)
    if order == "Liger, then ours":
        apply_liger(model=model)
    assert len(patch(model, fp8=fp8)) == NORMS[family] + 7 * fp8
    if order.startswith("ours"):
        model = copy.deepcopy(model) if "copy" in order else model
        apply_liger(model=model)
    assert patch(model, fp8=fp8) == []
    return model


def step(model):
    loss = model(IDS, labels=IDS).loss
    loss.backward()
    return [loss, *(each.grad for each in model.parameters())]


def functions_behind(tensor):
    nodes = [tensor.grad_fn]
    for node in nodes:
        nodes += {each for each, _ in node.next_functions if each and each not in nodes}
    return Counter(node.name().removesuffix("Backward") for node in nodes)


@pytest.mark.parametrize("family", ["qwen3", "gemma2"])
@pytest.mark.parametrize("order", ORDERS)
def test_training_has_our_norms_and_the_rest_of_ligers(family, apply_liger, order):
    truth = step(model_of(family).double())
    got = step(with_both(family, apply_liger, order, fp8=False))
    assert worst_error(got, truth) < 1e-4
    functions = functions_behind(got[0])
    assert functions["_RmsNorm"] == NORMS[family]
    ligers = {name for name in functions if name.startswith("Liger")}
    assert {"LigerRopeFunction", "LigerFusedLinearCrossEntropyFunction"} < ligers
    assert len(ligers) == 3 and ligers & {"LigerSiLUMulFunction", "LigerGELUMulFunction"}


@needs_fp8
@pytest.mark.parametrize("family", ["llama"])
@pytest.mark.parametrize("order", ORDERS)
@torch.no_grad()
def test_inference_has_our_norms_and_fp8(family, apply_liger, order, our_norms):
    truth = model_of(family).double()(IDS).logits
    model = with_both(family, apply_liger, order, fp8=True).eval()
    assert 1e-3 < error(model(IDS).logits, truth) < 0.06
    assert launches(model) == ONCE_EACH and our_norms
    assert sum(isinstance(each, FP8Linear) for each in model.modules()) == 7


def test_ligers_other_norms_are_left_alone():
    liger = pytest.importorskip("liger_kernel.transformers")
    norms = liger.LigerFusedAddRMSNorm(8), liger.LigerRMSNorm(8, offset=0.5)
    assert patch(nn.Sequential(*norms, liger.LigerRMSNorm(8, elementwise_affine=False))) == []


@pytest.mark.parametrize("order", ORDERS[1:])
def test_a_forward_that_is_bound_as_liger_binds_it_gives_way(order):
    """This much runs where Liger is not installed."""

    def forward(self, x):
        raise AssertionError("Liger's norm ran")

    forward.__module__ = "liger_kernel.transformers.rms_norm"
    norm, x = model_of("gemma").model.norm, IDS.new_ones(32).float()
    expected, is_first = norm(x), order.startswith("Liger")
    if not is_first:
        patch(norm)
    if "copy" in order:
        norm = copy.deepcopy(norm)
    norm.__dict__["forward"] = forward.__get__(norm)
    assert patch(norm) == [""] * is_first
    torch.testing.assert_close(norm(x), expected)
