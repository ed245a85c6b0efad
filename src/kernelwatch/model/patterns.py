"""How users name cases: by a regular expression, or by a case's name as it is printed."""

import re
from collections.abc import Iterable

from kernelwatch.errors import UsageError
from kernelwatch.model.case import Series


def as_expression(text: str, place: str) -> str:
    """A printed name has brackets, which as a regular expression would not match it."""
    is_name = re.fullmatch(r"[\w.]+\(.*\)", text, re.DOTALL)
    try:
        re.compile(text)
    except (re.error, OverflowError) as error:
        if not is_name:
            raise UsageError(f"{place} {text!r} is not a regular expression: {error}") from error
        return f"^{re.escape(text)}$"
    return f"^{re.escape(text)}$|{text}" if is_name else text


class CasePatterns:
    def __init__(self, texts: Iterable[str], place: str) -> None:
        self.place = place
        self._patterns = {text: re.compile(as_expression(text, place)) for text in texts}

    @property
    def texts(self) -> list[str]:
        return list(self._patterns)

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def matches(self, series: Series) -> bool:
        return bool(self._matching(series))

    def unmatched(self, series: Iterable[Series]) -> list[str]:
        used = {text for each in series for text in self._matching(each)}
        return [text for text in self._patterns if text not in used]

    def _matching(self, series: Series) -> list[str]:
        return [
            text
            for text, pattern in self._patterns.items()
            if pattern.search(series.name)
            or pattern.search(series.case.name)
            or text == series.long_name
        ]
