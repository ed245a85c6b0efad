"""One run of the tuner: compile, search what the journal lacks, and update the table."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from filelock import FileLock

from llm_kernels.fp8 import _tables
from llm_kernels.fp8._configs import to_text
from llm_kernels.fp8._problems import Gpu
from llm_kernels.fp8._tables import Key
from llm_kernels.fp8._tuner import compiling
from llm_kernels.fp8._tuner.journal import Journal
from llm_kernels.fp8._tuner.search import Result, choose, search
from llm_kernels.fp8._tuner.trials import Timer, Trials


def measure(
    keys: Sequence[Key], device: torch.device, timer: Timer, journal: Journal, jobs: int
) -> dict[Key, Result]:
    """Leaves out a shape on which every configuration is rejected."""
    gpu, results, started = Gpu.of(device), journal.read(), time.monotonic()
    waiting = [key for key in keys if key not in results]
    if len(waiting) < len(keys):
        _say(f"Resuming: {len(keys) - len(waiting)} of {len(keys)} are in {journal.path}")

    variants = compiling.variants(waiting, gpu, device)
    for done, _ in enumerate(compiling.compile_all(variants, jobs), 1):
        if done * 10 // len(variants) > (done - 1) * 10 // len(variants):
            _say(f"Compiled {done} of {len(variants)} kernels, {time.monotonic() - started:.0f} s")

    for done, key in enumerate(waiting, len(keys) - len(waiting) + 1):
        result = results[key] = search(key, gpu, Trials(key, device, timer).seconds)
        for config, reason in result.rejected.items():
            _say(f"  rejected {to_text(config)}: {reason}")
        if not result.finalists:
            del results[key]
            continue
        journal.add(key, result)
        best = min(result.finalists, key=result.finalists.__getitem__)
        _say(
            f"[{done:3}/{len(keys)}] {time.monotonic() - started:4.0f} s  {key.section:14} "
            f"{key.shape!s:18} {result.finalists[best] * 1e6:8.2f} us, "
            f"best of {len(result.screened):3}: {to_text(best)}"
        )
    return {key: results[key] for key in keys if key in results}


def update_table(path: Path, results: dict[Key, Result], lock: Path) -> None:
    """Other entries stay, even those that a run on another GPU of this model has just added."""
    chosen = choose(results)
    with FileLock(lock):
        _tables.write(path, {**_tables.read(path), **chosen})
    print(f"Wrote {len(chosen)} entries, {len(set(chosen.values()))} distinct, to {path}")


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
