"""Runs one file of a pytest run in this process, and says which test is running."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from kernelwatch.model.scripts import Program, as_name
from kernelwatch.worker.suites.scripts.names import Values, fields_of, text_of

Test = tuple[str, Values]


def run_tests(program: Program, root: Path, begins: Callable[[Test], bool]) -> None:
    """A test runs if `begins` says so. The first failure is raised once all have run."""
    plugin = _Plugin((root / program.file).resolve(), begins)
    places = [str(root / each) for each in program.tests]
    ours = ["--capture=no", "-o", f"cache_dir={Path.cwd() / '.pytest_cache'}"]
    code = pytest.main([*places, *program.options, *ours], [plugin])
    if plugin.errors:
        raise plugin.errors[0]
    if code not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise RuntimeError(f"pytest ended with {code!r}")


class _Plugin:
    def __init__(self, file: Path, begins: Callable[[Test], bool]) -> None:
        self._file, self._begins = file, begins
        self.errors: list[BaseException] = []

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: Any) -> Iterator[None]:
        # xdist would run the tests in other processes.
        config.option.numprocesses = 0
        yield

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return None if self._file.is_relative_to(collection_path.resolve()) else True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> bool | None:
        return None if self._begins(_test_of(item)) else True

    def pytest_exception_interact(self, call: Any) -> None:
        error = call.excinfo.value
        if isinstance(error, pytest.Collector.CollectError):
            error = error.__cause__ or error
        self.errors.append(error if isinstance(error, Exception) else RuntimeError(str(error)))


def _test_of(item: Any) -> Test:
    """The id counts where it says more than the parameters do. "shape0" is only a position."""
    name, _, own_id = item.nodeid.partition("::")[2].removesuffix("]").partition("[")
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    fields = (each for k, v in parameters.items() for each in fields_of(k, v, set()))
    values = {key: text for key, value in fields if (text := text_of(value))}
    position, said = re.compile(rf"({'|'.join(parameters)})\d+"), " ".join(values.values())
    parts = [each for each in own_id.split("-") if not position.fullmatch(each)]
    if any(each not in said and each != "None" for each in parts):
        values["id"] = repr("-".join(parts))
    return as_name(name), values
