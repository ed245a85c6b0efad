"""Runs a subcommand on another machine: `--via COMMAND`."""

import argparse
import contextlib
import os
import sys
from pathlib import Path

from kernelwatch.bisection import report as bisection_report
from kernelwatch.bisection.procedure import Bisection
from kernelwatch.commands.common import report_files, write_reports
from kernelwatch.commands.sides import ended_like_an_interrupt
from kernelwatch.config.file import configs_in
from kernelwatch.errors import UsageError
from kernelwatch.gate import json_report, report
from kernelwatch.gate.outcome import Outcome
from kernelwatch.model.hashes import short_hash
from kernelwatch.project.project import open_project
from kernelwatch.remote.client import Call, connected
from kernelwatch.remote.messages import Request
from kernelwatch.report.progress import Progress


def forward(args: argparse.Namespace, arguments: list[str]) -> int:
    options = vars(args).items()
    files = {n: path.absolute() for n, path in options if isinstance(path, Path) and n != "config"}
    report_files(*((path, str) for path in files.values()))
    try:
        with ended_like_an_interrupt():
            return _call(args, arguments, files)
    except UsageError as error:
        # The files may hold an earlier save's pass.
        texts = _without_verdict(args, arguments[0], str(error))
        for name, path in files.items():
            write_reports([(path, str)], texts.get(name, ""))
        raise


def _call(args: argparse.Namespace, arguments: list[str], files: dict[str, Path]) -> int:
    start, say, options = Path.cwd(), Progress().say, vars(args)
    is_needless = arguments[0] == "doctor" and not args.config and not configs_in(start)
    opened = open_project(args.config, args.environment, say)
    with contextlib.nullcontext() if is_needless else opened as project:
        names = (name for name in ("base", "head", "good", "bad") if options.get(name))
        replaced = {name: project.commit(options[name]) for name in names} if project else {}
        commits, results = list(replaced.values()), None
        if project and arguments[0] == "bisect":
            commits += project.git("rev-list", "--boundary", "...".join(commits)).split()
            commits, results = [c.lstrip("-") for c in commits], str(project.results_dir.resolve())
        if args.config:
            replaced["config"] = os.path.relpath(args.config.name, start)
        sizes = {stream: os.get_terminal_size(stream) for stream in (1, 2) if os.isatty(stream)}
        request = Request(
            project=short_hash(Path.cwd()),
            arguments=arguments,
            folder=str(start),
            replaced=replaced,
            files={name: str(path) for name, path in files.items()},
            results=results,
            terminals={stream: (size.lines, size.columns) for stream, size in sizes.items()},
            encoding=sys.stdout.encoding,
        )
        with connected(args.via) as link:
            return Call(link, request, project, commits).run(options.get("watch", False), say)


def _without_verdict(args: argparse.Namespace, command: str, why: str) -> dict[str, str]:
    """Returns what the command itself writes into its files after an error."""
    if command == "gate":
        outcome = Outcome(args.base, args.head, error=why)
        return {"json": json_report.as_json(outcome), "markdown": report.as_markdown(outcome)}
    if command == "bisect":
        return {"json": bisection_report.as_json(Bisection(args.good, args.bad, error=why))}
    return {}
