"""Passes over the calls of a sweep's function that are not needed, with all of their set-up.

The program gets what an earlier call returned. Should that upset it, it runs again without this.
"""

import ast
import contextlib
import functools
import gc
import inspect
import mmap
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import CodeType, FrameType, FunctionType
from typing import Any

from kernelwatch.worker.outputs.discarded import with_helpers
from kernelwatch.worker.suites.scripts.calls import Call, Name
from kernelwatch.worker.suites.scripts.execution import Execution
from kernelwatch.worker.suites.scripts.names import Values, is_a_repeat, values_of
from kernelwatch.worker.suites.scripts.steps import SHORTCUT, Step, names_in, tree_of

_MANY_WEIGHTS = 2**24


class Shortcuts:
    def __init__(
        self, execution: Execution, names: list[Name], is_wanted: Callable[[Values], bool] | None
    ) -> None:
        """Without `is_wanted`, it adds to `names` those that a call is sure to have given."""
        self._execution, self._names, self._is_wanted = execution, names, is_wanted
        self._originals: dict[FunctionType, CodeType] = {}
        self._copies: set[FunctionType] = set()  # which do the originals' work
        self._places: set[ast.AST] = set()  # where a sweep calls its function
        self._irregular, self._of_memory = set[CodeType](), set[CodeType]()
        self.is_on, self.were_taken, self._is_in_one = True, False, False

    def learn_from(self, call: Call) -> None:
        if not call.test and any(step.loops for step in call.steps) and call.maker:
            self._places.add(call.steps[call.origin - 1].nodes[-1])
            self._watch(call.steps[call.origin :])
            if "<locals>" not in getattr(call.given.function, "__qualname__", ""):
                # A number may have chosen it, and the benchmark is named after it.
                self._irregular.add(call.maker.code)

    def learn_from_memory_benchmark(self, caller: FrameType) -> None:
        """A harness often runs the same sweep again with a function that times nothing."""
        steps = self._execution.steps(caller) if self._places else []
        for index, step in enumerate(steps[:-1]):
            if step.nodes[-1] in self._places:
                self._of_memory.add(steps[index + 1].code)
                self._watch([steps[index + 1]])

    def pass_over_weights(self, draw: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Drawing a vocabulary's weights on the CPU takes seconds, and no name depends on them."""
        tensor = arguments[0] if arguments else keywords["tensor"]
        if self._is_wanted or not self.is_on or tensor.numel() < _MANY_WEIGHTS:
            return draw(*arguments, **keywords)
        self.were_taken = True
        torch: Any = sys.modules["torch"]
        if type(tensor) is torch.nn.Parameter and tensor.is_cpu and tensor.is_contiguous():
            # Even writing zeros takes seconds. Pages that are only read all share one of zeros.
            zeros = mmap.mmap(-1, tensor.nbytes, mmap.MAP_PRIVATE)
            with contextlib.suppress(OSError):
                zeros.madvise(mmap.MADV_HUGEPAGE)
            tensor.data = torch.frombuffer(zeros, dtype=tensor.dtype).view(tensor.shape)
        else:
            tensor.detach().zero_()
        return tensor

    def turn_off(self) -> None:
        self.is_on = False
        for function, code in self._originals.items():
            function.__code__ = code

    def _quickly(self, call: Callable[[], Any], code: CodeType) -> Any:
        """No name depends on `torch.compile`, which is slow, and may fail on a sweep's shapes."""
        if not (self._is_wanted or code in self._irregular) and "torch._dynamo" in sys.modules:
            count, stance = len(self._names), sys.modules["torch"].compiler.set_stance
            # Uncompiled code may run out of memory, for which a harness would drop the case.
            with contextlib.suppress(Exception), stance("force_eager"):
                return call()
            del self._names[count:]
        return call()

    def _watch(self, steps: Sequence[Step]) -> None:
        code, definition = steps[0].code, steps[0].nodes[0]
        if not all(_branches_on_words(step.nodes[0]) for step in steps):
            self._irregular.add(code)
        if self._is_in_one or not self.is_on:
            return
        has_effects = any(isinstance(n, ast.Global | ast.Nonlocal) for n in ast.walk(definition))
        if has_effects or steps[0].arguments.keys() & names_in(definition, ast.Store):
            return
        for function in (each for each in gc.get_referrers(code) if type(each) is FunctionType):
            if function.__code__ is code and function not in self._copies:
                timers = self._execution.timers.names
                if not all(_times_regularly(each, timers) for each in with_helpers(function)):
                    self._irregular.add(code)
                self._originals[function] = code
                function.__code__ = _calling(self._in_place_of(function, definition), code)

    def _in_place_of(self, function: FunctionType, definition: ast.AST) -> Callable[..., Any]:
        code, scope = function.__code__, function.__globals__
        real = FunctionType(code, scope, None, function.__defaults__, function.__closure__)
        real.__kwdefaults__ = function.__kwdefaults__
        self._copies.add(real)
        # By a call's place and its words: its values, the names that it gave, and its result.
        earlier: dict[object, tuple[Values, list[Name], Any]] = {}

        def call(*arguments: Any, **keywords: Any) -> Any:
            (bound := inspect.signature(real).bind(*arguments, **keywords)).apply_defaults()
            entry = Step(code, scope, dict(bound.arguments), (definition,))
            values = values_of(steps := [*self._execution.steps(sys._getframe(2)), entry], {})
            kinds = frozenset((k, None if _is_a_size(v) else v) for k, v in values.items())
            words = kinds, *(step.nodes[-1] for step in steps)
            self._execution.reseed(values)
            if self._is_wanted and earlier and not self._is_wanted(values):
                result = earlier.get(words, next(iter(earlier.values())))[2]
            elif not self._is_wanted and words in earlier and code not in self._irregular:
                _, names, result = earlier[words]
                self._names += [
                    replace(each, values=each.values | values, is_repeat=is_a_repeat(steps))
                    for each in names
                ]
            else:
                count, self._is_in_one = len(self._names), True
                try:
                    result = self._quickly(functools.partial(real, *arguments, **keywords), code)
                    names = self._names[count:]
                finally:
                    self._is_in_one = False
                # One that timed nothing at this size may do so at the next.
                is_telling = names or code in self._of_memory
                if is_telling and all(values.items() <= each.values.items() for each in names):
                    earlier[words] = values, names, result
                further = (v for each in names for k, v in each.values.items() if k not in values)
                if any(map(_is_a_size, further)) or len({e.benchmark for e in names}) < len(names):
                    self._irregular.add(code)
                self._execution.reseed(values)
                return result
            self.were_taken = True
            return result

        return call


def _is_a_size(text: str) -> bool:
    return text.lstrip("(-")[:1].isdigit()


def _branches_on_words(definition: ast.AST) -> bool:
    """If so, it takes the same way at every size."""

    def is_regular(node: ast.AST) -> bool:
        if isinstance(node, ast.If | ast.IfExp):
            match node.test:
                case ast.Compare(_, [_], [ast.Constant(str())]):
                    return True
                case ast.Compare(_, [_], [ast.Tuple(items) | ast.List(items)]):
                    return all(isinstance(getattr(item, "value", None), str) for item in items)
            return False
        return not isinstance(node, ast.For | ast.While | ast.Try | ast.Match | ast.BoolOp)

    return all(map(is_regular, ast.walk(definition)))


def _times_regularly(function: FunctionType, timers: set[str]) -> bool:
    code = function.__code__
    nodes = () if timers.isdisjoint(code.co_names) else ast.walk(tree_of(code.co_filename))
    definitions = (n for n in nodes if isinstance(n, ast.FunctionDef) and n.name == code.co_name)
    return all(map(_branches_on_words, definitions))


def _calling(call: Callable[..., Any], like: CodeType) -> CodeType:
    """Makes code that fits the same function. Whoever holds that function then gets `call`."""
    names = ", ".join(like.co_freevars)
    shell = (
        f"def shell({names}):\n def stub(*_a, **_k):\n  {f'nonlocal {names}' if names else ''}\n"
    )
    code = compile(f"{shell}  _c = 'call'\n  return _c(*_a, **_k)", "<shortcut>", "exec")
    for _ in range(2):
        (code,) = (each for each in code.co_consts if isinstance(each, CodeType))
    constants = tuple(call if each == "call" else each for each in code.co_consts)
    # Its source stays the function's, for names and versions.
    place = {key: getattr(like, key) for key in ("co_filename", "co_firstlineno", "co_qualname")}
    return code.replace(co_consts=constants, co_name=SHORTCUT, **place)
