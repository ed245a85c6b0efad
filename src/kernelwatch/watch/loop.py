"""Judges one save after another. Only the host is kept: each save gets a project of its own."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from kernelwatch.compare.pair import Comparison
from kernelwatch.errors import UsageError
from kernelwatch.gate import report
from kernelwatch.gate.outcome import Outcome
from kernelwatch.model.units import listed
from kernelwatch.project.config import check_file
from kernelwatch.project.project import Project, open_project
from kernelwatch.report.progress import Progress
from kernelwatch.report.terminal import show
from kernelwatch.watch.saves import Saves
from kernelwatch.watch.standings import Standings, estimate
from kernelwatch.watch.warm_host import Replaced, WarmHost

Prepare = Callable[[Project], None]
Judge = Callable[[Progress, Prepare], Outcome]  # one gate, which first prepares its project
Write = Callable[[Outcome, dict[str, Any]], None]


class _Estimates(Progress):
    """In a log, the estimates take the place of the rounds' titles."""

    _DECIMALS = 1
    _latest: str | None = None

    def expect(self, measurements: int, stage: str) -> None:
        if sys.stderr.isatty():
            super().expect(measurements, stage)

    def estimate(self, comparisons: Callable[[], Sequence[Comparison]]) -> None:
        if (text := estimate(comparisons())) and text != self._latest:
            self._latest = text
            self.say(text)


class Watch:
    def __init__(
        self, base: str, judge: Judge, write: Write, reports: Sequence[Path], verbose: bool
    ) -> None:
        self._base, self._judge, self._write = base, judge, write
        self._reports, self._verbose = reports, verbose
        self._standings, self._save, self._is_measuring = Standings(), 0, False

    def run(self, config: Path | None, environment: str | None) -> NoReturn:
        """Goes on until an interrupt."""
        try:
            while True:
                # The fork servers and the watched files follow from the configuration.
                with open_project(config, environment, Progress().say) as project:
                    self._while_configured(project)
        except KeyboardInterrupt:
            if self._is_measuring:
                self._publish(Outcome(self._base, None, interrupted=True))
            raise

    def _while_configured(self, project: Project) -> None:
        host, saves = WarmHost(project.host), Saves(project, self._reports)
        settings = project.config_path.read_bytes()

        def prepare(own: Project) -> None:
            own.host, own.installer.left_out = host, tuple(saves.left_out)

        while True:
            if not self._is_measuring:
                self._save += 1
            # At once, or the last save's verdict would be taken for this one's.
            self._publish(None)
            names = saves.take()
            if _is_edited(project.config_path, settings):
                return
            show(f"\nSave {self._save}: {listed(names) or 'the working tree'}")
            outcome = self._attempt(host, saves, prepare)
            if outcome and outcome.interrupted:
                raise KeyboardInterrupt
            if outcome is None or saves.has_new(relists=True):
                show("Replaced by a new save")
                self._save += 1
            else:
                self._conclude(outcome)
                saves.wait()

    def _attempt(self, host: WarmHost, saves: Saves, prepare: Prepare) -> Outcome | None:
        host.forget_builds()
        try:
            with _until_a_save(host, saves), _Estimates() as progress:
                outcome = self._judge(progress, prepare)
        except Replaced:
            return None
        except OSError as error:
            # Such as a file that went away while the tree was being copied.
            outcome = Outcome(self._base, None, error=str(error))
        return outcome if outcome.interrupted or not host.is_replaced else None

    def _conclude(self, outcome: Outcome) -> None:
        self._standings.add(self._save, outcome)
        self._publish(outcome)
        show(report.as_text(outcome, self._verbose))
        if standings := self._standings.as_text(outcome, self._verbose):
            show(f"\n{standings}")
        show("\nWaiting for a save. Ctrl-C ends the watch.", sys.stderr)

    def _publish(self, outcome: Outcome | None) -> None:
        """Without an outcome, the reports say that there is no verdict yet."""
        self._is_measuring = outcome is None
        outcome = outcome or Outcome(self._base, None, error=f"measuring save {self._save}")
        state = {"save": self._save, "measuring": self._is_measuring}
        self._write(outcome, {"watch": state | {"standings": self._standings.as_json(outcome)}})


@contextlib.contextmanager
def _until_a_save(host: WarmHost, saves: Saves) -> Iterator[None]:
    is_over = threading.Event()

    def guard() -> None:
        # It goes on killing, since a worker may have been starting just then.
        while not is_over.wait(saves.pause):
            with contextlib.suppress(UsageError, OSError):
                if host.is_replaced or saves.has_new():
                    host.kill_workers()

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
