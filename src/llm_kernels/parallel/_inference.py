"""Inference steps that alternate computation with communication.

A layer's output has another shape than its input, so layers do not feed each other: each takes the
step's input and weights of its own. A step returns every layer's output, so that all are checked.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

Step = Callable[[], list[Tensor]]

# torch 2.13 renamed it.
_all_gather_single = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor


def _all_reduce(own: Tensor) -> Tensor:
    dist.all_reduce(own)
    return own


def _all_gather(own: Tensor) -> Tensor:
    gathered = own.new_empty(dist.get_world_size() * own.shape[0], own.shape[1])
    _all_gather_single(gathered, own)
    return gathered


def _all_to_all(own: Tensor) -> Tensor:
    received = torch.empty_like(own)
    dist.all_to_all_single(received, own)
    return received


COMPUTATIONS: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "matmul": lambda x, weight, bias: torch.mm(x, weight),
    "addmm": lambda x, weight, bias: torch.addmm(bias, x, weight),
    "mul": lambda x, weight, bias: x * weight,
}
COLLECTIVES = {"all_reduce": _all_reduce, "all_gather": _all_gather, "all_to_all": _all_to_all}
ACTIVATIONS = {"relu": torch.relu_, "sigmoid": torch.sigmoid_, "tanh": torch.tanh_}


def collective_step(
    x: Tensor, weights: Tensor, bias: Tensor, computation: str, collective: str, activation: str
) -> Step:
    """Each layer is `activation(collective(computation(x, its weight, bias)))`.

    `x` is `[batch, input]` and `bias` `[hidden]`. `weights` is `[layers, input, hidden]`, or
    `[layers, input]` for "mul". All-gather joins the ranks' rows; all-to-all deals them out.
    """
    compute = _chosen("computation", computation, COMPUTATIONS)
    communicate = _chosen("collective", collective, COLLECTIVES)
    activate = _chosen("activation", activation, ACTIVATIONS)
    if collective == "all_to_all" and x.shape[0] % dist.get_world_size():
        raise ValueError(
            f"all_to_all needs a batch that the {dist.get_world_size()} ranks divide, "
            f"got {x.shape[0]}"
        )
    layers = weights.unbind()
    return lambda: [activate(communicate(compute(x, weight, bias))) for weight in layers]


def gemm_pair_step(
    a: Tensor, b: Tensor, c: Tensor, e: Tensor, f: Tensor, alpha: float, beta: float
) -> Step:
    """Each layer is `D = alpha * B @ A + beta * C`, `G = alpha * E @ D + beta * F`, all-reduce G.

    `a` and `f` are `[input, batch]`, `c` is `[hidden, batch]`, `b` is `[layers, hidden, input]`
    and `e` `[layers, input, hidden]`.
    """
    layers = list(zip(b, e, strict=True))

    def layer(up: Tensor, down: Tensor) -> Tensor:
        d = torch.addmm(c, up, a, alpha=alpha, beta=beta)
        return _all_reduce(torch.addmm(f, down, d, alpha=alpha, beta=beta))

    return lambda: [layer(up, down) for up, down in layers]


def _chosen(what: str, name: str, options: Mapping[str, Any]) -> Any:
    if name not in options:
        raise ValueError(f"{what} must be one of {', '.join(options)}, got {name!r}")
    return options[name]
