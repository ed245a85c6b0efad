"""The distributions that an environment has, and those of them that a process has loaded."""

import contextlib
import ctypes
import functools
import os
import platform
import re
import sys
from collections.abc import Collection
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

# Enough of a distribution's files to notice it by: packages, single modules and shared libraries.
_TELLING_FILE = re.compile(r"^([^,\n]*/__init__\.py|[^,/\n]*\.py|[^,\n]*\.so[.\d]*),", re.MULTILINE)


@dataclass(frozen=True)
class Installed:
    versions: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # path -> distribution
    modules: dict[str, str] = field(default_factory=dict)  # for those that list no files


@functools.cache
def installed() -> Installed:
    """This is slow in a large environment, so the fork server asks before its workers do."""
    found = Installed({"python": platform.python_version()})
    for distribution in metadata.distributions():
        # The whole of METADATA takes much longer to parse than its first lines.
        head = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
        headers = head.partition("\n\n")[0]
        facts = dict(re.findall(r"^(Name|Version): *(\S+)", headers, re.MULTILINE))
        name = re.sub(r"[-_.]+", "-", facts.get("Name", "")).lower()
        if not name or name in found.versions:
            continue
        found.versions[name] = facts.get("Version", "")
        root = Path(str(distribution.locate_file("")))
        files = _TELLING_FILE.findall(distribution.read_text("RECORD") or "")
        for folder in {root, root.resolve()}:
            found.files.update({f"{folder}{os.sep}{file}": name for file in files})
        if not any(not file.startswith(("_", ".")) for file in files):
            # An editable install, or one that a system's package manager made.
            modules = distribution.read_text("top_level.txt") or name.replace("-", "_")
            found.modules.update(dict.fromkeys(modules.split(), name))
    return found


class LoadedLibraries:
    def __init__(self, measured: Collection[str]) -> None:
        self._ours = {"kernelwatch", *measured}
        self._names = {"python"}
        self._modules_seen: set[str] = set()
        self._loads_seen = 0

    def versions(self) -> dict[str, str]:
        """Lists what the process has imported or loaded as a shared library, such as cuBLAS."""
        known = installed()
        new = sys.modules.keys() - self._modules_seen
        self._modules_seen |= new
        names = [name for name in new if name.partition(".")[0] not in self._ours]
        files = {name: file for name in names if (file := file_of(sys.modules[name]))}
        self._names.update(known.modules[name] for name in files if name in known.modules)
        paths = set(files.values())
        # The map takes longer to read than a small case takes to run.
        if sys.platform == "linux" and (loads := _shared_library_loads()) != self._loads_seen:
            self._loads_seen = loads
            paths |= mapped_libraries()
        self._names.update(known.files[path] for path in paths & known.files.keys())
        return {name: known.versions[name] for name in sorted(self._names)}


def file_of(module: object) -> str | None:
    """It avoids getattr, which makes a lazy module import all that it stands for."""
    with contextlib.suppress(AttributeError):
        file = object.__getattribute__(module, "__dict__").get("__file__")
        return file if isinstance(file, str) else None
    return None


def is_installed(path: str | Path) -> bool:
    return "/site-packages/" in str(path) or "/dist-packages/" in str(path)


def mapped_libraries() -> set[str]:
    with contextlib.suppress(OSError):
        mapped = os.fsdecode(Path("/proc/self/maps").read_bytes())
        return set(re.findall(r" (/.*\.so[.\d]*)$", mapped, re.MULTILINE))
    return set()


def _shared_library_loads() -> int:
    """Reads `dlpi_adds`, the fifth word of what the dynamic linker tells of each library."""
    counts: list[int] = []

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_uint64))  # type: ignore[untyped-decorator]
    def stop_at_first(library: Any) -> int:
        counts.append(library[4])
        return 1

    # With the GIL kept, which another thread may hold while it waits to load a library.
    ctypes.PyDLL(None).dl_iterate_phdr(stop_at_first, None)
    return counts[0]
