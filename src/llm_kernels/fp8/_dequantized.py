"""What a model's own code finds in place of a weight that has been quantised."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

_READ_ONLY = "the weight of an FP8Linear is read-only: use load_state_dict"


def dequantized(wq: Tensor, scale: Tensor, dtype: torch.dtype) -> Tensor:
    """Models mostly ask a weight only for its dtype, so the values wait until they are used."""
    if torch.compiler.is_compiling():
        return _values(wq, scale, dtype)
    weight: Tensor = _ReadOnly(functools.partial(_values, wq, scale, dtype), wq, dtype)
    return weight


def _values(wq: Tensor, scale: Tensor, dtype: torch.dtype) -> Tensor:
    return (wq.float() * scale.reshape(-1, 1)).to(dtype)


class _ReadOnly(Tensor):
    """A write would go to a copy and be lost, so it raises, through a view too."""

    compute: Callable[[], Tensor]

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, compute: Callable[[], Tensor], like: Tensor, dtype: torch.dtype) -> Any:
        layout = like.shape, like.stride(), like.storage_offset()
        tensor = Tensor._make_wrapper_subclass(cls, *layout, dtype=dtype, device=like.device)
        tensor.compute = compute
        return tensor

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.compute())

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "data":
            raise RuntimeError(_READ_ONLY)
        super().__setattr__(name, value)

    def data_ptr(self) -> int:
        raise RuntimeError("the weight of an FP8Linear has no memory for a kernel: clone it first")

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        parameters = operator._schema.arguments
        named = dict(zip((each.name for each in parameters), args, strict=False)) | (kwargs or {})
        written = [named.get(each.name) for each in parameters if each.is_write]
        if any(isinstance(each, cls) for each in tree_leaves(written)):
            raise RuntimeError(_READ_ONLY)
        args, kwargs = tree_map_only(cls, lambda each: each.compute(), (args, kwargs or {}))
        result = operator(*args, **kwargs)
        if operator.is_view:
            return tree_map_only(Tensor, lambda view: cls(lambda: view, view, view.dtype), result)
        return result
