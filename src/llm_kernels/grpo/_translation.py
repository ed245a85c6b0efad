"""Runs the code of `_formulas` on something other than torch's tensors."""

import functools
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

from llm_kernels.grpo import _formulas
from llm_kernels.grpo._rule import Hyperparameters


def formulas_over(
    replacements: Mapping[str, Any], wrap: Callable[[Any], Any] = lambda function: function
) -> dict[str, Any]:
    """Copies of the formulas, by name, that see `replacements` in the place of their imports."""
    names = {**vars(_formulas), **replacements}
    for name, function in vars(_formulas).items():
        if isinstance(function, FunctionType):
            names[name] = wrap(FunctionType(function.__code__, names, name))
    return names


@functools.cache
def slope_in_cpp(family: str, bias_correction: bool) -> str:
    """An expression for a token's derivative in its `lp`, at token level.

    It names `lp`, `old`, `ref`, `advantage`, `correction` and the fields of `numbers`.
    """
    formulas = formulas_over(
        {
            "where": lambda *operands: _Cpp.of("{} ? {} : {}", *operands),
            "exp": lambda x: _Cpp.of("expf({})", x),
            "sigmoid": lambda x: _Cpp.of("__fdividef(1.0f, 1.0f + expf(-{}))", x),
            "zeros_like": lambda x: _Cpp("0.0f"),
        }
    )
    inputs = map(_Cpp, ("lp", "old", "ref", "advantage", "correction"))
    numbers = Hyperparameters._make(_Cpp(f"numbers.{name}") for name in Hyperparameters._fields)
    results = formulas["token_loss"](*inputs, None, numbers, family, False, bias_correction)
    return str(results[3] + results[4])


def _operator(template: str) -> Any:
    return lambda *operands: _Cpp.of(template, *operands)


class _Cpp:
    """Source text that grows as it is computed with. The compiler merges what is repeated."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text

    @classmethod
    def of(cls, template: str, *operands: "_Cpp | float") -> "_Cpp":
        texts = (each if isinstance(each, cls) else f"({each:.9e}f)" for each in operands)
        return cls(f"({template.format(*texts)})")

    __add__, __radd__ = _operator("{0} + {1}"), _operator("{1} + {0}")
    __sub__, __rsub__ = _operator("{0} - {1}"), _operator("{1} - {0}")
    __mul__, __rmul__ = _operator("{0} * {1}"), _operator("{1} * {0}")
    __truediv__, __rtruediv__ = _operator("__fdividef({0}, {1})"), _operator("__fdividef({1}, {0})")
    __lt__, __gt__ = _operator("{} < {}"), _operator("{} > {}")
    __eq__, __ne__ = _operator("{} == {}"), _operator("{} != {}")
    __and__, __or__, __neg__ = _operator("{} && {}"), _operator("{} || {}"), _operator("-{}")
