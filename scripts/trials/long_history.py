"""Builds a long history from one real run: a git repository with results for every commit.

The largest result in RESULTS is repeated with fresh noise. Now and then a commit changes a kernel,
and planted.json lists those commits.
"""

import argparse
import hashlib
import json
import random
import shutil
import statistics
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from kernelwatch.model.case import Benchmark, Case, Series
from kernelwatch.model.inspection import Inspection, signed
from kernelwatch.model.metrics import process_values
from kernelwatch.model.record import TIMER_REVISION, CaseKey, Launch, Record
from kernelwatch.model.renames import NO_RENAMES
from kernelwatch.store.benchmark_list import read_benchmarks
from kernelwatch.store.evidence import evidence_path, rewrite_run
from kernelwatch.store.result_file import ResultFile, Row
from kernelwatch.store.stored_result import StoredResult

START, SECONDS_APART = 1_700_000_000, 3600
NOISE_BETWEEN_COMMITS = 0.002
RATIOS = 1.0, 1.1, 0.92, 1.25, 0.85, 1.05
CONFIG = {
    "version": 1,
    "project": "long",
    "repo": ".",
    "branches": ["main"],
    "plugins": [".kernelwatch.plugin"],
    "environment_type": "kernelwatch",
    "results_dir": ".asv/results",
    "html_dir": ".asv/html",
    "kernelwatch": {"packages": ["kernels"]},
}
# What is made up for a run without signatures. These give 2.1 MB in format 1, as an H100 did.
FURTHER_LIBRARIES, KERNELS_OF_A_CHECK, KERNELS_OF_A_STEP = 16, 8, 60

Kernel = tuple[str, str]  # a benchmark class, and a provider


@dataclass(frozen=True)
class Edit:
    """A commit that changes a kernel's machine code, and its times by `ratio`."""

    position: int
    kernel: Kernel
    ratio: float


def build(results: Path, folder: Path, count: int, edit_every: int = 25) -> None:
    source = max(results.glob("*/*-*.json"), key=lambda path: path.stat().st_size)
    benchmarks = read_benchmarks(results, print, NO_RENAMES)
    stored = StoredResult.read(source, benchmarks, print)
    records = stored.evidence.records
    kernels = {r.key: _kernel(Case(benchmarks[r.benchmark], r.params)) for r in records}
    edits = _plan([kernels[r.key] for r in records if r.method == "graph"], count, edit_every)
    commits = _make_repository(folder, count, edits)
    planted = [{"commit": commits[at], **asdict(edit)} for at, edit in edits.items()]
    (folder / "planted.json").write_text(json.dumps(planted, indent=1))

    machine = folder / str(CONFIG["results_dir"]) / source.parent.name
    machine.mkdir(parents=True)
    shutil.copy(results / "benchmarks.json", machine.parent)
    shutil.copy(source.with_name("machine.json"), machine)
    chance = random.Random(0)
    records = list(_as_recorded_today(records))
    for position, commit in enumerate(commits):
        if edit := edits.get(position):
            records = [_edited(r, edit) if kernels[r.key] == edit.kernel else r for r in records]
        date = START + SECONDS_APART * position
        shift = date + 60 - records[0].started_at
        run = {r.key: _measured_again(r, _hash(commit), shift, chance) for r in records}
        path = machine / f"{commit[:8]}-{source.name.partition('-')[2]}"
        header = {**stored.file.header, "commit_hash": commit, "date": 1000 * date}
        rows = {name: [row] for name, row in _rows(stored.file, run, benchmarks, shift)}
        path.write_bytes(ResultFile(header, rows).encoded())
        rewrite_run(evidence_path(path), _hash(commit), run.values(), packed=True)


def _kernel(case: Case) -> Kernel | None:
    return None if case.is_peer else (case.benchmark.name.rpartition(".")[0], case.provider or "")


