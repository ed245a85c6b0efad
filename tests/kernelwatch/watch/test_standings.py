"""Which save is the best so far, and what its row says."""

from dataclasses import replace

from kernelwatch.compare.pair import compare
from kernelwatch.gate.outcome import Outcome
from kernelwatch.model.case import Benchmark
from kernelwatch.model.record import Record
from kernelwatch.model.settings import Settings
from kernelwatch.watch.standings import Standings, estimate
from tests.kernelwatch.made_up import series_of

TIMED = Benchmark("b.time_it", "seconds", type="time")


def compared(after, before=100, case="0", version="1", **changes):
    """The times are in microseconds, and the GPU's limit is 40."""
    series = series_of(TIMED, case)
    values = ({"value": [t * 1e-6] * 3, "limit_time": [40e-6]} for t in (before, after))
    points = (series.point(Record(*series.key, version, values=each)) for each in values)
    return replace(compare(series, *points, Settings()), **changes)


def last_row(*saves):
    standings = Standings()
    for number, comparisons in enumerate(saves, 1):
        standings.add(number, outcome := Outcome("base", None, comparisons))
    return " ".join(standings.as_text(outcome, verbose=False).split("\n")[2].split())


def test_a_save_stands_beside_the_best_and_the_limit():
    row = last_row([compared(80)], [compared(50)], [compared(70)], [compared(200)])
    assert row == "slower +100.0% 100μs 200μs 50μs (-50.0%, save 2) 40μs (20% reached) b.time_it(0)"


def test_a_wrong_save_has_no_time_and_is_never_the_best():
    wrong = compared(10, status="differs", accepted=True)
    assert last_row([wrong]) == "differs (accepted) 100μs BASE 40μs b.time_it(0)"
    assert "BASE" in last_row([compared(50, case="1"), wrong], [compared(100, case="1")])
    assert estimate([compared(50, case="1"), wrong]) == "So far: differs  b.time_it(0), of 2 cases"


def test_neither_noise_nor_drift_nor_an_edited_benchmark_makes_a_best():
    assert "BASE" in last_row([compared(99)])
    assert "save 1" in last_row([compared(50)], [compared(45, before=60)])
    assert "BASE" in last_row([compared(50)], [compared(100, version="2")])
