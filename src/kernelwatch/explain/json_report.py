"""An explanation as JSON."""

import json
from typing import Any

from kernelwatch.explain.document import diff_lines, what_differs
from kernelwatch.explain.kernels import Explanation, Kernel, KernelPair
from kernelwatch.explain.summary import summary
from kernelwatch.model.record import as_dict


def as_json(found: Explanation) -> str:
    sides = {"before": found.before, "after": found.after}
    document = {
        "format": 1,
        "benchmark": found.case.benchmark.name,
        "params": found.case.params,
        "base": found.base,
        "head": found.head,
        "summary": summary(found),
        "notes": found.notes,
        "evidence": {name: json.loads(side.record.to_json()) for name, side in sides.items()},
        "launches": [
            {"before": each.before, "after": each.after, "differs": what_differs(each) or None}
            for each in found.matches
        ],
        "kernels": [_pair(each, found) for each in found.kernels],
    }
    return json.dumps(document, indent=1, allow_nan=False, default=as_dict) + "\n"


def _pair(pair: KernelPair, found: Explanation) -> dict[str, Any]:
    return {
        "launch": next(at for at, each in enumerate(found.matches) if each is pair.match),
        "before": pair.before and _kernel(pair.before),
        "after": pair.after and _kernel(pair.after),
        "diff": pair.diff and [line._asdict() for line in diff_lines(pair, pair.diff)],
    }


def _kernel(kernel: Kernel) -> dict[str, Any]:
    return {
        "occupancy": kernel.occupancy and kernel.occupancy.share,
        "bank_conflict": kernel.worst_conflict and kernel.worst_conflict[0],
        "instructions": kernel.mix,
        "counters": kernel.counters,
    }
