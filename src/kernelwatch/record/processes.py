"""Runs the program with the watcher in each of its processes, and replays the cases in others."""

import json
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelwatch.errors import UsageError
from kernelwatch.model.record import Launch
from kernelwatch.model.recording import FOLDER_VARIABLE, RecordedCase, Recording
from kernelwatch.model.units import listed

_REPLAY = "kernelwatch.worker.recording.replay"
_START = "import kernelwatch.worker.recording\n\nkernelwatch.worker.recording.start()\n"


def run_program(
    arguments: Sequence[str], packages: Sequence[str], functions: Sequence[str], folder: Path
) -> Recording:
    (folder / "sitecustomize.py").write_text(_START)
    (folder / "request.json").write_text(json.dumps([packages, functions]))
    environ = _with_path([str(folder)]) | {FOLDER_VARIABLE: str(folder)}
    if code := subprocess.call([sys.executable, *arguments], env=environ):
        raise UsageError(f"the program ended with code {code}, so nothing was written")
    found = Recording()
    for file in sorted(folder.glob("*.pickle")):
        found.add(pickle.loads(file.read_bytes()))
    return found


def replay(
    file: Path, cases: Sequence[RecordedCase], packages: Sequence[str], roots: Sequence[str]
) -> Iterator[tuple[RecordedCase, str | None]]:
    """Yields each case with what is wrong with it, if anything is."""
    answers = file.with_name("answers.jsonl")
    while cases:
        answers.write_text("")
        command = [sys.executable, "-m", _REPLAY, str(file), str(answers)]
        names = [",".join(packages), *(case.name for case in cases)]
        environ = _with_path(roots)
        done = subprocess.run([*command, *names], env=environ, capture_output=True, check=False)
        found = list(map(json.loads, answers.read_text().splitlines()))
        if done.returncode and len(found) < len(cases):
            last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            found.append(f"its process ended with code {done.returncode}. {last}".strip())
        for case, answer in zip(cases, found or ["its process ended"], strict=False):
            has_failed = isinstance(answer, str)
            yield case, f"its replay failed: {answer}" if has_failed else mismatch(case, answer)
        cases = cases[len(found) or 1 :]


def mismatch(case: RecordedCase, replays: Sequence[Sequence[str]]) -> str | None:
    """A first call may have one-off work, in the run as in the replay."""
    seen = [cost.kernels for cost in case.costs if cost.is_known]
    if any(set(each) in seen for each in replays):
        return None
    run, again = seen[-1], set(replays[-1])
    lacks, adds = (
        listed(Launch(k).short_name for k in sorted(s)) for s in (run - again, again - run)
    )
    return f"its replay launches other kernels (lacks {lacks or 'none'}; adds {adds or 'none'})"


def _with_path(folders: Sequence[str]) -> dict[str, str]:
    path = filter(None, [*folders, os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(path)}
