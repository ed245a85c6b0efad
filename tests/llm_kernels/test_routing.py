"""RMSNorm and FP8 go around torch's dispatcher under one rule."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from llm_kernels import fp8_gemm, fused_add_rms_norm, quantize_rowwise, rms_norm, rms_norm_quantize
from tests.llm_kernels.fp8.operands import DEVICE, exact_operands, normal

CALLS = {
    "rms_norm": (rms_norm, lambda: (normal(4, 64), normal(64))),
    "fused": (fused_add_rms_norm, lambda: (normal(4, 64), normal(4, 64, seed=1), normal(64))),
    "quantize": (quantize_rowwise, lambda: (normal(4, 64),)),
    "bounded_quantize": (quantize_rowwise, lambda: (normal(4, 64), torch.ones(1, device=DEVICE))),
    "norm_quantize": (rms_norm_quantize, lambda: (normal(4, 64), normal(64))),
    "gemm": (fp8_gemm, lambda: exact_operands(4, n=24, k=64)[:4]),
    "biased_gemm": (fp8_gemm, lambda: exact_operands(4, n=24, k=64)),
}
every_call = pytest.mark.parametrize(("function", "operands"), CALLS.values(), ids=list(CALLS))


class Watch(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.seen.append(operator.name())
        return operator(*args, **(kwargs or {}))


class Subclass(torch.Tensor):
    pass


@pytest.fixture
def dispatched(monkeypatch):
    """The names of our operators that were called. A dispatch mode would change the answer."""
    names, call = [], torch.library.CustomOpDef.__call__

    def record(operator, *arguments):
        names.append(operator._name)
        return call(operator, *arguments)

    monkeypatch.setattr(torch.library.CustomOpDef, "__call__", record)
    return names


def layouts(results):
    return [(each.shape, each.stride(), each.dtype, each.device) for each in tree_leaves(results)]


@every_call
def test_plain_tensors_go_around_the_dispatcher(function, operands, dispatched):
    function(*operands())
    with torch.no_grad():
        function(*map(torch.nn.Parameter, operands()))
    assert dispatched == []


@every_call
def test_a_dispatch_mode_sees_the_operator(function, operands):
    expected, arguments = function(*operands()), operands()
    with Watch() as watch:
        results = function(*arguments)
    assert watch.seen.count(f"llm_kernels::{function.__name__}") == 1
    for result, wanted in zip(tree_leaves(results), tree_leaves(expected), strict=True):
        assert torch.equal(result.float(), wanted.float())


@every_call
def test_a_subclass_in_any_place_takes_the_dispatcher(function, operands, dispatched):
    places = range(len(operands()))
    for place in places:
        arguments = list(operands())
        arguments[place] = arguments[place].as_subclass(Subclass)
        function(*arguments)
    assert dispatched == [function.__name__] * len(places)


@every_call
def test_fake_tensors_give_the_layout_of_the_results(function, operands):
    mode = FakeTensorMode()
    fakes = [mode.from_tensor(each) for each in operands()]
    with mode:
        results = function(*fakes)
    assert layouts(results) == layouts(function(*operands()))


def test_a_gradient_takes_the_dispatcher_only_to_be_refused(dispatched):
    x = normal(4, 64).requires_grad_()
    rms_norm(x, normal(64)).sum().backward()
    quantize_rowwise(x)
    assert x.grad is not None and dispatched == []

    *operands, bias = exact_operands(4, n=24, k=64)
    y = fp8_gemm(*operands, bias.requires_grad_())
    with pytest.raises(RuntimeError, match="fp8_gemm is for inference"):
        y.sum().backward()
