"""Tells from the names that some code reaches how it takes its times."""

import ast
import re
from collections.abc import Collection, Iterator

from kernelwatch.adopt.reach import Module, Modules, Reach, calls_in, dotted
from kernelwatch.model.known_timers import KNOWN_TIMERS

_CLOCK = re.compile(
    r"time\.(time|perf_counter|monotonic)(_ns)?|timeit\.\w+|.*\.(get_)?elapsed_time"
    r"|torch\.(autograd\.)?profiler\.profile"
)


def _spellings(timer: str) -> Iterator[str]:
    """A class stands for its methods, and a package may export what its module defines."""
    yield (name := re.sub(r"(\.[A-Z]\w*)\..*", r"\1", timer))
    yield re.sub(r"\.\w+(\.\w+)$", r"\1", name)


_TIMERS = {name for timer in KNOWN_TIMERS for name in _spellings(timer)}


def has_known_timer(names: Collection[str]) -> bool:
    return not _TIMERS.isdisjoint(names)


def has_clock(names: Collection[str]) -> bool:
    return any(map(_CLOCK.fullmatch, names))


def is_own_timer(modules: Modules, module: Module, node: ast.AST) -> bool:
    """It calls its first argument as a worker would, and no other, and returns a clock's time."""
    if not isinstance(node, ast.FunctionDef) or not node.args.args:
        return False
    names = [each.arg for each in (*node.args.args, *node.args.kwonlyargs)]
    passed = [f"*{node.args.vararg.arg}"] if node.args.vararg else []
    passed += [f"*{name}" for name in names if re.fullmatch("(fn_|input_)?args", name)]
    passed += [f"**{name}" for name in names if re.fullmatch("(fn_|input_)?kwargs", name)]
    passed += [f"**{node.args.kwarg.arg}"] if node.args.vararg and node.args.kwarg else []
    calls = {ast.unparse(each) for each in calls_in(node) if dotted(each.func) in names}
    if calls != {f"{names[0]}({', '.join(passed)})"}:
        return False
    inner = list(ast.walk(node))
    results = {dotted(n.value) for n in inner if isinstance(n, ast.Return) and n.value}
    is_decorator = any(isinstance(n, ast.FunctionDef) and n.name in results for n in inner)
    used = modules.reach([(module, node)]).names
    return bool(results) and not is_decorator and has_clock(used) and not has_known_timer(used)


def first_clock(module: Module, reach: Reach) -> str:
    for owner, code in reach.code:
        names = [(call.lineno, dotted(call.func)) for call in calls_in(code)]
        if lines := [n for n, name in names if has_clock(owner.aliases.get(name, [name]))]:
            return f"line {min(lines)}" + ("" if owner is module else f" of {owner.path.name}")
    return ""
