"""The Compare page, held against `asv compare` itself."""

import json

import pytest

from kernelwatch.compare.causes import causes
from kernelwatch.model.record import GpuState, Record
from kernelwatch.store.evidence import evidence_path
from tests.kernelwatch.site import h100 as truth
from tests.kernelwatch.site.published import build
from tests.kernelwatch.site.sample import COMMITS, NORM, SLOWER_FROM, Sample
from tests.scratch import table_rows

pytestmark = pytest.mark.xdist_group("site")

MARKS = {"worse": "+", "better": "-", "newly failing": "!", "fixed": "*", "benchmark changed": "x"}
NAMES = {"value": "time_forward", "bandwidth": "track_bandwidth"}


def marks_on_the_page(tab, before, after):
    """By the names that `asv compare` prints."""
    marks = {}
    for metric, method in NAMES.items():
        view = {"before": before, "after": after, "metric": metric, "show": "all"}
        for row in tab.open("compare", benchmark=NORM, **view).download():
            provider, *rest = (each.split("=")[-1] for each in row["case"].split(", "))
            name = f"norm.Rows.{method}({provider!r}, {', '.join(rest)})"
            marks[name] = MARKS.get(row["outcome"], "")
    return marks


def assert_agreement(sample, tab, before, after):
    output = sample.asv("compare", before, after, "--machine", "h100")
    printed = {name: row[0] for name, row in table_rows(output).items()}
    shown = marks_on_the_page(tab, before, after)
    assert len(shown) == 36 and shown == {name: printed[name] for name in shown}
    return output, set(shown.values())


def test_it_marks_and_warns_as_asv_compare_does(sample, tab):
    output, marks = assert_agreement(sample, tab, sample.hashes[9], sample.hashes[COMMITS - 1])
    assert marks == {"+", "-", "!", ""}
    assert "measured on different systems: driver 580 -> 590" in " ".join(output.split())
    assert tab.texts(".notice") == [
        "The commits were measured on different systems: driver 580 → 590."
    ]


def test_it_agrees_where_nothing_changed_and_where_evidence_is_missing(tmp_path, new_tab):
    sample = Sample(tmp_path, story=[SLOWER_FROM - 2, SLOWER_FROM - 1])
    bare, first = sample.hashes.values()
    evidence_path(sample.paths[SLOWER_FROM - 2]).unlink()
    # No file changes, yet every time does, and so does Triton's machine code.
    second = sample.commit("Change nothing")
    sample.dates[SLOWER_FROM] = sample.dates[SLOWER_FROM - 1] + 1
    path = evidence_path(sample.store(SLOWER_FROM, commit=second, slowness=1.103))
    card = json.dumps({"gpu_uuid": "GPU-2"}, separators=(",", ":"))[1:-1]
    path.write_text(path.read_text().replace('"gpu_uuid":null', card))
    build(tmp_path, sample.html, charts=False)

    tab = new_tab(sample.html)
    printed, _ = assert_agreement(sample, tab, first, second)
    output = " ".join(printed.split())
    assert "another H100: None -> GPU-2" in output
    assert "another H100: None → GPU-2" in tab.text(".notice")
    rows = tab.open("compare", before=first, after=second).rows("#cases")
    assert len(rows) == 3 and all("triton, residual=True" in row[0] for row in rows)
    said = output.partition("A move marked ~ ")[2]
    assert said.startswith("is no commit's doing") and said in tab.text("#summary")
    rows = tab.click("#unexplained").rows("#cases")
    marked = [name for name, row in table_rows(printed).items() if "~" in row[3] and NORM in name]
    assert len([row for row in rows if NORM in row[0]]) == len(marked) > 0
    assert rows[0][4] == "unexplained"
    assert any(row[0].endswith("same machine code another H100: None → GPU-2") for row in rows)

    # Near asv's own threshold of a tenth, its intervals decide.
    assert assert_agreement(sample, tab, bare, second)[1] == {"+", ""}

    # Without a signature, the launches show whose machine code changed.
    path.write_text(path.read_text().replace('"signature":', '"unknown key":'))
    build(tmp_path, sample.html, charts=False)
    assert assert_agreement(sample, new_tab(sample.html), first, second)[1] == {"+", ""}


def test_a_threshold_for_one_case_holds_for_that_case_alone(tmp_path, new_tab):
    sample = Sample(tmp_path, story=[SLOWER_FROM - 1, SLOWER_FROM])
    commits = sample.hashes.values()
    rows = table_rows(sample.asv("compare", *commits, "--machine", "h100"))
    first, *others = (name for name, row in rows.items() if row[0] == "+" and NORM in name)
    sample.configure(kernelwatch={"thresholds": {first: 5}})
    sample.publish()
    tab = new_tab(sample.html)
    marks = marks_on_the_page(tab, *commits)
    assert marks[first] == "" and {marks[name] for name in others} == {"+"}


