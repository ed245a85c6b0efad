"""One runner's part of the work, where several of one GPU model share it."""

import re
from dataclasses import dataclass

from kernelwatch.errors import UsageError


@dataclass(frozen=True)
class Shard:
    number: int = 1
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        found = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
        if not (found and 1 <= int(found[1]) <= int(found[2])):
            raise UsageError(f"--shard must be I/N with I from 1 to N, such as 2/4, got {text!r}")
        return cls(int(found[1]), int(found[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"

    def measures(self, commit: str) -> bool:
        """The hash alone decides, so that shards agree whatever tip and results each sees."""
        return int(commit, 16) % self.count == self.number - 1

    @property
    def judges_steps(self) -> bool:
        """Each shard has other results, and so would see one step between other commits."""
        return self.number == 1
