"""The gate's verdicts on suspected steps: rechecks.jsonl in a machine's folder."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import msgspec

from kernelwatch.model.record import Params
from kernelwatch.model.versions import without_constants
from kernelwatch.store.files import append_line, lines_of, parse_object, read_if_present

FORMAT = 2
_NAME = "rechecks.jsonl"


@dataclass(frozen=True)
class Recheck:
    """The verdict on one series across one step."""

    environment: str
    benchmark: str
    params: Params
    before: str
    after: str
    verdict: str
    ratio: float | None
    interval: list[float | None] | None
    checked_at: float
    version: str | None = None  # of the benchmark; format 1 has none, and counts for all

    def shows(self, verdict: str) -> bool:
        """The gate gives a case that differs a ratio only if it is slower as well."""
        is_slower_too = self.verdict == "differs" and self.ratio is not None
        return verdict == self.verdict or (verdict == "slower" and is_slower_too)

    def counts_for(self, version: str | None) -> bool:
        return self.version in (None, version, without_constants(version))


def read_rechecks(folder: Path) -> Iterator[Recheck]:
    for line in lines_of(read_if_present(folder / _NAME)):
        with contextlib.suppress(ValueError, msgspec.ValidationError):
            yield msgspec.convert(parse_object(line), Recheck)


def add_rechecks(folder: Path, rechecks: Iterable[Recheck]) -> None:
    for recheck in rechecks:
        append_line(folder / _NAME, json.dumps({"format": FORMAT, **asdict(recheck)}))
