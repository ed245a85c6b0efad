"""What the site is built from."""

from dataclasses import dataclass, field
from pathlib import Path

from kernelwatch.config.layout import Layout
from kernelwatch.git.command import Git
from kernelwatch.model.settings import Settings


@dataclass(frozen=True)
class ProjectInfo:
    name: str
    results: Path
    git: Git
    branches: tuple[str, ...]
    settings: Settings
    layout: Layout = field(default_factory=Layout)
    commit_url: str = ""
    """A commit's page is this followed by its hash."""
    commits: frozenset[str] | None = None
    """Only these commits are published."""
