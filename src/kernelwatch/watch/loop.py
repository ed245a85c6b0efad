"""Judges one save after another. Only the host is kept: each save gets a project of its own."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from kernelwatch.compare.pair import Comparison
from kernelwatch.errors import UsageError
from kernelwatch.gate import report
from kernelwatch.gate.outcome import Outcome
from kernelwatch.host.host import Cancelled, Host
from kernelwatch.model.units import listed
from kernelwatch.project.config import check_file
from kernelwatch.project.project import Project, open_project
from kernelwatch.report.progress import Progress
from kernelwatch.report.terminal import show
from kernelwatch.watch.saves import Saves
from kernelwatch.watch.standings import Standings, estimate

Prepare = Callable[[Project], None]


class _Estimates(Progress):
    """In a log, the estimates take the place of the rounds' titles."""

    _DECIMALS = 1
    _latest: str | None = None

    def expect(self, measurements: int, stage: str) -> None:
        if sys.stderr.isatty():
            super().expect(measurements, stage)

    def estimate(self, rounds: int, comparisons: Callable[[], Sequence[Comparison]]) -> None:
        # It takes about twice the rounds to firm up visibly.
        if rounds.bit_count() == 1 and (text := estimate(comparisons())) and text != self._latest:
            self._latest = text
            self.say(text)


@dataclass
class Watch:
    _base: str
    _judge: Callable[[Progress, Prepare], Outcome]  # one gate, which first prepares its project
    _write: Callable[[Outcome, dict[str, object]], None]
    _reports: Sequence[Path]
    _verbose: bool
    _standings: Standings = field(default_factory=Standings)
    _save: int = 1

    def run(self, config: Path | None, environment: str | None) -> NoReturn:
        while True:
            # The fork servers and the watched files follow from the configuration.
            with open_project(config, environment, Progress().say) as project:
                self._until_reconfigured(project)

    def _until_reconfigured(self, project: Project) -> None:
        saves, settings = Saves(project, self._reports), project.config_path.read_bytes()
        while True:
            # At once, or the last save's verdict would be taken for this one's.
            self._publish(Outcome(self._base, None, error="still measuring"), is_final=False)
            names = saves.take()
            if _is_edited(project.config_path, settings):
                return
            show(f"\nSave {self._save}: {listed(names) or 'the working tree'}")
            if outcome := self._attempt(project.host, saves):
                self._conclude(outcome)
                saves.wait()
            else:
                show("Replaced by a new save")
            self._save += 1

    def _attempt(self, host: Host, saves: Saves) -> Outcome | None:
        def prepare(project: Project) -> None:
            project.host, project.installer.left_out = host, saves.left_out

        host.start_over()
        try:
            with _until_a_save(host, saves), _Estimates() as progress:
                outcome = self._judge(progress, prepare)
        except Cancelled:
            return None
        except OSError as error:
            # Such as a file that went away while the tree was being copied.
            outcome = Outcome(self._base, None, error=str(error))
        return outcome if outcome.interrupted or not saves.has_new(relists=True) else None

    def _conclude(self, outcome: Outcome) -> None:
        self._publish(outcome, is_final=True)
        show(report.as_text(outcome, self._verbose))
        if outcome.interrupted:
            raise KeyboardInterrupt
        self._standings.add(self._save, outcome)
        if standings := self._standings.as_text(outcome, self._verbose):
            show(f"\n{standings}")
        show("\nWaiting for a save. Ctrl-C ends the watch.", sys.stderr)

    def _publish(self, outcome: Outcome, is_final: bool) -> None:
        self._write(outcome, {"save": self._save, "measuring": not is_final})


@contextlib.contextmanager
def _until_a_save(host: Host, saves: Saves) -> Iterator[None]:
    is_over = threading.Event()

    def guard() -> None:
        # It cancels again and again, since a worker may have been starting just then.
        while not is_over.wait(saves.pause):
            with contextlib.suppress(UsageError, OSError):
                if saves.has_new():
                    host.cancel()

    (thread := threading.Thread(target=guard, daemon=True)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def _is_edited(config: Path, before: bytes) -> bool:
    """A broken file is left for the gate to report."""
    try:
        return config.read_bytes() != before and bool(check_file(config))
    except (UsageError, OSError):
        return False
