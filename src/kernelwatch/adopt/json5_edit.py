"""Adds to the text of a JSON5 object, and leaves its comments and layout as they are."""

import json
import re
from typing import Any

import json5

_TOKEN = re.compile(
    r"""//[^\r\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[\w$.+-]+|[^\s\ufeff]""", re.DOTALL
)


def with_member(text: str, key: str, value: Any) -> str:
    """Adds a member at the start of the object, which must have another."""
    brace, first = _tokens(text)[:2]
    line_start = text.rfind("\n", 0, first.start()) + 1
    before = text[line_start : first.start()]
    indent = before if before.isspace() else "    "
    newline = "\r\n" if "\r\n" in text else "\n"
    member = f"{newline}{indent}{json.dumps(key)}: {json.dumps(value, ensure_ascii=False)},"
    return text[: brace.end()] + member + text[brace.end() :]


def with_item(text: str, key: str, item: str) -> str:
    """Adds `item` at the start of the array under `key`."""
    tokens, depth, place = _tokens(text), 0, None
    for index, token in enumerate(tokens):
        depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
        # Of a repeated key, the last one counts.
        if depth == 1 and token[0] == ":" and _name(tokens[index - 1][0]) == key:
            place = index + 1
    assert place is not None and tokens[place][0] == "["
    end, separator = tokens[place].end(), "" if tokens[place + 1][0] == "]" else ", "
    return text[:end] + json.dumps(item) + separator + text[end:]


def _tokens(text: str) -> list[re.Match[str]]:
    return [token for token in _TOKEN.finditer(text) if not token[0].startswith(("//", "/*"))]


def _name(token: str) -> Any:
    return json5.loads(token) if token[0] in "\"'" else token
