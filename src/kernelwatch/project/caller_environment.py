"""The asv environment type "kernelwatch": the caller's interpreter plus one folder per commit.

Nothing is downloaded and torch is never reinstalled. Because commits lie side by side, two of
them can be measured in alternation, and two runs cannot swap each other's code.
"""

import importlib.util
import itertools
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
from kernelwatch.git.checkouts import add_links, check_out, package_links
from kernelwatch.git.command import Git, GitError
from kernelwatch.git.trees import Revision
from kernelwatch.host.caches import usage_of
from kernelwatch.host.processes import ENTRY
from kernelwatch.model.hashes import short_hash
from kernelwatch.model.limits import MOST_CACHE_BYTES, cut_message
from kernelwatch.project.config import settings_of
from kernelwatch.project.metadata import add_metadata
from kernelwatch.project.rebuilds import Rebuild, claimed
from kernelwatch.project.recipes import libraries_of, surroundings
from kernelwatch.project.working_tree import WorkingTree
from kernelwatch.store.files import folder_lock, read_if_present

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
# The latest few may be in use, whatever their size.
_FEWEST_KEPT, _MOST_KEPT = 4, 32
# Written last, so it also says that the build finished.
_SIZE = "size"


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
        self.checkout_failure: str | None = None  # of the commit that was installed last
        self._commit: str | None = None
        super().__init__(conf, python, requirements, tagged_env_vars)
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

    @property
    def tree(self) -> Path:
        """This holds all of the commit that was installed last."""
        return self._folder / "tree"

    def roots(self) -> tuple[Path, ...]:
        """Lists the folders from which its packages are imported."""
        if (wheel := self._folder / "wheel").is_dir():
            return (wheel,)
        return self.tree / self._repo_subdir / "src", self.tree / self._repo_subdir

    def pins(self) -> dict[str, str]:
        roots = self.roots()
        # A build may put its compiled module beside the package rather than in it.
        found = {so.name.partition(".")[0]: root for root in roots for so in root.glob("*.so")}
        for name in self.measured_packages:
            if place := _locate(roots[-1], name):
                found[name] = place.parent
        absent = {name: roots[-1] for name in self._packages if name not in found}
        return {name: str(root) for name, root in (found | absent).items()}

    def install_project(self, conf: Any, repo: Any, commit_hash: str) -> None:
        links = package_links(Git(Path(repo._path)), self.measured_packages)
        self._folder, self.checkout_failure = self._folder_of(commit_hash, links), None
        self._set_commit_hash(commit_hash)
        if is_rebuilt := isinstance(repo, WorkingTree) and bool(self._build_command):
            self._folder = claimed(self._folder_of("working", links))
        with folder_lock(self._folder.parent):
            rebuild = Rebuild(repo.revision, self.tree, self._packages) if is_rebuilt else None
            if not (self._folder / _SIZE).exists() or (rebuild and rebuild.is_needed):
                (self._folder / _SIZE).unlink(missing_ok=True)
                self._make(repo, commit_hash, rebuild)
                add_links(self.tree, links)
                (self._folder / _SIZE).write_text(str(usage_of(self._folder).size))
            os.utime(self._folder)
            _remove_oldest(self._folder.parent)
        self._commit = commit_hash

    def _make(self, repo: Any, commit_hash: str, rebuild: Rebuild | None) -> None:
        def build_on() -> None:
            repo.require_unchanged()
            self._build(repo, commit_hash)

        if not (rebuild and rebuild.attempt(build_on)):
            shutil.rmtree(self._folder, ignore_errors=True)
            self._folder.mkdir()
            self._check_out(repo, commit_hash)
            if self._build_command:
                self._build(repo, commit_hash)
        if not (self._folder / "wheel").is_dir():
            add_metadata(self.tree / self._repo_subdir, self.measured_packages)
        if rebuild:
            rebuild.note_built()

    def _check_out(self, repo: Any, commit_hash: str) -> None:
        try:
            if repo.dvcs == "git":
                # asv's own way would fetch every submodule again for each commit.
                others = list(self._folder.parent.glob("*/tree"))
                check_out(Revision(Git(Path(repo._path)), commit_hash), self.tree, others)
            else:
                repo.checkout(str(self.tree), commit_hash)
        except GitError as error:
            self.checkout_failure = cut_message(f"the commit cannot be checked out: {error}")
            # asv goes on with the next commit after this kind of error alone.
            raise util.ProcessError(["git"], 1, "", self.checkout_failure) from error

    def _build(self, repo: Any, commit_hash: str) -> None:
        """It builds where the tree will stay, since a build may remember its paths."""
        source = str(self.tree / self._repo_subdir)
        shutil.rmtree(self._folder / "wheel", ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=self._folder) as wheels:
            self._set_build_dirs(source, wheels)
            try:
                self._build_project(repo, commit_hash, source)
            finally:
                self._set_build_dirs(None, None)
            if files := [str(path) for path in Path(wheels).glob("*.whl")]:
                install = ["-m", "pip", "install", "--no-deps", "--no-index", "--target"]
                self.run_executable("python", [*install, str(self._folder / "wheel"), *files])

    def _folder_of(self, commit_hash: str, links: object) -> Path:
        recipe = [self._repo_subdir, self._build_command, links, self.measured_packages]
        if self._build_command:
            environ = {**os.environ, **self.build_env_vars}
            recipe += [libraries_of(self.python_path), surroundings(environ)]
        return Path(self._path, "commits", f"{commit_hash}-{short_hash(recipe)[:8]}")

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


def _remove_oldest(commits: Path) -> None:
    folders = sorted(filter(Path.is_dir, commits.iterdir()), key=lambda each: -each.stat().st_mtime)
    sizes = itertools.accumulate(int(read_if_present(each / _SIZE) or 0) for each in folders)
    for count, (folder, total) in enumerate(zip(folders, sizes, strict=True)):
        if count >= _MOST_KEPT or (count >= _FEWEST_KEPT and total > MOST_CACHE_BYTES):
            (folder / _SIZE).unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)


def _locate(checkout: Path, package: str) -> Path | None:
    return next((path for path in package_paths(checkout, [package]) if path.exists()), None)
