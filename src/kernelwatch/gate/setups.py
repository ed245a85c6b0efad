"""What each commit's own asv.conf.json says. A change may edit it like any other file."""

import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kernelwatch.config.file import CONFIG_NAMES, parse_config
from kernelwatch.config.settings import Settings, load_settings
from kernelwatch.errors import UsageError
from kernelwatch.git.trees import Revision
from kernelwatch.model.scripts import folder_of

_BUILD_KEYS = {
    "repo_subdir": "",
    "build_command": None,
    "install_command": None,
    "uninstall_command": None,
}


@dataclass(frozen=True)
class Setup:
    revision: Revision
    config: Mapping[str, Any]
    settings: Settings
    suite: str | None  # its folder within the repository; None if it lies elsewhere
    home: str | None  # likewise, the folder of asv.conf.json
    suite_id: object  # of the suite's and the scripts' files; None if the revision has neither


@dataclass(frozen=True)
class Setups:
    checkout: Setup
    base: Setup
    head: Setup

    def build_recipe(self, side: Setup) -> dict[str, Any]:
        """The keys that the change edits. In all others, both sides follow the checkout."""
        return {
            key: side.config.get(key, default)
            for key, default in _BUILD_KEYS.items()
            if self.base.config.get(key, default) != self.head.config.get(key, default)
        }

    @property
    def packages(self) -> list[str]:
        """A change may rename a package, or drop it from the list."""
        return list(dict.fromkeys([*self.base.settings.packages, *self.head.settings.packages]))

    def without_quarantine(self) -> "Setups":
        sides = self.checkout, self.base, self.head
        return Setups(*(replace(s, settings=replace(s.settings, quarantine=[])) for s in sides))

    def full(self, side: Setup) -> bool:
        is_edited = self.base.settings.full != self.head.settings.full
        return (side if is_edited else self.checkout).settings.full


def read_setups(
    config_path: Path, base: Revision, head: Revision, note: Callable[[str], None]
) -> Setups:
    working_tree = Revision(base.git, None)
    root = base.git.folder.resolve()

    def within(path: Path) -> str | None:
        path = path.resolve()
        return path.relative_to(root).as_posix() if path.is_relative_to(root) else None

    config = parse_config(config_path.read_bytes(), config_path)
    suite = within(config_path.parent / config.get("benchmark_dir", "benchmarks"))
    checkout = Setup(
        working_tree, config, load_settings(config), suite, within(config_path.parent), None
    )

    def own(revision: Revision) -> Setup:
        setup = replace(checkout, revision=revision)
        if revision.commit and (path := _config_in(revision, within(config_path))):
            try:
                setup = _configured(setup, path, moved=path != within(config_path))
            except UsageError as error:
                if revision is head:
                    raise UsageError(f"at {revision.commit[:8]}, {error}") from error
                note(f"At {revision.commit[:8]}, {error}. The checkout's settings stand in.")
        return replace(setup, suite_id=_suite_id(setup))

    checkout, first, second = map(own, (working_tree, base, head))
    if first.suite_id is None and second.suite_id is None:
        # The benchmarks are not kept with the code, so the checkout's are each commit's own.
        first, second = (replace(each, suite_id=checkout.suite_id) for each in (first, second))
    return Setups(checkout, first, second)


def _suite_id(setup: Setup) -> object:
    patterns = setup.settings.scripts if setup.home else []
    folders = [posixpath.normpath(f"{setup.home}/{folder_of(each)}") for each in patterns]
    ids = [folder and setup.revision.folder_id(folder) for folder in (setup.suite, *folders)]
    return (*ids, *patterns) if any(ids) else None


def _config_in(revision: Revision, path: str | None) -> str | None:
    if path is None or revision.read(path) is not None:
        return path
    found = [name for name in revision.files() if posixpath.basename(name) in CONFIG_NAMES]
    return found[0] if len(found) == 1 and posixpath.basename(path) in CONFIG_NAMES else None


def _configured(checkout: Setup, path: str, moved: bool) -> Setup:
    config = parse_config(checkout.revision.read(path) or b"", path)
    settings, suite = load_settings(config), checkout.suite
    folder = config.get("benchmark_dir", "benchmarks")
    if moved or folder != checkout.config.get("benchmark_dir", "benchmarks"):
        suite = posixpath.normpath(posixpath.join(posixpath.dirname(path), folder))
    checkout = replace(checkout, home=posixpath.dirname(path) or ".")
    if ".kernelwatch.plugin" not in config.get("plugins", ()):
        # From before kernelwatch was set up: it has benchmarks, but no say in the rest.
        return replace(checkout, suite=suite)
    return replace(checkout, config=config, settings=settings, suite=suite)
