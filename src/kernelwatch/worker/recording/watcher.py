"""Finds the outermost calls into the packages, and the backward pass of each.

A call that cannot be rebuilt is named, and the calls within it count as outermost.
"""

import dis
import functools
import inspect
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch._C._autograd import _get_sequence_nr

from kernelwatch.model.recording import Cost, Recording, Refusal
from kernelwatch.worker.arrays import arrays_in
from kernelwatch.worker.import_hooks import wrap
from kernelwatch.worker.recording import targets
from kernelwatch.worker.recording.arguments import CONSTRUCTORS, FIRST_SETTINGS, Setup, settings_of
from kernelwatch.worker.recording.cases import Call, Cases
from kernelwatch.worker.recording.meter import Meter, is_capturing
from kernelwatch.worker.recording.targets import Target, is_within
from kernelwatch.worker.recording.tensors import Unfit

_RECOMPUTING, _TUNING = "torch.utils.checkpoint", "triton.runtime.autotuner"
_READERS = {
    ("torch.autograd.function", "Function.apply"): targets.of_autograd_function,
    ("torch._ops", "OpOverload.__call__"): targets.of_operator,
    ("torch._ops", "OpOverloadPacket.__call__"): targets.of_operator,
}
_COMPILED = "torch._dynamo.eval_frame", "compile_wrapper"
_LAUNCH = "triton.runtime.jit", "run"
_LIBRARIES = {_RECOMPUTING, _TUNING, *(module for module, _ in (*_READERS, _COMPILED, _LAUNCH))}
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_SLOW_TO_IMPORT = "torch", "transformers", "triton", "diffusers"


@dataclass
class _Span:
    frame: FrameType  # it ends when this does, at the latest
    cost: Cost | None = None
    hides_calls: bool = False
    on_return: Callable[[Any], None] | None = None
    refusal: Refusal | None = None
    has_meter: bool = False
    is_native: bool = False


class _Thread(threading.local):
    def __init__(self) -> None:
        self.spans: list[_Span] = []
        # The backward pass of a GPU would run on torch's own thread, out of sight.
        torch.autograd.set_multithreading_enabled(False)


