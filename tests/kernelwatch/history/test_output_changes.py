"""What becomes of other outputs in a history, and of the shift at which restoring began."""

from dataclasses import replace

import pytest

from kernelwatch.compare.digests import output_differences
from kernelwatch.model.digests import Digest
from kernelwatch.model.record import Record
from tests.kernelwatch.ci.test_questions import questions
from tests.kernelwatch.made_up import digest
from tests.kernelwatch.recorded import NAME, Recorded

A, B, C = digest(), digest(1.5), digest(-1)
CHECKED = [digest(scale, is_checked=True) for scale in (1, 1.5)]


@pytest.fixture
def project(tmp_path):
    return Recorded(tmp_path)


def states(project):
    return [(at, state) for at, kind, _, state in project.story() if kind == "output"]


@pytest.mark.parametrize(
    ("digests", "expected"),
    [
        ([A, digest(1.005), A], []),
        ([A, digest(1.5, "other inputs")], []),
        ([None, A, None, B, B], [(3, "open")]),
        ([A, digest(1, "other inputs"), B], [(2, "open")]),
        ([A, B, digest(1.005), B], [(1, "fixed"), (3, "open")]),
        ([A, B, C, B], [(1, "open"), (2, "fixed")]),
        ([A, B, C, A], [(1, "fixed"), (2, "fixed")]),
        (CHECKED, [(1, None)]),
        ([CHECKED[0], B], [(1, "open")]),
        ([A, *CHECKED[::-1]], [(1, "fixed")]),
        ([CHECKED[0], B, CHECKED[0]], [(1, "fixed")]),
    ],
)
def test_other_outputs_are_open_until_the_old_ones_are_back(project, digests, expected):
    for each in digests:
        project.add(digest=each)
    assert states(project) == expected


def test_versions_are_not_compared_but_a_later_one_can_show_the_fix(project):
    for each, version in zip([A, B, C, C, A], "11222", strict=True):
        project.add(digest=each, version=version)
    assert states(project) == [(1, "fixed")]


@pytest.mark.parametrize("trailer", [True, False])
def test_accepted_outputs_are_the_new_right_ones(project, trailer):
    project.add(digest=A)
    commit = project.add(digest=B, message="Fix" + trailer * f"\n\nKernelwatch-Accept: {NAME}")
    if not trailer:
        assert "differs  norm." in project.kernelwatch("triage", commit, "accept")
    project.add(digest=A)
    assert states(project) == [(1, "accepted"), (2, "open")]


def test_outputs_that_move_by_themselves_are_left_to_the_gate(project):
    project.add(digest=A)
    project.add(digest=B, edits="README.md")
    project.add(digest=A)
    assert project.story() == [] and "not a regression" in project.kernelwatch("changes")
    project.add(digest=C)
    assert project.story() == [(3, "output", "suspected", "open")] and questions(project)
    project.recheck(2, 3, "same")
    assert states(project) == [(3, "open")]
    project.recheck(2, 3, "undecided", version="1")
    assert states(project) == [(3, "noise")] and not questions(project)


def test_a_bisection_places_both_the_outputs_and_the_slowdown(project):
    project.add_many([1] * 4, digest=A)
    project.add_many(["unmeasured"] * 2)
    project.add_many([2] * 4, digest=B)
    assert questions(project)
    project.recheck(4, 5, "differs", 2.0, version="1")
    assert sorted(project.story()) == [(5, k, "confirmed", "open") for k in ("output", "worse")]
    assert not questions(project)


@pytest.mark.parametrize(
    ("verdict", "story"),
    [(("same",), ("suspected", "noise")), (("slower", 2.0), ("confirmed", "open"))],
)
def test_a_step_onto_other_inputs_blames_a_commit_only_if_the_gate_does(project, verdict, story):
    project.add_many([1] * 4, digest=A)
    project.add_many([2] * 6, code="b", digest=digest(1, "a larger shape"))
    assert project.story() == [(4, "worse", "suspected", "open")] and questions(project) == [(3, 4)]
    assert "the benchmark's inputs differ" in project.kernelwatch("changes")
    project.recheck(3, 4, *verdict, version="1")
    assert project.story() == [(4, "worse", *story)]


def test_inputs_that_always_differ_do_not_put_a_step_in_doubt(project):
    for at in range(8):
        project.add(1 + at // 4, code="ab"[at // 4], digest=digest(1, str(at)))
    assert project.story() == [(4, "worse", "confirmed", "open")]


def test_a_gain_with_other_outputs_says_so(project):
    project.add(digest=A)
    project.add(0.5, digest=B, code="b")
    difference = "y is off by 50% (rounding explains 1%)"
    assert [row["differences"] for row in project.rows()] == [[difference]] * 2
    text = project.kernelwatch("changes")
    assert "  better, with other outputs  -50" in text and f"      {difference}\n" in text


def test_an_output_that_a_larger_one_pushes_out_of_the_digest_is_not_lost():
    every = [replace(A.outputs[0], name=f"y{n}", form=f"float32[{9 - n}]") for n in range(9)]
    old, new, fewer = (
        Record("b", digest=Digest("in", tuple(each))) for each in (every[1:], every[:8], every[1:8])
    )
    assert output_differences(old, new) == []
    assert output_differences(old, fewer) == ["y8 is no longer returned or written"]


@pytest.mark.parametrize("overwrites", [("x",), None])
def test_the_shift_at_which_restoring_began_is_the_harnesss(project, overwrites):
    project.add_many([1] * 4, overwrites=overwrites)
    project.add_many([50] * 4, restored=("x",), code="b")
    assert project.story() == ([] if overwrites else [(4, "worse", "confirmed", "open")])
    assert ("with the inputs restored" in project.kernelwatch("changes")) == bool(overwrites)
