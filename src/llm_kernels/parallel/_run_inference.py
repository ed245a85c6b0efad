"""The inference command: seeded inputs, a check against one process in float64, and step times."""

import functools
import itertools
from argparse import Namespace
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from llm_kernels.parallel._graph import GraphedStep
from llm_kernels.parallel._inference import Step, collective_step, gemm_pair_step
from llm_kernels.parallel._steps import largest_over_ranks, step_metrics, time_steps
from llm_kernels.parallel._world import World

# Relative distance from float64, per sqrt(ranks), since an all-reduce rounds after every addition.
_TOLERANCE = {torch.float16: 2e-3, torch.bfloat16: 2e-2, torch.float32: 2e-5}


class Size(NamedTuple):
    batch: int
    input: int
    hidden: int
    layers: int


class _CollectiveLayers(NamedTuple):
    computation: str
    collective: str
    activation: str

    def shapes(self, size: Size) -> list[tuple[tuple[int, ...], int]]:
        """Of each operand, with the number of terms in the sums that it takes part in."""
        matrices = (size.layers, size.input, size.hidden), size.input
        weights = ((size.layers, size.input), 1) if self.computation == "mul" else matrices
        return [((size.batch, size.input), 1), weights, ((size.hidden,), 1)]

    def step(self, operands: list[Tensor]) -> Step:
        x, weights, bias = operands
        return collective_step(x, weights, bias, *self)

    def exact(self, by_rank: Iterator[list[Tensor]], world: World) -> Tensor:
        # One rank's at a time: there may be hundreds.
        parts = (
            x * weights[:, None]
            if self.computation == "mul"
            else x @ weights + bias * (self.computation == "addmm")
            for x, weights, bias in by_rank
        )
        if self.collective == "all_to_all":
            parts = (part.chunk(world.size, 1)[world.rank].clone() for part in parts)
        is_sum = self.collective == "all_reduce"
        received = functools.reduce(torch.add, parts) if is_sum else torch.cat(list(parts), 1)
        activated: Tensor = getattr(torch, self.activation)(received)
        return activated


class _GemmPairs(NamedTuple):
    alpha: float
    beta: float

    def shapes(self, size: Size) -> list[tuple[tuple[int, ...], int]]:
        batch, width, hidden, layers = size
        b, e = ((layers, hidden, width), width), ((layers, width, hidden), hidden)
        return [((width, batch), 1), b, ((hidden, batch), 1), e, ((width, batch), 1)]

    def step(self, operands: list[Tensor]) -> Step:
        a, b, c, e, f = operands
        return gemm_pair_step(a, b, c, e, f, *self)

    def exact(self, by_rank: Iterator[list[Tensor]], world: World) -> Tensor:
        alpha, beta = self
        parts = (alpha * e @ (alpha * b @ a + beta * c) + beta * f for a, b, c, e, f in by_rank)
        return functools.reduce(torch.add, parts)


def run(args: Namespace, world: World) -> Iterator[dict[str, Any]]:
    """One result for each form, size and mode."""
    modes = args.mode or (["eager", "graph"] if world.backend == "nccl" else ["eager"])
    if "graph" in modes and world.backend != "nccl":
        raise ValueError("--mode graph needs a GPU for each rank")
    dtype = getattr(torch, args.dtype)
    forms: list[tuple[str, _CollectiveLayers | _GemmPairs]] = []
    if "collective" in args.form:
        options = itertools.product(args.computation, args.collective, args.activation)
        forms += [("collective", _CollectiveLayers(*each)) for each in options]
    if "gemm_pair" in args.form:
        forms.append(("gemm_pair", _GemmPairs(args.alpha, args.beta)))

    for (name, form), size in itertools.product(forms, args.size):
        shapes = form.shapes(size)
        eager = form.step([each.to(world.device) for each in _operands(shapes, world.rank, dtype)])
        by_rank = ([t.double() for t in _operands(shapes, r, dtype)] for r in range(world.size))
        exact = form.exact(by_rank, world)
        for mode in modes:
            stated = {"form": name, **form._asdict(), **size._asdict(), "dtype": args.dtype}
            step = GraphedStep(eager) if mode == "graph" else eager
            result = stated | {"mode": mode} | _measured(step, exact, dtype, args, world)
            del step
            yield result


def _operands(
    shapes: list[tuple[tuple[int, ...], int]], rank: int, dtype: torch.dtype
) -> list[Tensor]:
    """From the CPU's generator, so that any rank can make any other's."""
    generator = torch.Generator().manual_seed(rank)
    return [(torch.randn(s, generator=generator) * terms**-0.5).to(dtype) for s, terms in shapes]


def _measured(
    step: Step, exact: Tensor, dtype: torch.dtype, args: Namespace, world: World
) -> dict[str, Any]:
    distance = (torch.stack(step()).cpu().double() - exact).norm()
    relative = distance / exact.norm().clamp(min=torch.finfo(dtype).tiny)
    (error,) = largest_over_ranks([relative.item()], world.device)
    correct = error <= _TOLERANCE[dtype] * world.size**0.5
    result: dict[str, Any] = {"correct": correct, "error": error}
    if correct and not world.shared_gpu:
        seconds = time_steps(step, args.warm_up + args.steps, world.device)[args.warm_up :]
        result |= {"steps": args.steps, **step_metrics(seconds)}
    return result
