import json
import random
from dataclasses import replace

import pytest

from kernelwatch.model.record import Launch
from kernelwatch.model.renames import Renames
from kernelwatch.store import evidence, shared_parts
from kernelwatch.store.evidence import Evidence, rewrite_run
from kernelwatch.store.history import read_histories
from kernelwatch.store.merge import merge_group
from kernelwatch.store.record_index import case_records
from tests.kernelwatch.made_up import digest
from tests.kernelwatch.store.random_runs import CASES, SYSTEMS, random_record, save_run, suite

pytestmark = pytest.mark.usefixtures("no_fsync")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m" / "c.evidence.jsonl"


def read(path):
    problems = []
    return Evidence(path.read_bytes(), path, problems.append).records, problems


def run_of(run="one", **facts):
    """Three cases, each with a kernel of its own."""
    chance = random.Random(0)
    plain = {"run": run, "status": "ok", "values": {"value": [2.5]}, "system": SYSTEMS[0]}
    return [
        random_record(chance, case=case, launches=(Launch(case, seconds=1.5),), **plain | facts)
        for case in CASES
    ]


def part_with(path, text):
    (part,) = (each for each in path.parent.glob("shared/*") if text in each.read_text())
    return part


def with_times(found):
    if found.seconds is None:
        return found.record
    pairs = zip(found.record.launches, found.seconds, strict=True)
    return replace(found.record, launches=tuple(replace(k, seconds=s) for k, s in pairs))


def files_in(path):
    folder = path.parent.parent
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*.jsonl")}


@pytest.mark.parametrize("seed", range(20))
def test_any_records_come_back_as_they_were_beside_lines_of_the_other_format(path, seed):
    chance, written = random.Random(seed), []
    for run in "abc":
        names = [(name, case) for name in ("x.time_a", "é.track_b") for case in CASES]
        records = [random_record(chance, *each, run=run) for each in names[: chance.randint(1, 6)]]
        for packed in (chance.random() < 0.5, chance.random() < 0.7):
            rewrite_run(path, run, records, packed)
        written += records
    assert read(path) == (written, [])
    # As another program might write the same JSON.
    lines = [json.dumps(json.loads(line), sort_keys=True) for line in path.read_text().splitlines()]
    path.write_text("\r\n".join(lines), "utf-8-sig")
    assert read(path) == (written, [])


def test_another_commit_adds_a_part_only_for_the_kernel_that_changed(path):
    rewrite_run(path, "one", run_of(), packed=True)
    before = set(path.parent.glob("shared/*"))
    later = run_of("two", started_at=9.0, calls=3, rounds=1, values={"value": [7.0]})
    later[0] = replace(later[0], launches=(Launch("changed"),), signature="new")
    later[1] = replace(later[1], launches=(replace(later[1].launches[0], seconds=3.0),))
    rewrite_run(path.with_name("d.evidence.jsonl"), "two", later, packed=True)
    assert set(path.parent.glob("shared/*")) - before == {part_with(path, "changed")}


@pytest.mark.parametrize(
    ("text", "left"), [('"name":"3"', 2), ('"system":', 0), ('"cases":', 0)], ids=str
)
@pytest.mark.parametrize("fault", ["missing", "damaged"])
def test_a_lost_part_takes_only_the_records_that_need_it_until_a_run_restores_it(
    path, text, left, fault
):
    rewrite_run(path, "one", records := run_of(), packed=True)
    part = part_with(path, text)
    part.unlink() if fault == "missing" else part.write_text(part.read_text().replace("3", "4") * 2)
    if fault == "damaged" and "system" in text:
        part.write_text(part.read_text().replace("580", "581"))
    found, (problem,) = read(path)
    assert found == records[:left] and f"{part}: {fault}" in problem

    rewrite_run(path, "one", found, packed=True)
    rewrite_run(path.with_name("d.evidence.jsonl"), "two", run_of("two"), packed=True)
    assert read(path) == (records, [])


@pytest.mark.parametrize(
    "damage",
    [
        {"values": {"value": [["fast"], [1], [1]]}},
        {"values": {"value": [[float("nan")], [1], [1]]}},
        {"values": {"value": [[1], [1]]}},
        {"started_at": [1, 2, float("inf")]},
        {"system": [0, 0, 99]},
        {"system": [0, 0, -1]},
        {"gpu_states": [[], [], [9]]},
        {"seconds": [[1, 2], None, None]},
        {"cases": "../../elsewhere"},
        {"deep": json.loads("[" * 40 + "]" * 40)},
        dict.fromkeys(("launches", "seconds", "calls", "rounds", "signature"), ())
        | {"started_at": [1], "values": {}, "system": [0], "gpu_states": [[]]},
    ],
    ids=str,
)
def test_a_damaged_line_is_named_and_kept(path, damage):
    rewrite_run(path, "one", run_of(), packed=True)
    line = json.dumps(json.loads(path.read_text()) | damage, separators=(",", ":"))
    path.write_text(line)
    found, (problem,) = read(path)
    assert found == [] and problem.startswith(f"{path}, line 1: ")
    rewrite_run(path, "one", run_of(), packed=True)
    assert path.read_text().startswith(line)


