"""Runs rounds and inspections: fresh workers over a list of cases."""

import contextlib
import functools
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernelwatch.host.processes import call_once
from kernelwatch.host.ranks import place_ranks
from kernelwatch.host.servers import Servers
from kernelwatch.host.worker_slot import Job, Station
from kernelwatch.model.case import Benchmark, Case
from kernelwatch.model.inspection import UNTIMED_LAUNCHES, Inspection, signed
from kernelwatch.model.messages import Call, Detail, Failure, Inspect, Measure, Target
from kernelwatch.model.record import CaseKey, Ranks, Record, System
from kernelwatch.model.scripts import Scripts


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
        servers: Servers,
        target: Target | Failure,
        system: System,
        quick: bool = False,
        export_scripts: Callable[[Path], Scripts] | None = None,
    ) -> None:
        """`export_scripts` gives the commit's own scripts, unless they are the target's."""
        self.id = uuid.uuid4().hex[:16]
        self.records: dict[CaseKey, Record] = {}
        self.system = system
        self.wants_every_limit = True  # otherwise only a case's first process measures its limit
        self._export_scripts = export_scripts
        self._servers, self._target, self._quick = servers, target, quick
        self._gpus: int | None = None if system.gpu_uuid else 0
        self._before_failure: dict[CaseKey, Record | None] = {}
        self._started: Station | None = None
        self._followed: Mapping[CaseKey, Record] = {}
        self._on_all_streams: set[CaseKey] = set()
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
        with self._started or self.new_station() as station:
            for case in cases:
                earlier = self.records.get(case.key)
                if earlier is not None and earlier.status != "ok":
                    continue
                started = time.time()
                record, output = self._measure(case, earlier, station)
                system = replace(self.system, libraries=record.system.libraries)
                record = replace(
                    record, run=self.id, started_at=started, quick=self._quick, system=system
                )
                if record.status == "failed":
                    self._before_failure[case.key] = earlier
                self.records[case.key] = earlier.joined(record) if earlier else record
                yield Measured(self.records[case.key], output, time.time() - started)

    def new_station(self) -> Station:
        return Station(self._servers)

    @contextlib.contextmanager
    def continuing_with(self, station: Station) -> Iterator[None]:
        """Within this block, a round begins with the workers that the station has."""
        self._started = station
        try:
            yield
        finally:
            self._started = None

    def can_inspect(self, case: Case) -> bool:
        """A case that reports the size of an object or of its process has nothing to trace."""
        is_called = case.benchmark.is_timed or case.benchmark.type == "track"
        return is_called and self.system.gpu_uuid is not None and case.key in self.records

    def inspect(
        self, cases: Iterable[Case], *wanted: Detail, station: Station | None = None
    ) -> Iterator[tuple[Case, Inspection]]:
        """Traces cases that have had a round, in a worker of their own, and signs their records.

        A case whose timer missed launches is then timed again. A caller that gives a station may
        be sharing the GPU, so it must inspect such a case once more without one.
        """
        missed = {}
        with contextlib.nullcontext(station) if station else self.new_station() as tracing:
            for case in filter(self.can_inspect, cases):
                inspection = self._sign(case, frozenset(wanted), tracing)
                if station is None and self.records[case.key].no_signature == UNTIMED_LAUNCHES:
                    missed[case] = inspection
                else:
                    yield case, inspection
        self.time_on_all_streams(list(missed))
        for case, inspection in missed.items():
            if (record := self.records[case.key]).status == "ok":
                self.records[case.key] = signed(record, inspection)
            yield case, inspection

    def time_on_all_streams(self, cases: Sequence[Case]) -> None:
        """Replaces the cases' values with as many from the `cupti` timer, which they then keep."""
        old = {case: self.records.pop(case.key) for case in cases}
        self._on_all_streams.update(case.key for case in cases)
        for done in range(max((record.processes for record in old.values()), default=0)):
            list(self.round(case for case in cases if old[case].processes > done))
        for case, record in old.items():
            self.records[case.key] = replace(
                self.records[case.key],
                launches=record.launches if record.signature else None,
                signature=record.signature,
                overwrites=record.overwrites,
            )

    def job(self, request: Measure | Inspect, station: Station | None = None) -> Job | Failure:
        """The station's worker makes way for any that it takes to prepare the job."""
        if isinstance(target := self._target, Failure):
            return target
        case, make_way = request.case, station.retire if station else lambda: None
        if isinstance(ranks := self._place(case, target, make_way), Failure):
            return ranks
        if isinstance(cache := self._cache(case.benchmark, target, make_way), Failure):
            return cache
        # Sending every parameter value along with each case would take quadratic time.
        brief = replace(case.benchmark, params=(), entry={}, code=None, doc=None)
        request = replace(request, case=Case(brief, case.params), cache_folder=cache)
        scripts = (brief.holds_kernel and self._committed_scripts) or target.scripts
        return Job(request, replace(target, scripts=scripts, script=brief.script), ranks)

    def _sign(self, case: Case, wanted: frozenset[Detail], station: Station) -> Inspection:
        record = self.records[case.key]
        job = self.job(Inspect(case, wanted=wanted, timed_by=record.method), station)
        if isinstance(job, Failure):
            inspection = Inspection(unknown=job.summary)
        else:
            reply, _ = station.do(job)
            reason = f"it could not be traced ({reply.record.reason})"
            inspection = reply.inspection or Inspection(unknown=reason)
            if reply.record.overwrites and (record.method != "host" or inspection.launches):
                record = replace(record, overwrites=reply.record.overwrites)
        self.records[case.key] = signed(record, inspection) if record.status == "ok" else record
        return inspection

    @functools.cached_property
    def _committed_scripts(self) -> Scripts | None:
        """Where a script holds the kernel, the working tree's would tell nothing of the commit."""
        if self._export_scripts is None:
            return None
        self._exported = tempfile.TemporaryDirectory(prefix="kernelwatch-scripts-")
        return self._export_scripts(Path(self._exported.name))

    def _measure(self, case: Case, earlier: Record | None, station: Station) -> tuple[Record, str]:
        request = Measure(case, bound=case.benchmark.bound)
        if earlier is not None:
            bound = request.bound if self.wants_every_limit else earlier.bound
            request = replace(request, timer=earlier.method, calls=earlier.calls, bound=bound)
        elif case.key in self._on_all_streams:
            request = replace(request, timer="cupti")
        elif (other := self._followed.get(case.key)) and other.method == "graph":
            request = replace(request, calls=other.calls)
        if isinstance(job := self.job(request, station), Failure):
            return job.record(case), ""
        reply, output = station.do(job)
        return replace(reply.record, ranks=job.ranks), output

    def _place(
        self, case: Case, target: Target, make_way: Callable[[], None]
    ) -> Ranks | Failure | None:
        if case.world_size is None:
            return None
        if self._gpus is None and case.world_size > 1:
            make_way()
            count = call_once(
                self._servers.usual, target, Call("gpu_count"), case.benchmark.timeout
            )
            if isinstance(count, Failure):
                return count
            self._gpus = count
        return place_ranks(case.world_size, 1 if self._gpus is None else self._gpus)

    def _cache(
        self, benchmark: Benchmark, target: Target, make_way: Callable[[], None]
    ) -> str | Failure | None:
        """The folder that the benchmark's `setup_cache` has filled, if it has one."""
        if (key := benchmark.setup_cache_key) is None:
            return None
        if key not in self._caches:
            make_way()
            folder = tempfile.TemporaryDirectory(prefix="kernelwatch-cache-")
            call = Call("fill_cache", (benchmark.name, folder.name))
            timeout = benchmark.setup_cache_timeout or benchmark.timeout
            if failure := call_once(self._servers.usual, target, call, timeout):
                folder.cleanup()
                failure = replace(failure, reason=f"setup_cache: {failure.reason}")
            self._caches[key] = failure or folder
        cache = self._caches[key]
        return cache if isinstance(cache, Failure) else cache.name
