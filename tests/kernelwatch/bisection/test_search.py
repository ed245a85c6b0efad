"""The search alone, on real git histories whose costs are made up."""

import math
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelwatch.bisection.procedure import Bisection, start_of_search
from kernelwatch.bisection.readings import Reading
from kernelwatch.bisection.report import as_text
from kernelwatch.bisection.search import MOST_HUNTS, Search
from kernelwatch.errors import UsageError
from kernelwatch.git.command import Git

ONE, OTHER = ("b.one", ()), ("b.other", ())


def history(folder, parents, edits=()):
    """{name: hash}, from {name: its parents' names}, oldest first."""
    subprocess.run(["git", "init", "-q", folder], check=True)
    marks, script = {name: f":{at}" for at, name in enumerate(parents, 1)}, []
    for name, own in parents.items():
        script += [f"commit refs/heads/c{name}", f"mark {marks[name]}", "committer T <t> 0 +0000"]
        script += [f"data <<END\n{name}\nEND"]
        script += [f"{'merge' if at else 'from'} {marks[p]}" for at, p in enumerate(own)]
        script += [edits[name]] if name in edits else []
    git = Git(folder)
    git("fast-import", "--quiet", stdin="\n".join([*script, ""]).encode())
    hashes = git("rev-parse", *(f"c{name}" for name in parents)).split()
    return git, dict(zip(parents, hashes, strict=True))


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    return history(tmp_path_factory.mktemp("line"), {at: [at - 1][:at] for at in range(65)})


class Trial:
    """`costs` gives each series' number at a commit, or as a string how it fails."""

    def __init__(self, repository, costs, identity=str, presume=lambda name: "unknown"):
        self.git, self.hashes = repository
        self.names = {commit: name for name, commit in self.hashes.items()}
        self._costs = costs if isinstance(costs, dict) else {ONE: costs}
        self._identity, self._presume, self.gated = identity, presume, set()
        self.looked_at = set()

    def gate(self, before, after, series):
        self.gated.add((self.names[before], self.names[after]))
        return {key: self._reading(key, before, after) for key in series}

    def identity(self, commit):
        return self._identity(self.names[commit])

    def presume(self, commit, known, target):
        return self._presume(self.names[commit])

    def looks_worse(self, commit, parts):
        self.looked_at.add(self.names[commit])
        return [each.recurs_in(self._reading(each.key, each.before, commit)) for each in parts]

    def _reading(self, key, before, after):
        old, new = values = [self._costs[key](self.names[each]) for each in (before, after)]
        troubles = tuple(each if isinstance(each, str) else None for each in values)
        if any(troubles):
            verdict = "broken" if troubles[0] else "failing"
            return Reading(*key, before, after, verdict, verdict, troubles=troubles)
        ratio = new / old
        verdict = "slower" if ratio >= 1.01 else "faster" if ratio < 1 / 1.01 else "same"
        return Reading(*key, before, after, verdict, verdict, ratio, None, ratio, 0.01)

    def run(self, good=0, bad=64):
        good, bad, series = self.hashes[good], self.hashes[bad], list(self._costs)
        start, ends = start_of_search(self.git, good, bad), self.gate(good, bad, series)
        findings = Search(self.git, self, lambda _: None).between(start, bad, series)
        self.found = Bisection(good, bad, list(ends.values()), findings)
        self.text = as_text(self.found, self.names.get)
        self.culprit = self.names.get(self.found.culprit)
        self.remaining = [self.names[commit] for commit in self.found.remaining]
        self.kept = [(r.key, self.names[r.before], self.names[r.after]) for r in self.found.to_keep]
        return self


def steps(sizes):
    return lambda at: math.prod(size for first, size in sizes.items() if at >= first)


@settings(max_examples=40)
@given(st.integers(1, 64), st.integers(1, 63), st.integers(0, 20), st.booleans(), st.randoms())
def test_a_culprit_is_the_true_one_or_it_is_among_those_that_remain(
    line, culprit, start, length, builds, random
):
    broken = set(range(start, min(start + length, 64)))
    trial = Trial(
        line,
        lambda at: "failed: SyntaxError" if at in broken else steps({culprit: 1.03})(at),
        identity=lambda at: None if at in broken and not builds else str(at),
        presume=lambda at: random.choice(["unknown", "good", "bad"]),
    ).run()
    if broken & {culprit - 1, culprit}:
        assert trial.found.conclusion[0] == 2 and trial.remaining == [
            *sorted(broken),
            max(broken) + 1,
        ]
        assert trial.kept == [(ONE, start - 1, max(broken) + 1)]
    else:
        assert trial.culprit == culprit and (culprit - 1, culprit) in trial.gated
        assert trial.text.endswith(f"\n{trial.hashes[culprit]}")
        assert trial.kept == [(ONE, culprit - 1, culprit)]


def test_what_cannot_be_the_cause_is_not_put_before_the_gate(line):
    cost = steps({41: 1.03})
    assert len(Trial(line, cost).run().gated) == 8
    assert Trial(line, cost, identity=lambda at: str(at > 40)).run().gated == {(0, 64), (40, 41)}
    presumed = Trial(line, cost, presume=lambda at: "bad" if at > 40 else "good").run()
    assert presumed.gated == {(0, 64), (40, 41)}


