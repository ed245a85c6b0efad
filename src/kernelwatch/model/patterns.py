"""How users pick cases: by a name, or by a regular expression that is searched for."""

import re
from collections.abc import Iterable

from kernelwatch.errors import UsageError
from kernelwatch.model.case import Series, case_name

# Words with dots between them, and perhaps a case's values. Dots and brackets may be escaped.
_NAME = re.compile(r"(\w+(?:\\?\.\w+)*)(?<!_)(\\?\(.*\))?", re.DOTALL)
# A lone word, such as "host_time", is no name unless it looks like a class or a method.
_IS_NAME = re.compile(r"[A-Z]|(time|timeraw|track|mem|peakmem)_|.*\.")
_OPERATOR = re.compile(r"[|*+?\\]")


def as_expression(text: str, place: str, whole_names: bool = False) -> str:
    """With `whole_names`, a name does not also match the longer names that contain it."""
    found = _NAME.fullmatch(text)
    name, values = found.groups("") if found and _IS_NAME.match(text) else ("", "")
    is_printed = values.startswith("(")
    rest = f"{re.escape(values)}$" if is_printed else values or r"\b"
    whole = r"\b" + re.escape(name.replace("\\", "")) + rest
    try:
        re.compile(text)
    except (re.error, OverflowError) as error:
        if not is_printed:
            raise UsageError(f"{place} {text!r} is not a regular expression: {error}") from error
        return whole
    # The brackets may also be a group, as in "b.time_norm(1|2)".
    is_searched = not whole_names or (is_printed and _OPERATOR.search(values))
    return text if not name else f"{whole}|{text}" if is_searched else whole


class CasePatterns:
    """Selects cases. As in asv, a part of a name is enough."""

    _whole_names = False

    def __init__(self, texts: Iterable[str], place: str) -> None:
        self.place = place
        self._patterns = {t: re.compile(as_expression(t, place, self._whole_names)) for t in texts}

    @property
    def texts(self) -> list[str]:
        return list(self._patterns)

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def matches(self, series: Series) -> bool:
        return bool(self.matching(series))

    def unmatched(self, series: Iterable[Series]) -> list[str]:
        used = {text for each in series for text in self.matching(each)}
        return [text for text in self._patterns if text not in used]

    def matching(self, series: Series) -> list[str]:
        return [
            text
            for text, pattern in self._patterns.items()
            if any(map(pattern.search, self._names_of(series))) or text == series.long_name
        ]

    def _names_of(self, series: Series) -> tuple[str, ...]:
        return series.name, series.case.name


class CaseNames(CasePatterns):
    """Says which cases a rule or an excuse is for. A name stands only for what it names."""

    _whole_names = True

    def _names_of(self, series: Series) -> tuple[str, ...]:
        """What excuses a recorded case excuses the sum that it is part of."""
        return *super()._names_of(series), *(case_name(*key) for key in series.benchmark.parts)


class SeriesNames(CaseNames):
    """The name of a time stands for its rates too, but not for its host time or its memory."""

    def _names_of(self, series: Series) -> tuple[str, ...]:
        return series.judged_by.name, series.judged_by.benchmark.name
