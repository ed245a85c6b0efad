"""The sizes past which input is refused or cut. docs/reference.md states them."""

import re

MOST_CASES = 100_000
MOST_PARAMETER_CHARACTERS = 10_000
MOST_MESSAGE_CHARACTERS = 2_000
MOST_OUTPUT_BYTES = 100_000
MOST_NESTING = 32
MOST_LAUNCHES_IN_ORDER = 100
MOST_NAME_CHARACTERS = 120
# A larger file that no commit holds is linked rather than copied, and known by its size and date.
LARGE_FILE_BYTES = 2**24
MOST_CACHE_BYTES = 20 * 10**9
# In percent of the GPU's limit, which is a library's best. A better kernel may beat it by a little.
MOST_LIMIT_SHARE = 150
# The failures in a row after which something that has never worked counts as failing.
TRIES = 3

_AS_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')


def cut_message(text: str) -> str:
    if (extra := len(text) - MOST_MESSAGE_CHARACTERS) <= 0:
        return text
    return f"{text[:MOST_MESSAGE_CHARACTERS]} [{extra:,} more characters cut]"


def check_nesting(json: bytes) -> None:
    """Raises ValueError. Without a limit of our own, it would depend on Python's stack."""
    if _is_too_deep(json) and _is_too_deep(_STRING.sub(b"", json)):
        raise ValueError(f"nested more than {MOST_NESTING} levels deep")


def _is_too_deep(json: bytes) -> bool:
    brackets = json.translate(_AS_SQUARE, _NOT_BRACKETS)
    for _ in range(MOST_NESTING):
        if b"[]" not in brackets:
            break
        brackets = brackets.replace(b"[]", b"")
    return b"[]" in brackets or len(brackets) > 2 * MOST_NESTING
