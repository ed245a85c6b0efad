"""A commit as the gate measures it, on a GPU that nobody else is using."""

from collections.abc import Callable, Iterable, Mapping

from kernelwatch.errors import UsageError
from kernelwatch.measure.scheduler import Scheduler
from kernelwatch.model.messages import Case
from kernelwatch.report.names import case_name
from kernelwatch.store.evidence import CaseKey, Record, System
from kernelwatch.worker.cuda.nvml import GpuMonitor


class MeasuredSide:
    def __init__(
        self,
        label: str,
        scheduler: Scheduler,
        cases: Mapping[CaseKey, Case],
        progress: Callable[[str], None],
    ) -> None:
        self.records = scheduler.records
        self._label, self._scheduler, self._cases = label, scheduler, cases
        self._progress = progress

    def measure(self, cases: Iterable[CaseKey]) -> None:
        for outcome in self._scheduler.run_round(self._cases[key] for key in cases):
            record = outcome.record
            if record.status == "failed":
                self._progress(f"  {self._label}: {case_name(*record.key)} failed: {record.reason}")
            if record.gpu_states and (others := record.gpu_states[-1].other_processes):
                raise _busy(others)


class UnbuiltSide:
    """A commit that did not build: each of its cases fails."""

    def __init__(self, reason: str) -> None:
        self.records: dict[CaseKey, Record] = {}
        self._reason = reason

    def measure(self, cases: Iterable[CaseKey]) -> None:
        for key in cases:
            self.records[key] = Record(*key, status="failed", reason=self._reason)


def require_idle_gpu(system: System) -> None:
    if system.gpu_uuid and (others := GpuMonitor(system.gpu_uuid).process_count()):
        raise _busy(others)


def _busy(others: int) -> UsageError:
    count = "another process" if others == 1 else f"{others} other processes"
    return UsageError(f"the GPU is in use by {count}; nvidia-smi lists what runs there")
