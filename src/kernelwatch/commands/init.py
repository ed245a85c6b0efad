"""Set this git repository up: asv.conf.json, .gitignore, workflows, and a starter if need be.

It reads each Python file that has "bench" or "perf" in its path or mentions a timer, and runs none.
It replaces no file, so delete a workflow to get its newer version. The tracked branch is origin's
default, or else a usual name such as main or master, or else the current one.

Exit 0: done. 2: an argument or a setting is wrong, and nothing was written.
"""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path

from kernelwatch.adopt import workflows
from kernelwatch.adopt.clashes import clashes
from kernelwatch.adopt.environments import environment_advice
from kernelwatch.adopt.plan import Plan, plan
from kernelwatch.adopt.repository import Repository
from kernelwatch.adopt.scripts import first_to_try, script_advice
from kernelwatch.config.settings import load_settings
from kernelwatch.errors import UsageError
from kernelwatch.model.attributes import IGNORES, MEANINGS
from kernelwatch.report.terminal import printable, show
from kernelwatch.store.files import write_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--package",
        metavar="NAME",
        action="append",
        default=[],
        help="the top-level package to measure, by default the project's namesake; may be repeated",
    )
    parser.add_argument(
        "--build-command",
        metavar="COMMAND",
        help="builds a commit, in place or into a wheel in {build_cache_dir}",
    )


def run(args: argparse.Namespace) -> int:
    packages = list(dict.fromkeys(name.replace("-", "_") for name in args.package))
    for name in packages:
        if not name.isidentifier():
            raise UsageError(f"--package takes the name that is imported, not {name!r}")
    try:
        repository = Repository(Path.cwd())
        planned = plan(repository, packages, args.build_command)
        for path, text in {**planned.extended, **planned.new}.items():
            outcome = _write(path, text, may_replace=path in planned.extended)
            show(printable(f"{outcome:10}{os.path.relpath(path)}"))
    except OSError as error:
        raise UsageError(f"cannot use {error.filename}: {error.strerror}") from error
    show()
    for line in _advice(planned, repository):
        show(printable(line))
    return 0


def _write(path: Path, text: str, may_replace: bool) -> str:
    existed = path.exists()
    if existed and path.read_bytes() == text.encode(errors="surrogateescape"):
        return "unchanged"
    if existed and not may_replace:
        return "kept"
    write_atomically(path, text)
    return "extended" if existed else "created"


def _advice(planned: Plan, repository: Repository) -> list[str]:
    config, census, subject = planned.config, planned.census, planned.subject
    lines = list(script_advice(census, load_settings(config.values), config.scripts))
    lines += environment_advice(config.values, subject.is_compiled)
    if config.is_newly_extended:
        lines += _clash_advice(config.folder("benchmark"))
    if any(config.folder("results").glob("*/machine.json")):
        lines.append(
            "Earlier results stay. New ones are filed under the GPU's name, or under the setting "
            '"kernelwatch.machine", and timings start new series because the timer differs.'
        )
    if command := config.values.get("build_command"):
        steps = command if isinstance(command, str) else ", then ".join(command)
        lines.append(f"Each commit is built by: {steps}")
        lines.append("Install what that needs first, such as setuptools 70.1 or newer.")
    if subject.is_elsewhere:
        lines.append(
            f"No workflows were written, since the commits are in {config.values['repo']}."
        )
    else:
        lines += _runner_advice(planned, os.path.relpath(repository.root / workflows.REQUIREMENTS))
    folder = os.path.relpath(config.path.parent)
    there = "" if folder == "." else f" in {folder}"
    step = "asv run, then asv publish && asv preview"
    if name := first_to_try(census, config.scripts, subject.packages):
        sides = "HEAD~1 HEAD" if subject.is_elsewhere else "HEAD"
        step = f"kernelwatch gate {sides} --always --bench {name}"
    first = "" if subject.is_elsewhere or repository.has_commits() else "commit the package, then "
    return [*lines, f"Next{there}: {first}{step}"]


def _runner_advice(planned: Plan, place: str) -> Iterator[str]:
    if planned.pins.advice:
        yield f"In {place}, {planned.pins.advice}."
    if workflows.own_source() is None:
        yield f"Before the workflows can run, {place} must say where kernelwatch is."
    yield f'New workflows ask for a runner labelled "{planned.label}".'


def _clash_advice(suite: Path) -> list[str]:
    found = list(clashes(suite))
    lines = [
        f"{os.path.relpath(path)}: in {owner}, `{name}` now {MEANINGS[name]}."
        for path, owner, name in found
    ]
    if found:
        lines.append(f'Where that is not meant, rename it or set {IGNORES} = ["{found[0][2]}"].')
    return lines
