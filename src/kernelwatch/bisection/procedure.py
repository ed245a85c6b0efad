"""From two commits to the culprits between them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernelwatch.bisection.journal import Journal
from kernelwatch.bisection.probes import Measurements
from kernelwatch.bisection.readings import Reading
from kernelwatch.bisection.search import Contribution, Search
from kernelwatch.errors import UsageError, writing
from kernelwatch.git.command import Git
from kernelwatch.git.history import fork_point
from kernelwatch.model.build import Suite
from kernelwatch.model.patterns import CasePatterns
from kernelwatch.project.commit_range import CommitRange
from kernelwatch.project.project import Project
from kernelwatch.report.progress import Progress
from kernelwatch.store.rechecks import add_rechecks

FOUND, NOT_WORSE, NO_VERDICT, INTERRUPTED = 0, 1, 2, 130
_WHY_NO_CULPRIT = {
    "blocked": "the commits before the first bad one that runs cannot be measured",
    "spread": "the slowdown is spread over several commits, and none is worse than its parent by "
    "the threshold",
    "undecided": "the gate could not confirm any commit against its parent",
    "unsearched": "too many commits have a part in it",
}


@dataclass(frozen=True)
class Bisection:
    good: str
    bad: str
    ends: Sequence[Reading] = ()
    findings: Sequence[Contribution] = ()  # oldest first
    seconds: float = 0.0
    error: str | None = None
    interrupted: bool = False

    @property
    def culprit(self) -> str | None:
        return _first_bad(self.findings)

    @property
    def remaining(self) -> list[str]:
        """These commits may hold a part of the regression which has no culprit."""
        unsettled = (each for each in self.findings if each.kind != "culprit")
        return list(dict.fromkeys(commit for each in unsettled for commit in each.commits))

    @property
    def to_keep(self) -> list[Reading]:
        """These are the narrowest readings that are known of each series."""
        placed = list(_placed(self.findings))
        # A search for other outputs places no slowdown before them, so its ends count too.
        series = {each.key for each in placed if not each.differs}
        return placed + [e for e in self.ends if e.key not in series and e not in placed]

    @property
    def conclusion(self) -> tuple[int, str]:
        if self.interrupted:
            return INTERRUPTED, "Interrupted: the same command goes on from here"
        if self.error is not None:
            return NO_VERDICT, f"No verdict: {self.error}"
        if self.culprit:
            return FOUND, f"Found: the first bad commit is {self.culprit[:8]}"
        if self.findings:
            kinds = [each.kind for each in self.findings]
            why = _WHY_NO_CULPRIT["blocked" if "blocked" in kinds else kinds[0]]
            return NO_VERDICT, f"No verdict: {why}"
        if any(each.is_worse for each in self.ends):
            return NO_VERDICT, (
                "No verdict: BAD is worse than GOOD, but not than the commit where their branches "
                "part. It lacks an improvement that GOOD has"
            )
        if doubtful := [each for each in self.ends if each.blocks]:
            what = "fails now and then at BAD" if doubtful[0].verdict == "flaky" else "is undecided"
            return NO_VERDICT, f"No verdict: {doubtful[0].name} {what}"
        if not any(each.cost for each in self.ends):
            why = "".join(f" ({cause})" for cause in self.ends[0].causes)
            return NO_VERDICT, f"No verdict: {self.ends[0].name} does not run at GOOD{why}"
        return NOT_WORSE, "Not worse: BAD is not worse than GOOD"


def start_of_search(git: Git, good: str, bad: str) -> str:
    """Raises UsageError for two commits that have nothing to search between them."""
    if (start := fork_point(git, good, bad)) is None:
        hint = "; `git fetch --unshallow` gets the rest of the history" if git.is_shallow() else ""
        raise UsageError(f"GOOD and BAD have no common ancestor{hint}")
    if start == bad != good:
        raise UsageError("BAD is an ancestor of GOOD: name the older commit first")
    return start


def bisect(
    project: Project, good: str, bad: str, bench: CasePatterns, progress: Progress
) -> Bisection:
    """Searches, or goes on with an interrupted search, and stores what it finds as rechecks."""
    start = start_of_search(project.git, good, bad)
    folder = project.results_dir / str(project.machine().machine)
    with CommitRange(project, (good, bad), progress.say) as commits, writing(folder):
        environment = commits.environment(bad)
        system, suite = project.host.system(environment), _contents(project.suite)
        conditions = good, bad, bench.texts, environment.name, system, project.settings, suite
        if journal := Journal(folder, conditions):
            progress.say("Going on from an interrupted bisection")
        probes = Measurements(project, commits, bench, journal, progress)
        ends = probes.ends(good, bad)
        worse = [each.key for each in ends if each.is_worse]
        parts = Search(project.git, probes, progress.say).between(start, bad, worse)
        found = Bisection(good, bad, ends, parts)
        add_rechecks(folder, (each.as_recheck(environment.name) for each in found.to_keep))
        journal.discard()
    return found


def _contents(suite: Suite) -> list[bytes]:
    scripts = map(suite.scripts.root.joinpath, suite.scripts.files())
    paths = [*sorted(suite.folder.rglob("*.py")), *scripts]
    return [path.read_bytes() for path in paths if path.is_file()]


def _first_bad(findings: Sequence[Contribution]) -> str | None:
    for finding in findings:
        if finding.kind == "culprit":
            return _first_bad(finding.within) or finding.commits[0]
        if finding.kind == "blocked":
            # One of these is bad, and comes before any later culprit.
            return None
    return None


def _placed(findings: Sequence[Contribution]) -> Iterator[Reading]:
    for finding in findings:
        if finding.kind in ("culprit", "blocked"):
            yield from (*finding.readings, *_placed(finding.within))
