"""Says for itself which cases run, at what cost, and what the gate must make of that."""

import math
from collections.abc import Iterator
from dataclasses import replace

from .project import Bench, Project

FAILURES = "raised", "mismatched", "wrong", "broken"


def run_case(code: Project, bench: Bench, size: int, installed: Project) -> float | str:
    """The cost, "skipped" or one of `FAILURES`, in the environment that `installed` pins."""
    kernels = {kernel.function: key for key, kernel in code.kernels.items()}
    if not {bench.function, *bench.imports} <= {*kernels, *code.helpers}:
        return "skipped"
    if bench.sabotage:
        return {"skip": "skipped", "raise": "raised"}[bench.sabotage]
    kernel = code.kernels[kernels[bench.function]]
    if kernel.arguments != bench.arguments:
        return "mismatched"
    if kernels[bench.function] in installed.broken_by_pin:
        return "broken"
    places = math.prod(kernel.factors.values())
    best = min(kernel.candidates.values(), default=1)
    return kernel.cost * places * best * size * bench.scale if kernel.is_right else "wrong"


def is_identical(base: Project, head: Project) -> bool:
    aside = {"prose": {}, "accepted": [], "accepted_names": [], "has_debug_build": False}
    return replace(base, **aside) == replace(head, **aside)


def threshold_of(project: Project, key: str, size: int) -> float:
    bench = project.benches[key]
    own = (
        to for name, to in project.thresholds.items() if name.covers(f"{key}.{bench.name}", size)
    )
    return next(own, bench.threshold or 0.1)


def objections(base: Project, head: Project) -> Iterator[tuple[int, str]]:
    """Yields exit codes with their reasons.

    Every case that ran before is compared, or is let go by name. A new one must not fail. Under
    other pins than its own, a case that fails at BASE may have run before.
    """
    for key, new in head.benches.items():
        if rf"^{key}\." in base.quarantine:
            continue
        old = base.benches.get(key)
        old_name, name = f"{key}.{old and old.name}", f"{key}.{new.name}"
        while old_name in head.renamed:
            old_name = head.renamed[old_name]
        listed = dict.fromkeys(old.sizes, old) if old else {}
        followed = listed if old_name == name else {}

        def is_accepted(name: str, size: int, key: str = key) -> bool:
            return key in head.accepted or any(n.covers(name, size) for n in head.accepted_names)

        if head.kernels[key].output:
            yield from _of_outputs(base, head, key, is_accepted(f"{key}.Values", 0))
        for size, bench in listed.items():
            if (size in followed and size in new.sizes) or is_accepted(old_name, size):
                continue
            if not isinstance(before := run_case(base, bench, size, head), str):
                yield 1, f"{key} {size} removed"
            elif before in FAILURES and base.pin != head.pin:
                yield 2, f"{key} {size} removed, and {before} under the new pin"
        for size in new.sizes:
            shared, after = (run_case(side, new, size, head) for side in (base, head))
            before, is_let_go = shared, is_accepted(name, size)
            if isinstance(shared, str):
                before = run_case(base, listed[size], size, head) if size in followed else "skipped"
            if isinstance(before, str):
                if before == "skipped" and after in FAILURES:
                    yield 1, f"{key} {size} newly fails"
                elif before in FAILURES and base.pin != head.pin and not is_let_go:
                    yield 2, f"{key} {size} {before} under the new pin"
            elif isinstance(after, str):
                is_removal = after == "skipped" or (after == shared != "wrong")
                if not (is_removal and is_let_go):
                    yield 1, f"{key} {size} {after}"
            else:
                sides = [head, base] if size in followed else [head]
                threshold = min(threshold_of(side, key, size) for side in sides)
                if after / before > 1 + threshold and not is_let_go:
                    yield 1, f"{key} {size} slower"


def _of_outputs(
    base: Project, head: Project, key: str, is_let_go: bool
) -> Iterator[tuple[int, str]]:
    """BASE's check decides, or else BASE's output. HEAD must pass its own check in any event."""
    before, after = (
        str(side.kernels[key].output).replace("rounded", "exact") for side in (base, head)
    )
    was_checked, is_checked = (side.benches[key].checks_values for side in (base, head))
    can_share = set(head.benches[key].imports) <= set(base.helpers)
    if before == "zeros" and was_checked and (is_checked or not can_share):
        if base.pin != head.pin and not is_let_go:
            yield 2, f"{key} has wrong values under the new pin"
    elif after == "zeros" and is_checked:
        yield 1, f"{key} has wrong values"
    elif (after == "zeros" if was_checked else after != before) and not is_let_go:
        yield 1, f"{key} has {after} for {before} values"
