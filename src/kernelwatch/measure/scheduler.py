"""Runs rounds: one fresh worker over a list of cases, replaced whenever it can go no further."""

import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kernelwatch.measure.processes import ForkServer, Worker, WorkerLost
from kernelwatch.measure.rank_placement import place_ranks
from kernelwatch.measure.ranks import RankGroup
from kernelwatch.model.messages import Call, Case, Failure, Reply, Request, Target
from kernelwatch.store.evidence import CaseKey, Ranks, Record, System


@dataclass(frozen=True)
class Outcome:
    case: Case
    record: Record  # all of this run's processes so far
    output: str  # what this process printed
    seconds: float


class Scheduler:
    """One run of one commit. `records` gains a process's values with each round."""

    def __init__(
        self,
        server: Callable[[bool], ForkServer],
        target: Target,
        system: System,
        quick: bool = False,
    ) -> None:
        """`server(bare)` gives the fork server, without preloaded libraries if `bare`."""
        self.run = uuid.uuid4().hex[:16]
        self.records: dict[CaseKey, Record] = {}
        self._server = server
        self._target = replace(target, gpu_uuid=system.gpu_uuid)
        self._system, self._quick = system, quick
        self._worker: Worker | RankGroup | None = None
        self._ranks: Ranks | None = None  # of the worker
        self._gpus: int | None = None if system.gpu_uuid else 0
        self._followed: Mapping[CaseKey, Record] = {}
        self._caches: dict[str, tempfile.TemporaryDirectory[str] | Failure] = {}

    def resume(self, records: Sequence[Record]) -> None:
        """Becomes the run that these records belong to."""
        self.run = records[0].run
        self.records.update({record.key: record for record in records})

    def follow(self, records: Mapping[CaseKey, Record]) -> None:
        """Starts each case with as many calls per graph as another run has for it by then."""
        self._followed = records

    def processes(self, case: Case) -> int:
        record = self.records.get(case.key)
        return len(record.values.get("value", ())) if record else 0

    def run_round(self, cases: Iterable[Case]) -> Iterator[Outcome]:
        """Yields each case as it finishes. One that failed or was skipped is not tried again."""
        try:
            for case in cases:
                earlier = self.records.get(case.key)
                if earlier is not None and earlier.status != "ok":
                    continue
                started = time.time()
                record, output = self._measure(case, earlier)
                record = replace(
                    record, run=self.run, started_at=started, quick=self._quick, system=self._system
                )
                self.records[case.key] = earlier.joined(record) if earlier else record
                yield Outcome(case, self.records[case.key], output, time.time() - started)
        finally:
            self._retire()

    def _measure(self, case: Case, earlier: Record | None) -> tuple[Record, str]:
        ranks = self._place(case)
        if isinstance(ranks, Failure):
            return _unmeasured(case, ranks), ""
        request = Request(case)
        if earlier is not None:
            request = Request(case, method=earlier.method, calls=earlier.calls)
        elif (other := self._followed.get(case.key)) and other.method == "graph":
            request = Request(case, calls=other.calls)
        if case.setup_cache is not None:
            cache = self._cache(case, case.setup_cache)
            if isinstance(cache, Failure):
                return _unmeasured(case, cache), ""
            request = replace(request, cache_folder=cache.name)
        if case.alone or ranks != self._ranks:
            self._retire()
        self._ranks = ranks
        while True:
            had_run_others = self._worker is not None
            reply, output = self._ask(request)
            if reply.retire or case.alone:
                self._retire()
            if reply.capture_failed:
                request = replace(request, method="events")
            elif not (reply.out_of_memory and had_run_others):
                # Otherwise once more: earlier cases may have been holding the memory.
                return replace(reply.record, ranks=ranks), output

    def _place(self, case: Case) -> Ranks | Failure | None:
        if case.world_size is None:
            return None
        if self._gpus is None and case.world_size > 1:
            self._retire()
            count = call_once(self._server(False), self._target, Call("gpu_count"), case.timeout)
            if isinstance(count, Failure):
                return count
            self._gpus = count
        gpus = 1 if self._gpus is None else self._gpus
        return place_ranks(case.world_size, gpus)

    def _ask(self, request: Request) -> tuple[Reply, str]:
        case = request.case
        if self._worker is None:
            server, target = self._server(case.alone), self._target
            self._worker = (
                RankGroup(server, target, self._ranks) if self._ranks else Worker(server, target)
            )
        try:
            reply = self._worker.ask(request, case.timeout)
        except WorkerLost as lost:
            reply = Reply(_unmeasured(case, Failure(str(lost))), retire=True)
        return reply, self._worker.new_output()

    def _cache(self, case: Case, key: str) -> "tempfile.TemporaryDirectory[str] | Failure":
        if key not in self._caches:
            self._retire()
            folder = tempfile.TemporaryDirectory(prefix="kernelwatch-cache-")
            call = Call("fill_cache", (case.benchmark, folder.name))
            failure = call_once(self._server(False), self._target, call, case.setup_cache_timeout)
            if failure is not None:
                folder.cleanup()
                failure = replace(failure, reason=f"setup_cache: {failure.reason}")
            self._caches[key] = failure or folder
        return self._caches[key]

    def _retire(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.close()


def call_once(server: ForkServer, target: Target, call: Call, timeout: float) -> Any:
    """The call's result in a worker of its own, or a Failure that includes what it printed."""
    with Worker(server, target) as worker:
        try:
            answer = worker.ask(call, timeout)
        except WorkerLost as lost:
            answer = Failure(str(lost))
        if isinstance(answer, Failure):
            return replace(answer, reason=f"{answer.reason}\n{worker.new_output()}".strip())
        return answer


def _unmeasured(case: Case, failure: Failure) -> Record:
    record = Record(case.benchmark, case.params, case.version, reason=failure.reason)
    return replace(record, status="skipped" if failure.absent else "failed")
