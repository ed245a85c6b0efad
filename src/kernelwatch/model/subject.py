"""What is measured: a commit in an environment, under a suite of benchmarks."""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kernelwatch.model.messages import Failure, Target
from kernelwatch.model.scripts import Scripts


@dataclass(frozen=True, eq=False)
class Environment:
    """An interpreter, and the way to install a commit for it. By default, this process's own."""

    name: str = ""
    python: str = sys.executable
    environ: Mapping[str, str] = field(default_factory=os.environ.copy)
    install: Callable[[str | None], Target | Failure] = lambda _: Target()


@dataclass(frozen=True)
class Subject:
    commit: str | None  # None: the working tree
    environment: Environment
    suite: Path
    full: bool | None = None  # whether it runs the full sweeps, if not as the settings say
    scripts: Scripts | None = None  # if they are not the checkout's
