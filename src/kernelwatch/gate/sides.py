"""A commit as the gate measures it, on a GPU that nobody else is using."""

from collections.abc import Callable, Iterable

from kernelwatch.measure.run import Run
from kernelwatch.measure.scheduler import GpuBusy
from kernelwatch.model.case import Case, case_name


class MeasuredSide:
    def __init__(self, label: str, run: Run, progress: Callable[[str], None]) -> None:
        self.records = run.records
        self._label, self._run, self._progress = label, run, progress

    def measure(self, cases: Iterable[Case]) -> None:
        for record in (each.record for each in self._run.round(cases)):
            if record.status == "failed":
                self._progress(f"  {self._label}: {case_name(*record.key)} failed: {record.reason}")
            if record.gpu_states and (others := record.gpu_states[-1].other_processes):
                raise GpuBusy(others)
