"""Reads and checks the "kernelwatch" section of asv.conf.json."""

import difflib
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from kernelwatch.config.file import check_asv_keys
from kernelwatch.errors import UsageError
from kernelwatch.model.metrics import is_threshold
from kernelwatch.model.settings import Settings

_DOTTED = r"\w+(\.\w+)*"
_RELATIVE = r"[^-/~\\\0][^\\\0]*(?<!/)"


def load_settings(config: Mapping[str, Any]) -> Settings:
    """Checks all of asv.conf.json, then applies KERNELWATCH_MACHINE and KERNELWATCH_FULL."""
    check_asv_keys(config)
    section, project = config.get("kernelwatch", {}), config.get("project", "project")
    if not isinstance(section, dict):
        raise UsageError('"kernelwatch" in asv.conf.json must be an object')
    for name, value in section.items():
        if name not in _RULES:
            close = difflib.get_close_matches(name, _RULES, n=1)
            hint = f'did you mean "{close[0]}"?' if close else f"known are {', '.join(_RULES)}"
            raise UsageError(f'unknown setting "kernelwatch.{name}" in asv.conf.json; {hint}')
        _check(name, value, f'"kernelwatch.{name}" in asv.conf.json')
    values = {"packages": [project.replace("-", "_")], **section}
    if machine := os.environ.get("KERNELWATCH_MACHINE"):
        _check("machine", machine, "KERNELWATCH_MACHINE")
        values["machine"] = machine
    if full := os.environ.get("KERNELWATCH_FULL"):
        if full not in ("0", "1"):
            raise UsageError(f"KERNELWATCH_FULL must be 0 or 1, got {full!r}")
        values["full"] = full == "1"
    values["scripts"] = [e if isinstance(e, str) else tuple(e) for e in values.get("scripts", [])]
    settings = Settings(**values)
    # These check themselves.
    _ = settings.quarantined, settings.named_peers, settings.with_threshold, settings.renames
    return settings


def _check(name: str, value: Any, place: str) -> None:
    is_valid, expected = _RULES[name]
    if not is_valid(value):
        raise UsageError(f"{place} must be {expected}, got {value!r}")


def _are_names(value: Any, pattern: str) -> bool:
    is_list = isinstance(value, list)
    return is_list and all(isinstance(name, str) and re.fullmatch(pattern, name) for name in value)


def _is_folder_name(value: Any) -> bool:
    return isinstance(value, str) and value.strip(". ") != "" and not re.search(r"[/\\\0]", value)


def _is_program(value: Any) -> bool:
    match [value] if isinstance(value, str) else value:
        case ["-m", module, *rest]:
            return _are_names([module], _DOTTED) and _are_names(rest, r"[^\0]*")
        case [file, *rest]:
            return _are_names([file], _RELATIVE) and _are_names(rest, r"[^\0]*")
    return False


def _are_thresholds(value: Any) -> bool:
    return isinstance(value, dict) and all(map(is_threshold, value.values()))


_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "packages": (lambda v: bool(v) and _are_names(v, r"\w+"), "a list of top-level package names"),
    "machine": (lambda v: v is None or _is_folder_name(v), "a name that can be a folder's"),
    "rounds": (lambda v: type(v) is int and v >= 1, "a whole number, 1 or more"),
    "gate_rounds": (lambda v: type(v) is int and v >= 3, "a whole number, 3 or more"),
    "full": (lambda v: isinstance(v, bool), "true or false"),
    "preload": (lambda v: _are_names(v, _DOTTED), "a list of module names"),
    "thresholds": (_are_thresholds, "an object from cases or patterns to fractions like 0.02"),
    "quarantine": (lambda v: _are_names(v, r"(?s).+"), "a list of cases or regular expressions"),
    "scripts": (
        lambda v: isinstance(v, list) and all(map(_is_program, v)),
        "a list of files or patterns relative to it, or of lists of Python's arguments, such as "
        '["bench/*.py", ["bench/gemm.py", "--fp8"], ["-m", "pytest", "perf/"]]',
    ),
    "timers": (
        lambda v: _are_names(v, r"\w+(\.\w+)+"),
        'a list of functions with their modules, such as ["mypackage.timing.clock"]',
    ),
    "peers": (lambda v: _are_names(v, r"(?s).+"), "a list of cases or regular expressions"),
    "renamed": (
        lambda v: isinstance(v, dict) and _are_names([*v, *v.values()], _DOTTED),
        'an object from old names to new ones, such as {"norm.Old": "norm.New"}',
    ),
}
