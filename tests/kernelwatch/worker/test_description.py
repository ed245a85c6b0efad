"""Versions and derived series, as discovery describes them."""

import importlib
import sys

import pytest

from kernelwatch.model.build import Build, Suite
from kernelwatch.worker.suites import description
from kernelwatch.worker.suites.asv_classes import ClassLoader

SUITE = '''
from asv_runner.benchmarks.mark import parameterize

EPS = 1e-5
PROVIDERS = {"a": abs}

def make(size):
    return [EPS] * size

class Case:
    """What it measures."""
    params = [1, 2]
    mutates = ()

    def setup(self, size):
        self.x, self.bytes_moved = self.prepare(size), 8 * size

    def prepare(self, size):
        return make(size)

    def time_it(self, size):
        PROVIDERS["a"](self.x[0])

    def check(self):
        assert self.x

@parameterize({"size": [1]})
def time_plain(size):
    f"{size:>4}"
'''


@pytest.fixture
def describe(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    folders = iter(range(100))

    def describe(source):
        root = tmp_path / str(next(folders)) / "described"
        root.mkdir(parents=True)
        (root / "__init__.py").write_text(source)
        sys.modules.pop("described", None)
        importlib.invalidate_caches()
        return {each.name: each.entry for each in ClassLoader(Build(suite=Suite(root))).describe()}

    return describe


def versions(entries):
    return {name: entry["version"] for name, entry in entries.items() if name.count("time_")}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            "        return make(size)",
            "        # A comment.\n# Another.\n        return make(\n size)",
        ),
        ("What it measures.", "Better words."),
        ("def make(size):", 'def make(size: int) -> list:\n    """A docstring."""'),
        ("[1, 2]", "[1, 2, 3]"),
        ('{"size": [1]}', '{"size": [1, 2]}'),
        ('{"a": abs}', '{"a": abs, "b": round}'),
        ("assert self.x", "assert len(self.x)"),
        ("    mutates = ()", "    mutates = ()\n    threshold, timeout = 0.05, 9"),
        ("    def check", "    def track_more(self, size):\n        return 1\n    def check"),
    ],
)
def test_history_survives_an_edit_that_measures_the_same(describe, old, new):
    assert old in SUITE
    assert versions(describe(SUITE.replace(old, new))) == versions(describe(SUITE))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("self.x[0]", "self.x[-1]"),
        ("8 * size", "4 * size"),
        ("make(size)\n", "make(2 * size)\n"),
        ("[EPS] * size", "[EPS] * 9"),
        ("1e-5", "1e-6"),
        ("mutates = ()", "mutates = ('x',)"),
    ],
)
def test_an_edit_to_the_measurement_starts_a_new_series(describe, old, new):
    before, after = describe(SUITE), describe(SUITE.replace(old, new))
    assert before["Case.time_it"]["version"] != after["Case.time_it"]["version"]
    assert before["time_plain"]["version"] == after["time_plain"]["version"]


def test_an_explicit_version_rules_but_still_follows_the_protocol(describe, monkeypatch):
    explicit = SUITE.replace("    mutates", "    version = 3\n    mutates")
    version = describe(explicit)["Case.time_it"]["version"]
    assert describe(explicit.replace("1e-5", "1"))["Case.time_it"]["version"] == version
    before = versions(describe(explicit))
    monkeypatch.setattr(description, "TIMING_PROTOCOL", 99)
    assert set(versions(describe(explicit)).values()).isdisjoint(before.values())


def test_series_follow_from_what_a_class_declares(describe):
    entries = describe(SUITE)
    derived = {entry["metric"]: entry for entry in entries.values() if "metric" in entry}
    assert set(derived) == {"bandwidth", "limit_share", "host_time", "peak_memory"}
    assert {entry["derived_from"] for entry in derived.values()} == {"Case.time_it"}
    assert (
        derived["bandwidth"]["higher_is_better"] and "higher_is_better" not in derived["host_time"]
    )
    assert entries["Case.time_it"]["doc"] == "What it measures."


@pytest.mark.parametrize(("library", "metrics"), [("cupy", {"host_time"}), ("numpy", set())])
def test_other_gpu_libraries_get_a_host_time(describe, library, metrics):
    entries = describe(f"def time_it():\n    import {library}\n    {library}.ones(1)")
    assert {entry["metric"] for entry in entries.values() if "metric" in entry} == metrics


def test_a_wrong_threshold_is_named(describe):
    with pytest.raises(ValueError, match=r"Case\.time_it: threshold must be a fraction"):
        describe(SUITE.replace("mutates = ()", "threshold = '2%'"))
