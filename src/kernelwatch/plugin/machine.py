"""Registers the machine without a prompt, under a name that outlives its host name."""

import platform
import re
from typing import Any

from asv.machine import Machine

from kernelwatch.plugin.context import Context


def machine_name(context: Context) -> str:
    if context.settings.machine:
        return context.settings.machine
    system = context.system()
    model = system.gpu or f"cpu {system.cpu}"
    return re.sub(r"[^a-z0-9.]+", "-", re.sub(r"\((r|tm)\)", "", model.lower())).strip("-")


def load_machine(context: Context, name: str | None) -> Any:
    # Each key becomes a dimension of asv's graphs, so what can change goes in the evidence.
    system = context.system()
    machine = Machine()
    machine.machine = name or machine_name(context)
    machine.arch = platform.machine()
    machine.gpu = system.gpu or "none"
    return machine
