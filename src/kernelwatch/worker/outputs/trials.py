"""Makes untimed calls of a case, each from the same inputs."""

import contextlib
import math
import pickle
import time
from pathlib import Path

from kernelwatch.worker import accelerators
from kernelwatch.worker.outputs.probe import CallFailed, Change, Probe, Summaries
from kernelwatch.worker.outputs.roles import marking_blanks, roles_of
from kernelwatch.worker.outputs.seeds import seeded
from kernelwatch.worker.outputs.values import Values
from kernelwatch.worker.repeated_calls import is_a_fault_of_the_gpu
from kernelwatch.worker.suites.instance import InstanceFactory, Roles, WrongOutput, verify


class Trials(contextlib.AbstractContextManager["Trials"]):
    probe: Probe

    def __init__(
        self, make: InstanceFactory, rank: int | None, handover: str | None, sums_up_all: bool
    ) -> None:
        """The first process to find the file `handover` absent stores its inputs there."""
        self._make, self._rank, self._handover = make, rank, handover
        self._instance = contextlib.ExitStack()
        self._sums_up_all, self.roles = sums_up_all, Roles()
        self.is_reusable = False  # or each call takes a new instance
        self.waits = True  # which a call that keeps to one stream does not need
        self.seconds, self.least_seconds = 0.0, math.inf  # of the latest call, and of any

    def __exit__(self, *exception: object) -> None:
        self._instance.close()

    @property
    def has_check(self) -> bool:
        """It would not know inputs that were handed over."""
        return self.probe.instance.has_check and not self._handover

    @property
    def inputs(self) -> dict[str, str]:
        saved = self.probe.saved
        return {name: saved.get(name, each).hash() for name, each in self.probe.sources.items()}

    def first(self, marks_blanks: bool = False) -> Summaries:
        """Calls a new instance, and finds the roles of its arrays."""
        self.is_reusable = self._begin(marks_blanks, Roles())
        self._call(is_seeded=True)
        self.probe.note_writes()
        written = frozenset(self.probe.written)
        # The very first call is held against a later one only where no check can judge that.
        is_needed = self._sums_up_all or marks_blanks or not self.has_check
        found = self.probe.summaries(keeps=marks_blanks) if is_needed else {}
        if self._rank is not None:
            # Ranks must all make the same calls, so none may look further.
            self.roles = Roles(written, tuple(sorted(written)))
        else:
            try:
                self.roles = roles_of(self.probe, lambda: self._call(is_seeded=True))
            except CallFailed as failure:
                self.give_up_reuse(failure)
                self.roles = Roles(written)
        self.probe.instance.roles = self.roles
        return found

    def again(
        self, poison: float = 0, change: Change | None = None, is_seeded: bool = True
    ) -> Probe:
        earlier = self.probe
        if not self.is_reusable:
            self._begin(bool(self.roles.blank), self.roles)
        self.probe.reset()
        if change is not None:
            self.probe.change(change)
        # A new instance has no results yet, from which to tell what memory it will ask for.
        for probe in dict.fromkeys([self.probe, earlier]):
            probe.poison(poison)
        try:
            self._call(is_seeded)
        except CallFailed as failure:
            if change is not None or not self.is_reusable:
                raise
            self.give_up_reuse(failure)
            return self.again(poison, change, is_seeded)
        return self.probe

    def complaint(self) -> WrongOutput | None:
        """Asks the benchmark's check about the latest call."""
        try:
            if self.has_check:
                verify(self.probe.instance)
        except WrongOutput as complaint:
            return complaint
        return None

    def give_up_reuse(self, failure: CallFailed) -> None:
        """A call that works once is legal in asv, which runs `setup` before each."""
        if isinstance(cause := failure.__cause__, Exception) and is_a_fault_of_the_gpu(cause):
            raise failure
        self.is_reusable = False

    def _begin(self, marks_blanks: bool, roles: Roles) -> bool:
        self._instance.close()
        marking = marking_blanks() if marks_blanks else contextlib.nullcontext()
        with seeded(self._rank or 0), marking:
            try:
                instance = self._make()
            except Exception as error:
                raise CallFailed from error
        self._instance.callback(instance.teardown)
        accelerators.wait_for_all()
        instance.roles = roles
        self.probe = Probe(instance, self._sums_up_all)
        self._instance.callback(self._clean_up)
        if self._handover:
            self._take_inputs(Path(f"{self._handover}{self._rank or ''}"))
        return self.probe.save()

    def _clean_up(self) -> None:
        """Other instances may share its inputs, and would find the poison in new memory."""
        probe = vars(self).pop("probe")
        with contextlib.suppress(Exception):
            probe.poison(0)
            probe.reset()
            accelerators.wait_for_all()

    def _take_inputs(self, file: Path) -> None:
        sources = self.probe.sources
        if not file.exists():
            file.write_bytes(pickle.dumps({name: each.array for name, each in sources.items()}))
        for name, array in pickle.loads(file.read_bytes()).items():
            given, own = Values(array), sources.get(name)
            if own and own.is_writable and (own.dtype, own.shape) == (given.dtype, given.shape):
                own.assign(given)

    def _call(self, is_seeded: bool) -> None:
        with seeded(self._rank or 0) if is_seeded else contextlib.nullcontext():
            if not self.waits:
                self.probe.call()
                return
            accelerators.wait_for_all()
            started = time.perf_counter()
            self.probe.call()
            accelerators.wait_for_all()
            self.seconds = time.perf_counter() - started
            self.least_seconds = min(self.least_seconds, self.seconds)
