"""What asv writes about a machine, a suite and a result, for commands that measure without it."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from asv.benchmarks import Benchmarks
from asv.results import Results, get_filename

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


class ResultsInMemory(Results):
    """What asv's commands look at after a run. The file is left to the recorder."""

    path: Path | None = None  # stays None if asv does not mean to save

    def load_data(self, result_dir: str) -> None:
        self.path = Path(result_dir, self._filename)

    def save(self, result_dir: str) -> None:
        pass

    def header(self) -> dict[str, Any]:
        keys = "commit_hash", "env_name", "date", "params", "python", "requirements", "env_vars"
        durations = {name: seconds for name, seconds in self.duration.items() if name[0] == "<"}
        header = {key: getattr(self, f"_{key}") for key in keys}
        return {**header, "durations": durations, "version": FORMAT}


def result_header(project: Project, build: Build, build_seconds: float) -> dict[str, Any]:
    env, date = project.installer.env_of(build.environment), project.repo.get_date(build.commit)
    params = {**vars(project.machine()), "python": env.python, **env.requirements}
    facts = params, env.requirements, build.commit, date, env.python, env.name, env.env_vars
    (results := ResultsInMemory(*facts)).set_build_duration(build_seconds)
    return results.header()
