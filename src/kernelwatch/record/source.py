"""The text of a recorded file, and whether anyone has edited one."""

import ast
import math
import re
import statistics
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources
from pathlib import Path

from kernelwatch.errors import UsageError
from kernelwatch.model.hashes import short_hash
from kernelwatch.model.recording import RecordedCase

_WIDTH, _INDENT = 88, "    "
# Recorded calls are timed one by one, on a clock that ticks every 32 ns.
_TWO_TICKS = 64e-9
_STAMP = "# `kernelwatch record` replaces this file only while it is unedited: {}\n"
_TOP = '''"""The calls of one recorded run, on random values at the recorded scale."""

{}import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
'''
_CLASS = '''class {name}:
    """Calls `{function}`{more}."""

    recorded_calls = {calls}
{threshold}
'''


def earlier_methods(path: Path) -> dict[str, str]:
    """Returns the methods of each case in the file. Refuses one that is not as it was written."""
    try:
        stamp, _, text = path.read_text(encoding="utf-8", errors="replace").partition("\n")
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    if (stamp or text) and f"{stamp}\n" != _STAMP.format(short_hash(text)):
        raise UsageError(f"{path} was edited or is your own: remove it, or choose another --output")
    found = (re.match(r"class (\w+):.*?(    def .*)", part, re.S) for part in _parts(text))
    return {each[1]: each[2] for each in found if each}


def file_of(cases: Iterable[RecordedCase], earlier: Mapping[str, str]) -> str:
    """A case that remains keeps its code, and so its version and its history."""
    classes = [_class_of(case, earlier) for case in sorted(cases, key=lambda case: case.name)]
    code = "".join(classes)
    helpers = _parts(resources.files(__package__).joinpath("helpers.py.txt").read_text())
    used = [
        each for each in helpers if re.search(rf"(?<![\w.]){each[4 : each.index('(')]}\(", code)
    ]
    top = _TOP.format("import importlib\n\n" if "importlib." in code else "")
    text = "\n\n\n".join([top.rstrip(), *used, *classes]) + "\n"
    return _STAMP.format(short_hash(text)) + text


def _parts(text: str) -> list[str]:
    return text.strip().split("\n\n\n")


def _class_of(case: RecordedCase, earlier: Mapping[str, str]) -> str:
    more = " and its backward pass" if "autograd.grad(" in "".join(case.call) else ""
    facts = {"more": more, "calls": len(case.costs), "threshold": _threshold(case)}
    head = _CLASS.format(name=case.name, function=case.function, **facts)
    methods = (
        "\n".join([f"{_INDENT}def {name}(self):", *(w for x in lines for w in _wrapped(x))])
        for name, lines in (("setup", case.setup), ("time_call", case.call))
    )
    return head + (earlier.get(case.name) or "\n\n".join(methods))


def _threshold(case: RecordedCase) -> str:
    seconds = statistics.median_low([c.gpu_seconds for c in case.costs if c.is_known] or [0])
    if not 0 < seconds < 100 * _TWO_TICKS:
        return ""
    share = math.ceil(100 * _TWO_TICKS / seconds) / 100
    return f"{_INDENT}threshold = {share}  # two ticks of the GPU's clock\n"


def _wrapped(line: str, depth: int = 2, end: str = "") -> Iterator[str]:
    """Gives each item in the outermost brackets of a long line a line of its own."""
    indent, text = _INDENT * (depth + line.startswith(" ")), line.strip()
    if len(indent + text + end) <= _WIDTH or not (items := _items(text)):
        yield (indent + text + end).rstrip()
        return
    data, depth = text.encode(), len(indent) // len(_INDENT) + 1
    pieces = [data[each.col_offset : each.end_col_offset].decode() for each in items]
    yield indent + data[: items[0].col_offset].decode()
    if len(items) > 8 and all(each.lstrip("-").isdigit() for each in pieces):
        numbers = textwrap.wrap(", ".join(pieces) + ",", _WIDTH - len(indent + _INDENT))
        yield from (indent + _INDENT + each for each in numbers)
    else:
        yield from (each for piece in pieces for each in _wrapped(piece, depth, ","))
    yield indent + data[items[-1].end_col_offset :].decode().lstrip(",") + end


def _items(text: str) -> list[ast.expr | ast.keyword]:
    match getattr(ast.parse(text + "0" * text.endswith(":")).body[0], "value", None):
        case ast.Call(ast.Attribute(ast.Call() as call, "as_strided")) | (ast.Call() as call):
            return [*call.args, *call.keywords]
        case ast.List(items):
            return [*items]
    return []