def test_a_kill_at_any_write_of_packing_loses_nothing(path, monkeypatch):
    rewrite_run(path, "one", records := run_of(digest=digest()))
    write, allowed = evidence.write_atomically, []

    def write_or_die(*arguments):
        allowed.pop()
        write(*arguments)

    for module in (evidence, shared_parts):
        monkeypatch.setattr(module, "write_atomically", write_or_die)
    for _ in range(6):
        allowed.append(1)
        with pytest.raises(IndexError):
            rewrite_run(path, "one", records, packed=True)
        assert read(path) == (records, [])
    allowed.append(1)
    rewrite_run(path, "one", records, packed=True)
    assert read(path) == (records, []) and path.read_text().count("\n") == 1


def test_a_packed_line_takes_the_place_of_its_plain_ones_unless_it_lacks_a_part(path):
    name = "m/c.evidence.jsonl"
    rewrite_run(path, "one", run_of())
    plain = files_in(path)
    rewrite_run(path, "one", run_of(), packed=True)
    shared = files_in(path)
    packed = {name: shared.pop(name)}
    assert merge_group("m/c.json", plain, packed, pytest.fail, shared) == packed
    assert merge_group("m/c.json", packed, plain, pytest.fail, shared) == packed

    del shared[f"""m/shared/{part_with(path, '"name":"3"').name}"""]
    problems = []
    both = merge_group("m/c.json", plain, packed, problems.append, shared)
    assert both[name] == plain[name].splitlines(keepends=True)[2] + packed[name]
    assert len(problems) == 1


@pytest.mark.parametrize("seed", range(10))
def test_origins_are_those_of_the_records_behind_the_values(tmp_path, seed):
    chance = random.Random(seed)
    for started in range(1, 15):
        benchmarks = suite(chance.choice(["b.time_it", "old.time_it"]), chance.choice("vvvw"))
        finishes, quick = chance.random() < 0.7, chance.random() < 0.2
        path = save_run(tmp_path, chance.randrange(8), chance, benchmarks, started, finishes, quick)
    path.with_suffix(".evidence.jsonl").unlink()
    chance.choice(sorted(tmp_path.glob("box/shared/*"))).unlink()
    # A value that another tool has put in the place of ours.
    path = chance.choice(sorted(tmp_path.glob("box/*-env.json")))
    document = json.loads(path.read_text())
    next(iter(document["results"].values()))[0] = [0.123, None, float("nan")]
    path.write_text(json.dumps(document))

    (history,) = read_histories(tmp_path, lambda _: None, Renames({"old": "b"}))
    backwards = history.reordered({r.commit: -at for at, r in enumerate(history.results[1:])})
    seen = []
    for each in (backwards, history):
        own = (t for t in each.tracks if t.series.benchmark.name == "b.time_it")
        for track in (version for whole in own for version in (whole, *whole.by_version())):
            origins = each.origins(track.series.key, track.versions)
            for at in track.present.nonzero()[0]:
                record = each.point(track.series, each.results[at], track.versions[at]).record
                assert origins[at] == (record and record.origin)
            seen += filter(None, origins)
    for stored in map(history.open, history.results):
        points = (each for each in stored.points() if not each[0].benchmark.derived_from)
        expected = {series.key: point.record for series, point in points if point.record}
        assert {case: with_times(each) for case, each in case_records(stored)} == expected
    assert seen and all((a == b) == (a is b) for a in seen for b in seen)
    assert history.origins(("b.time_other", ())) == [None] * len(history.results)


def test_a_digest_is_stored_once_and_one_that_flickers_costs_only_itself(path):
    def added(run, last):
        before = set(path.parent.glob("shared/*"))
        records = [replace(r, digest=digest(n + 1)) for n, r in enumerate(run_of(run))]
        records[-1] = replace(records[-1], digest=digest(last))
        rewrite_run(path, run, records, packed=True)
        return [json.loads(p.read_text()) for p in set(path.parent.glob("shared/*")) - before]

    assert added("first", 3) and added("second", 3) == []
    numbers = [3001, -3001, 3001, 3001, -3001, 3001, 3001]
    row = ["y", "float32[8]", 0, numbers, 0.01, 0]
    assert added("third", 3.001) == [{"digest": ["in", [row], False]}]


@pytest.mark.parametrize("damage", [{"exponent": 9999}, {"numbers": [1]}, {"tolerance": 1e999}])
def test_a_digest_that_cannot_be_compared_is_damage(path, damage):
    line = json.loads(run_of(digest=digest())[0].to_json())
    line["digest"]["outputs"][0] |= damage
    path.parent.mkdir()
    path.write_text(json.dumps(line) + "\n")
    records, (problem,) = read(path)
    assert records == [] and "out of range" in problem
