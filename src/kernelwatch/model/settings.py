"""The "kernelwatch" section of asv.conf.json."""

from dataclasses import dataclass, field
from functools import cached_property

from kernelwatch.model.case import Series
from kernelwatch.model.patterns import CaseNames, SeriesNames
from kernelwatch.model.renames import Renames


@dataclass(frozen=True)
class Settings:
    packages: list[str] = field(default_factory=list)
    machine: str | None = None
    rounds: int = 5
    gate_rounds: int = 12
    full: bool = False
    preload: list[str] | None = None  # None: torch, and whatever else proves safe
    thresholds: dict[str, float] = field(default_factory=dict)
    quarantine: list[str] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)
    # A file or a pattern, or the interpreter's arguments.
    scripts: list[str | tuple[str, ...]] = field(default_factory=list)
    timers: list[str] = field(default_factory=list)
    peers: list[str] = field(default_factory=list)

    @cached_property
    def named_peers(self) -> CaseNames:
        return CaseNames(self.peers, '"kernelwatch.peers":')

    @cached_property
    def quarantined(self) -> CaseNames:
        return CaseNames(self.quarantine, '"kernelwatch.quarantine":')

    @cached_property
    def with_threshold(self) -> SeriesNames:
        return SeriesNames(self.thresholds, '"kernelwatch.thresholds":')

    def threshold_of(self, series: Series) -> float | None:
        return next(map(self.thresholds.get, self.with_threshold.matching(series.judged_by)), None)

    @cached_property
    def renames(self) -> Renames:
        return Renames(self.renamed)
