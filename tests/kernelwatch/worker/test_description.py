"""Versions and derived series, as discovery describes them."""

import importlib
import sys

import pytest

from kernelwatch.model.build import Build, Suite
from kernelwatch.model.versions import without_constants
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

    def describe(source, shared=""):
        root = tmp_path / str(next(folders)) / "described"
        root.mkdir(parents=True)
        (root / "__init__.py").write_text(source)
        (root / "shared.py").write_text(shared)
        for name in ("described", "described.shared"):
            sys.modules.pop(name, None)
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


CONSTANTS = """
import functools, os, random
from fractions import Fraction as DTYPE_A
from decimal import Decimal as DTYPE_B
from . import shared
from .shared import TILE as BLOCK

ROWS = 4
SHAPE, STRIDES = (1, 1), [ROWS, 1]
DTYPE = DTYPE_A
CONFIG = {"heads": 8, "unused": 0}
OPTIONS = {"eps": 1e-5}
PROVIDERS = {"a": abs}
SLOW = ("a",)
SIZES = [1, 2]
NOISE = [random.random(), os.getpid()]
Alias = list[int]
x = [0]
make = functools.partial(round, ndigits=2)

def helper(n):
    return [n] * 3

DERIVED = helper(5)

class Base:
    grid = (2, 2)
    depth = 3

class Case(Base):
    params = [SIZES, ["a"]]

    def __init__(self):
        self.warps = 16

    def time_it(self, size: Alias, provider):
        x = DTYPE(*SHAPE), STRIDES, CONFIG["heads"], dict(**OPTIONS), BLOCK, shared.STAGES, NOISE
        return x, PROVIDERS[provider], provider in SLOW, SIZES, self.grid, Case.depth, make, DERIVED
"""
SHARED = "TILE = (64, 64)\nSTAGES = [2, 3]\nOTHER = (0,)"


def version_after(describe, old, new):
    assert old in CONSTANTS + SHARED
    entries = describe(CONSTANTS.replace(old, new), SHARED.replace(old, new))
    return entries["Case.time_it"]["version"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("(1, 1)", "(2, 1)"),
        ("ROWS = 4", "ROWS = 5"),
        ("DTYPE = DTYPE_A", "DTYPE = DTYPE_B"),
        ('"heads": 8', '"heads": 9'),
        ("1e-5", "1e-6"),
        ("ndigits=2", "ndigits=3"),
        ("[n] * 3", "[n] * 4"),
        ("grid = (2, 2)", "grid = (2, 4)"),
        ("depth = 3", "depth = 4"),
        ("warps = 16", "warps = 8"),
        ("(64, 64)", "(64, 32)"),
        ("[2, 3]", "[2, 4]"),
    ],
)
def test_the_version_sees_constants_of_any_kind(describe, old, new):
    before, after = version_after(describe, old, old), version_after(describe, old, new)
    assert before != after and without_constants(before) == without_constants(after)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("(1, 1)", "(\n    1,  # A comment.\n    1,\n)"),
        ('"unused": 0', '"unused": 1'),
        ('{"a": abs}', '{"a": abs, "b": round}'),
        ('SLOW = ("a",)', 'SLOW = ("a", "b")'),
        ("[1, 2]", "[1, 2, 3]"),
        ("list[int]", "list[float]"),
        ("x = [0]", "x = [1]"),
        ("OTHER = (0,)", "OTHER = (1,)"),
        ("ROWS = 4", "ROWS = 4\nshared.flag = True"),
    ],
)
def test_constants_that_add_cases_or_are_not_used_keep_the_version(describe, old, new):
    assert version_after(describe, old, old) == version_after(describe, old, new)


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
