"""Finds a project's results and repository from asv.conf.json, without asv."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelwatch.config.file import configs_in, read_config
from kernelwatch.config.layout import Layout
from kernelwatch.config.settings import load_settings
from kernelwatch.errors import UsageError
from kernelwatch.git.command import Git
from kernelwatch.git.history import Mainline, read_mainline
from kernelwatch.model.settings import Settings
from kernelwatch.store.files import Warn
from kernelwatch.store.history import History, read_histories


@dataclass(frozen=True)
class Locations:
    """What asv.conf.json says about where things are."""

    results: Path
    repositories: tuple[Path, ...] = ()
    branch: str | None = None
    settings: Settings = field(default_factory=Settings)
    layout: Layout = field(default_factory=Layout)

    @classmethod
    def of(cls, config: Mapping[str, Any], folder: Path) -> "Locations":
        """`folder` holds asv.conf.json."""
        settings = load_settings(config)
        # asv keeps its clone of a remote repository in a folder named after the project.
        clones = [config.get("repo") or ".", config.get("project") or "project"]
        return cls(
            results=folder / config.get("results_dir", "results"),
            repositories=tuple(folder / clone for clone in clones),
            branch=(config.get("branches") or [None])[0],
            settings=settings,
            layout=Layout.of(config, folder, settings.packages),
        )

    def histories(self, warn: Warn, quartiles: bool = False) -> list[History]:
        if not self.results.is_dir():
            raise UsageError(f"{self.results} is not a folder; `asv run` writes the results")
        histories = read_histories(self.results, warn, self.settings.renames, quartiles=quartiles)
        if not any(history.tracks for history in histories):
            raise UsageError(f"{self.results} holds no readable asv results")
        return histories

    def mainline(
        self, histories: list[History], repository: Path | None = None, branch: str | None = None
    ) -> Mainline | None:
        """Reads it from the first repository that holds any of the measured commits."""
        measured = {commit for history in histories for commit in history.dates}
        repositories = [repository] if repository else [*self.repositories, self.results, Path()]
        # A CI checkout often lacks the configured branch.
        branches = [branch] if branch else dict.fromkeys([self.branch, None])
        for folder, name in itertools.product(repositories, branches):
            mainline = read_mainline(Git(folder), name, measured)
            if mainline is None:
                continue
            # Every measured commit may have been reworded.
            places = (at for h in histories for at in mainline.positions(h.dates, h.trees).values())
            if measured & mainline.reachable or any(at >= 0 for at in places):
                return mainline
        return None


def find_project(results: Path | None) -> Locations:
    """The configuration counts only if it is about these results."""
    if results is None:
        project = _configured(Path())
        if project is None:
            raise UsageError("no asv.conf.json here; name the results folder with --results")
        return project
    for folder in (Path(), *results.resolve().parents[:2]):
        try:
            project = _configured(folder)
        except UsageError:
            continue
        if project and project.results.resolve() == results.resolve():
            return project
    return Locations(results)


def _configured(folder: Path) -> Locations | None:
    paths = configs_in(folder)
    return Locations.of(read_config(paths[0])[1], folder) if paths else None
