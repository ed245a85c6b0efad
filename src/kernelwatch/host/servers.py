"""The fork servers of one environment, and what they preload."""

import json
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from kernelwatch.host.known_imports import KnownImports
from kernelwatch.host.processes import ForkServer
from kernelwatch.model.build import Environment, Tree
from kernelwatch.model.settings import Settings
from kernelwatch.worker.messages import Imports, Refusal

# Each costs a new server, which imports everything again.
_MOST_REFUSALS = 4


class Servers:
    """Each server is started when it is first needed. Several threads may ask for one."""

    def __init__(
        self, environment: Environment, settings: Settings, warn: Callable[[str], None]
    ) -> None:
        """Without a `preload` setting, they take torch and then whatever workers import."""
        self._environment, self._measured, self._warn = environment, settings.packages, warn
        self._learns = settings.preload is None
        self._named = ["torch"] if settings.preload is None else settings.preload
        self._folder = tempfile.TemporaryDirectory(prefix="kernelwatch-imports-")
        self._turn = threading.RLock()
        self._started: list[ForkServer] = []
        self._bare: ForkServer | None = None
        self._plain: ForkServer | None = None
        self._usual: ForkServer | None = None
        self._wanted = Imports([], {}, [])
        self._loaded = Imports([], {}, [])  # by the usual server
        self._notes_read = 0
        self._refused: list[str] = []  # packages and modules
        self._blamed: list[str] = []  # one for each refusal
        self._known: dict[str | None, KnownImports] = {}

    def expect(self, script: str | None, tree: Tree) -> None:
        """Has the usual server load what the script, or else the classes, imported last time."""
        with self._turn:
            if self._learns and script not in self._known:
                key = self._environment.python, script, sorted(tree.libraries)
                known = self._known[script] = KnownImports(key)
                self._wanted = self._wanted.joined(known.imports)
                self._refused += [each for each in known.refused if each not in self._refused]

    def bare(self) -> ForkServer:
        """This one has no library, for the benchmarks that measure their whole process."""
        with self._turn:
            self._bare = self._bare or self._start(None)
            return self._bare

    def plain(self) -> ForkServer:
        """This one has only what was asked for. A rank has variables that libraries look for."""
        with self._turn:
            if self._plain and self._plain.has_misled_a_worker:
                self._refuse(Refusal("torch", "it reads a variable that the benchmarks set"))
            self._plain = self._plain or self._start(self._named)
            return self._plain

    def usual(self) -> ForkServer:
        with self._turn:
            while True:
                if self._usual is None:
                    self._usual, self._notes_read = self.plain(), 0
                    self._loaded = Imports([], {}, [])
                if (refusal := self._read_notes(self._usual) or self._load(self._usual)) is None:
                    return self._usual
                self._refuse(refusal)

    def kill_workers(self) -> None:
        for server in list(self._started):
            server.kill_workers()

    def close(self) -> None:
        with self._folder:
            if self._usual is not None:
                self._read_notes(self._usual)
            for known in self._known.values():
                known.save(self._refused)
            while self._started:
                self._started.pop().close()

    def _start(self, modules: list[str] | None) -> ForkServer:
        notes = None
        if modules and self._learns:
            (notes := Path(self._folder.name, str(len(self._started)))).touch()
        server = ForkServer(self._environment, notes)
        while unforkable := server.start(modules, self._measured):
            self._warn(f"Not preloading {unforkable}: it initialises CUDA or imports measured code")
            server.close()
            modules = [each for each in modules or () if each != unforkable]
        self._started.append(server)
        return server

    def _read_notes(self, server: ForkServer) -> Refusal | None:
        new = server.notes.read_bytes()[self._notes_read :] if server.notes else b""
        *lines, unfinished = new.split(b"\n")
        self._notes_read += len(new) - len(unfinished)
        for note in map(json.loads, lines):
            if "refusal" in note:
                return Refusal(**note["refusal"])
            if len(self._blamed) < _MOST_REFUSALS:
                self._wanted = self._wanted.joined(imports := Imports(**note["imports"]))
                if note["is_always_needed"] and (known := self._known.get(note["script"])):
                    known.imports = known.imports.joined(imports)
        return None

    def _load(self, server: ForkServer) -> Refusal | None:
        wanted = self._wanted.without(self._refused)
        if not wanted.modules or wanted == self._loaded:
            return None
        if self._plain is server:
            self._plain = None
        self._loaded = wanted
        try:
            return server.preload(wanted)
        except (EOFError, ConnectionError):
            self._wanted = Imports([], {}, [])
            self._refused += [name.partition(".")[0] for name in wanted.modules]
            return Refusal("any library", "one of them crashed the fork server")

    def _refuse(self, refusal: Refusal) -> None:
        self._warn(f"Not preloading {refusal.package}: {refusal.reason}")
        package = refusal.package.partition(".")[0]
        if package in self._named:
            # The other libraries that are slow to import would bring torch along.
            self._named, self._learns, self._wanted = [], False, Imports([], {}, [])
            self._plain = self._usual = None
            return
        # Many of a package's modules may import the one that is at fault.
        is_third = sum(each.startswith(f"{package}.") for each in self._blamed) >= 2
        self._refused += refusal.modules if refusal.modules and not is_third else [package]
        self._blamed.append(refusal.package)
        self._usual = None
        if len(self._blamed) > _MOST_REFUSALS:
            self._warn('Only torch is preloaded. List more in "kernelwatch.preload" to save time')
            self._wanted = Imports([], {}, [])
