"""What asv writes about a machine, a suite and a result, for commands that measure without it."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from asv.benchmarks import Benchmarks
from asv.results import get_filename

from kernelwatch.model.build import Build, Environment
from kernelwatch.model.case import Benchmark
from kernelwatch.project.project import Project
from kernelwatch.store.files import write_atomically
from kernelwatch.store.result_file import FORMAT


def write_json(
    path: str | Path, data: Any, api_version: int | None = None, compact: bool = False
) -> None:
    """Stands in for asv's, which truncates the file before it writes."""
    if api_version is not None:
        data = {**data, "version": api_version}
    text = json.dumps(data) if compact else json.dumps(data, indent=4, sort_keys=True)
    write_atomically(Path(path), text)


def save_machine_and_suite(project: Project, benchmarks: Iterable[Benchmark]) -> None:
    machine, folder = project.machine(), project.results_dir
    write_json(folder / machine.machine / "machine.json", vars(machine), machine.api_version)
    entries = {each.name: each.entry for each in benchmarks}
    write_json(Benchmarks.get_benchmark_file_path(folder), entries, Benchmarks.api_version)


def result_name(commit: str, environment: Environment) -> str:
    return str(get_filename("", commit, environment.name))


def result_header(project: Project, build: Build, build_seconds: float) -> dict[str, Any]:
    env = project.installer.env_of(build.environment)
    return {
        "commit_hash": build.commit,
        "env_name": env.name,
        "date": project.repo.get_date(build.commit),
        "params": {**vars(project.machine()), "python": env.python, **env.requirements},
        "python": env.python,
        "requirements": env.requirements,
        "env_vars": env.env_vars,
        "durations": {"<build>": build_seconds},
        "version": FORMAT,
    }
