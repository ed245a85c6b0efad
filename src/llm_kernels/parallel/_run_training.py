"""The training command: the original model against its variants, checked and then timed."""

import functools
import itertools
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, NamedTuple, cast

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor, Shard

from llm_kernels.parallel._memory import peak_bytes
from llm_kernels.parallel._model import Architecture, Classifier, training_step
from llm_kernels.parallel._sharding import check_divisible, shard
from llm_kernels.parallel._steps import largest_over_ranks, step_metrics, time_steps
from llm_kernels.parallel._world import World

MODELS = {"small": Architecture(128, 256, 4), "wide": Architecture(4096, 11008, 32)}
N_CTX_MEANING = "the tokens in each sequence; all ranks work on the same batch * N_CTX tokens"
# The relative distance of the logits, and of each gradient, from the original's. Both sides round.
_TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 0.1}


class Switches(NamedTuple):
    tensor_parallel: bool = False
    fused_norm: bool = False
    flash_attention: bool = False


def run(args: Namespace, world: World) -> Iterator[dict[str, Any]]:
    """For each model and length: the original, then each variant."""
    on_gpu = world.device.type == "cuda"
    dtype = getattr(torch, args.dtype)
    variants = list(dict.fromkeys([Switches(), *args.variant]))
    if on_gpu and dtype == torch.float32 and any(each.flash_attention for each in variants):
        raise ValueError("on a GPU, flash attention needs --dtype bfloat16")
    if any(each.tensor_parallel for each in variants):
        for name in args.model:
            check_divisible(MODELS[name], world.size)

    for name, n_ctx in itertools.product(args.model, args.n_ctx):
        shape = MODELS[name]
        generator = torch.Generator().manual_seed(n_ctx)
        ids = torch.randint(shape.vocabulary, (args.batch, n_ctx), generator=generator)
        ids = ids.to(world.device)
        expected: dict[str, Tensor] = {}
        original_time = None
        for switches in variants:
            model = _built(shape, switches, dtype, world.device)
            logits = training_step(model, ids)
            expected = expected or _results(model, logits)
            error = _error(_results(model, logits), expected, world)
            result = {"model": name, **asdict(shape), "batch": args.batch, "n_ctx": n_ctx}
            result |= {"n_ctx_means": N_CTX_MEANING, "dtype": args.dtype, **switches._asdict()}
            result |= {"loss": logits.float().mean().item()}
            result |= {"correct": error <= _TOLERANCE[dtype], "error": error}
            if result["correct"] and not world.shared_gpu:
                measured = _measured(model, ids, args, world)
                original_time = original_time or measured["step_times_50"]
                result |= measured | {"speed_up": original_time / measured["step_times_50"]}
            del model
            yield result


def _built(
    shape: Architecture, switches: Switches, dtype: torch.dtype, device: torch.device
) -> Classifier:
    with torch.device("meta"):
        model = Classifier(
            shape, fused_norm=switches.fused_norm, flash_attention=switches.flash_attention
        )
    weights = _weights(shape, dtype, device)
    model.load_state_dict({name: weight.clone() for name, weight in weights.items()}, assign=True)
    if switches.tensor_parallel:
        shard(model)
    return model


@functools.lru_cache(maxsize=1)
def _weights(shape: Architecture, dtype: torch.dtype, device: torch.device) -> dict[str, Tensor]:
    torch.manual_seed(0)
    with device:
        weights = Classifier(shape).to(dtype).state_dict()
    # What a GPU's generator gives for one seed depends on the GPU's model.
    for weight in weights.values():
        dist.broadcast(weight, 0)
    return weights


def _results(model: Classifier, logits: Tensor) -> dict[str, Tensor]:
    gradients = {name: weight.grad for name, weight in model.named_parameters()}
    return {"logits": logits} | {name: g for name, g in gradients.items() if g is not None}


def _error(got: dict[str, Tensor], expected: dict[str, Tensor], world: World) -> float:
    """Each rank compares its own shards, so nothing has to be gathered."""
    errors = []
    for name, whole in expected.items():
        own, part = got[name], whole
        if isinstance(own, DTensor):
            part = whole.chunk(world.size, cast(Shard, own.placements[0]).dim)[world.rank]
            own = own.to_local()
        errors.append(((own.float() - part.float()).norm() / whole.float().norm()).item())
    return max(largest_over_ranks(errors, world.device))


def _measured(model: Classifier, ids: Tensor, args: Namespace, world: World) -> dict[str, Any]:
    step = functools.partial(training_step, model, ids)
    seconds = time_steps(step, args.warm_up + args.steps, world.device)[args.warm_up :]
    metrics = step_metrics(seconds)
    model.zero_grad()
    weights = sum(
        (w.to_local() if isinstance(w, DTensor) else w).nbytes for w in model.parameters()
    )
    (memory,) = largest_over_ranks([weights + peak_bytes(step, world.device)], world.device)
    return {
        "steps": args.steps,
        **metrics,
        "tokens_per_second": 1e3 * ids.numel() / metrics["step_times_50"],
        "peak_memory_per_rank": int(memory),
    }