def test_several_culprits_are_all_named_and_the_first_is_the_answer(line):
    trial = Trial(line, {ONE: steps({20: 1.02, 50: 1.3}), OTHER: steps({7: 1.05, 50: 1.1})}).run()
    assert trial.culprit == 7 and "spread over several commits" in trial.text
    assert set(trial.kept) == {(OTHER, 6, 7), (ONE, 19, 20), (ONE, 49, 50), (OTHER, 49, 50)}


def test_small_steps_are_called_spread_and_hide_no_large_one(line):
    small = dict.fromkeys([5, 9, 30], 1.006)
    trial = Trial(line, steps(small)).run()
    assert trial.found.conclusion[0] == 2 and "spread over several commits" in trial.text
    assert set(small) <= set(trial.remaining) and trial.kept == [(ONE, 0, 64)]
    assert Trial(line, steps(small | {40: 1.3})).run().culprit == 40


def test_a_long_drift_is_not_followed_to_its_end(line):
    trial = Trial(line, lambda at: 1.02**at).run()
    assert trial.culprit == 1 and trial.remaining == list(range(MOST_HUNTS + 1, 65))
    assert "were not searched" in trial.text


def test_a_culprit_that_costs_more_than_the_whole_range_is_said_to(line):
    assert "others won some back" in Trial(line, steps({30: 1.3, 34: 1 / 1.2})).run().text
    assert "won some back" not in Trial(line, steps({50: 1.03})).run().text


def test_a_slowdown_that_was_undone_is_no_culprit(line):
    costs = [10, 10, 20, 20, 20, 20, 20, 10, 10, 20]
    assert Trial(line, costs.__getitem__).run(0, 9).kept == [(ONE, 8, 9)]
    failing = ["failed: TypeError" if cost == 20 else cost for cost in costs]
    assert Trial(line, failing.__getitem__).run(0, 9).kept == [(ONE, 8, 9)]
    both = Trial(line, {ONE: steps({2: 3}), OTHER: costs.__getitem__}).run(0, 9)
    assert both.kept == [(ONE, 1, 2), (OTHER, 8, 9)]
    earlier = Trial(line, {ONE: steps({5: 9}), OTHER: steps({1: 2, 5: 2, 7: 1 / 2})}).run(0, 9)
    assert earlier.kept == [(OTHER, 0, 1), (ONE, 4, 5)]


@settings(max_examples=40)
@given(st.lists(st.sampled_from([10, 20, 40]), max_size=16), st.sampled_from([20, 40]))
def test_no_culprit_has_a_series_that_comes_back_after_it(line, between, last):
    costs = [10, *between, last]
    trial = Trial(line, costs.__getitem__).run(0, len(costs) - 1)
    lasting = [at for at in range(1, len(costs)) if min(costs[at:]) > costs[at - 1]]
    assert trial.culprit == lasting[0] and {after for *_, after in trial.kept} <= set(lasting)


def test_in_a_long_range_a_short_revert_is_found_by_its_files(tmp_path):
    costs = steps({10: 2, 62: 1 / 2, 63: 2})
    edits = {at: f"M 644 inline kernel\ndata <<END\n{at}\nEND" for at in (10, 62, 63)}
    repository = history(tmp_path, {at: [at - 1][:at] for at in range(65)}, edits)
    trial = Trial(repository, costs).run()
    assert trial.kept == [(ONE, 62, 63)] and len(trial.looked_at) < 5


def test_what_a_revert_leaves_below_the_threshold_is_called_spread(line):
    costs = [100, 200, 200, 100.6, 101.2]
    trial = Trial(line, costs.__getitem__).run(0, 4)
    assert trial.culprit is None and "spread over several commits" in trial.text


def test_a_failure_is_not_mistaken_for_an_earlier_one_of_another_kind(line):
    def cost(at):
        return "failed: wrong output" if at >= 50 else "failed: TypeError" if 20 < at < 40 else 1

    assert Trial(line, cost).run().culprit == 50


@pytest.fixture(scope="module")
def merged(tmp_path_factory):
    """Main is a, b, m, z. The branch x, y, w leaves it at a, and m merges it."""
    parents = {"a": "", "b": "a", "x": "a", "y": "x", "w": "y", "m": "bw", "z": "m", "o": ""}
    return history(tmp_path_factory.mktemp("merged"), parents)


def slow_at(names):
    return lambda name: 1.1 if name in names else 1


def test_a_merge_is_followed_into_its_branch_and_both_are_kept(merged):
    trial = Trial(merged, slow_at("ywmz")).run("a", "z")
    assert trial.culprit == "y" and trial.kept == [(ONE, "b", "m"), (ONE, "x", "y")]


def test_a_merge_of_two_sides_that_are_fine_alone_is_the_culprit(merged):
    assert Trial(merged, slow_at("mz")).run("a", "z").culprit == "m"


def test_good_may_lie_on_the_merged_branch_or_on_another(merged):
    assert Trial(merged, slow_at("bmz")).run("x", "z").culprit == "b"
    assert Trial(merged, slow_at("yw")).run("b", "w").culprit == "y"
    assert "lacks an improvement that GOOD has" in Trial(merged, slow_at("axyw")).run("b", "w").text


@pytest.mark.parametrize(("good", "message"), [("z", "older commit first"), ("o", "no common")])
def test_ends_with_nothing_between_them_are_refused(merged, good, message):
    with pytest.raises(UsageError, match=message):
        Trial(merged, slow_at("")).run(good, "b")
