"""The gate's rule: which cases two builds measure next, and when a verdict stands.

Screening measures both until each case is decided or the rounds run out. One round can decide a
case whose machine code is unchanged. Whatever looks slower is flagged, and fresh processes must
confirm it, in the same rounds as the screening of the others. They must also confirm a gain on the
host's clock, and one that the exit code depends on. Once the gate has failed, rounds go only to
completing the list of slower cases.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from kernelwatch.compare.agreement import (
    CLOSELY,
    agree,
    are_steady,
    is_a_shorter_tail,
    is_host_timed,
    ran_the_same_code,
)
from kernelwatch.compare.pace import at_one_pace, had_a_slower_host
from kernelwatch.compare.pair import Comparison
from kernelwatch.compare.verdicts import BLOCKING_MULTIPLE, Verdict
from kernelwatch.model.case import Case, Series, by_world_size, cases_of
from kernelwatch.model.metrics import HOST_PACE, process_values
from kernelwatch.model.record import DEVICE_TIMERS, Record
from kernelwatch.model.units import counted
from kernelwatch.runner.confirmation import Confirmations
from kernelwatch.runner.controls import Controls
from kernelwatch.runner.rules import StoppingRule
from kernelwatch.runner.samples import Samples

_FEWEST_ROUNDS = 3
# A case that would leave the gate without a verdict gets this many times the rounds.
_OVERTIME = 3
_SIDE_METRIC_MULTIPLE = 1.5
# Up to this many cases, times on the host's clock must agree closely. That doubles the rounds.
_FEW_CASES = 16


class Sequential(StoppingRule):
    """It takes over after a first round, once the cases have been signed."""

    def __init__(
        self,
        series: Sequence[Series],
        compare: Callable[[Series, Record | None, Record | None], Comparison],
        most_rounds: int,
        announce: Callable[[int, str], None],
        same_program: bool = False,
        is_accepted: Callable[[Series], bool] = lambda _: False,
        hoped_for: Collection[Series] = (),
    ) -> None:
        """The peers among `series` are candidates for the few controls.

        `announce` hears how many measurements are expected, and the title of the next round.
        `same_program` says that both builds are known to do the same work on the host.
        A gain in one of `hoped_for` decides the exit code, so it is treated like a slowdown.
        """
        self.rounds = self._planned = 1
        self._screenings = 1  # since the host's times were last put off
        self._is_accepted = is_accepted
        self._has_failed = self._is_wrong = self._is_putting_off = False
        self._wrong: set[Case] = set()
        self._own = [each for each in series if not each.case.is_peer]
        self._peers = [each for each in series if each.case.is_peer]
        self._cases = by_world_size(cases_of(self._own))
        self._compare_records, self._announce = compare, announce
        self._most_rounds, self._overtime = most_rounds, (_OVERTIME - 1) * most_rounds
        self._confirmations = Confirmations(most_rounds, "slower")
        self._gains = Confirmations(most_rounds, "faster", keeps_faded=hoped_for)
        self._same_program, self._hoped_for = same_program, hoped_for
        self._controls = Controls(cases_of(self._peers))

    def note_wrong(self, comparisons: Iterable[Comparison]) -> None:
        """Takes those whose outputs differ. No time can change their verdict."""
        for each in comparisons:
            self._wrong.add(each.series.case)
            self._is_wrong |= not (each.quarantined or self._is_accepted(each.series))

    def pending(self, samples: Samples) -> list[Case]:
        confirmations, gains = self._confirmations, self._gains
        judged = self._judged([s for s in self._own if s.case not in self._wrong], samples)
        if self.rounds == 1:
            steady = self._steady([each.series for each in judged], samples)
            confirmations.flag((c.series for c in steady if _looks_slower(c)), is_early=True)
            gains.flag((c.series for c in steady if self._must_repeat(c)), is_early=True)
            self._is_putting_off = not all(map(self._is_accepted, confirmations.open))
        else:
            confirmations.review(judged)
            gains.review(judged)
            if not self._overtime:
                confirmations.last_look(judged)
        # Further processes can put a confirmed slowdown in doubt again.
        slower = {each.series for each in judged if _looks_slower(each)} & confirmations.confirmed
        self._has_failed = self._is_wrong or not all(map(self._is_accepted, slower))
        if self._is_putting_off and not (confirmations.open or self._has_failed):
            self._is_putting_off, self._screenings = False, 1
        judged = self._that_matter(judged, {each.case for each in slower})
        screened = self._to_screen(judged)
        if self._screenings == _FEWEST_ROUNDS or not (screened or confirmations.open):
            # Measuring for one metric adds values to a case's others, and can raise suspects.
            confirmations.flag(each.series for each in judged if _looks_slower(each))
            gains.flag(each.series for each in judged if self._must_repeat(each))
        if self._has_failed:
            gains.open.clear()
        if not (screened or confirmations.open or gains.open):
            screened = cases_of(each.series for each in judged if self._needs_overtime(each))
            if self._has_failed or not (screened and self._overtime):
                return []
            self._overtime -= 1
        return self._next_round(screened, samples)

    def _that_matter(self, judged: Sequence[Comparison], slower: set[Case]) -> list[Comparison]:
        """Leaves out the noisy times that cannot change the exit code, or likely will not."""
        confirmations = self._confirmations
        suspects = slower | {each.case for each in confirmations.open if each.metric == "value"}

        def matters(comparison: Comparison) -> bool:
            series, verdict = comparison.series, comparison.verdict
            before, after = comparison.before.record, comparison.after.record
            is_side_metric = series.metric != "value"
            is_minor = is_side_metric or ran_the_same_code(before, after)
            if not (is_minor and is_host_timed(series, after)):
                return True
            if series.case in slower and (self._has_failed or self._is_accepted(series)):
                return False
            if not (self._has_failed or self._is_putting_off):
                return True
            is_far_slower = verdict is not None and _is_slower_by(verdict, BLOCKING_MULTIPLE)
            return is_far_slower and not (is_side_metric and series.case in suspects)

        kept = list(filter(matters, judged))
        for series in confirmations.open.keys() - {each.series for each in kept}:
            if series.case in slower:
                del confirmations.open[series]
        return kept

    def rounds_ahead(self) -> int:
        return self._planned

    def still_wants(self, case: Case, samples: Samples) -> bool:
        return not case.is_peer or self._controls.wants(case, samples)

    def verdicts(self, samples: Samples) -> list[Comparison]:
        """Returns the final comparisons, those of the controls included."""
        own = list(map(self._held, self._judged(self._own, samples)))
        if self._has_failed:
            slower = {each.series.case for each in own if _looks_slower(each)}
            own = [_let_go(each, each.series.case in slower) for each in own]
        chosen = self._controls.chosen(samples)
        return [*own, *self._judged([s for s in self._peers if s.case in chosen], samples)]

    def so_far(self, samples: Samples) -> list[Comparison]:
        """Returns unconfirmed comparisons, for a gate that was interrupted."""
        return self._judged([s for s in self._own if all(samples.records(s.case))], samples)

    def _held(self, comparison: Comparison) -> Comparison:
        held = self._confirmations.held_to(comparison)
        return self._gains.held_to(held) if self._must_repeat(held) else held

    def _must_repeat(self, comparison: Comparison) -> bool:
        """On the host's clock, a few processes of one side can all be slow by chance."""
        series, after = comparison.series, comparison.after.record
        is_gain = comparison.status == "faster" and not comparison.quarantined
        return is_gain and (is_host_timed(series, after) or series in self._hoped_for)

    def _needs_overtime(self, comparison: Comparison) -> bool:
        """A slowdown that only its fresh processes leave in doubt gets more of them."""
        is_unproven = _looks_slower(comparison) and not self._is_accepted(comparison.series)
        held = self._held(comparison)
        return is_unproven or held.blocks or self._may_gain(held)

    def _may_gain(self, comparison: Comparison) -> bool:
        """Says whether an undecided series that looks faster could still supply the first gain."""
        series, verdict = comparison.series, comparison.verdict
        is_likely = verdict and verdict.is_open and verdict.is_large and verdict.cost.ratio < 1
        is_due = series in self._hoped_for and self._gains.confirmed.isdisjoint(self._hoped_for)
        return bool(is_likely and is_due and self._gains.can_flag(series))

    def _steady(self, series: Sequence[Series], samples: Samples) -> list[Comparison]:
        """Device times are steady enough for one process a side to raise a suspect."""
        return [
            self._compare_records(each, *samples.records(each.case))
            for each in series
            if each.metric in ("value", "peak_memory")
            if all(map(_is_signed_on_the_device, samples.records(each.case)))
        ]

    def _to_screen(self, judged: Sequence[Comparison]) -> list[Case]:
        if self._screenings < _FEWEST_ROUNDS:
            # Also what only one side can run: it may yet turn out to fail now and then.
            runs = (c for c in judged if c.after.record and c.after.record.status != "skipped")
            return cases_of(each.series for each in runs if not _is_settled_early(each))
        if self._screenings >= self._most_rounds:
            return []
        suspects = {each.series.case for each in judged if each.status == "slower"}
        if self._has_failed:
            judged = [each for each in judged if each.verdict and _is_slower_by(each.verdict, 1)]
        undecided = cases_of(each.series for each in judged if _deserves_more(each))
        return [case for case in undecided if case not in suspects]

    def _next_round(self, undecided: list[Case], samples: Samples) -> list[Case]:
        suspects = set(cases_of(self._confirmations.open))
        due = suspects.union(undecided, cases_of(self._gains.open))
        cases = [case for case in self._cases if case in due]
        # A peer can take longer to load than all else in a round, so it needs a reason to run.
        has_cause = any(_is_known_to_differ(case, samples) for case in suspects)
        with_controls = bool(suspects and not has_cause) or (
            self.rounds < _FEWEST_ROUNDS
            and any(all(r and r.values for r in samples.records(case)) for case in self._cases)
            and not any(r and r.signature for case in self._cases for r in samples.records(case))
        )
        noun = "case" if self._screenings < _FEWEST_ROUNDS else "undecided case"
        work = counted(len(cases), "suspected case" if due <= suspects else noun)
        looks = (each.rounds_to_next_look() for each in (self._confirmations, self._gains))
        self._planned = max(_FEWEST_ROUNDS - self._screenings, *looks, 1)
        self.rounds, self._screenings = self.rounds + 1, self._screenings + 1
        self._announce(2 * self._planned * len(cases), f"Round {self.rounds}: {work}")
        return cases + self._controls.candidates(self._cases, samples) if with_controls else cases

    def _judged(self, series: Sequence[Series], samples: Samples) -> list[Comparison]:
        return [self._compare(each, *samples.records(each.case)) for each in series]

    def _compare(self, series: Series, before: Record | None, after: Record | None) -> Comparison:
        if before and after and series.metric == "host_time":
            before, after = at_one_pace(before, after)
        comparison = self._compare_records(series, before, after)
        if not (before and after and (verdict := comparison.verdict)):
            return comparison
        is_same_work = self._same_program and before.signature == after.signature
        if is_same_work and is_host_timed(series, after):
            settled = replace(verdict, kind="same", is_settled=True)
            return replace(comparison, status="same", verdict=settled)
        if verdict.is_settled:
            is_settled = self._stays_settled(series, before, after, verdict)
            return replace(comparison, verdict=replace(verdict, is_settled=is_settled))
        if min(before.processes, after.processes) < 2:
            comparison = comparison.overruled("undecided")
        verdict = comparison.verdict
        if verdict and ran_the_same_code(before, after) and is_a_shorter_tail(series, verdict):
            return replace(comparison, verdict=replace(verdict, is_settled=True))
        return comparison

    def _stays_settled(
        self, series: Series, before: Record, after: Record, verdict: Verdict
    ) -> bool:
        old, new = (process_values(each, series.metric) for each in (before, after))
        is_paced = series.metric == "host_time" and HOST_PACE in after.values
        is_strict = len(self._cases) <= _FEW_CASES and _is_typical_host_time(series, after)
        if (is_paced or is_strict) and not are_steady(old, new, verdict):
            return False
        # The pace explains most of a neighbour's effect, and the rest could hide a slowdown.
        if is_paced and had_a_slower_host(before, after):
            return False
        return not is_strict or agree(old, new, verdict, CLOSELY)


