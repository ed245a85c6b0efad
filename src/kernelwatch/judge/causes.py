"""What differs between the evidence of two results."""

import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from kernelwatch.model.record import Launch, Record, System

NO_CAUSE = "nothing in the evidence differs"
_CLOCK_TOLERANCE = 0.01
_NAME_LENGTH = 48


def causes(before: Record, after: Record) -> list[str]:
    """Differences in the code's launches first, then in the machine."""
    return [
        *_launch_differences(before.launches, after.launches),
        *_memory_differences(before, after),
        *_timer_differences(before, after),
        *_state_differences(before, after),
        *system_differences(before.system, after.system),
    ]


def system_differences(before: System, after: System) -> list[str]:
    found = []
    if before.gpu != after.gpu:
        found.append(f"GPU {before.gpu or 'none'} -> {after.gpu or 'none'}")
    elif before.gpu_uuid != after.gpu_uuid:
        found.append(f"another {after.gpu}: {before.gpu_uuid} -> {after.gpu_uuid}")
    if before.cpu != after.cpu:
        found.append(f"CPU {before.cpu} -> {after.cpu}")
    if before.driver != after.driver:
        found.append(f"driver {before.driver or 'absent'} -> {after.driver or 'absent'}")
    return found + before.other_versions(after)


def setup_differences(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    """In what asv noted about the machine, for results without evidence."""
    changed = (key for key, value in after.items() if before.get(key, value) != value)
    return [f"{key} {before[key]} -> {after[key]}" for key in changed]


def _launch_differences(
    before: Sequence[Launch] | None, after: Sequence[Launch] | None
) -> Iterator[str]:
    if before is None or after is None:
        return
    old, new = (Counter(launch.name for launch in each) for each in (before, after))
    added, gone = (", ".join(map(_short, names)) for names in (new - old, old - new))
    pairs = [
        ({k.name: k for k in before}[name], {k.name: k for k in after}[name]) for name in old & new
    ]
    if len(before) != len(after):
        what = f"adds {added}" if len(after) > len(before) else f"drops {gone}"
        yield f"{len(after)} launch{'es' * (len(after) != 1)}, was {len(before)} ({what})"
    elif added:
        yield f"kernel {gone} -> {added}"
        pairs = list(zip(before, after, strict=True))
    for first, second in pairs:
        if changes := ", ".join(_resource_differences(first, second)):
            yield f"{_short(second.name)}: {changes}" if len(pairs) > 1 else changes


def _resource_differences(old: Launch, new: Launch) -> Iterator[str]:
    if old.registers != new.registers:
        yield f"registers {old.registers} -> {new.registers}"
    if old.spill_bytes != new.spill_bytes and None not in (old.spill_bytes, new.spill_bytes):
        if old.spill_bytes and new.spill_bytes:
            yield f"spills {old.spill_bytes} -> {new.spill_bytes} B"
        else:
            yield f"now spills {new.spill_bytes} B" if new.spill_bytes else "no longer spills"
    if old.shared_bytes != new.shared_bytes:
        yield f"shared memory {old.shared_bytes} -> {new.shared_bytes} B"
    for name, first, second in (("grid", old.grid, new.grid), ("block", old.block, new.block)):
        if first != second:
            yield f"{name} {_extent(first)} -> {_extent(second)}"


def _memory_differences(before: Record, after: Record) -> Iterator[str]:
    metric = "rank_memory" if after.ranks else "peak_memory"
    old, new = (each.values.get(metric) for each in (before, after))
    if old and new and (extra := statistics.median(new) - statistics.median(old)):
        yield f"allocates {abs(extra):,.0f} B {'more' if extra > 0 else 'less'} at its peak"


def _timer_differences(before: Record, after: Record) -> Iterator[str]:
    if before.ranks and after.ranks and before.ranks.backend != after.ranks.backend:
        yield f"backend {before.ranks.backend} -> {after.ranks.backend}"
    if before.method != after.method:
        yield f"timer {before.method} -> {after.method}"
    elif before.cache != after.cache:
        yield f"cache {before.cache} -> {after.cache}"
    elif before.method == "graph" and before.calls != after.calls:
        yield f"calls per replay {before.calls} -> {after.calls}"


def _state_differences(before: Record, after: Record) -> Iterator[str]:
    sides = before.gpu_states, after.gpu_states
    clocks = [[s.sm_clock_mhz for s in states if s.sm_clock_mhz] for states in sides]
    if all(clocks):
        old, new = (statistics.median(each) for each in clocks)
        if abs(new / old - 1) > _CLOCK_TOLERANCE:
            yield f"SM clock {old:.0f} -> {new:.0f} MHz"
    was, now = ({reason for s in states for reason in s.throttle_reasons} for states in sides)
    if now - was:
        yield f"now throttled by {', '.join(sorted(now - was))}"
    if was - now:
        yield f"no longer throttled by {', '.join(sorted(was - now))}"
    for when, states in zip(("before", "after"), sides, strict=True):
        if any(state.other_processes for state in states):
            yield f"another process was on the GPU ({when})"


def _short(kernel: str) -> str:
    name = kernel.removeprefix("void ").replace("(anonymous namespace)::", "")
    return name.partition("<")[0].partition("(")[0][-_NAME_LENGTH:]


def _extent(dimensions: Sequence[int]) -> str:
    return "x".join(map(str, dimensions)).removesuffix("x1").removesuffix("x1") or "none"
