"""An explanation as headings, paragraphs, tables and diffs, for a terminal and a page alike."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kernelwatch.compare.launches import Match, extent
from kernelwatch.explain.counters import STALLED
from kernelwatch.explain.diff import Diff
from kernelwatch.explain.kernels import Explanation, Kernel, KernelPair
from kernelwatch.explain.summary import summary
from kernelwatch.model.record import Launch
from kernelwatch.model.units import counted, format_change, format_value

_STALLS_SHOWN = 5


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Table:
    headers: tuple[str, ...]
    rows: list[list[str]]
    marked: list[bool]  # the rows that differ
    others: str = "rows"  # what to call the unmarked ones, where they are left out


class DiffLine(NamedTuple):
    sign: str  # " ", "-" or "+"; "@" is a gap
    text: str
    source: str = ""
    only_moved: bool = False


Part = str | Heading | Table | list[DiffLine]


def title(found: Explanation) -> str:
    head = found.head[:8] if found.head else "the working tree"
    return f"{found.case.name}, {found.base[:8]} -> {head} on {found.gpu}"


def parts(found: Explanation) -> Iterator[Part]:
    yield from summary(found)
    yield from found.notes
    yield Heading("Time of each launch")
    yield Table(
        ("#", "Kernel", "Before", "After", "Change", "What differs"),
        [[str(number), *_launch_cells(each)] for number, each in enumerate(found.matches, 1)],
        [each.differs or any(p.match is each for p in found.kernels) for each in found.matches],
        "launches",
    )
    for pair in found.kernels:
        yield Heading(f"Kernel {pair.name}")
        if pair.match.launch.name != pair.name:
            yield pair.match.launch.name
        yield _side_by_side("Resources", pair, _resources)
        if reasons := {each.unlisted for each in pair.sides if each and each.unlisted}:
            yield f"It could not be disassembled: {'; '.join(sorted(reasons))}."
        if any(each and each.listing for each in pair.sides):
            yield _mix(pair)
        if any(each and each.counters for each in pair.sides):
            yield _counters(pair)
        if pair.diff and pair.diff.hunks:
            numbers = "numbered by first use" if pair.diff.has_numbers else "left unnumbered"
            yield f"SASS, with registers and labels {numbers}:"
            yield list(diff_lines(pair, pair.diff))


def diff_lines(pair: KernelPair, diff: Diff) -> Iterator[DiffLine]:
    """A source line stands beside the first of each run of changes that came from it."""
    for number, hunk in enumerate(diff.hunks):
        if number:
            yield DiffLine("@", "")
        last = None
        for line in hunk:
            kernel = pair.before if line.sign == "-" else pair.after
            source = kernel and line.sign != " " and kernel.side.sources.line_of(line.instruction)
            has_moved = line.sign != " " and line.text in diff.only_moved
            is_new = source and (line.sign, source, has_moved) != last
            last = (line.sign, source, has_moved) if source else None
            note = f"{source}  {source.text}".strip() if source and is_new else ""
            yield DiffLine(line.sign, line.text, note, has_moved)


def what_differs(match: Match) -> str:
    if match.before is None or match.after is None:
        return "dropped" if match.before else "added"
    if match.differs:
        return "machine code" if match.code_changed else "launch"
    return "" if match.is_identified else "unknown"


def _launch_cells(match: Match) -> list[str]:
    def time(launch: Launch | None) -> str:
        return format_value(launch.seconds, "seconds") if launch and launch.seconds else "-"

    old, new = (each and each.seconds for each in (match.before, match.after))
    change = format_change(new / old) if old and new else ""
    name = match.launch.short_name
    return [name, time(match.before), time(match.after), change, what_differs(match)]


def _resources(kernel: Kernel) -> dict[str, str]:
    launch, fit, conflict = kernel.launch, kernel.occupancy, kernel.worst_conflict
    facts = {
        "registers a thread": str(launch.registers),
        "spills a thread": "unknown" if launch.spill_bytes is None else f"{launch.spill_bytes} B",
        "shared memory a block": f"{launch.shared_bytes} B",
        "grid": extent(launch.grid),
        "block": extent(launch.block),
        "attributes": ", ".join(launch.attributes) or "none",
    }
    if fit:
        facts["occupancy"] = f"{fit.share:.0%}, {counted(fit.blocks, 'block')}"
        facts["occupancy limited by"] = fit.limited_by
    if conflict:
        facts["worst bank conflict found"] = f"{conflict[0]}-way" if conflict[0] > 1 else "none"
    return facts | {"machine code": launch.code or "unknown"}


def _mix(pair: KernelPair) -> Table:
    def counts(kernel: Kernel) -> dict[str, str]:
        numbers = {"all": len(kernel.listing)} | {name: kernel.mix[name] for name in order}
        return {name: str(number) for name, number in numbers.items() if kernel.listing}

    mixes = [each.mix for each in pair.sides if each and each.listing]
    old, new = mixes[0], mixes[-1]
    order = sorted(old | new, key=lambda name: (-abs(new[name] - old[name]), -new[name], name))
    return _side_by_side("Instructions", pair, counts, others="kinds of instruction")


def _counters(pair: KernelPair) -> Table:
    figures = [each.counters for each in pair.sides if each]
    most = {name: max(each.get(name, 0) for each in figures) for side in figures for name in side}
    stalls = sorted((name for name in most if name.startswith(STALLED)), key=lambda n: -most[n])
    shown = [name for name in most if name not in stalls] + stalls[:_STALLS_SHOWN]

    def cells(kernel: Kernel) -> dict[str, str]:
        numbers = {name: kernel.counters[name] for name in shown if name in kernel.counters}
        return {name: f"{n:,.0f}" if n >= 1000 else f"{n:g}" for name, n in numbers.items()}

    return _side_by_side("Counters", pair, cells)


def _side_by_side(
    subject: str, pair: KernelPair, facts: Callable[[Kernel], dict[str, str]], others: str = "rows"
) -> Table:
    old, new = (facts(each) if each else {} for each in pair.sides)
    rows = [[name, old.get(name, "-"), new.get(name, "-")] for name in old | new]
    marked = [bool(old and new) and was != now for _, was, now in rows]
    return Table((subject, "Before", "After"), rows, marked, others)
