"""A benchmark's version names its history, so no release and no Python may change it."""

import json
import shutil
from pathlib import Path

from tests.scratch import Scratch

PROJECT = Path(__file__).parents[2]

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


def versions(project):
    project.commit("Suite")
    project.asv("run", "--bench", "just-discover")
    entries = project.benchmarks()
    return {name: entry["version"] for name, entry in entries.items() if name != "version"}


def test_the_hash_of_a_benchmark_is_the_released_one(tmp_path):
    project = Scratch(tmp_path)
    project.hide_torch()
    project.write({"benchmarks/b.py": SUITE})
    found = versions(project)
    assert found["b.Case.time_it"] == "e60e2932f846c1884bba3f239694ff26+p1"
    assert found["b.Case.track_it_bandwidth"] == found["b.Case.time_it"]
    assert found["b.track_plain"] == "7e7b8a419ca9ef352207a2780328a2db+p1"
    assert found["b.Stated.time_it"] == found["b.Stated.track_it_step_times_99_9"] == "3+p1"


def test_our_own_suite_continues_the_h100_history(h100, tmp_path):
    """An edit to one of our benchmarks fails here: it would restart that benchmark's history."""
    project = Scratch(tmp_path / "project", packages=["llm_kernels"])
    for folder in ("benchmarks", "src/llm_kernels"):
        shutil.copytree(PROJECT / folder, project.root / folder, dirs_exist_ok=True)
    stored = json.loads((h100 / "results" / "benchmarks.json").read_text())
    released = {name: entry["version"] for name, entry in stored.items() if name != "version"}
    assert released.items() <= versions(project).items()
