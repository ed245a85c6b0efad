"""Says in words why a change in a history happened."""

from kernelwatch.compare.causes import NO_CAUSE, causes, setup_differences
from kernelwatch.compare.peers import peers_cause
from kernelwatch.history.change import Attribution, Change
from kernelwatch.history.sources import NOTHING_CHANGED
from kernelwatch.model.record import Record
from kernelwatch.store.history import History

_SAME_SOURCES = "the package and the suite are the same at both commits"
_ATTRIBUTIONS: dict[Attribution, str] = {
    "card": "another card accounts for a move this small",
    "timer": "the change to kernelwatch's timer accounts for this move",
    "unchanged": NOTHING_CHANGED,
}


def records_around(change: Change, history: History) -> tuple[Record | None, Record | None]:
    """This is slow, since it reads the evidence of two results."""
    is_wide = change.excuse in ("machine", "card") or change.kind == "drift"
    old, new = (
        history.point(change.series, each, change.track.versions[history.positions[each]])
        for each in (change.span if is_wide else (change.before, change.after))
    )
    return old.record, new.record


def explain(change: Change, history: History) -> list[str]:
    old, new = records_around(change, history)
    if change.kind == "failure":
        notes = [new.reason.partition("\n")[0]] if new and new.reason else []
    elif old and new:
        notes = causes(old, new)
    else:
        before, after = change.span if change.excuse else (change.before, change.after)
        notes = setup_differences(before.setup, after.setup)
    notes[:0] = change.differences
    if old and new and old.digest and new.digest and old.digest.inputs != new.digest.inputs:
        notes.append("the benchmark's inputs differ")
    if change.excuse:
        notes.append(f"{_in_words(change, change.excuse)}: not a regression")
    elif change.differences and not change.differs:
        notes.append("the new outputs pass the benchmark's check")
    elif change.peer_ratio is not None and not change.series.case.is_peer:
        notes.append(peers_cause(change.peer_ratio))
    if not change.excuse and change.sources_differ is False:
        notes.append(_SAME_SOURCES)
    return notes or ([NO_CAUSE] if old and new else [])


def _in_words(change: Change, excuse: Attribution) -> str:
    if change.kind == "output":
        return _SAME_SOURCES
    if excuse != "machine":
        return _ATTRIBUTIONS[excuse]
    if change.kind == "drift":
        return "the peers drifted alike"
    if change.peer_ratio is None:
        return "the hardware changed and the code did not"
    return "the machine changed and the peers moved alike"
