import json
import math
import random
from dataclasses import replace

import pytest

from kernelwatch.model.record import Record
from kernelwatch.store.merge import merge_group
from kernelwatch.store.result_file import ResultFile

RESULT, EVIDENCE, NOTE = "m/c.json", "m/c.evidence.jsonl", "m/c.unfinished"
COLUMNS = ["result", "params", "version", "started_at", "duration", "stats_repeat", "samples"]
STARTED = Record("time_a", run="one", started_at=1, values={"value": [1.0]})


def merged(old, new):
    return merge_group(RESULT, old, new, pytest.fail)


def evidence(*lines):
    texts = [line if isinstance(line, str) else line.to_json() for line in lines]
    return {EVIDENCE: "".join(f"{text}\n" for text in texts).encode()}


def result(*row, commit="c"):
    document = {
        "version": 2,
        "commit_hash": commit,
        "date": 0,
        "params": {},
        "result_columns": COLUMNS,
    }
    return {RESULT: json.dumps({**document, "results": {"time_a": row}}).encode()}


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        (STARTED, STARTED.joined(STARTED)),
        (STARTED, STARTED.joined(replace(STARTED, status="failed"))),
        (replace(STARTED, status="failed"), replace(STARTED, started_at=2)),
    ],
    ids=["another round", "a failure", "resumed after a failure"],
)
def test_a_case_of_one_run_keeps_its_latest_line(earlier, later):
    assert merged(evidence(earlier), evidence(later)) == evidence(later)
    assert merged(evidence(later), evidence(earlier)) == evidence(later)


def test_runs_stay_in_order_and_unreadable_lines_stay():
    later = replace(STARTED, run="two", started_at=2)
    both = merged(evidence(later, '{"format":9}'), evidence("torn", STARTED))
    assert both == evidence('{"format":9}', "torn", STARTED, later)


def test_statistics_and_samples_move_with_their_case():
    old = result([1, 2], [["a", "b"]], "v", 1, 9, [3, 4], [[1], [2]])
    new = result([5, math.nan, None], [["c", "b", "d"]], "v", 2, 8, [6, None, None])
    both = merged(old, new)
    stored = json.loads(both[RESULT])
    row = dict(zip(stored["result_columns"], stored["results"]["time_a"], strict=False))
    assert [row[column] for column in COLUMNS] == [
        [5, 2, None, 1],
        [["c", "b", "d", "a"]],
        *("v", 2, 8),
        [6, 4, None, 3],
        [None, [2], None, [1]],
    ]
    assert merged(new, old) == merged(both, old) == merged(both, new) == both


def test_versions_of_a_benchmark_both_stay_and_never_mix():
    old, new = result([1, 2], [["a", "b"]], "v1", 1), result([3], [["a"]], "v2", 2)
    both = merged(old, new)
    assert both == merged(new, old) == merged(both, old) == merged(new, both)
    rows = ResultFile.parse(both[RESULT]).versions["time_a"]
    assert [(row.version, row.values) for row in rows] == [("v2", [3]), ("v1", [1, 2])]


def test_of_two_unfinished_runs_the_later_is_resumed():
    old, new = {**result([1], [], "v", 1), NOTE: b"old"}, {**result([2], [], "v", 2), NOTE: b"new"}
    assert merged(old, new) == merged(new, old) == new


def test_another_commit_with_the_same_short_hash_replaces_nothing():
    old, warnings = result([1], [], "v", 1), []
    assert merge_group(RESULT, old, result([2], [], "v", 2, commit="d"), warnings.append) == old
    assert "do not fit together" in warnings[0]


@pytest.mark.parametrize("seed", range(40))
def test_each_case_keeps_its_last_whole_measurement_in_any_order_of_merging(seed):
    """Three clones measure some cases, finish or not, and merge each other's copies."""
    chance, cases = random.Random(seed), "abc"
    clones, latest = [{}, {}, {}], {}
    for time in range(1, 13):
        chosen, is_whole = chance.sample(cases, chance.randint(1, 3)), chance.random() < 0.7
        facts = {"values": {"value": [time], "host_time": [-time]}, "rounds": 1 if is_whole else 2}
        records = [Record("time_a", (case,), "v", str(time), time, **facts) for case in chosen]
        cells = [float(time) if case in chosen else math.nan for case in cases]
        document = json.loads(result(cells, [list(cases)], "v", 1000 * time)[RESULT])
        document["results"]["track_a_host_time"] = [[-c for c in cells], [list(cases)], "v"]
        one, other = chance.sample(range(3), 2)
        run = {RESULT: json.dumps(document).encode(), **evidence(*records)}
        clones[one] = merged(clones[one], run)
        clones[other] = merged(clones[other], chance.choice(clones))
        latest |= {case: max(latest.get(case, (False, 0)), (is_whole, time)) for case in chosen}
    first, second, third = chance.sample(clones, 3)
    rows = ResultFile.parse(merged(merged(first, second), third)[RESULT]).rows
    expected = [latest[case][1] for case in cases]
    assert rows["time_a"].values == expected == [-v for v in rows["track_a_host_time"].values]
