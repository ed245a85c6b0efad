"""Tells whether a change leaves nothing to measure."""

from collections.abc import Sequence

from kernelwatch.gate.setups import Setup, Setups
from kernelwatch.host.scheduler import Scheduler
from kernelwatch.model.subject import Subject


def identity(
    scheduler: Scheduler, setup: Setup, subject: Subject, packages: Sequence[str]
) -> object | None:
    """Of a side within its environment: its suite, settings and installed files, if known."""
    files = scheduler.installed_hash(subject, packages)
    return None if files is None else (setup.suite_id, setup.config, files)


def are_identical(scheduler: Scheduler, setups: Setups, base: Subject, head: Subject) -> bool:
    before = identity(scheduler, setups.base, base, setups.packages)
    return before is not None and before == identity(scheduler, setups.head, head, setups.packages)
