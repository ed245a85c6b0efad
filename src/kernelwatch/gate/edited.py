"""An edit to a benchmark could hide a regression, so BASE's version of it must pass too."""

from dataclasses import replace

from kernelwatch.gate.outcome import PASS, Outcome
from kernelwatch.model.case import Series
from kernelwatch.model.record import CaseKey
from kernelwatch.model.units import listed
from kernelwatch.project.pair import Pair


def edited_series(outcome: Outcome, pair: Pair) -> frozenset[CaseKey]:
    """Lists those of a passed gate that the change edits, and that ran in another version."""

    def is_edited(series: Series) -> bool:
        suites = pair.base.suite, pair.head.suite, pair.checkout.suite
        old, *new = (each.own_case(series.case).benchmark.version for each in suites)
        return series in pair.base.suite.series and old not in new

    shared = (each.series for each in outcome.own if each.verdict and not each.own_suites)
    is_passed = outcome.conclusion[0] == PASS
    return frozenset(each.key for each in shared if is_passed and is_edited(each))


def with_hidden(outcome: Outcome, unedited: Outcome) -> Outcome:
    """A case that HEAD cannot run as BASE has it says nothing here."""
    hidden = {
        each.series: each
        for each in unedited.own
        if each.status in ("slower", "differs") or each.blocks
        if not each.own_suites
    }
    names = listed(dict.fromkeys(each.case.benchmark.name for each in hidden))
    notes = [f"The change edits {names}. The finding is from BASE's version."] if hidden else []
    return replace(
        outcome,
        comparisons=[hidden.get(each.series, each) for each in outcome.comparisons],
        rounds=outcome.rounds + unedited.rounds,
        notes=[*outcome.notes, *notes],
        interrupted=unedited.interrupted,
    )
