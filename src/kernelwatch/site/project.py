"""What the site is built from."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ProjectInfo:
    name: str
    results: Path
    repository: Path
    branches: tuple[str, ...]
    commit_url: str = ""
    """A commit's page is this followed by its hash."""
    commits: frozenset[str] | None = None
    """Publish only these."""