def _plan(kernels: list[Kernel | None], count: int, every: int) -> dict[int, Edit]:
    chance, choices = random.Random(0), sorted(set(filter(None, kernels)))
    return {
        position: Edit(position, chance.choice(choices), chance.choice(RATIOS))
        for position in range((every + 1) // 2, count, every)
    }


def _make_repository(folder: Path, count: int, edits: dict[int, Edit]) -> list[str]:
    """Of the commits that change no kernel, a third change other code, and the rest the notes."""
    stream = []
    for position in range(count):
        subject, path = "Reword the notes", "NOTES.md"
        if edit := edits.get(position):
            name = "_".join(edit.kernel).replace("'", "").replace(".", "_")
            subject, path = f"Rework {name}", f"kernels/{name}.py"
        elif position % 3 == 0:
            subject, path = "Tidy the package", "kernels/__init__.py"
        files = {path: f"REVISION = {position}\n"}
        if position == 0:
            files |= {"asv.conf.json": json.dumps(CONFIG), "benchmarks/__init__.py": ""}
            files[".gitignore"] = ".asv/\nplanted.json\n"
        stream += [
            "commit refs/heads/main",
            f"committer A <a@example.org> {START + SECONDS_APART * position} +0000",
            f"data <<END\n{subject}\nEND",
            *(f"M 100644 inline {name}\ndata {len(text)}\n{text}" for name, text in files.items()),
        ]
    folder.mkdir(parents=True)
    git = ["git", "-C", str(folder)]
    subprocess.run([*git, "init", "--quiet", "--initial-branch=main"], check=True)
    subprocess.run([*git, "fast-import", "--quiet"], input="\n".join(stream).encode(), check=True)
    subprocess.run([*git, "reset", "--quiet", "--hard"], check=True)
    return subprocess.check_output([*git, "rev-list", "--reverse", "main"], text=True).split()


def _as_recorded_today(records: list[Record]) -> Iterator[Record]:
    """Adds what an early run lacks: signatures, traced launches and further libraries."""
    known = list(dict.fromkeys(k for r in records for k in r.launches or () if not k.is_transfer))
    timed = {(r.benchmark.rpartition(".")[0], r.params): r.launches or () for r in records[::-1]}
    for position, record in enumerate(records):
        # A process loads more libraries as its round goes on.
        loaded = range(FURTHER_LIBRARIES + 8 * position // len(records))
        libraries = record.system.libraries | {f"library-{n}": f"1.{n}.0" for n in loaded}
        system = replace(record.system, libraries=libraries)
        record = replace(record, system=system, rounds=record.processes or 5)
        if record.status != "ok" or record.signature:
            yield record
            continue
        launches, chance = list(record.launches or ()), random.Random(record.benchmark)
        if record.method is None:
            launches += timed.get((record.benchmark.rpartition(".")[0], record.params), ())[:1]
            launches += chance.sample(known, KERNELS_OF_A_CHECK)
        elif record.method == "steps":
            launches += chance.sample(known, KERNELS_OF_A_STEP)
        seconds = statistics.median(record.values["value"]) / len(launches)
        traced = tuple(_traced(each, seconds) for each in launches)
        revision = TIMER_REVISION if record.method == "graph" else None
        record = signed(replace(record, timer_revision=revision), Inspection(traced))
        yield replace(record, signature=_hash(record.signature, record.params))


def _traced(launch: Launch, seconds: float) -> Launch:
    code = None if launch.is_transfer else _hash(launch.name, launch.registers)
    attributes = ("cluster 2x1x1", "programmatic launch 1") if launch.shared_bytes > 48_000 else ()
    return replace(launch, code=code, attributes=attributes, seconds=seconds)


def _edited(record: Record, edit: Edit) -> Record:
    if record.launches:
        first, *rest = record.launches
        first = replace(first, code=first.code and _hash(first.code, edit))
        if first.registers:
            first = replace(first, registers=32 + (first.registers + 8) % 200)
        signature = record.signature and _hash(record.signature, edit)
        record = replace(record, launches=(first, *rest), signature=signature)
    if record.method:
        times = [edit.ratio * each for each in record.values["value"]]
        record = replace(record, values={**record.values, "value": times})
    return record


def _measured_again(record: Record, run: str, shift: float, chance: random.Random) -> Record:
    """Each metric varies between processes as much as it did in the real run."""
    values, level = {}, chance.gauss(1, NOISE_BETWEEN_COMMITS)
    for metric, old in record.values.items():
        middle = statistics.median(old)
        spread = 1.5 * statistics.median(abs(each - middle) for each in old)
        is_constant = min(old) == max(old)
        values[metric] = old if is_constant else [chance.gauss(middle * level, spread) for _ in old]
    launches = record.launches and tuple(
        Launch(**{**vars(k), "seconds": round(k.seconds * chance.gauss(level, 0.02), 9)})
        if k.seconds
        else k
        for k in record.launches
    )
    return replace(
        record,
        run=run,
        started_at=record.started_at + shift + chance.random() / 100,
        values=values,
        calls=record.calls and record.calls + (record.calls > 20 and chance.randint(-1, 1)),
        launches=launches,
        gpu_states=tuple(chance.choices(record.gpu_states, k=len(record.gpu_states))),
    )


def _rows(
    file: ResultFile, run: dict[CaseKey, Record], benchmarks: dict[str, Benchmark], shift: float
) -> Iterator[tuple[str, Row]]:
    """asv's statistics are slow to compute, so the real run's are scaled with each value."""
    for name, row in file.rows.items():
        series, columns = Series.of(name, (), benchmarks), defaultdict(list)
        spreads = {key: row.column(key) for key in row.columns if "_ci_" in key or "_q_" in key}
        for index, (params, old) in enumerate(zip(row.cases, row.values, strict=True)):
            record = run.get((series.case.benchmark.name, params))
            values = record and process_values(record, series.metric)
            new = statistics.median(values) if values else old
            columns["result"].append(new)
            for key, cells in spreads.items():
                cell = cells[index]
                columns[key].append(float(f"{cell * new / old:.4e}") if cell and old else cell)
        started = round(1000 * (row.started_at + shift))
        kept = {key: cells for key, cells in columns.items() if row.columns[key] is not None}
        yield name, Row({**row.columns, **kept, "started_at": started})


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", metavar="RESULTS", type=Path, help="an asv results folder")
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="the repository to create")
    parser.add_argument("--commits", type=int, default=200)
    parser.add_argument("--edit-every", type=int, default=25, metavar="COMMITS")
    args = parser.parse_args()
    build(args.results, args.folder, args.commits, args.edit_every)


if __name__ == "__main__":
    main()
