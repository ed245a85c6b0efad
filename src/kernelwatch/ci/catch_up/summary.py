"""What a catch-up did, for the log and for the job summary."""

from dataclasses import dataclass, field

from kernelwatch.ci.catch_up.shard import Shard
from kernelwatch.model.case import case_name
from kernelwatch.model.units import counted, format_change, listed
from kernelwatch.report.terminal import markdown
from kernelwatch.store.rechecks import Recheck

SUCCESS, CASES_FAILED, CANNOT_MEASURE = 0, 1, 2

# A job summary may hold 1 MiB.
_ITEMS_IN_MARKDOWN = 200


@dataclass
class Summary:
    shard: Shard
    measured: list[str] = field(default_factory=list)
    left: int = 0
    failures: list[tuple[str, str, str]] = field(default_factory=list)  # commit, case, reason
    rechecks: list[Recheck] = field(default_factory=list)
    rewritten: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    error: str | None = None

    @property
    def conclusion(self) -> tuple[int, str]:
        if self.error is not None:
            return CANNOT_MEASURE, f"Cannot measure: {self.error}"
        if names := list(dict.fromkeys(case for _, case, _ in self.failures)):
            return CASES_FAILED, f"Failed: {listed(names)}"
        if not self.measured:
            whose = f" of shard {self.shard}" if self.shard.count > 1 else ""
            return SUCCESS, f"Nothing new: every commit{whose} has a result"
        left = f", with {counted(self.left, 'commit')} left for the next run" if self.left else ""
        return SUCCESS, f"Measured: {counted(len(self.measured), 'commit')}{left}"

    def as_text(self) -> str:
        lines = []
        for title, items in self._sections().items():
            lines += [f"{title}:", *(f"  {item}" for item in items)]
        return "\n".join([*lines, self.conclusion[1]])

    def as_markdown(self) -> str:
        title, _, details = self.conclusion[1].partition(": ")
        lines = [f"### kernelwatch: {title}", "", markdown(details, code=True)]
        for heading, items in self._sections().items():
            lines += ["", f"**{heading}**", ""]
            lines += [f"- {markdown(item, code=True)}" for item in items[:_ITEMS_IN_MARKDOWN]]
            if len(items) > _ITEMS_IN_MARKDOWN:
                lines.append(f"- and {len(items) - _ITEMS_IN_MARKDOWN} more, which the log lists")
        return "\n".join(lines) + "\n"

    def _sections(self) -> dict[str, list[str]]:
        sections = {
            "New results": [commit[:8] for commit in self.measured],
            "Steps, as the gate judged and narrowed them": list(map(_verdict, self.rechecks)),
            "Results kept of commits that no branch has": [c[:8] for c in self.rewritten],
            "Notes": self.notes,
            "Failed": [f"{c[:8]} {case}: {why}" for c, case, why in self.failures],
        }
        return {title: items for title, items in sections.items() if items}


def _verdict(recheck: Recheck) -> str:
    change = "" if recheck.ratio is None else f" {format_change(recheck.ratio)}"
    name = case_name(recheck.benchmark, recheck.params)
    return f"{recheck.before[:8]}..{recheck.after[:8]} {name}: {recheck.verdict}{change}"