class Watcher:
    def __init__(
        self, packages: list[str], functions: list[str], on_first_call: Callable[[], object]
    ) -> None:
        self._packages, self._functions = tuple(packages), tuple(f".{each}" for each in functions)
        self._announce, self._cases = functools.cache(on_first_call), Cases(self._packages)
        self._is_ours = functools.cache(lambda module: is_within(module, packages))
        self._thread, self._meter, self._lock = _Thread(), Meter(), threading.RLock()
        self._calls: list[Call] = []
        self._found = Recording()

    def start(self) -> None:
        if hasattr(frames := torch._C._dynamo.eval_frame, "set_code_exec_strategy"):
            # Or else torch.compile would take the watcher for part of the model.
            skip = frames._FrameExecStrategy(*[frames._FrameAction.SKIP] * 2)
            frames.set_code_exec_strategy(Watcher._on_event.__code__, skip)
        threading.setprofile(self._on_event)
        sys.setprofile(self._on_event)

    def stop(self) -> Recording:
        found = self._found
        found.was_cut_short = sys.getprofile() != self._on_event
        threading.setprofile(None)
        sys.setprofile(None)
        for call in self._calls:
            case = call.case()
            found.cases.setdefault(case.name, case).costs.append(call.cost)
        for module in filter(None, map(sys.modules.get, self._packages)):
            place = next(iter(getattr(module, "__path__", ())), module.__file__)
            found.roots.append(str(Path(str(place)).absolute().parent))
        return found

    def _on_event(self, frame: FrameType, event: str, result: Any) -> None:
        if event == "call":
            if (module := frame.f_globals.get("__name__")) in _LIBRARIES or self._is_ours(module):
                self._called(frame, str(module))
        elif event != "return":
            # Such a function has no frame, and `result` is the function itself.
            if self._is_ours(getattr(result, "__module__", None)):
                spans = self._thread.spans
                if event == "c_call":
                    self._name_a_kernel(frame, result, is_native=True)
                elif spans and spans[-1].is_native and spans[-1].frame is frame:
                    self._leave()
        else:
            while (spans := self._thread.spans) and spans[-1].frame is frame:
                if on_return := self._leave().on_return:
                    on_return(result)

    def _called(self, frame: FrameType, module: str) -> None:
        code, spans = frame.f_code, self._thread.spans
        if (module, code.co_name) in ((_RECOMPUTING, "recompute_fn"), (_TUNING, "_bench")):
            # Neither is the work of the call that it happens in.
            self._enter(_Span(frame, hides_calls=module == _TUNING))
        elif (spans and spans[-1].hides_calls) or code.co_flags & _RESUMABLE:
            return
        elif (module, code.co_name) == _COMPILED:
            self._enter(span := _Span(frame))
            self._refuse(span, "torch.compile", Unfit("only custom operators can be seen in it"))
        elif (module, code.co_name) == _LAUNCH:
            if self._is_ours((kernel := frame.f_locals["self"].fn).__module__):
                self._name_a_kernel(frame, kernel)
        elif reader := _READERS.get((module, code.co_qualname)):
            self._consider(frame, reader(frame, self._packages))
        elif module not in _LIBRARIES and code.co_flags & inspect.CO_OPTIMIZED:
            target = targets.of_function(frame)
            if target and target.method == ".__init__":
                self._note_constructor(frame, target)
            elif code.co_name != "__init__":
                self._consider(frame, target)

    def _name_a_kernel(self, frame: FrameType, kernel: Any, is_native: bool = False) -> None:
        """Within another call, it is part of that call's work."""
        if not (self._thread.spans or self._functions):
            self._enter(span := _Span(frame, is_native=is_native))
            reason = Unfit("it is no Python function, so call it through one")
            self._refuse(span, f"{kernel.__module__}.{kernel.__name__}", reason)

    def _note_constructor(self, frame: FrameType, target: Target) -> None:
        def note_settings(_: None) -> None:
            if _has_returned(frame):
                found = settings_of(module).items()
                FIRST_SETTINGS[module] = {k: v for k, v in found if not torch.is_tensor(v)}

        if (module := target.callee) not in CONSTRUCTORS:
            setup = Setup(self._packages)
            try:
                CONSTRUCTORS[module] = setup.arguments(target)
                if setup.lines(blind=True):
                    raise Unfit("an argument is a tensor or a module")
            except Unfit as reason:
                CONSTRUCTORS[module] = Unfit(f"in its constructor, {reason}")
            self._enter(_Span(frame, on_return=note_settings))

    def _consider(self, frame: FrameType, target: Target | None) -> None:
        if not target or (self._functions and not f".{target.name}".endswith(self._functions)):
            return
        given = [each for _, each in target.positional], target.keywords
        if not (any(arrays_in(given, "")) or any(arrays_in(target.callee, ""))):
            return
        self._announce()
        self._enter(span := _Span(frame))
        try:
            call = self._cases.call_of(target)
        except Exception as error:
            self._refuse(span, target.name, error)
            return
        for refusal in filter(None, (each.refusal for each in self._thread.spans)):
            refusal.has_cases = True
        span.cost, span.hides_calls = call.cost, True
        span.on_return = functools.partial(self._returned, call, frame, _get_sequence_nr())
        self._charge(span)

    def _refuse(self, span: _Span, function: str, error: Exception) -> None:
        reason = str(error) if isinstance(error, Unfit) else f"reading it raised {error!r:.100}"
        refusal = self._found.refusals.setdefault((function, reason), Refusal())
        refusal.is_outermost |= not any(each.refusal for each in self._thread.spans)
        span.refusal, span.cost = refusal, Cost()
        refusal.costs.append(span.cost)
        self._charge(span)

    def _returned(self, call: Call, frame: FrameType, first_node: int, result: Any) -> None:
        # Checkpointing stops a recomputation by raising, once the last call has done its work.
        modules = (each.frame.f_globals["__name__"] for each in self._thread.spans)
        if not (_has_returned(frame) or _RECOMPUTING in modules):
            return
        self._calls.append(call)
        outputs: dict[Any, dict[int, str]] = {}
        for path, each in arrays_in(result, "result") if call.forward.learning else ():
            if getattr(each, "grad_fn", None):
                outputs.setdefault(each.grad_fn, {}).setdefault(each.output_nr, path)
        own, waiting, seen = range(first_node, _get_sequence_nr()), [*outputs], set()
        for node in waiting:
            if node is not None and node not in seen and node._sequence_nr() in own:
                seen.add(node)
                self._follow(call, node, outputs.get(node, {}))
                waiting += [following for following, _ in node.next_functions]

    def _follow(self, call: Call, node: Any, outputs: dict[int, str]) -> None:
        has_run = False

        def before(gradients: tuple[Any, ...]) -> None:
            nonlocal has_run
            self._enter(span := _Span(sys._getframe().f_back or sys._getframe(), hides_calls=True))
            try:
                if has_run:
                    raise Unfit("a case has only one backward pass")
                for number, output in outputs.items():
                    if gradients[number] is not None:
                        self._cases.note_gradient(call, output, gradients[number])
            except Exception as error:
                self._refuse(span, f"the backward pass of {call.forward.function}", error)
            else:
                span.cost, has_run = call.cost, True
                self._charge(span)

        def after(*_: object) -> None:
            self._leave()

        node.register_prehook(before)
        node.register_hook(after)

    def _enter(self, span: _Span) -> None:
        """While one thread has the meter, the calls of the others are only counted."""
        span.has_meter = not is_capturing() and self._lock.acquire(blocking=False)
        self._thread.spans.append(span)
        self._charge(span)

    def _charge(self, span: _Span) -> None:
        if span.has_meter:
            self._meter.charge(span.cost)
        elif span.cost is not None:
            span.cost.is_known = False

    def _leave(self) -> _Span:
        spans = self._thread.spans
        if (span := spans.pop()).has_meter:
            self._meter.charge(spans[-1].cost if spans else None)
            self._lock.release()
        return span


def leave_large_imports_unwatched() -> None:
    """Watching would double the many seconds that these libraries take to import."""

    def load_unwatched(load: Callable[[Any], Any], spec: Any) -> Any:
        watcher = getattr(watching := sys.getprofile(), "__self__", None)
        if not (isinstance(watcher, Watcher) and is_within(spec.name, _SLOW_TO_IMPORT)):
            return load(spec)
        sys.setprofile(None)
        try:
            return load(spec)
        finally:
            sys.setprofile(watching)

    wrap("importlib._bootstrap", "_load_unlocked", load_unwatched)


def _has_returned(frame: FrameType) -> bool:
    """A profiler is told of an exception as of a return of None."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")
