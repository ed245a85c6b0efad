"""Versions and the names of files identify a history, so no release or Python may change them."""

import json
import sys

from tests.kernelwatch.warm import FakeScratch

SUITE = '''
import functools
from asv_runner.benchmarks.mark import parameterize

EPS, NAME = 1e-5, "norm"

@functools.cache
def make(size: int, *rest, scale=2, **options) -> list:
    """A docstring."""
    match size:
        case 1 | 2 if (half := size / 2):
            return [half, *rest]
    with open(NAME) as file:
        return [f"{line!r:>{size}} {EPS:.2f}{{}}" "!" for line in file if line is not None]

class Case:
    params = [1, 2]
    mutates = ("x",)

    def setup(self, size):
        self.x, self.bytes_moved = make(size)[:1], 8 * size

    def time_it(self, size):
        try:
            sorted(self.x, key=lambda each: -each)
        except (ValueError, TypeError) as error:
            raise RuntimeError(b"bytes") from error

class Stated:
    version = 3
    world_size = 2

    def time_it(self):
        pass

@parameterize({"size": [1]})
def track_plain(size):
    return {size: {size}}, ...
'''


def test_the_hash_of_a_benchmark_is_the_released_one(tmp_path):
    project = FakeScratch(tmp_path)
    project.hide_torch()
    project.commit("Suite", {"benchmarks/b.py": SUITE})
    project.asv("run", "--bench", "just-discover")
    entries = project.benchmarks()
    found = {name: entry["version"] for name, entry in entries.items() if name != "version"}
    assert found["b.Case.time_it"] == "e60e2932f846c1884bba3f239694ff26+p1"
    assert found["b.Case.track_it_bandwidth"] == found["b.Case.time_it"]
    assert found["b.track_plain"] == "7e7b8a419ca9ef352207a2780328a2db+p1"
    assert found["b.Stated.time_it"] == found["b.Stated.track_it_step_times_99_9"] == "3+p1"


def test_a_run_files_its_results_under_the_released_names(tmp_path):
    project = FakeScratch(tmp_path, machine="box", rounds=1)
    project.hide_torch()
    commit = project.commit("Suite", {"benchmarks/b.py": "def track_it():\n    return 20"})
    project.asv("run")
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    stem = project.results_dir / "box" / f"{commit[:8]}-kernelwatch-py{python}"
    assert json.loads(stem.with_name("machine.json").read_text())["machine"] == "box"
    assert json.loads(stem.with_name(f"{stem.name}.json").read_text())["version"] == 2
    assert json.loads(stem.with_name(f"{stem.name}.evidence.jsonl").read_text())["format"] == 2
    assert project.values(commit) == {("b.track_it",): 20}
