"""A suite runs from a copy, but a path in a case's name or in a version is the checkout's."""

from kernelwatch.model.build import Suite

_STAND_INS: dict[str, str] = {}


def note_place(suite: Suite) -> None:
    if suite.root and suite.origin:
        _STAND_INS[str(suite.root)] = str(suite.origin)


def as_in_checkout(text: str) -> str:
    for copy, origin in _STAND_INS.items():
        text = text.replace(copy, origin)
    return text
