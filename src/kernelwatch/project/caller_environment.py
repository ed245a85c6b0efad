"""The asv environment type "kernelwatch": the caller's interpreter plus one folder per commit.

Nothing is downloaded and torch is never reinstalled. Because commits lie side by side, two of
them can be measured in alternation, and two runs cannot swap each other's code.
"""

import hashlib
import importlib.util
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from asv import util
from asv.environment import Environment, EnvironmentUnavailable

from kernelwatch.config.layout import package_paths
from kernelwatch.host.processes import ENTRY
from kernelwatch.model.limits import cut_message
from kernelwatch.project.config import settings_of
from kernelwatch.store.files import folder_lock

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_COMMITS_KEPT = 32


class CallerEnvironment(Environment):
    tool_name = "kernelwatch"
    matches_python_fallback = False

    def __init__(
        self, conf: Any, python: str, requirements: dict[str, str], tagged_env_vars: dict[Any, str]
    ) -> None:
        if python != _PYTHON:
            raise EnvironmentUnavailable(
                f"kernelwatch runs asv's own Python {_PYTHON}, not {python}"
            )
        for option, value in (("matrix", requirements), ("install_command", conf.install_command)):
            if value:
                raise util.UserError(
                    f'environment_type "kernelwatch" uses the packages installed beside asv, so '
                    f'"{option}" cannot install any: remove it, or use "virtualenv"'
                )
        self._requirements = requirements
        self._packages = settings_of(conf).packages
        self.python_path = sys.executable
        self.other_packages: Sequence[str] = ()  # measured too, in the commits that have them
        self.copy_failure: str | None = None  # of the commit that was installed last
        self._commit: str | None = None
        super().__init__(conf, python, requirements, tagged_env_vars)
        self.commits_dir = Path(self._path, "commits")
        checkout = Path(conf.repo, conf.repo_subdir)
        if Path(conf.repo, ".git").exists() and not conf.build_command:
            for package in self._packages:
                # A misspelt name would leave the real package to be imported from the working tree.
                if _locate(checkout, package) is None:
                    raise util.UserError(
                        f"There is no package {package!r} in {checkout.resolve()} or its src/. "
                        'Name the measured packages in "kernelwatch.packages" in asv.conf.json.'
                    )

    @classmethod
    def matches(cls, python: str) -> bool:
        return python == _PYTHON

    def check_presence(self) -> bool:
        return Path(self._path).is_dir()

    def _setup(self) -> None:
        Path(self._path).mkdir(parents=True, exist_ok=True)

    def _get_installed_commit_hash(self) -> str | None:
        return self._commit

    @property
    def measured_packages(self) -> list[str]:
        return list(dict.fromkeys([*self._packages, *self.other_packages]))

    def pins(self) -> dict[str, str]:
        assert self._commit is not None
        folder = self._folder(self._commit)
        # A build may put its compiled module beside the package rather than in it.
        compiled = [path.name.partition(".")[0] for path in sorted(folder.glob("*.so"))]
        others = [package for package in self.other_packages if _locate(folder, package)]
        return dict.fromkeys([*self._packages, *others, *compiled], str(folder))

    def install_project(self, conf: Any, repo: Any, commit_hash: str) -> None:
        folder, self.copy_failure = self._folder(commit_hash), None
        with folder_lock(folder.parent):
            if not folder.is_dir():
                self.checkout_project(repo, commit_hash)
                with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                    self._build(repo, commit_hash, Path(scratch)).rename(folder)
            os.utime(folder)
            installed = [each for each in folder.parent.iterdir() if each.is_dir()]
            for stale in sorted(installed, key=lambda each: each.stat().st_mtime)[:-_COMMITS_KEPT]:
                shutil.rmtree(stale)
        self._commit = commit_hash
        self._set_commit_hash(commit_hash)

    def _build(self, repo: Any, commit_hash: str, scratch: Path) -> Path:
        source, built = Path(self._build_root, self._repo_subdir), scratch / "built"
        built.mkdir()
        if self._build_command:
            wheels = scratch / "wheels"
            wheels.mkdir()
            self._set_build_dirs(str(source), str(wheels))
            self._build_project(repo, commit_hash, str(source))
            self._set_build_dirs(None, None)
            if files := [str(path) for path in wheels.glob("*.whl")]:
                install = ["-m", "pip", "install", "--no-deps", "--no-index", "--target"]
                self.run_executable("python", [*install, str(built), *files])
                return built
        # Nothing was built, or it was built in place.
        packages = filter(None, (_locate(source, name) for name in self.measured_packages))
        try:
            for found in [*packages, *source.glob("*.so"), *source.glob("src/*.so")]:
                if found.is_dir():
                    shutil.copytree(found, built / found.name, ignore=_unusable_links)
                elif found.exists():
                    shutil.copy(found, built / found.name)
        except OSError as error:
            # asv goes on with the next commit after this kind of error alone.
            self.copy_failure = cut_message(f"the commit's package cannot be copied: {error}")
            raise util.ProcessError(["copy"], 1, "", self.copy_failure) from error
        return built

    def _folder(self, commit_hash: str) -> Path:
        builder = self.python_path if self._build_command else None
        steps = [self.measured_packages, self._repo_subdir, self._build_command, builder]
        recipe = repr(steps).encode()
        return self.commits_dir / f"{commit_hash}-{hashlib.sha256(recipe).hexdigest()[:8]}"

    def find_executable(self, executable: str) -> str:
        if executable == "python":
            return self.python_path
        folders = [str(Path(self.python_path).parent), *os.get_exec_path()]
        return str(util.which(executable, folders))

    def run(self, args: list[str], **kwargs: Any) -> Any:
        """Serves what stays with asv's own loop: `asv profile` and `asv check`."""
        kwargs["env"] = {**kwargs.get("env", os.environ), **self._global_env_vars}
        command = [sys.executable, "-P", ENTRY, "pinned", json.dumps(self.pins()), *args]
        return util.check_output(command, **kwargs)


def working_tree_pins(
    conf: Any, packages: list[str], warn: Callable[[str], None]
) -> dict[str, str]:
    """Pins those packages that asv's own interpreter does not have installed from elsewhere."""
    pins = {}
    for package in packages:
        if found := _locate(Path(conf.repo, conf.repo_subdir).resolve(), package):
            spec = importlib.util.find_spec(package)
            if spec is None or Path(spec.origin or found).resolve().is_relative_to(found):
                pins[package] = str(found.parent)
            else:
                warn(
                    f"Timing the installed copy of {package} ({spec.origin}), not the working "
                    "tree. Use an editable install, or judge the edits with `kernelwatch gate HEAD`"
                )
    return pins


def _unusable_links(folder: str, names: list[str]) -> list[str]:
    """No import needs a link that leads nowhere, or back to a folder on the way here."""
    above = {path.resolve() for path in (Path(folder), *Path(folder).parents)}
    links = (path for name in names if (path := Path(folder, name)).is_symlink())
    return [link.name for link in links if not link.exists() or link.resolve() in above]


def _locate(checkout: Path, package: str) -> Path | None:
    return next((path for path in package_paths(checkout, [package]) if path.exists()), None)
