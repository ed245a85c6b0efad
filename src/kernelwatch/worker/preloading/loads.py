"""The fork server's part: it imports libraries, and sees what each import does."""

import contextlib
import ctypes
import functools
import importlib
import importlib.machinery
import importlib.util
import mmap
import os
import re
import sys
import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelwatch.worker import cuda_driver
from kernelwatch.worker.libraries import file_of, mapped_libraries
from kernelwatch.worker.messages import Imports, Refusal
from kernelwatch.worker.process_state import torch_settings

# A library that sets one of these would change the workers that never import it.
_STEERING = re.compile(
    r"(?!.*CACHE)(CUDA|CUBLAS|CUDNN|NVIDIA|NCCL|PYTORCH|TRITON|XLA|OMP|MKL|OPENBLAS|HIP)_\w*"
)

# Many a function that seeds everything sets it, although Python reads it only when it starts.
_WITHOUT_EFFECT = "PYTHONHASHSEED"
_ASK_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"

# A fork does without those of NVML, and of PyArrow's allocator, which transformers loads.
_DISPENSABLE_THREAD = re.compile(rb"cuda[0-9a-f]{11}|jemalloc_bg_thd")


@dataclass(eq=False)
class _Load:
    """One import by the server, with all that it brought along."""

    package: str
    origins: dict[str, str | None] = field(default_factory=dict)  # of new top-level modules
    files: set[str] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)  # those that it read through `os.environ`
    has_listed_variables: bool = False

    @functools.cache  # noqa: B019
    def minds(self, variable: str) -> bool:
        """Compiled code reads variables unseen, so a mention in one of its files counts too."""
        prefix = "".join(variable.partition("_")[:2])
        word = os.fsencode(prefix if self.has_listed_variables else variable)
        return variable in self.variables or any(_mentions(file, word) for file in self.files)


LOADS: list[_Load] = []


def preload(imports: Imports, measured: Collection[str]) -> Refusal | None:
    """This runs in the server, which after a refusal is unfit for more workers."""
    guard = _MeasuredPackages(measured)
    sys.meta_path.insert(0, guard)
    try:
        for name in imports.modules:
            package = name.partition(".")[0]
            is_due = name not in sys.modules and _is_found_at(package, imports.origins[package])
            is_known, before = package in sys.modules, set(sys.modules)
            if is_due and (reason := _load(name, guard)):
                # The rest of a package that was imported without harm may still be fit.
                new = (name, *sorted(sys.modules.keys() - before))
                return Refusal(name, reason, new) if is_known else Refusal(package, reason)
    finally:
        sys.meta_path.remove(guard)
    return next(filter(None, map(refusal_over, imports.variables)), None)


def _load(name: str, guard: "_MeasuredPackages") -> str | None:
    """Returns the reason why the server should not have imported it, if there is one."""
    modules, libraries, threads = set(sys.modules), mapped_libraries(), _threads()
    environ, settings = dict(os.environ), torch_settings()
    LOADS.append(load := _Load(name.partition(".")[0]))
    try:
        with sparing_cuda(), _noting_reads(load):
            importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if not guard.was_imported:
            return f"it raises {type(error).__name__} when it is imported alone"
    files = {each: file_of(sys.modules[each]) for each in sys.modules.keys() - modules}
    load.files = set(filter(None, files.values())) | (mapped_libraries() - libraries)
    load.origins = {each: file for each, file in files.items() if "." not in each and file}
    changed = [key for key, value in os.environ.items() if environ.get(key) != value]
    if guard.was_imported:
        return "it imports measured code"
    if cuda_driver.is_initialised():
        return "it initialises CUDA"
    if _threads() - threads and _threads_after_a_fork() - threads:
        return "it starts a thread"
    if steering := next(filter(_STEERING.fullmatch, changed), None):
        return f"it sets {steering}"
    return "it changes torch's settings" if settings and settings != torch_settings() else None


@contextlib.contextmanager
def sparing_cuda() -> Iterator[None]:
    """Many modules ask torch whether there is a GPU, which it can learn without starting CUDA."""
    is_set = _ASK_NVML in os.environ
    os.environ.setdefault(_ASK_NVML, "1")
    try:
        yield
    finally:
        if not is_set:
            os.environ.pop(_ASK_NVML, None)
        # torch leaves NVML open, once for each question. A worker should open its own.
        with contextlib.suppress(OSError):
            nvml = ctypes.CDLL("libnvidia-ml.so.1", os.RTLD_NOLOAD)
            while nvml.nvmlDeviceGetCount_v2(ctypes.byref(ctypes.c_uint())) == 0:
                nvml.nvmlShutdown()


class _MeasuredPackages:
    """They seem to be installed, as they are in a worker, but importing one is noticed."""

    def __init__(self, names: Collection[str]) -> None:
        self._names, self.was_imported = names, False

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader) if name in self._names else None

    def create_module(self, spec: Any) -> None:
        self.was_imported = True
        raise ImportError(spec.name)

    exec_module = create_module


def import_named(name: str) -> None:
    """torch copies all variables, so only its own and the thread pools' count as read."""
    LOADS.append(load := _Load(name))
    with sparing_cuda(), _noting_reads(seen := _Load(name)):
        importlib.import_module(name)
    own = {each for each in seen.variables if each.startswith(("TORCH", "PYTORCH"))}
    load.variables = (own - {_ASK_NVML}) | {"OMP_NUM_THREADS", "MKL_NUM_THREADS"}


def refusal_over(variable: str) -> Refusal | None:
    for load in LOADS if variable != _WITHOUT_EFFECT else ():
        if load.minds(variable):
            return Refusal(load.package, f"it may read {variable}, which the benchmarks set")
    return None


@contextlib.contextmanager
def _noting_reads(load: _Load) -> Iterator[None]:
    kind: Any = type(os.environ)
    get, iterate = kind.__getitem__, kind.__iter__

    def noting_get(environ: Any, key: Any) -> Any:
        load.variables.add(os.fsdecode(key))
        return get(environ, key)

    def noting_iterate(environ: Any) -> Any:
        load.has_listed_variables = True
        return iterate(environ)

    kind.__getitem__, kind.__iter__ = noting_get, noting_iterate
    try:
        yield
    finally:
        kind.__getitem__, kind.__iter__ = get, iterate


def fork() -> int:
    # Python warns of threads: the only ones here are BLAS pools, which handle forks.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return os.fork()


def _is_found_at(package: str, origin: str | None) -> bool:
    """A worker may have had it from a folder that its benchmark put on the path."""
    if package in sys.modules:
        return file_of(sys.modules[package]) == origin
    return (spec := importlib.util.find_spec(package)) is not None and spec.origin == origin


def _mentions(file: str, word: bytes) -> bool:
    with (
        contextlib.suppress(OSError, ValueError),
        Path(file).open("rb") as opened,
        mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return content.find(word) >= 0
    return False


def _threads() -> set[str]:
    found = set()
    for task in Path("/proc/self/task").glob("*"):
        with contextlib.suppress(OSError):
            if not _DISPENSABLE_THREAD.fullmatch((task / "comm").read_bytes().strip()):
                found.add(task.name)
    return found


def _threads_after_a_fork() -> set[str]:
    """A pool that knows about forks has ended its threads by then."""
    if (child := fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)
    return _threads()
