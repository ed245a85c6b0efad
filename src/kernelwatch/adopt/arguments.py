"""The arguments without which a script would not start."""

import ast
import re
from collections.abc import Iterator

from kernelwatch.adopt.reach import Module, Reach, dotted

_REFUSED = re.compile(r"if (?:not |(?=\S+ is None))\w+\.(\w+)(?: is None)?:\s*\w+\.error\(")


def needed_arguments(module: Module, reach: Reach) -> list[str]:
    """Words in capitals stand for values that only the script's owner can choose."""
    if any(reach.calls("add_subparsers")):
        commands = (_literal(call.args[0]) for call in reach.calls("add_parser") if call.args)
        return [next(filter(None, commands), "COMMAND"), "ARGUMENTS"]
    own = Reach({code: None for code in reach.code if code[0] is module})
    # What a harness asks for beside the script's own arguments mostly depends on those.
    words = _required_in(own) or _required_in(reach)
    for target in (dotted(arg) for call in reach.calls("Fire") for arg in call.args[:1]):
        for node in module.definitions.get(target, ()):
            if isinstance(node, ast.FunctionDef):
                count = len(node.args.args) - len(node.args.defaults)
                words += [each.arg.upper() for each in node.args.args[:count]]
    text = module.path.read_text("utf-8", "replace")
    words += [f"--{name.replace('_', '-')}={name.upper()}" for name in _REFUSED.findall(text)]
    if "argv[1]" in text and "len(sys.argv)" not in text:
        words.append("ARGUMENTS")
    return list(dict.fromkeys(words))


def _required_in(reach: Reach) -> list[str]:
    return [word for call in reach.calls("add_argument") for word in _required(call)]


def _required(call: ast.Call) -> Iterator[str]:
    options = {each.arg: each.value for each in call.keywords}
    name = _literal(call.args[0]) if call.args else ""
    if name.startswith("-") and _literal(options.get("required")) == "True":
        yield f"{name}={name.strip('-').replace('-', '_').upper()}"
    elif name[:1].isalpha() and _literal(options.get("nargs")) not in ("?", "*"):
        yield name.upper()


def _literal(node: ast.AST | None) -> str:
    return str(node.value) if isinstance(node, ast.Constant) else ""