def _is_typical_host_time(series: Series, record: Record) -> bool:
    """The tails of a case with ranks vary too much to be held to a closer limit."""
    return series.metric in ("value", "host_time") and is_host_timed(series, record)


def _is_signed_on_the_device(record: Record | None) -> bool:
    return bool(record and record.signature and record.method in DEVICE_TIMERS)


def _is_known_to_differ(case: Case, samples: Samples) -> bool:
    old, new = (record and record.signature for record in samples.records(case))
    return bool(old and new and old != new)


def _is_slower_by(verdict: Verdict, thresholds: float) -> bool:
    return verdict.cost.ratio >= 1 + thresholds * verdict.threshold


def _let_go(comparison: Comparison, is_known: bool) -> Comparison:
    """What a failed gate left undecided is no finding, unless it may be a new slower case."""
    verdict = comparison.verdict
    if verdict is None or not verdict.is_open:
        return comparison
    is_noisy = is_host_timed(comparison.series, comparison.after.record)
    if _is_slower_by(verdict, BLOCKING_MULTIPLE if is_noisy else 1) and not (is_noisy and is_known):
        return comparison
    return replace(comparison, verdict=replace(verdict, is_settled=True))


def _looks_slower(comparison: Comparison) -> bool:
    return comparison.status == "slower" and not comparison.quarantined


def _is_settled_early(comparison: Comparison) -> bool:
    same_code = ran_the_same_code(comparison.before.record, comparison.after.record)
    is_settled = comparison.verdict is not None and comparison.verdict.is_settled
    return same_code and (is_settled or comparison.status in ("same", "skipped"))


def _deserves_more(comparison: Comparison) -> bool:
    verdict = comparison.verdict
    if verdict is None or not verdict.is_open or comparison.quarantined:
        return False
    # Host time is noisy: telling "same" from "slightly off" would double the gate's time.
    is_side_metric = comparison.series.metric != "value"
    return not is_side_metric or verdict.cost.high >= 1 + _SIDE_METRIC_MULTIPLE * verdict.threshold
