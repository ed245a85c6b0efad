"""What one check found, and how it is shown."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from kernelwatch.model.units import counted

# With a warning the machine measures, but less or less well. With a problem it should not.
Level = Literal["ok", "warning", "problem"]

_LEVEL_WIDTH, _TOPIC_WIDTH, _LINE_WIDTH = 9, 12, 100


@dataclass(frozen=True)
class Check:
    topic: str
    level: Level
    finding: str
    remedy: str = ""

    def __str__(self) -> str:
        head = f"{self.level:<{_LEVEL_WIDTH}}{self.topic:<{_TOPIC_WIDTH}}"
        paragraphs = self.finding.splitlines()
        if self.remedy:
            paragraphs.append(f"Remedy: {self.remedy}")
        lines = [
            line
            for paragraph in paragraphs
            for line in textwrap.wrap(
                paragraph, _LINE_WIDTH - len(head), break_long_words=False, break_on_hyphens=False
            )
        ]
        return head + f"\n{' ' * len(head)}".join(lines)


def conclusion(checks: Sequence[Check]) -> str:
    counts = Counter(check.level for check in checks)
    if problems := counts["problem"]:
        return f"This machine cannot measure yet: {counted(problems, 'problem')}."
    if warnings := counts["warning"]:
        return f"This machine can measure, with {counted(warnings, 'warning')}."
    return "This machine can measure."
