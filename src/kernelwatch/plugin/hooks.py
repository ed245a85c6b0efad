"""Every replacement that the plugin makes in asv, in one place."""

import contextlib
import errno
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from asv import util
from asv.benchmarks import Benchmarks
from asv.commands import Command, compare, continuous, find, make_argparser, run
from asv.commands.preview import Preview
from asv.commands.publish import Publish
from asv.console import log
from asv.machine import Machine, iter_machine_files
from asv.repo import get_repo
from asv.results import Results

from kernelwatch.errors import UsageError, drop_output
from kernelwatch.measure.locks import gpu_turn, results_turn
from kernelwatch.model.units import format_value
from kernelwatch.plugin import context, discovery, machine, results
from kernelwatch.plugin.commands import preview, publish
from kernelwatch.plugin.commands.run import run_benchmarks
from kernelwatch.plugin.project.branches import known_branches, known_name
from kernelwatch.plugin.project.environment import CallerEnvironment

Original = Callable[..., Any]

_CASES_FAILED = 2
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@functools.cache
def install() -> None:
    util.write_json = results.write_json
    util.long_path_open = results.open_file
    util.human_value = functools.partial(_human_value, util.human_value)
    for command in (run, find):
        command.run_benchmarks = run_benchmarks
        command.Results = results.MergingResults
    # What `--skip-existing` and the range NEW count as done.
    run.iter_results_for_machine_and_hash = results.finished_results_of
    run.get_existing_hashes = results.finished_commits
    compare.Compare.print_table = staticmethod(_print_table)
    _wrap(Results, "load", results.load)
    _wrap(Machine, "load", _load_machine)
    _wrap(Benchmarks, "_disc_benchmarks", _discover)
    _wrap(run.Run, "run", _run)
    _wrap(find.Find, "run", _find)
    _wrap(continuous.Continuous, "run", _continuous)
    _wrap(compare.Compare, "run", _compare)
    _wrap(Publish, "run", publish.publish)
    _wrap(Preview, "run", preview.preview)
    for command in util.iter_subclasses(Command):
        if "run_from_conf_args" in vars(command):
            _wrap(command, "run_from_conf_args", _start_command)


def _wrap(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    """Replaces a class method by `wrapper(original, ...)`."""
    original = vars(owner)[name].__func__

    def replacement(cls: type, *arguments: Any, **keywords: Any) -> Any:
        return wrapper(functools.partial(original, cls), *arguments, **keywords)

    setattr(owner, name, classmethod(replacement))


@contextlib.contextmanager
def _as_user_errors() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise util.UserError(str(error)) from error
    except BrokenPipeError:
        drop_output()
        raise SystemExit(1) from None
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        advice = "The cases that finished are saved: make room, then run this again"
        raise util.UserError(f"Cannot write: {error.strerror}. {advice}.") from error
    except KeyboardInterrupt:
        raise util.UserError("Interrupted. The cases that finished are saved.") from None


def _start_command(original: Original, conf: Any, args: Any, **keywords: Any) -> Any:
    with _as_user_errors():
        context.begin(conf).factor_is_explicit = hasattr(args, "factor") and _factor_was_typed()
        return original(conf, args, **keywords)


def _factor_was_typed() -> bool:
    # asv has parsed the command line before it loads plugins, and filled in its default.
    parser, subparsers = make_argparser()
    for command in (compare.Compare, continuous.Continuous):
        subparsers.choices[command.__name__.lower()].set_defaults(factor=None)
    return parser.parse_args().factor is not None


def _load_machine(original: Original, **keywords: Any) -> Any:
    if "force_interactive" in keywords:
        # `asv machine`, which only edits ~/.asv-machine.json.
        return original(**keywords)
    return machine.load_machine(context.current(), keywords.get("machine_name"))


def _discover(
    original: Original, conf: Any, repo: Any, environments: Any, commits: Any, check: bool
) -> Any:
    if check:
        return original(conf, repo, environments, commits, check)
    return discovery.discover(context.current(), repo, environments, commits)


def _run(original: Original, conf: Any, **keywords: Any) -> Any:
    if conf.environment_type == CallerEnvironment.tool_name:
        # Only the process that installs a commit knows it, and a copy gains nothing from a pool.
        keywords["parallel"] = 1
    if not any("existing" in spec or spec == ":same" for spec in keywords.get("env_spec") or ()):
        conf.branches = known_branches(conf)
        if keywords.get("range_spec") is None:
            # So that `asv compare main HEAD` has both sides, while only `branches` are published.
            conf.branches.append("HEAD")
    with _taking_turns(conf):
        exit_code = original(conf, **keywords)
    if exit_code == _CASES_FAILED and "_returns" in keywords:
        # `asv continuous` would stop here, without the table that says which cases they are.
        context.current().cases_failed = True
        return None
    return exit_code


def _find(original: Original, conf: Any, *arguments: Any, **keywords: Any) -> Any:
    with _taking_turns(conf):
        return original(conf, *arguments, **keywords)


@contextlib.contextmanager
def _taking_turns(conf: Any) -> Iterator[None]:
    with (
        results_turn(Path(conf.results_dir), _say_now),
        gpu_turn(context.current().system().gpu_uuid, _say_now),
    ):
        yield


def _say_now(message: str) -> None:
    log.warning(message)
    log.flush()


def _continuous(original: Original, **keywords: Any) -> Any:
    repo = get_repo(keywords["conf"])
    for side in ("base", "branch"):
        keywords[side] = keywords[side] and (known_name(repo, keywords[side]) or keywords[side])
    exit_code = original(**keywords)
    return _CASES_FAILED if context.current().cases_failed else exit_code


def _compare(original: Original, conf: Any, **keywords: Any) -> Any:
    machines = {Path(path).parent.name for path in iter_machine_files(conf.results_dir)}
    if keywords["machine"] is None and len(machines) > 1:
        this_one = machine.machine_name(context.current())
        keywords["machine"] = this_one if this_one in machines else None
    repo = get_repo(conf)
    for side in ("hash_1", "hash_2"):
        keywords[side] = known_name(repo, keywords[side]) or keywords[side]
    return original(conf, **keywords)


def _print_table(*arguments: Any, **keywords: Any) -> tuple[bool, bool]:
    # Imported late: scipy would slow the start of every other asv command.
    from kernelwatch.plugin.commands.compare import print_table

    return print_table(*arguments, **keywords)


def _human_value(original: Original, value: Any, unit: str, err: float | None = None) -> Any:
    if isinstance(value, float) and unit not in ("seconds", "bytes"):
        return format_value(value, unit, err)
    return original(value, unit, err=err)
