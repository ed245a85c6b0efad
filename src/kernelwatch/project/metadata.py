"""Gives a commit that no wheel was built of the metadata that its package may ask for.

It is read from the commit's files. A build backend may compile or install things when it is asked.
"""

import ast
import contextlib
import re
import tomllib
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from kernelwatch.config.layout import package_paths
from kernelwatch.git.command import Git
from kernelwatch.model.source import parsed

_ASSIGNMENT = r"""(?m)^(?:__version__|VERSION)\b.*?= *["']v?(\d[\w.+!]*)"""
_VERSION_FILES = "__init__.py", "_version.py", "version.py", "__version__.py", "__about__.py"


def declared(project: Path) -> dict[str, Any]:
    """Returns the name, the version and the like, as far as the project spells them out."""
    found: dict[str, Any] = {}
    with contextlib.suppress(OSError, ValueError):
        text = (project / "setup.cfg").read_text("utf-8")
        found |= re.findall(r"(?m)^(name|version) *= *([\w.+!-]+)$", text)
    for node in ast.walk(parsed(project / "setup.py")):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup"):
            plain = ((each.arg, each.value) for each in node.keywords)
            found |= {str(k): v.value for k, v in plain if isinstance(v, ast.Constant)}
    with contextlib.suppress(OSError, ValueError):
        tables = tomllib.loads((project / "pyproject.toml").read_text("utf-8-sig"))
        found |= tables.get("project") or tables.get("tool", {}).get("poetry", {})
    return found


def add_metadata(project: Path, packages: Sequence[str]) -> None:
    """Writes it beside the packages, where an installation has it."""
    places = [path for path in package_paths(project, packages) if path.exists()]
    if not places or "name" not in (facts := declared(project)):
        return
    name, version = facts["name"], facts.get("version") or _version(project, places)
    stem = re.sub(r"[-_.]+", "_", name).lower()
    # An in-place build may have left its own.
    if any(each.stem.lower() == stem for each in places[0].parent.glob("*.egg-info")):
        return
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {each}" for each in facts.get("dependencies", ())]
    (folder := places[0].parent / f"{stem}.dist-info").mkdir(exist_ok=True)
    (folder / "METADATA").write_text("\n".join([*lines, ""]), "utf-8")
    (folder / "top_level.txt").write_text("\n".join([*packages, ""]), "utf-8")
    (folder / "entry_points.txt").write_text(_entry_points(name, facts), "utf-8")


def _version(project: Path, places: Sequence[Path]) -> str:
    modules = [*places, *(place / name for place in places for name in _VERSION_FILES)]
    found = _search(r"\Av?(\d\S*)", [project / "version.txt", project / "VERSION"])
    if found := found or _search(_ASSIGNMENT, [project / "setup.py", *modules]):
        return found
    described = Git(project).ask("describe", "--tags", "--long", "--match=*[0-9].[0-9]*")
    if not (tag := re.fullmatch(r"\D*(\d.*)-(\d+)-(g\w+)", described)):
        return "0"
    return tag[1] if tag[2] == "0" else f"{tag[1]}+{tag[2]}.{tag[3]}"


def _entry_points(name: str, facts: Mapping[str, Any]) -> str:
    """Those that only a setup.py could tell are taken from the installed copy."""
    groups = facts.get("entry-points", {})
    if not groups and (installed := next(iter(metadata.distributions(name=name)), None)):
        return installed.read_text("entry_points.txt") or ""
    return "".join(f"[{group}]\n{k} = {v}\n" for group in groups for k, v in groups[group].items())


def _search(pattern: str, paths: Sequence[Path]) -> str | None:
    texts = (path.read_text("utf-8", "replace") for path in paths if path.is_file())
    return next((found[1] for text in texts if (found := re.search(pattern, text))), None)
