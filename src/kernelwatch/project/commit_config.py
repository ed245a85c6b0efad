"""What each commit's own asv.conf.json says. A change may edit it like any other file."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from kernelwatch.config.file import CONFIG_NAMES, parse_config
from kernelwatch.config.layout import Layout, MeasuredFiles
from kernelwatch.config.settings import load_settings
from kernelwatch.git.trees import File, Revision
from kernelwatch.model.scripts import folder_of
from kernelwatch.model.settings import Settings
from kernelwatch.project.project import Project


@dataclass(frozen=True)
class CommitConfig:
    """Its paths are relative to the repository, and None where they lie outside it."""

    revision: Revision
    values: Mapping[str, Any]
    settings: Settings
    path: str | None  # of asv.conf.json
    suite: str | None  # the folder of the benchmark classes

    @classmethod
    def of_checkout(cls, project: Project) -> "CommitConfig":
        root, path = project.git.folder.resolve(), project.config_path

        def within(path: Path) -> str | None:
            path = path.resolve()
            return path.relative_to(root).as_posix() if path.is_relative_to(root) else None

        values, revision = parse_config(path.read_bytes(), path), project.installer.revision(None)
        return cls(revision, values, project.settings, within(path), within(project.suite.folder))

    @property
    def home(self) -> str | None:
        """This is the folder that the scripts' patterns start from."""
        return self.path and (posixpath.dirname(self.path) or ".")

    def at(self, revision: Revision) -> "CommitConfig":
        """Reads the commit's own file in place of this one. Raises UsageError if it is broken."""
        own = replace(self, revision=revision)
        if revision.commit is None or (path := _config_in(revision, self.path)) is None:
            return own
        values = parse_config(revision.read(path) or b"", path)
        settings, folder = load_settings(values), values.get("benchmark_dir", "benchmarks")
        if path != self.path or folder != self.values.get("benchmark_dir", "benchmarks"):
            suite = posixpath.normpath(posixpath.join(posixpath.dirname(path), folder))
            own = replace(own, path=path, suite=suite)
        if ".kernelwatch.plugin" not in values.get("plugins", ()):
            # From before kernelwatch was set up: it has benchmarks, but no say in the rest.
            return own
        return replace(own, values=values, settings=settings)

    @cached_property
    def suite_id(self) -> object:
        """It is equal for equal benchmark files, and None if the revision has none."""
        ids = [folder and self.revision.folder_id(folder) for folder in self._folders]
        return (*ids, *self.settings.scripts) if any(ids) else None

    def measured_files(self, packages: Sequence[str]) -> dict[str, File]:
        """Lists the files that can change a measurement."""
        layout = Layout(tuple(packages), tuple(Path("/", each) for each in self._folders if each))
        measured = MeasuredFiles(layout, Path("/"))
        return {name: each for name, each in self.revision.entries.items() if name in measured}

    @property
    def _folders(self) -> list[str | None]:
        patterns = self.settings.scripts if self.home else []
        return [self.suite, *(posixpath.normpath(f"{self.home}/{folder_of(p)}") for p in patterns)]


def _config_in(revision: Revision, path: str | None) -> str | None:
    if path is None or revision.read(path) is not None:
        return path
    found = [name for name in revision.files() if posixpath.basename(name) in CONFIG_NAMES]
    return found[0] if len(found) == 1 and posixpath.basename(path) in CONFIG_NAMES else None
