"""Remembers a plan for each kind of call, and recognises the kind in about a microsecond."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from torch import Tensor

from llm_kernels._torch_internals import TensorGuards

Plan = TypeVar("Plan")

_MOST_KEYS = 4096
_MOST_LAYOUTS_PER_KEY = 8
_of_every_cache: list[dict[Hashable, Any]] = []


def forget_all_plans() -> None:
    for known in _of_every_cache:
        known.clear()


class PlanCache(Generic[Plan]):
    """A plan holds for one key and for tensors of the same shapes, strides, dtypes and devices."""

    def __init__(self, make_plan: Callable[..., Plan]) -> None:
        """`make_plan` takes the tensors, then the options. It raises if they are wrong."""
        self._make_plan = make_plan
        self._known: dict[Hashable, list[tuple[Callable[..., bool], Plan]]] = {}
        _of_every_cache.append(self._known)

    def plan(self, tensors: tuple[Tensor, ...], options: tuple[Any, ...]) -> Plan:
        key = tensors[0].shape, options
        try:
            known = self._known[key]
        except (KeyError, TypeError):
            known = []
        for matches, plan in known:
            if matches(*tensors):
                return plan

        plan = self._make_plan(*tensors, *options)
        # torch.compile's own check: three times as fast as reading the same facts in Python.
        sizes: list[Any] = [list(tensor.shape) for tensor in tensors]
        strides: list[Any] = [list(tensor.stride()) for tensor in tensors]
        guards = TensorGuards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides)
        if len(self._known) >= _MOST_KEYS:
            self._known.clear()
        self._known[key] = [(guards.check, plan), *known][:_MOST_LAYOUTS_PER_KEY]
        return plan
