"""The command line of `torchrun -m llm_kernels.parallel`."""

import argparse
import math
import re
from collections.abc import Callable
from pathlib import Path

from llm_kernels.parallel._inference import ACTIVATIONS, COLLECTIVES, COMPUTATIONS
from llm_kernels.parallel._run_inference import Size
from llm_kernels.parallel._run_training import MODELS, N_CTX_MEANING, Switches

_SIZES = [Size(64, 1024, 1024, 1), Size(128, 128, 80, 50), Size(1024, 128, 128, 50)]
_SWITCHES = ("tp", "norm", "flash")
_DTYPE_HELP = "default: the first on a GPU, float32 on a CPU"


def parser() -> argparse.ArgumentParser:
    main = argparse.ArgumentParser(
        prog="torchrun --nproc-per-node N -m llm_kernels.parallel",
        description="Checks and times a workload on the ranks that torchrun starts.",
    )
    commands = main.add_subparsers(dest="workload", required=True)

    inference = commands.add_parser("inference", help="layers of computation and a collective")
    forms = ["collective", "gemm_pair"]
    add = inference.add_argument
    add("--form", nargs="+", choices=forms, default=forms, help="default: both")
    add(
        "--size",
        nargs="+",
        type=_size,
        default=_SIZES,
        metavar="BATCHxINPUTxHIDDENxLAYERS",
        help=f"on each rank; default: {' '.join('x'.join(map(str, each)) for each in _SIZES)}",
    )
    add("--mode", nargs="+", choices=["eager", "graph"], help="default: all that the ranks allow")
    add(
        "--computation", nargs="+", choices=COMPUTATIONS, default=["matmul"], help="default: matmul"
    )
    add(
        "--collective",
        nargs="+",
        choices=COLLECTIVES,
        default=["all_reduce"],
        help="default: all_reduce",
    )
    add("--activation", nargs="+", choices=ACTIVATIONS, default=["relu"], help="default: relu")
    add("--alpha", type=_finite, default=1.0, help="of gemm_pair; default: 1")
    add("--beta", type=_finite, default=1.0, help="of gemm_pair; default: 1")
    add("--dtype", choices=["float16", "bfloat16", "float32"], help=_DTYPE_HELP)

    training = commands.add_parser("training", help="the original model against the sharded one")
    add = training.add_argument
    add("--model", nargs="+", choices=MODELS, help="default: both on a GPU, small on a CPU")
    # With one token, the gradients of q and k are rounding noise, and cannot be compared.
    add(
        "--n-ctx",
        nargs="+",
        type=_at_least(2),
        help=f"{N_CTX_MEANING}; default: powers of two from 256 to 4096, or to 512 on a CPU",
    )
    add("--batch", type=_at_least(1), default=4, help="default: 4")
    add(
        "--variant",
        nargs="+",
        type=_switches,
        default=[Switches(True, True, False), Switches(True, True, True)],
        help="what to turn on, beside the original: any of tp, norm and flash, joined by +; "
        "default: tp+norm tp+norm+flash",
    )
    add("--dtype", choices=["bfloat16", "float32"], help=_DTYPE_HELP)

    for command in (inference, training):
        command.epilog = "Every combination of the flags' values runs."
        add = command.add_argument
        add("--steps", type=_at_least(1), help="timed steps for each result")
        add("--warm-up", type=_at_least(0), help="steps before those; default: a tenth as many")
        add("--device", choices=["cpu", "cuda"], help="default: cuda if there is a GPU")
        add("--json", type=Path, metavar="FILE", help="written by rank 0, after each result")
    return main


def fill_defaults(args: argparse.Namespace, on_gpu: bool) -> None:
    """Those that depend on the device: a CPU would take hours over a GPU's sweep."""
    if args.workload == "training":
        args.model = args.model or (list(MODELS) if on_gpu else ["small"])
        args.n_ctx = args.n_ctx or ([256, 512, 1024, 2048, 4096] if on_gpu else [256, 512])
        args.dtype = args.dtype or ("bfloat16" if on_gpu else "float32")
        args.steps = args.steps or (20 if on_gpu else 10)
    else:
        args.dtype = args.dtype or ("float16" if on_gpu else "float32")
        args.steps = args.steps or (1000 if on_gpu else 30)
    if args.warm_up is None:
        args.warm_up = math.ceil(args.steps / 10)


def _at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"needs a whole number, {least} or more, got {text!r}")
        return int(text)

    return parse


def _finite(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise argparse.ArgumentTypeError(f"needs a finite number, got {text!r}")
    return number


def _size(text: str) -> Size:
    if not re.fullmatch(r"([1-9]\d*x){3}[1-9]\d*", text):
        raise argparse.ArgumentTypeError(f"needs four sizes such as 128x128x80x50, got {text!r}")
    return Size(*map(int, text.split("x")))


def _switches(text: str) -> Switches:
    names = text.split("+")
    if not set(names) <= set(_SWITCHES):
        raise argparse.ArgumentTypeError(f"needs tp, norm or flash, joined by +, got {text!r}")
    return Switches(*(name in names for name in _SWITCHES))
