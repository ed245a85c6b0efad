"""Runs rounds: one fresh worker over a list of cases, replaced whenever it can go no further."""

import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from kernelwatch.measure.processes import ForkServer, Worker, WorkerLost, call_once
from kernelwatch.measure.ranks import RankGroup, place_ranks
from kernelwatch.model.case import Benchmark, Case
from kernelwatch.model.messages import Call, Failure, Measure, Reply, Target
from kernelwatch.model.record import CaseKey, Ranks, Record, System


@dataclass(frozen=True)
class Measured:
    """One more process has measured a case."""

    record: Record  # all of this run's processes so far
    output: str  # what this process printed
    seconds: float


class Run:
    """The measurements of one subject. `records` gains a process's values with each round."""

    def __init__(
        self,
        server: Callable[[bool], ForkServer],
        target: Target | Failure,
        system: System,
        quick: bool = False,
    ) -> None:
        """`server(bare)` gives the fork server, without preloaded libraries if `bare`."""
        self.id = uuid.uuid4().hex[:16]
        self.records: dict[CaseKey, Record] = {}
        self.system = system
        self._server, self._target, self._quick = server, target, quick
        self._worker: Worker | RankGroup | None = None
        self._ranks: Ranks | None = None  # of the worker
        self._gpus: int | None = None if system.gpu_uuid else 0
        self._before_failure: dict[CaseKey, Record | None] = {}
        self._followed: Mapping[CaseKey, Record] = {}
        self._caches: dict[str, tempfile.TemporaryDirectory[str] | Failure] = {}

    def resume(self, records: Sequence[Record]) -> None:
        """Becomes the run that these records belong to."""
        self.id = records[0].run
        self.records.update({record.key: record for record in records})

    def follow(self, records: Mapping[CaseKey, Record]) -> None:
        """Starts each case with as many calls per graph as another run has for it by then."""
        self._followed = records

    def forget_failure(self, case: Case) -> None:
        """If the case has failed, the next round tries it again and keeps its earlier values."""
        if case.key in self._before_failure:
            del self.records[case.key]
            if earlier := self._before_failure.pop(case.key):
                self.records[case.key] = earlier
            if isinstance(self._caches.get(key := str(case.benchmark.setup_cache_key)), Failure):
                del self._caches[key]

    def round(self, cases: Iterable[Case]) -> Iterator[Measured]:
        """Yields each case as it finishes. One that failed or was skipped is not tried again."""
        try:
            for case in cases:
                earlier = self.records.get(case.key)
                if earlier is not None and earlier.status != "ok":
                    continue
                started = time.time()
                record, output = self._measure(case, earlier)
                system = replace(self.system, libraries=record.system.libraries)
                record = replace(
                    record, run=self.id, started_at=started, quick=self._quick, system=system
                )
                if record.status == "failed":
                    self._before_failure[case.key] = earlier
                self.records[case.key] = earlier.joined(record) if earlier else record
                yield Measured(self.records[case.key], output, time.time() - started)
        finally:
            self._retire()

    def _measure(self, case: Case, earlier: Record | None) -> tuple[Record, str]:
        if isinstance(target := self._target, Failure):
            return target.record(case), ""
        if isinstance(ranks := self._place(case, target), Failure):
            return ranks.record(case), ""
        if isinstance(cache := self._cache(case.benchmark, target), Failure):
            return cache.record(case), ""
        # Sending every parameter value along with each case would take quadratic time.
        brief = replace(case.benchmark, params=(), entry={}, code=None, doc=None)
        request = Measure(Case(brief, case.params), cache)
        if earlier is not None:
            request = replace(request, timer=earlier.method, calls=earlier.calls)
        elif (other := self._followed.get(case.key)) and other.method == "graph":
            request = replace(request, calls=other.calls)
        if brief.measures_its_process or ranks != self._ranks:
            self._retire()
        self._ranks = ranks
        while True:
            had_run_others = self._worker is not None
            reply, output = self._ask(request, target)
            if reply.retire or brief.measures_its_process:
                self._retire()
            if reply.ask_again_with:
                request = replace(request, timer=reply.ask_again_with)
            elif not (reply.out_of_memory and had_run_others):
                # Otherwise once more: earlier cases may have been holding the memory.
                return replace(reply.record, ranks=ranks), output

    def _place(self, case: Case, target: Target) -> Ranks | Failure | None:
        if case.world_size is None:
            return None
        if self._gpus is None and case.world_size > 1:
            self._retire()
            count = call_once(
                self._server(False), target, Call("gpu_count"), case.benchmark.timeout
            )
            if isinstance(count, Failure):
                return count
            self._gpus = count
        return place_ranks(case.world_size, 1 if self._gpus is None else self._gpus)

    def _ask(self, request: Measure, target: Target) -> tuple[Reply, str]:
        benchmark = request.case.benchmark
        if self._worker is None:
            server = self._server(benchmark.measures_its_process)
            self._worker = (
                RankGroup(server, target, self._ranks) if self._ranks else Worker(server, target)
            )
        try:
            reply = self._worker.ask(request, benchmark.timeout)
        except WorkerLost as lost:
            reply = Reply(Failure(str(lost)).record(request.case), retire=True)
        return reply, self._worker.new_output()

    def _cache(self, benchmark: Benchmark, target: Target) -> str | Failure | None:
        """The folder that the benchmark's `setup_cache` has filled, if it has one."""
        if (key := benchmark.setup_cache_key) is None:
            return None
        if key not in self._caches:
            self._retire()
            folder = tempfile.TemporaryDirectory(prefix="kernelwatch-cache-")
            call = Call("fill_cache", (benchmark.name, folder.name))
            timeout = benchmark.setup_cache_timeout or benchmark.timeout
            if failure := call_once(self._server(False), target, call, timeout):
                folder.cleanup()
                failure = replace(failure, reason=f"setup_cache: {failure.reason}")
            self._caches[key] = failure or folder
        cache = self._caches[key]
        return cache if isinstance(cache, Failure) else cache.name

    def _retire(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.close()
