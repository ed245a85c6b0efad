"""Every replacement that the plugin makes in asv, in one place. They last for one command."""

import contextlib
import functools
import inspect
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
from asv.results import Results

from kernelwatch.errors import UsageError, drop_output, no_room_as_usage_error
from kernelwatch.host.locks import results_turn
from kernelwatch.model.build import Environment
from kernelwatch.model.patterns import as_expression
from kernelwatch.model.scripts import is_stand_in
from kernelwatch.model.units import format_value
from kernelwatch.plugin import patching
from kernelwatch.plugin.commands import preview, publish
from kernelwatch.plugin.commands.run import BenchmarkLoop
from kernelwatch.plugin.patching import replaced
from kernelwatch.project.caller_environment import CallerEnvironment
from kernelwatch.project.discovery import discover
from kernelwatch.project.project import Project
from kernelwatch.project.result_files import ResultsInMemory, write_json
from kernelwatch.report.terminal import printable_lines, tolerate_encoding

Original = Callable[..., Any]

_CASES_FAILED = 2


@functools.cache
def install() -> None:
    tolerate_encoding()
    log._message = functools.partial(_log_message, log._message)
    for command in util.iter_subclasses(Command):
        if "run_from_conf_args" in vars(command):
            command.run_from_conf_args = _wrapped(command.run_from_conf_args, _start_command)


def _start_command(original: Original, conf: Any, args: Any, **keywords: Any) -> Any:
    with _as_user_errors(), Project(conf, _say_now) as project:
        by_factor = hasattr(args, "factor") and _factor_was_typed()
        with replaced(_Hooks(project, by_factor).replacements()):
            return original(conf, args, **keywords)


