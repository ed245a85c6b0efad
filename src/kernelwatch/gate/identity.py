"""Tells whether a change leaves nothing to measure."""

from kernelwatch.gate.setups import Setups
from kernelwatch.measure.scheduler import Scheduler
from kernelwatch.model.subject import Subject


def are_identical(scheduler: Scheduler, setups: Setups, base: Subject, head: Subject) -> bool:
    """For two sides in one environment: by the suite, the settings and the installed files."""
    old, new = setups.base, setups.head
    if old.suite_id != new.suite_id or old.config != new.config:
        return False
    before = scheduler.installed_hash(base, setups.packages)
    return before is not None and before == scheduler.installed_hash(head, setups.packages)
