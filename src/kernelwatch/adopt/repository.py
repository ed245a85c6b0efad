"""What a repository's files and branches say about how to benchmark it."""

import os
import re
import tomllib
from pathlib import Path, PurePosixPath
from typing import Any

from kernelwatch.errors import UsageError
from kernelwatch.git.command import Git, GitError
from kernelwatch.git.remote import commit_url
from kernelwatch.project.metadata import declared

# Signs that a copy of the sources would not import: compiled code, or a generated version file.
_NEEDS_BUILDING = r"ext_modules|ext-modules|scikit.build|mesonpy|maturin|write_to|version.file"
_ASIDE = re.compile(r"bench|test|example|tutorial|(docs?|scripts|tools|asv)$")


class Repository:
    def __init__(self, folder: Path) -> None:
        try:
            self.root = Path(Git(folder)("rev-parse", "--show-toplevel"))
        except GitError as error:
            raise UsageError(
                f"init needs a git repository, to measure its commits: {error}"
            ) from error
        self._git = Git(self.root)
        listed = self._git.raw("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        names = filter(None, os.fsdecode(listed).split("\0"))
        self._files = sorted(map(PurePosixPath, names), key=lambda path: (len(path.parts), path))

    def named(self, *names: str) -> list[Path]:
        """Lists the files with one of these names, the shallowest first."""
        found = (self.root / path for path in self._files if path.name in names)
        return [path for path in dict.fromkeys(found) if path.exists()]

    def python_files(self, folder: Path) -> list[Path]:
        if not folder.is_relative_to(self.root):
            return []
        start = folder.parts[len(self.root.parts) :]
        names = (p for p in self._files if p.parts[: len(start)] == start and p.suffix == ".py")
        return [path for name in names if (path := self.root / name).is_file()]

    def project_folder(self, package: str) -> Path:
        regular = [p.parent for p in self.named("__init__.py") if p.parent.name == package]
        candidates = [*regular, *self.named(f"{package}.py")]
        # A namespace package has no __init__.py.
        candidates += [p for p in (self.root / "src" / package, self.root / package) if p.is_dir()]
        parents = [each.parent for each in candidates if each != self.root]
        for parent in parents:
            if parent == self.root or not (parent / "__init__.py").exists():
                return parent.parent if parent.name == "src" and parent != self.root else parent
        raise UsageError(f"there is no top-level package {package!r} in {self.root}{self._hint()}")

    def likely_package(self) -> str:
        """It is the one that the project is named after, or else the only one at the top."""
        names = self._packages()
        title = re.sub(r"[-.]", "_", declared(self.root).get("name", self.root.name)).lower()
        namesakes = [name for name in names if f"_{name.lower()}_" in f"_{title}_"]
        names = [name for name in names if self.project_folder(name) == self.root] or names
        if not namesakes and len(names) != 1:
            raise UsageError(f"name the package to measure with --package{self._hint()}")
        return max(namesakes or names, key=len)

    def _packages(self) -> list[str]:
        folders = (path.parent for path in self.named("__init__.py") if path.parent != self.root)
        tops = (
            p.relative_to(self.root) for p in folders if not (p.parent / "__init__.py").exists()
        )
        return list(dict.fromkeys(p.name for p in tops if not any(map(_ASIDE.match, p.parts))))

    def _hint(self) -> str:
        if names := self._packages():
            return f"; the repository has {', '.join(names[:8])}"
        return '; if it has a repository of its own, write {"repo": "ITS_PATH"} to asv.conf.json'

    def default_branch(self) -> str:
        remote_head = self._git.ask("symbolic-ref", "--short", "refs/remotes/origin/HEAD")
        if remote_head:
            return remote_head.removeprefix("origin/")
        usual = self._git.ask("config", "init.defaultBranch"), "main", "master", "trunk", "develop"
        for name in filter(None, usual):
            if any(
                self._git.ask("rev-parse", "--verify", f"refs/{place}/{name}")
                for place in ("heads", "remotes/origin")
            ):
                return name
        if current := self._git.ask("symbolic-ref", "--short", "HEAD"):
            return current
        raise UsageError("cannot tell the default branch from a detached HEAD: check it out first")

    def has_commits(self) -> bool:
        return self._git.succeeds("rev-parse", "--verify", "HEAD")

    def web_addresses(self) -> dict[str, str]:
        if (url := commit_url(self._git)) is None:
            return {}
        return {
            "project_url": url.removesuffix("/commit/").removesuffix("/-"),
            "show_commit_url": url,
        }

    def needs_ignoring(self, folder: Path) -> bool:
        """Returns False for a folder that is ignored already, or is committed on purpose."""
        return not (
            self._git.succeeds("check-ignore", "--", f"{folder}/file")
            or self._git("ls-files", "--", f":(literal){folder}")
        )


def needs_building(project: Path) -> bool:
    recipes = (project / name for name in ("pyproject.toml", "setup.py"))
    texts = (path.read_text("utf-8", "replace") for path in recipes if path.is_file())
    return any(re.search(_NEEDS_BUILDING, text) for text in texts)


def declared_requirements(project: Path, to_build: bool) -> list[str]:
    path = project / "pyproject.toml"
    try:
        tables: dict[str, Any] = tomllib.loads(path.read_text("utf-8-sig")) if path.exists() else {}
    except ValueError as error:
        raise UsageError(f"cannot read {path}: {error}") from error
    needed: list[str] = tables.get("project", {}).get("dependencies", [])
    if to_build:
        needed += tables.get("build-system", {}).get("requires", ["setuptools"])
        # Earlier ones cannot build a wheel alone, and a fresh Python 3.11 has one of those.
        if any(each.startswith("setuptools") for each in needed):
            needed.append("setuptools>=70.1")
    # Without an address, pip would take whatever has our name on its index.
    return [each for each in needed if not re.fullmatch(r"(?i)kernelwatch(?![\w.-])[^@]*", each)]
