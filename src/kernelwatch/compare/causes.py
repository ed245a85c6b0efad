"""Lists what differs between the evidence of two results."""

import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from kernelwatch.compare.agreement import ran_the_same_code
from kernelwatch.compare.choices import choice_differences
from kernelwatch.compare.launches import Match, matched, resource_differences
from kernelwatch.compare.timer_revisions import harness_differences
from kernelwatch.model.record import Launch, Record, System
from kernelwatch.model.units import counted, format_value, listed

NO_CAUSE = "nothing in the evidence differs"
_CLOCK_TOLERANCE = 0.01
_KERNELS_NAMED = 5
# A launch is named if the call's time moved, and this much of the move is the launch's.
_SMALLEST_MOVE, _LEADING_SHARE = 0.005, 1 / 3


def causes(before: Record, after: Record) -> list[str]:
    """Lists differences in the machine code and the launches first, and then in the machine."""
    return [
        *list(dict.fromkeys(choice_differences(before, after)))[:_KERNELS_NAMED],
        *_launch_differences(before, after),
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
    """Compares what asv noted about the machine, for results without evidence."""
    changed = (key for key, value in after.items() if before.get(key, value) != value)
    return [f"{key} {before[key]} -> {after[key]}" for key in changed]


def _launch_differences(before: Record, after: Record) -> Iterator[str]:
    is_known = bool(before.signature and after.signature)
    old, new = before.launches or (), after.launches or ()
    matches = matched(old, new) if old and new else []
    if ran_the_same_code(before, after):
        yield "no kernel's machine code or launch changed"
    else:
        largest_first = sorted(matches, key=lambda each: -abs(each.growth))
        recompiled = [each for each in largest_first if is_known and each.code_changed]
        changed = [*_described(recompiled, "machine code of {} changed", always=True)]
        if is_known and not changed and (names := _with_other_variants(old, new)):
            changed = [f"machine code of {listed(names)} changed"]
        added = [*_added_or_dropped(old, new)] if matches else []
        yield from changed + added
        if is_known and not changed:
            # The launches that are stored are the first rank's.
            scope = " on rank 0" if after.ranks and after.ranks.world_size > 1 else ""
            yield f"no {'other ' if added else ''}kernel's machine code changed{scope}"
        others = [each for each in largest_first if not (is_known and each.code_changed)]
        yield from _described(others, "{}" if len(matches) > 1 else "")
    if len(matches) > 1:
        yield from _launch_that_moved(matches, before, after)
    if reason := after.no_signature or before.no_signature:
        yield f"the machine code is unknown: {reason}"


def _described(matches: Sequence[Match], subject: str, always: bool = False) -> Iterator[str]:
    lines: dict[str, None] = {}
    for old, new in ((each.before, each.after) for each in matches):
        if old and new and ((changes := ", ".join(resource_differences(old, new))) or always):
            lines[": ".join(filter(None, [subject.format(new.short_name), changes]))] = None
    yield from list(lines)[:_KERNELS_NAMED]
    if len(lines) > _KERNELS_NAMED:
        yield f"and {len(lines) - _KERNELS_NAMED} more such changes"


def _with_other_variants(before: Sequence[Launch], after: Sequence[Launch]) -> list[str]:
    """Kernels of one name can differ in code, and their launches need not pair up."""
    names, codes = {each.name for each in before}, {each.code for each in before}
    variants = (each for each in after if each.name in names and each.code not in codes)
    return list(dict.fromkeys(each.short_name for each in variants))


def _added_or_dropped(before: Sequence[Launch], after: Sequence[Launch]) -> Iterator[str]:
    old, new = Counter[str](), Counter[str]()
    for names, launches in ((old, before), (new, after)):
        for launch in launches:
            names[launch.name] += launch.count
    added, gone = (
        listed(dict.fromkeys(Launch(name).short_name for name in n)) for n in (new - old, old - new)
    )
    if old.total() != new.total():
        what = f"adds {added}" if new.total() > old.total() else f"drops {gone}"
        yield f"{counted(new.total(), 'launch', 'launches')}, was {old.total()} ({what})"
    elif added:
        yield f"kernel {gone} -> {added}"


def _launch_that_moved(matches: Sequence[Match], before: Record, after: Record) -> Iterator[str]:
    if not (before.method and after.method and before.processes and after.processes):
        return
    old, new = (statistics.median(each.values["value"]) for each in (before, after))
    if abs(new - old) <= _SMALLEST_MOVE * old:
        return
    leader = max(matches, key=lambda each: each.growth / (new - old))
    if leader.growth / (new - old) < _LEADING_SHARE:
        return
    launch, listing = leader.launch, (after if leader.after else before).launches or ()
    if any(each.count > 1 for each in listing):
        which = counted(launch.count, "launch", "launches") + " of"
    else:
        number = next(at for at, each in enumerate(listing, 1) if each is launch)
        which = f"launch {number} of {len(listing)},"
    was, now = (
        format_value(each.seconds, "seconds") if each else "none"
        for each in (leader.before, leader.after)
    )
    way = "grew" if new > old else "shrank"
    yield f"{way} most in {which} {launch.short_name}: {was} -> {now}"


def _memory_differences(before: Record, after: Record) -> Iterator[str]:
    metric = "rank_memory" if after.ranks else "peak_memory"
    old, new = (each.values.get(metric) for each in (before, after))
    if old and new and (extra := statistics.median(new) - statistics.median(old)):
        yield f"allocates {abs(extra):,.0f} B {'more' if extra > 0 else 'less'} at its peak"


def _timer_differences(before: Record, after: Record) -> Iterator[str]:
    if before.ranks and after.ranks and before.ranks.backend != after.ranks.backend:
        yield f"backend {before.ranks.backend} -> {after.ranks.backend}"
    yield from (of_harness := harness_differences(before, after))
    if before.method != after.method:
        yield f"timer {before.method} -> {after.method}"
    elif before.cache != after.cache:
        yield f"cache {before.cache} -> {after.cache}"
    elif before.method == "graph" and before.calls != after.calls and not of_harness:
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
