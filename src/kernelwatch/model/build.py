"""What is measured: a commit's code in an environment, under a suite of benchmarks."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kernelwatch.model.sample import Failure
from kernelwatch.model.settings import Settings
from kernelwatch.model.suite import Suite


@dataclass(frozen=True, eq=False)
class Environment:
    """An interpreter with its variables. The default is this process's own."""

    name: str = ""
    python: str = sys.executable
    environ: Mapping[str, str] = field(default_factory=os.environ.copy)


@dataclass(frozen=True)
class Tree:
    """A commit's code, as it was installed for one environment."""

    pins: Mapping[str, str] = field(default_factory=dict)  # top-level package -> its only folder
    environ: Mapping[str, str] = field(default_factory=dict)  # such as ASV_COMMIT
    repository: Path | None = None
    failure: Failure | None = None  # of the build, which is then every case's result


@dataclass(frozen=True, eq=False)
class Build:
    """One side of a comparison, or one commit of a history.

    An environment of asv's own types holds one commit at a time. There, a build is good until the
    next one is made.
    """

    commit: str | None = None  # None: the working tree
    tree: Tree = field(default_factory=Tree)
    environment: Environment = field(default_factory=Environment)
    suite: Suite = field(default_factory=Suite)
    settings: Settings = field(default_factory=Settings)
