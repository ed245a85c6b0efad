"""What is to be measured. It may lie in another repository than the benchmarks."""

from dataclasses import dataclass
from pathlib import Path

from kernelwatch.adopt.repository import Repository, needs_building
from kernelwatch.config.file import read_config
from kernelwatch.config.layout import package_paths
from kernelwatch.config.settings import load_settings
from kernelwatch.errors import UsageError


@dataclass(frozen=True)
class Subject:
    packages: list[str]
    repository: Repository | None  # None: only its address is known
    project: Path | None  # the folder that holds the packages
    is_elsewhere: bool

    @property
    def places(self) -> list[Path]:
        return package_paths(self.project, self.packages) if self.project else []

    @property
    def is_compiled(self) -> bool:
        """A project that cannot be looked at is built, as asv would build it."""
        return self.project is None or needs_building(self.project)


def subject_of(here: Repository, config: Path | None, packages: list[str]) -> Subject:
    repository = here
    if config:
        values = read_config(config)[1]
        if "repo" not in values:
            raise UsageError(f'{config} has no "repo", so asv cannot use it')
        named = load_settings(values).packages
        packages = packages or (named if "kernelwatch" in values else [])
        if ":" in values["repo"] or (config.parent / values["repo"] / "objects").is_dir():
            return _by_address(here, packages or named)
        repository = Repository(config.parent / values["repo"])
    packages = packages or [repository.likely_package()]
    projects = {repository.project_folder(name) for name in packages}
    if len(projects) > 1:
        raise UsageError(f"the packages must lie in one folder, not in {len(projects)}")
    return Subject(packages, repository, projects.pop(), repository.root != here.root)


def _by_address(here: Repository, packages: list[str]) -> Subject:
    """A project may also name itself by its address."""
    try:
        return subject_of(here, None, packages)
    except UsageError:
        return Subject(packages, None, None, is_elsewhere=True)