class _Hooks:
    def __init__(self, project: Project, by_factor: bool) -> None:
        self._project, self._by_factor = project, by_factor
        self._loop = BenchmarkLoop(project)

    def replacements(self) -> Iterator[tuple[Any, str, Any]]:
        yield util, "write_json", write_json
        yield util, "long_path_open", patching.open_file
        for command in (run, find):
            yield command, "run_benchmarks", self._loop.run_benchmarks
            yield command, "Results", ResultsInMemory
        yield Results, "save", patching.keeping_notes(Results.save)
        yield run, "skip_benchmarks", self._loop.skip_benchmarks
        # What `--skip-existing` and the range NEW count as done.
        yield run, "iter_results_for_machine_and_hash", patching.finished_results_of
        yield run, "get_existing_hashes", patching.finished_commits
        wrappers: list[tuple[Any, str, Original]] = [
            (util, "human_value", _human_value),
            (util, "load_json", patching.load),
            (util, "check_output", patching.check_output),
            (Results, "load", patching.load),
            (Machine, "load", self._load_machine),
            (Benchmarks, "_disc_benchmarks", self._discover),
            (run.Run, "run", self._run),
            (find.Find, "run", self._find),
            (continuous.Continuous, "run", self._continuous),
            (compare.Compare, "run", self._compare),
            (compare.Compare, "print_table", self._print_table),
            (Publish, "run", functools.partial(publish.publish, self._project)),
            (Preview, "run", preview.preview),
        ]
        for owner, name, wrapper in wrappers:
            yield owner, name, _wrapped(getattr(owner, name), wrapper)

    def _load_machine(self, original: Original, **keywords: Any) -> Any:
        if "force_interactive" in keywords:
            # `asv machine`, which only edits ~/.asv-machine.json.
            return original(**keywords)
        return self._project.machine(keywords.get("machine_name"))

    def _discover(
        self, original: Original, conf: Any, repo: Any, envs: Any, commits: Any, check: bool
    ) -> Any:
        if not envs:
            raise UsageError("No available environments")
        log.info("Discovering benchmarks")
        for env in envs:
            env.create()
        if (
            isinstance(envs[0], CallerEnvironment)
            and self._project.git.ask("rev-parse", "HEAD") in commits
            and self._project.installer.has_uncommitted_edits()
        ):
            log.warning("Uncommitted changes to the measured packages are not measured")
        environments = list(map(self._project.installer.environment, envs))
        found = discover(self._project, environments, commits)
        if check and (broken := [str(each.script) for each in found if is_stand_in(each)]):
            raise UsageError(f"These scripts fail, or run no plot: {', '.join(broken)}")
        if check and any(not (each.script or each.derived_from) for each in found):
            original(conf, repo, envs, commits, check)
        return [each.entry for each in found]

    def _run(self, original: Original, conf: Any, **keywords: Any) -> Any:
        if conf.environment_type == CallerEnvironment.tool_name:
            # Only the process that installs a commit knows it, and copying needs no pool.
            keywords["parallel"] = 1
        if not any(
            "existing" in spec or spec == ":same" for spec in keywords.get("env_spec") or ()
        ):
            conf.branches = self._project.branches()
            if keywords.get("range_spec") is None:
                # So that `asv compare main HEAD` has both sides. Only `branches` are published.
                conf.branches.append("HEAD")
        keywords["bench"] = [as_expression(text, "--bench") for text in keywords.get("bench") or ()]
        with self._measuring(saves=not keywords.get("dry_run")):
            found = keywords.get("_returns", {})
            exit_code = original(conf, **keywords | {"_returns": found})
            is_backlog = found and keywords.get("range_spec") == "NEW" and not keywords["dry_run"]
            if is_backlog and (commits := self._loop.without_overlap(found)):
                log.info("Measuring earlier commits with the present versions of the benchmarks")
                original(conf, **keywords | {"range_spec": commits, "skip_existing_commits": False})
        if not exit_code and self._loop.statuses == {"skipped"} and "_returns" not in keywords:
            return _CASES_FAILED
        # `asv continuous` would stop here, without the table that says which cases they are.
        return None if exit_code == _CASES_FAILED and "_returns" in keywords else exit_code

    def _find(
        self, original: Original, conf: Any, commits: str, bench: str, **keywords: Any
    ) -> Any:
        with self._measuring(saves=not keywords.get("skip_save")):
            return original(conf, commits, as_expression(bench, "--bench"), **keywords)

    @contextlib.contextmanager
    def _measuring(self, saves: bool) -> Iterator[None]:
        unsaved = [(owner, "save", lambda *_: None) for owner in (Machine, Benchmarks)]
        with (
            results_turn(self._project.results_dir, _say_now) if saves else replaced(unsaved),
            self._project.host.turn(Environment()),
        ):
            yield
        for trouble in self._loop.troubles:
            log.error(trouble)

    def _continuous(self, original: Original, **keywords: Any) -> Any:
        for side in ("base", "branch"):
            keywords[side] = keywords[side] and self._known(keywords[side])
        exit_code = original(**keywords)
        return _CASES_FAILED if self._loop.troubles else exit_code

    def _compare(self, original: Original, conf: Any, **keywords: Any) -> Any:
        machines = {Path(path).parent.name for path in iter_machine_files(conf.results_dir)}
        if keywords["machine"] is None and len(machines) > 1:
            this_one = self._project.settings.machine or self._project.machine().machine
            keywords["machine"] = this_one if this_one in machines else None
        for side in ("hash_1", "hash_2"):
            keywords[side] = self._known(keywords[side])
        return original(conf, **keywords)

    def _print_table(self, _: Original, *arguments: Any, **keywords: Any) -> tuple[bool, bool]:
        # Imported late: scipy would slow the start of every other asv command.
        from kernelwatch.plugin.commands.compare import print_table

        project = self._project
        return print_table(project.settings, project.git, self._by_factor, *arguments, **keywords)

    def _known(self, name: str) -> str:
        return self._project.known_name(name) or name


def _wrapped(original: Original, wrapper: Original) -> Any:
    """Makes `wrapper(original, ...)` fit in the place of a function or a class method."""
    if not inspect.ismethod(original):
        return functools.partial(wrapper, original)

    def replacement(cls: type, *arguments: Any, **keywords: Any) -> Any:
        return wrapper(functools.partial(original.__func__, cls), *arguments, **keywords)

    return classmethod(replacement)


@contextlib.contextmanager
def _as_user_errors() -> Iterator[None]:
    try:
        with no_room_as_usage_error():
            yield
    except (UsageError, util.ProcessError) as error:
        raise util.UserError(str(error)) from error
    except BrokenPipeError:
        drop_output()
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise util.UserError("Interrupted. The cases that finished are saved.") from None


def _factor_was_typed() -> bool:
    # asv has parsed the command line before it loads plugins, and filled in its default.
    parser, subparsers = make_argparser()
    for command in (compare.Compare, continuous.Continuous):
        subparsers.choices[command.__name__.lower()].set_defaults(factor=None)
    return parser.parse_args().factor is not None


def _log_message(original: Original, level: Any, text: str, *rest: Any, **options: Any) -> None:
    """asv's log also carries what builds and benchmarks print."""
    original(level, printable_lines(text), *rest, **options)


def _say_now(message: str) -> None:
    log.warning(message)
    log.flush()


def _human_value(original: Original, value: Any, unit: str, err: float | None = None) -> Any:
    if isinstance(value, float) and unit not in ("seconds", "bytes"):
        return format_value(value, unit, err)
    return original(value, unit, err=err)
