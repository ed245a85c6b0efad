"""Hosts that start no process, for tests of what is decided."""

import contextlib
import importlib
import io
import os
import platform
import sys
import tempfile
import time
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

from kernelwatch.host.caches import cache_root
from kernelwatch.host.placing import Snapshot
from kernelwatch.model.record import System
from kernelwatch.model.sample import Failure, NoAnswer
from kernelwatch.model.tasks import Describe, Result
from kernelwatch.worker import cuda_driver, loop
from kernelwatch.worker.libraries import file_of, installed
from kernelwatch.worker.messages import Call, WorkerSpec
from kernelwatch.worker.pinning import pin
from kernelwatch.worker.system import _cpu_model

GPU = System("fake", "Fake GPU", "GPU-fake")
_LIBRARIES = SimpleNamespace(versions=lambda: {"python": platform.python_version()})

_STATE = SimpleNamespace(has_changed=bool)


class FakeHost(contextlib.AbstractContextManager):
    """`answer(build, task)` stands in for the workers.

    `processes` has an entry for each worker that would have been started: its build and its tasks.
    """

    lane_count = 1

    def __init__(self, answer=None, system=None):
        self.processes = []
        self._answer, self._system = answer, system or System("fake")

    def __exit__(self, *exception):
        pass

    def run(self, build, tasks):
        asked = None
        for task in tasks:
            if asked is None:
                self.processes.append((build, asked := []))
            asked.append(task)
            result = Result(build.tree.failure) if build.tree.failure else self._do(build, asked)
            if isinstance(result.answer, Failure):
                asked = None
            yield result

    def run_together(self, jobs):
        for index, job in enumerate(jobs):
            yield from ((index, result) for result in self.run(*job))

    def lanes(self, environment):
        return self.lane_count

    def system(self, environment):
        return self._system

    def turn(self, environment):
        return contextlib.nullcontext()

    def require_idle_gpu(self, environment):
        pass

    def _do(self, build, asked):
        return Result(self._answer(build, asked[-1]))


class InProcessHost(FakeHost):
    """Runs the real worker's code on real benchmark classes, in this process and without a GPU."""

    def __init__(self, settings, warn):
        # As a real worker would name it, so that a test can use both.
        super().__init__(system=System(_cpu_model(), libraries=installed().versions))
        self._worker, self._snapshots = None, {}

    def _do(self, build, asked):
        task, started = asked[-1], time.time()
        if len(asked) == 1:
            key = build.suite.folder, build.suite.root and build.tree.identity
            snapshot = self._snapshots[key] = self._snapshots.get(key) or Snapshot(build)
            self._worker = _Process(snapshot.placed(build, cache_root()))
        if isinstance(task, Describe):
            found, output = self._worker.ask(Call("describe"))
            if isinstance(found, NoAnswer):
                found.reason += f"\n{output}"
            return Result(found)
        benchmark = task.case.benchmark
        assert not (benchmark.script or benchmark.setup_cache_key or benchmark.world_size)
        reply, output = self._worker.ask(task)
        return replace(
            reply.result, output=output, started_at=started, seconds=time.time() - started
        )


class _Process:
    """Between its tasks, it keeps the modules of its build out of the way."""

    def __init__(self, build):
        self._spec, self._worker = WorkerSpec(build), None
        self._own = {*build.tree.pins, build.suite.folder.name}
        self._modules, self._finders = {}, []

    def ask(self, message):
        with contextlib.ExitStack() as stack:
            stack.callback(_set_environ, before := dict(os.environ))
            _set_environ(before | self._spec.environ)
            stack.enter_context(mock.patch.object(cuda_driver, "_loaded", lambda: None))
            stack.enter_context(mock.patch.object(loop, "LoadedLibraries", lambda _: _LIBRARIES))
            # Each would go on watching for as long as the tests run.
            stack.enter_context(mock.patch.object(loop, "ProcessState", lambda _: _STATE))
            # It would forbid the interpreter to the kernels' tests too.
            stack.enter_context(mock.patch.object(loop, "_forbid_triton_interpreter", bool))
            stack.enter_context(
                contextlib.chdir(stack.enter_context(tempfile.TemporaryDirectory()))
            )
            stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
            printed = stack.enter_context(contextlib.redirect_stderr(sys.stdout))
            # Other tests import this project's own `benchmarks`.
            tops = tuple(f"{name}." for name in self._own & sys.modules.keys())
            namesakes = [name for name in sys.modules if tops and f"{name}.".startswith(tops)]
            stack.callback(sys.modules.update, {name: sys.modules.pop(name) for name in namesakes})
            stack.callback(self._leave, list(sys.meta_path), set(sys.modules))
            sys.modules.update(self._modules)
            sys.meta_path[:0] = self._finders
            if self._worker is None:
                importlib.invalidate_caches()
                pin(self._spec.build.tree, self._spec.build.suite.root)
                self._worker = loop._Worker(self._spec, loop._loader_for(self._spec))
            answer = self._worker.call if isinstance(message, Call) else self._worker.run
            return answer(message), printed.getvalue().strip()

    def _leave(self, finders, earlier):
        build = self._spec.build
        folders = tuple(str(each) for each in (build.tree.folder, build.suite.root) if each)
        names = [
            name
            for name in sys.modules.keys() - earlier
            if name.partition(".")[0] in self._own
            or (file_of(sys.modules[name]) or "").startswith(folders)
        ]
        self._modules = {name: sys.modules.pop(name) for name in names}
        self._finders = [each for each in sys.meta_path if each not in finders]
        sys.meta_path[:] = finders


def _set_environ(wanted):
    """Touches only the variables that differ, where `mock.patch.dict` sets them all anew."""
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted.items() - os.environ.items())
