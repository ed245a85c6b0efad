import json
import math
from dataclasses import replace

import pytest

from kernelwatch.store.evidence import Record
from kernelwatch.store.merge import merge_group

RESULT, EVIDENCE, NOTE = "m/c.json", "m/c.evidence.jsonl", "m/c.unfinished"
COLUMNS = ["result", "params", "version", "started_at", "duration", "stats_repeat", "samples"]
STARTED = Record("time_a", run="one", started_at=1, values={"value": [1.0]})


def merged(old, new):
    return merge_group(RESULT, old, new, pytest.fail)


def evidence(*lines):
    texts = [line if isinstance(line, str) else line.to_json() for line in lines]
    return {EVIDENCE: "".join(f"{text}\n" for text in texts).encode()}


def result(*row, commit="c"):
    document = {"version": 2, "commit_hash": commit, "result_columns": COLUMNS}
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
    assert json.loads(both[RESULT])["results"]["time_a"] == [
        [5, 2, None, 1],
        [["c", "b", "d", "a"]],
        *("v", 2, 8),
        [6, 4, None, 3],
        [None, [2], None, [1]],
    ]
    assert merged(new, old) == merged(both, old) == merged(both, new) == both


def test_versions_of_a_benchmark_never_mix():
    old, new = result([1, 2], [["a", "b"]], "v1", 1), result([3], [["a"]], "v2", 2)
    assert merged(old, new) == merged(new, old) == new


def test_of_two_unfinished_runs_the_later_is_resumed():
    old, new = {**result([1], [], "v", 1), NOTE: b"old"}, {**result([2], [], "v", 2), NOTE: b"new"}
    assert merged(old, new) == merged(new, old) == new


def test_another_commit_with_the_same_short_hash_replaces_nothing():
    old, warnings = result([1], [], "v", 1), []
    assert merge_group(RESULT, old, result([2], [], "v", 2, commit="d"), warnings.append) == old
    assert "do not fit together" in warnings[0]
