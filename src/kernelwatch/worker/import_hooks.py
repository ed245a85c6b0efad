"""Changes a library once it is loaded, without loading it before the benchmark would."""

import functools
import importlib.util
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[Any], None]


def after_import(name: str, action: Action) -> None:
    if (module := sys.modules.get(name)) is not None:
        action(module)
    else:
        after_each_import(name.__eq__, action)


def after_each_import(is_wanted: Callable[[str], bool], action: Action) -> None:
    sys.meta_path.insert(0, _Finder(is_wanted, action))


def wrap(module: str, name: str, wrapper: Callable[..., Any], *first: Any) -> None:
    """Makes calls of a function or method go to `wrapper(*first, original, ...)`."""

    def replace(owner: Any) -> None:
        *path, last = name.split(".")
        original = getattr(owner := functools.reduce(getattr, path, owner), last)

        @functools.wraps(original)
        def replacement(*arguments: Any, **keywords: Any) -> Any:
            return wrapper(*first, original, *arguments, **keywords)

        setattr(owner, last, replacement)

    after_import(module, replace)


def before_a_variable_is_set(note: Callable[[str, str | None], None]) -> None:
    """`note` gets its name and its new value, which is None if it is being removed."""

    def watched(change: Callable[..., None], key: Any, *value: Any) -> None:
        note(os.fsdecode(key), os.fsdecode(value[0]) if value else None)
        change(key, *value)

    os.putenv, os.unsetenv = (functools.partial(watched, f) for f in (os.putenv, os.unsetenv))


class _Finder:
    def __init__(self, is_wanted: Callable[[str], bool], action: Action) -> None:
        self._is_wanted, self._action = is_wanted, action
        self._is_searching = False

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if self._is_searching or not self._is_wanted(name):
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                self._action(module)

            spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec
