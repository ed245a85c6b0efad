"""Turns the census into settings, and into advice on what those leave out."""

import ast
import glob
import importlib.util
import json
import posixpath
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from kernelwatch.adopt.census import PYTEST, TEST_FILE, Census, Finding, Obstacle
from kernelwatch.adopt.reach import imports_of
from kernelwatch.model.grouping import grouped
from kernelwatch.model.scripts import Entry, Scripts, module_name
from kernelwatch.model.settings import Settings
from kernelwatch.model.units import counted, listed

_CHOICES = re.compile(r"(?i)provider|line_vals|impl")
_PROJECTS = re.compile(
    r"((py)?torch|huggingface|hf|cublas|apex|deepspeed|megatron|xformers|flash_?attn|flashinfer"
    r"|vllm|sglang|liger|aiter)(?:[-_][\w-]*)?"
)


def script_settings(census: Census, found: Sequence[Finding]) -> dict[str, Any]:
    entries: list[Entry] = []
    timers = sorted({timer for each in found for timer in each.timers})
    for folder, group in grouped(found, lambda each: posixpath.dirname(each.name)).items():
        scripts = [each.name for each in group if len(each.arguments) == 1]
        entries += _as_patterns(census, folder, scripts, timers)
        tests = [each.name for each in group if each.is_pytest]
        if folder and sorted(tests) == _test_files(census, folder):
            tests = tests and [f"{folder}/"]
        entries += [[*PYTEST, *tests]] if tests else []
        entries += [list(e.arguments) for e in group if e.arguments[0] == "-m" and not e.is_pytest]
    return {key: value for key, value in (("scripts", entries), ("timers", timers)) if value}


def _as_patterns(census: Census, folder: str, scripts: list[str], timers: list[str]) -> list[str]:
    """A wildcard also takes in scripts to come. It suits a folder that holds little else."""
    wildcard = posixpath.join(glob.escape(folder), "*.py")
    left_out = {posixpath.dirname(each.name) for each in census.findings if each.obstacle}
    is_mixed = folder in left_out or len(list(census.home.glob(wildcard))) > 2 * len(scripts)
    if is_mixed or not folder:
        return scripts
    files = Scripts.of(census.home, Settings(scripts=[wildcard], timers=timers)).files()
    return [wildcard] if files == sorted(scripts) else scripts


def _test_files(census: Census, folder: str) -> list[str]:
    paths = (census.home / folder).rglob("*.py")
    names = (path.name for path in paths if TEST_FILE.fullmatch(path.name))
    return sorted(f"{folder}/{name}" for name in names)


def script_advice(census: Census, settings: Settings, scripts: Scripts) -> Iterator[str]:
    tracked = _tracked(census, scripts)
    others = [each for each in census.findings if each not in tracked]
    for obstacle in Obstacle:
        if group := [each for each in others if each.obstacle is obstacle]:
            yield f"Not tracked ({len(group)}), since {obstacle.value}:"
            yield from (*_named(group), "")
    if tracked:
        total, with_timer = len(census.findings), sum(each.has_timer for each in census.findings)
        yield (
            f"Tracking {len(tracked)} of {counted(total, 'benchmark file')}, "
            f"of which {with_timer} hand a call to a timer."
        )
    more = script_settings(census, [each for each in others if each.obstacle is None])
    timers = {timer for each in tracked for timer in each.timers} | set(more.get("timers", ()))
    more["timers"] = sorted(timers - set(settings.timers))
    for key, values in more.items():
        if values:
            yield f'To track more, add to "kernelwatch.{key}": {json.dumps(values)}'
    lacking = {name for each in tracked for name in _not_installed(census, each)}
    if missing := sorted(lacking.difference(settings.packages)):
        yield f"Some of them import what is not installed here: {listed(missing, 12)}."
    if not settings.peers and (peers := _peers(tracked, settings.packages)):
        pattern = json.dumps([f"'({'|'.join(peers)})'"])
        yield f'If these lines are other projects\' kernels, add the setting "peers": {pattern}'


def first_to_try(census: Census, scripts: Scripts, packages: Sequence[str]) -> str | None:
    """Names a short benchmark that uses a measured package, and needs nothing more installed."""

    def effort(found: Finding) -> tuple[bool, bool, int]:
        is_unrelated = {name.partition(".")[0] for name in found.reach.names}.isdisjoint(packages)
        lacks = set(_not_installed(census, found)).difference(packages)
        return bool(lacks), is_unrelated, found.module.path.stat().st_size

    ready = (each for each in _tracked(census, scripts) if each.obstacle is None)
    best = min(ready, key=effort, default=None)
    return module_name(best.name) if best else None


def _tracked(census: Census, scripts: Scripts) -> list[Finding]:
    """pytest is given folders, in which it passes over what is no test."""
    runs = {(each.file, each.is_pytest) for each in scripts.programs.values()}
    return [each for each in census.findings if (each.name, each.is_pytest) in runs]


def _named(findings: Sequence[Finding]) -> Iterator[str]:
    """Gives an entry to be copied a line of its own, and packs the other names by folder."""
    if findings[0].obstacle in (Obstacle.ARGUMENTS, Obstacle.TEST):
        yield from (f"    {each.detail}" for each in findings)
        return
    for folder, group in grouped(findings, lambda each: posixpath.dirname(each.name)).items():
        names = (f"{each.module.path.name} ({each.detail})".removesuffix(" ()") for each in group)
        # A line may end between two files only.
        text = f"{folder or '.'}/: " + ", ".join(name.replace(" ", "\0") for name in names)
        lines = textwrap.wrap(text, 96, subsequent_indent="    ", break_long_words=False)
        yield from ("    " + line.replace("\0", " ") for line in lines)


def _not_installed(census: Census, found: Finding) -> Iterator[str]:
    for _, target in (pair for node in found.module.tree.body for pair in imports_of(node)):
        top = target.partition(".")[0]
        is_own = not top or census.modules.has_name(top)
        if not is_own and importlib.util.find_spec(top) is None:
            yield top


def _peers(tracked: Sequence[Finding], packages: Sequence[str]) -> list[str]:
    """Finds other projects' names among the implementations that the scripts choose from."""
    found = set()
    for node in (node for each in tracked for node in ast.walk(each.module.tree)):
        if isinstance(node, ast.Assign | ast.keyword) and isinstance(node.value, ast.List):
            name = ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else node.arg
            if _CHOICES.search(name or ""):
                found |= {str(e.value) for e in node.value.elts if isinstance(e, ast.Constant)}
    matches = filter(None, map(_PROJECTS.fullmatch, sorted(found)))
    return [each[0] for each in matches if not any(name.startswith(each[1]) for name in packages)]
