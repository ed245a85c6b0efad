"""Run a Python program once, and write its calls into the measured packages as benchmarks.

Exit 0: the file was written. 2: it was not.
"""

import argparse
import tempfile
from pathlib import Path

from kernelwatch.config.file import configs_in, read_config
from kernelwatch.errors import UsageError, writing
from kernelwatch.model.recording import Recording
from kernelwatch.project.config import check_file
from kernelwatch.record.choice import Choice
from kernelwatch.record.processes import replay, run_program
from kernelwatch.record.source import earlier_methods, file_of
from kernelwatch.report.terminal import show
from kernelwatch.store.files import write_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--output", metavar="FILE", type=Path, required=True, help="the benchmark file to write")
    about = "record only the calls of this function, class or operator"
    add("--function", metavar="NAME", action="append", default=[], help=about)
    add("--config", metavar="FILE", type=Path, help="default: asv.conf.json")
    add("arguments", metavar="PYTHON_ARGUMENTS", nargs="+", help="what to run, after --")


def run(args: argparse.Namespace) -> int:
    output: Path = args.output
    if not (args.config or configs_in(Path())):
        raise UsageError(
            "there is no asv.conf.json here to name the packages: run `kernelwatch init`"
        )
    packages = check_file(args.config)[0].packages
    config = args.config or configs_in(Path())[0]
    suite = config.parent / read_config(config)[1].get("benchmark_dir", "benchmarks")
    has_folder = output.parent.is_dir() or output.parent.resolve() == suite.resolve()
    if output.suffix != ".py" or not output.stem.isidentifier() or not has_folder:
        raise UsageError(f"--output must be a Python module in a folder that exists, not {output}")
    earlier = earlier_methods(output)
    with tempfile.TemporaryDirectory() as folder:
        recording = run_program(args.arguments, packages, args.function, Path(folder))
        _require_calls(recording, packages, args.function)
        choice, tried, draft = Choice(recording), set[str](), Path(folder, "draft.py")
        while untried := [case for case in choice.cases if case.name not in tried]:
            draft.write_text(file_of(untried, earlier), encoding="utf-8")
            for case, fault in replay(draft, untried, packages, recording.roots):
                tried.add(case.name)
                choice.faults |= {case.name: fault} if fault else {}
    show("\n".join(choice.report()))
    if not choice.cases:
        raise UsageError("no call could be rebuilt, so nothing was written")
    # It may have been edited while the program ran.
    earlier_methods(output)
    with writing(output):
        if not output.parent.is_dir():
            write_atomically(output.with_name("__init__.py"), "")
        write_atomically(output, file_of(choice.cases, earlier).encode())
    if gone := sorted(earlier.keys() - {case.name for case in choice.cases}):
        show(f"No longer in the file, so the gate will miss them: {', '.join(gone)}.")
    show(f"Wrote {output}.")
    if not (output.resolve().is_relative_to(suite.resolve()) and (suite / "__init__.py").exists()):
        show(f"It is measured only once it lies in {suite}, beside an __init__.py.")
    return 0


def _require_calls(recording: Recording, packages: list[str], functions: list[str]) -> None:
    if recording.was_cut_short:
        raise UsageError(
            "some calls were lost: a process of the program was killed, ended without Python's "
            "exit handlers, or started a profiler"
        )
    seen = [case.function for case in recording.cases.values()]
    seen += [function for function, _ in recording.refusals]
    if not seen and not functions:
        raise UsageError(f"the program gave no tensor to a function of {', '.join(packages)}")
    for name in functions:
        if not any(f".{each}".endswith(f".{name}") for each in seen):
            raise UsageError(f"the program made no outermost call of {name} with a tensor")