def test_a_metric_keeps_the_evidence_of_its_own_run(tmp_path, new_tab):
    sample = Sample(tmp_path, story=[0, 1])
    result, lines = json.loads(sample.paths[1].read_text()), evidence_path(sample.paths[1])
    earlier = lines.read_text().replace('"run":"r"', '"run":"earlier"')
    # The time alone is measured again, on a slower day.
    again = json.loads(sample.store(1, slowness=2).read_text())
    result["results"][NORM] = again["results"][NORM]
    sample.paths[1].write_text(json.dumps(result))
    lines.write_text(earlier + lines.read_text())
    build(tmp_path, sample.html, charts=False)
    tab = new_tab(sample.html)
    for metric, outcome in (("value", "worse"), ("bandwidth", "same")):
        rows = tab.open("compare", benchmark=NORM, metric=metric, show="all").rows("#cases")
        assert {row[4] for row in rows} == {outcome}


def test_a_rate_that_only_the_evidence_holds_takes_the_verdict_of_its_time(h100):
    def outcomes(metric, before, after):
        view = {"benchmark": truth.TOKENS, "before": before, "after": after, "metric": metric}
        return {row["case"]: row["outcome"] for row in h100.open("compare", **view).download()}

    for pair in (truth.BEFORE_CUDA, truth.CUDA_SLOWER), (truth.BEFORE_WRONG, truth.WRONG):
        assert outcomes("bandwidth", *pair) == outcomes("value", *pair) != {}
    assert not outcomes("host_time", truth.BEFORE_CUDA, truth.CUDA_SLOWER)
    assert h100.text("#cases").startswith("No row has a verdict: 18 not judged.")
    assert not outcomes("value", *truth.ORDER[:2])
    assert h100.text("#cases").startswith("No case got worse or better.")


def test_a_move_between_timers_is_not_called_noise(tab):
    def side(value, method):
        return {"value": value, "processes": [value] * 5, "threshold": 0.01, "method": method}

    outcome = "sides => judgedOutcome(sides, {}, CASE_ALPHA, false)"
    judge = tab.open("compare").page.evaluate
    assert judge(outcome, [side(1, "events"), side(1.38, "cupti")]) == "timer changed"
    assert judge(outcome, [side(1, "events"), side(1.38, "events")]) == "worse"


def test_the_state_of_the_gpu_is_told_as_by_asv_compare(tab):
    states = [GpuState(1980, ("sync boost",), 0), GpuState(1425, ("power cap",), 2)]
    told = causes(*(Record("b", gpu_states=(each,)) for each in states))
    given = [{"gpu_states": [json.loads(json.dumps(vars(each)))]} for each in states]
    shown = tab.open("compare").page.evaluate("pair => stateDifferences(...pair)", given)
    assert len(told) == 4 and [each.replace("\xa0→\xa0", " -> ") for each in shown] == told


def test_it_opens_on_what_changed_and_not_on_new_cases(h100):
    h100.open("compare", before=truth.BEFORE_CUDA, after=truth.WHOLE_SUITE)
    rows = h100.rows("#cases")
    assert {row[4] for row in rows} == {"worse"} and len(rows) < 8
    assert rows[0][0].endswith(f"at {truth.CUDA_SLOWER}: registers 64 → 32, now spills 144 B")
    assert rows[0][1:4] == ["14.94 μs", "19.61 μs", "+31.2%"]
    new = int(h100.text("#show-new strong"))
    assert new > 100 and len(h100.click("#show-new").click("#all-rows").rows("#cases")) == new
    assert h100.click("#swap").text("#show-not-measured strong") == str(new)

    h100.open("compare", before=truth.BEFORE_WRONG, after=truth.WRONG)
    assert h100.rows("#cases")[0][4] == "newly failing"
    assert h100.text("#cases .reason >> nth=0").startswith("wrong output")
    h100.click("#cases button").page.wait_for_selector(".facts")
    assert h100.rows(".facts")[0][0] == "Failure (differs)"


def test_the_evidence_of_both_commits_stands_side_by_side(sample, tab):
    tab.open("compare").pick("before", sample.hashes[9])
    outcomes = ["newly failing", *["worse"] * 3, *["better"] * 5]
    assert [row[4] for row in tab.rows("#cases")] == outcomes
    assert [each["outcome"] for each in tab.download()] == outcomes
    assert tab.text("#show-benchmark-changed") == "3 benchmark changed"

    tab.page.locator("#cases button").nth(1).click()
    tab.page.wait_for_selector(".differs")
    facts = [row[0] for row in tab.rows("#cases .facts") if "differs" in row[0]]
    assert facts == ["Signature (differs)", "Launches (differs)", "Driver (differs)"]

    # Less bandwidth is as bad as more time.
    tab.pick("benchmark", NORM).pick("metric", "bandwidth").tick("cuda")
    assert [row[4] for row in tab.rows("#cases")] == ["worse"] * 3
    assert [row[4] for row in tab.click("#swap").rows("#cases")] == ["better"] * 3
