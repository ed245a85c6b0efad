"""The `kernelwatch` command."""

import argparse
import importlib
import json
import sys
import traceback
from collections.abc import Sequence

from kernelwatch.errors import UsageError, drop_output
from kernelwatch.model.release import release
from kernelwatch.report.terminal import show, tolerate_encoding

_COMMANDS = {
    "init": "set this git repository up: find its benchmarks, write settings and workflows",
    "record": "run a Python program once, and write its calls of the kernels as benchmarks",
    "gate": "measure two commits in alternation and say whether the second got worse",
    "explain": "show what changed in one case's kernels: times, resources and machine code",
    "changes": "list the commits at which results changed",
    "bisect": "find the commit between two at which a case got worse",
    "triage": "mark a regression as accepted or as noise, or open it again",
    "alert": "keep one GitHub issue for each commit with a confirmed regression",
    "doctor": "say whether this machine can measure, and how to fix what is wrong",
    "catch-up": "measure the commits that have no result yet, newest first",
    "results": "fetch results from, or store them on, the results branch",
    "comment": "post the gate's report on a pull request, or update it",
    "export": "write results as CSV",
}
_REMOTE_COMMANDS = "gate", "explain", "bisect", "doctor"
_NO_VERDICT, _INTERRUPTED = 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    tolerate_encoding()
    try:
        return _run(sys.argv[1:] if argv is None else list(argv))
    except UsageError as error:
        show(f"kernelwatch: {error}", sys.stderr)
    except BrokenPipeError:
        drop_output()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception:
        # Python's own exit code, 1, would read as a regression.
        show(traceback.format_exc(), sys.stderr)
    return _NO_VERDICT


def _run(arguments: list[str]) -> int:
    if arguments == ["--serve"]:
        return int(importlib.import_module("kernelwatch.remote.server").serve())
    about = "Say whether a change made GPU kernels slower or wrong. Each command has its --help."
    parser = argparse.ArgumentParser(prog="kernelwatch", description=about)
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        # Only the chosen command pays for its imports.
        if arguments[:1] == [name]:
            module = importlib.import_module(f"kernelwatch.commands.{name.replace('-', '_')}")
            command.description = module.__doc__
            command.formatter_class = argparse.RawDescriptionHelpFormatter
            module.add_arguments(command)
            command.set_defaults(run=module.run, via=None, via_arrived=None)
        if name in _REMOTE_COMMANDS:
            about = 'run it where COMMAND runs programs, such as "ssh gpu1"'
            command.add_argument("--via", metavar="COMMAND", help=about)
            command.add_argument("--via-arrived", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args(arguments)
    if args.via_arrived is not None:
        # This is the other side, where commits and files have other names.
        for option, value in args.via_arrived.items():
            setattr(args, option, type(getattr(args, option))(value))
    elif args.via is not None:
        return int(importlib.import_module("kernelwatch.commands.via").forward(args, arguments))
    return int(args.run(args))


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        show(f"kernelwatch {release()}")
        parser.exit()
