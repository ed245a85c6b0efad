"""Keeps what a program writes out of its project. It is written and read in a scratch folder."""

import builtins
import contextlib
import functools
import io
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

from kernelwatch.worker.import_hooks import wrap

_WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_CHANGING = "mkdir", "rmdir", "remove", "unlink", "chmod", "utime", "truncate"
_MOVING = "rename", "replace"
_READING = "stat", "listdir", "scandir", "chdir"


class Writes:
    def __init__(
        self, is_in_project: Callable[[Path], bool], is_the_programs: Callable[[FrameType], bool]
    ) -> None:
        """A measured package keeps its own files, since its compiler needs them next time."""
        self._is_in_project, self._is_the_programs = is_in_project, is_the_programs
        self._folder = Path.cwd() / ".written"
        self._is_busy = self._has_any = False

    def divert(self, root: Path, checkout: Path | None) -> None:
        """The working folder is scratch. It gets links to what lies in the root."""
        for each in root.glob("*"):
            with contextlib.suppress(FileExistsError):
                Path(each.name).symlink_to(each)
        opening = self._diverted(builtins.open, lambda mode="r", *_, **__: set(mode) & set("wax+"))
        builtins.open = io.open = opening
        os.open = self._diverted(os.open, lambda flags, *_, **__: flags & _WRITING_FLAGS)
        for name in (*_CHANGING, *_READING):
            is_write = name in _CHANGING
            setattr(os, name, self._diverted(getattr(os, name), lambda *_, w=is_write, **__: w))
        for name in (*_MOVING, "symlink", "link"):
            wrap("os", name, self._with_two_paths, name in _MOVING)
        shutil.rmtree = self._diverted(shutil.rmtree, lambda *_, **__: True)
        # It opens its file in C++.
        wrap("torch.serialization", "_open_zipfile_writer", lambda f, to: f(self._path(to, True)))
        wrap("subprocess", "Popen.__init__", self._start)

        def store_bytecode(store: Any, loader: Any, path: str, *rest: Any, **options: Any) -> None:
            if not (checkout and Path(path).resolve().is_relative_to(checkout)):
                store(loader, path, *rest, **options)

        wrap("importlib.machinery", "SourceFileLoader.set_data", store_bytecode)

    def _diverted(self, real: Callable[..., Any], is_write: Callable[..., Any]) -> Any:
        def call(*arguments: Any, **keywords: Any) -> Any:
            if arguments and keywords.get("dir_fd") is None:
                path, *rest = arguments
                arguments = self._path(path, bool(is_write(*rest, **keywords))), *rest
            return real(*arguments, **keywords)

        # A class may keep the function, which must then not become a method.
        ours = functools.update_wrapper(functools.partial(call), real)
        for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if real in able:
                able.add(ours)
        return ours

    def _with_two_paths(
        self, moves: bool, real: Any, src: Any, dst: Any, *rest: Any, **options: Any
    ) -> Any:
        return real(self._path(src, moves), self._path(dst, True), *rest, **options)

    def _start(self, real: Any, process: Any, args: Any, *rest: Any, **options: Any) -> None:
        """A compiler must find the source that the program has just written."""
        if isinstance(args, list | tuple):
            args = [self._path(each, False) for each in args]
        real(process, args, *rest, **{**options, "cwd": self._path(options.get("cwd"), False)})

    def _path(self, given: Any, is_write: bool) -> Any:
        is_idle = self._is_busy or not (is_write or self._has_any)
        if is_idle or not isinstance(given, str | Path):
            return given
        self._is_busy = True
        try:
            return self._stand_in(Path(os.path.realpath(given)), is_write) or given
        except (OSError, ValueError):
            return given
        finally:
            self._is_busy = False

    def _stand_in(self, path: Path, is_write: bool) -> str | None:
        copy = self._folder / path.relative_to("/")
        is_in_a_new_folder = copy.parent.is_dir() and not path.parent.exists()
        if copy.is_file() or is_in_a_new_folder or (copy.is_dir() and not path.exists()):
            return str(copy)
        if not (is_write and path.parent.is_dir() and self._is_in_project(path)):
            return None
        if not self._is_the_programs(sys._getframe()):
            return None
        self._has_any = True
        (copy if path.is_dir() else copy.parent).mkdir(parents=True, exist_ok=True)
        if path.is_file():
            shutil.copy(path, copy)
        return str(copy)
