"""The asv.conf.json that turns kernelwatch on: a new one, or the repository's own, extended."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from kernelwatch.adopt import json5_edit
from kernelwatch.adopt.repository import Repository
from kernelwatch.adopt.subject import Subject
from kernelwatch.config.file import CONFIG_NAMES, configs_in, for_other_environments, read_config
from kernelwatch.config.settings import load_settings
from kernelwatch.errors import UsageError
from kernelwatch.model.scripts import Scripts

_PLUGIN = ".kernelwatch.plugin"
_LONGEST_VALUE = 76
# Without isolation, so that the build sees the installed torch and needs no network.
BUILD_WHEEL = "python -m pip wheel --no-deps --no-build-isolation -w {build_cache_dir} {build_dir}"


@dataclass(frozen=True)
class Configuration:
    path: Path
    text: str
    values: dict[str, Any]
    is_newly_extended: bool = False  # so its benchmarks were written for asv alone

    @cached_property
    def scripts(self) -> Scripts:
        return Scripts.of(self.path.parent, load_settings(self.values))

    def folder(self, kind: str) -> Path:
        """`kind` is "benchmark", "env", "results" or "html". The defaults are asv's."""
        name = self.values.get(f"{kind}_dir", "benchmarks" if kind == "benchmark" else kind)
        return Path(os.path.normpath(self.path.parent / name))


def existing_config(repository: Repository) -> Path | None:
    found = configs_in(Path.cwd()) or configs_in(repository.root) or repository.named(*CONFIG_NAMES)
    if len(found) > 1:
        names = ", ".join(str(path.relative_to(repository.root)) for path in found)
        raise UsageError(f"there are several asv set-ups ({names}): run init in the folder of one")
    return found[0] if found else None


def new_config(
    subject: Subject, section: dict[str, Any], build_command: str | None
) -> Configuration:
    """`section` holds kernelwatch's own settings."""
    repository, packages, project = subject.repository, subject.packages, subject.project
    assert repository and project
    values: dict[str, Any] = {"version": 1, "project": packages[0], "repo": "."}
    if project != repository.root:
        values["repo_subdir"] = project.relative_to(repository.root).as_posix()
    values["branches"] = [repository.default_branch()]
    values |= repository.web_addresses()
    values |= {"plugins": [_PLUGIN], "environment_type": "kernelwatch"}
    if build_command or subject.is_compiled:
        values["build_command"] = [build_command or BUILD_WHEEL]
    # asv imports every module in its folder, which other people's scripts would not survive.
    is_taken = any((repository.root / "benchmarks").rglob("*.py"))
    values["benchmark_dir"] = "benchmarks/tracked" if is_taken else "benchmarks"
    values |= {f"{kind}_dir": f".asv/{kind}" for kind in ("env", "results", "html")}
    members = [f'    "{key}": {json.dumps(v, ensure_ascii=False)}' for key, v in values.items()]
    members.append(f'    "kernelwatch": {_laid_out(section, "    ")}')
    text = "{\n" + ",\n".join(members) + "\n}\n"
    return Configuration(repository.root / CONFIG_NAMES[0], text, values | {"kernelwatch": section})


def _laid_out(value: Any, indent: str) -> str:
    """Breaks up what is too long for a line."""
    text, inner = json.dumps(value, ensure_ascii=False), f"{indent}    "
    if len(text) <= _LONGEST_VALUE or isinstance(value, str):
        return text
    keys = [f'"{key}": ' if isinstance(value, dict) else "" for key in value]
    items = value.values() if isinstance(value, dict) else value
    lines = (f"{inner}{key}{_laid_out(v, inner)}" for key, v in zip(keys, items, strict=True))
    return "\n".join([text[0], ",\n".join(lines), indent + text[-1]])


def extended_config(
    path: Path, subject: Subject, section: dict[str, Any], build_command: str | None
) -> Configuration:
    """This only adds. A setting that contradicts the request is for its owner to change."""
    text, values = read_config(path)
    additions: dict[str, Any] = {"kernelwatch": section}
    additions |= {"version": 1, "project": subject.packages[0]} if subject.is_elsewhere else {}
    if "kernelwatch" in values:
        measured = load_settings(values).packages
        if not set(subject.packages) <= set(measured):
            raise UsageError(f'{path} measures {measured}: change "kernelwatch.packages" there')
    if build_command:
        if values.get("build_command", build_command) not in (build_command, [build_command]):
            raise UsageError(f'{path} has its own "build_command": change it there')
        additions["build_command"] = [build_command]
    if "branches" not in values:
        additions["branches"] = [
            subject.repository.default_branch() if subject.repository else "HEAD"
        ]
    elif not (isinstance(values["branches"], list) and values["branches"]):
        raise UsageError(f'"branches" in {path} must be a list of one or more')
    if not for_other_environments(values):
        additions["environment_type"] = "kernelwatch"
    is_ours = (additions | values).get("environment_type") == "kernelwatch"
    if is_ours and "kernelwatch" not in values and subject.is_compiled:
        # asv's own types build a wheel unless they are told otherwise, but ours only copies.
        additions.setdefault("build_command", [BUILD_WHEEL])
    additions["plugins"] = [_PLUGIN]
    if not isinstance(plugins := values.get("plugins", [_PLUGIN]), list):
        raise UsageError(f'"plugins" in {path} must be a list')
    if _PLUGIN not in plugins:
        text = json5_edit.with_item(text, "plugins", _PLUGIN)
    for key, value in additions.items():
        if key not in values:
            text = json5_edit.with_member(text, key, value)
    return Configuration(path, text, additions | values, _PLUGIN not in values.get("plugins", ()))
