"""Keeps each compiler's cache from carrying one side's code to another.

A cache is shared where its key covers all that goes into the code. Where the key leaves something
out, we add it. Where the key is only a name, each side gets a folder. JAX needs nothing: it keeps
programs only when asked to, and knows each by its traced text.
"""

import functools
import hashlib
import importlib.util
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kernelwatch.model.build import Build
from kernelwatch.model.hashes import short_hash
from kernelwatch.worker.import_hooks import after_import, wrap
from kernelwatch.worker.libraries import installed, is_installed
from kernelwatch.worker.triton_source import source_of

_INCLUDE = re.compile(r'#\s*include\s*[<"]([^>"]+)')
_EXTENSIONS = "TORCH_EXTENSIONS_DIR"
# Their keys leave out their own headers, which matters only where they are what is measured.
_IF_MEASURED = {"flashinfer": "FLASHINFER_WORKSPACE_BASE", "warp": "WARP_CACHE_PATH"}


def separate_caches(build: Build, root: Path) -> None:
    given, measured = build.environment.environ, {*build.settings.packages, *build.tree.pins}
    side = short_hash(build.tree.identity, sys.executable, installed().versions)
    tag = short_hash(side, build.suite.identity)
    for variable, name in ("TRITON_CACHE_DIR", "triton"), ("TORCHINDUCTOR_CACHE_DIR", "inductor"):
        os.environ[variable] = given.get(variable) or str(root / name)
    os.environ["TORCH_COMPILE_CACHE_KEY_TAG"] = given.get("TORCH_COMPILE_CACHE_KEY_TAG", "") + tag

    def is_a_librarys(path: Path) -> bool:
        return is_installed(path) and measured.isdisjoint(path.parts)

    after_import("torch", functools.partial(_tag_graphs, root / "sides" / tag))
    wrap("triton.compiler.compiler", "ASTSource.hash", _with_constants)
    wrap("cupy.cuda.compiler", "_compile_module_with_cache", _with_headers, tag, is_a_librarys)
    if build.tree.folder is None:
        # There is only the one tree, in which ninja follows the edits.
        return
    folder = root / "sides" / side
    os.environ[_EXTENSIONS] = str(folder / "extensions")
    shared = given.get(_EXTENSIONS)
    wrap("torch.utils.cpp_extension", "_get_build_directory", _for_libraries, shared, is_a_librarys)
    for library in measured & _IF_MEASURED.keys():
        os.environ[_IF_MEASURED[library]] = str(folder / library)
    if "flashinfer" in measured:
        _without_prebuilt_flashinfer(Path(given.get("FLASHINFER_WORKSPACE_BASE") or Path.home()))


def _tag_graphs(own_folder: Path, torch: Any) -> None:
    """A traced graph is known by its forward's calls, and not by a custom operator's backward."""
    config = getattr(getattr(torch, "compiler", None), "config", None)
    if hasattr(config, "cache_key_tag"):
        # A preloaded torch has read the variable already.
        torch.compiler.config.cache_key_tag = os.environ["TORCH_COMPILE_CACHE_KEY_TAG"]
    else:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(own_folder)


def _with_constants(original: Callable[..., str], source: Any) -> str:
    """Triton's key misses a global dtype, and a constant that is read from another module."""
    key, constants = original(source), source_of(source.fn).constants
    return hashlib.sha256(repr((key, constants)).encode()).hexdigest() if constants else key


def _with_headers(
    tag: str,
    is_a_librarys: Callable[[Path], bool],
    original: Callable[..., Any],
    source: str,
    options: tuple[str, ...] = (),
    **keywords: Any,
) -> Any:
    """CuPy's key has the source and the options, but not the headers that they lead to."""
    folders = ["", *(re.sub(r"^(-I|--include-path=)\s*", "", each) for each in options)]
    headers = (Path(folder, name) for name in _INCLUDE.findall(source) for folder in folders)
    # The toolkit's own are covered by the compiler's version.
    own = (each for each in headers if not each.with_name("cuda_runtime.h").exists())
    if any(each.is_file() and not is_a_librarys(each) for each in own):
        source += f"\n// {tag}\n"
    return original(source, options, **keywords)


def _for_libraries(
    shared: str | None,
    is_a_librarys: Callable[[Path], bool],
    original: Callable[..., str],
    *arguments: Any,
) -> str:
    """A library's extension is the same for all sides, and may take minutes to build."""
    asked = sys._getframe(2).f_locals
    sources = [each] if isinstance(each := asked.get("sources", ()), str) else list(each)
    paths = [*sources, *(asked.get("extra_include_paths") or ())]
    if not (sources and all(is_a_librarys(Path(each)) for each in paths)):
        return original(*arguments)
    ours = os.environ.pop(_EXTENSIONS)
    os.environ.update({_EXTENSIONS: shared} if shared else {})
    try:
        return original(*arguments)
    finally:
        os.environ[_EXTENSIONS] = ours


def _without_prebuilt_flashinfer(base: Path) -> None:
    """Its package of compiled kernels would stand in for the commit's. Downloads stay shared."""
    sys.modules["flashinfer_jit_cache"] = None  # type: ignore[assignment]
    if importlib.util.find_spec("flashinfer_cubin") is None:
        os.environ.setdefault("FLASHINFER_CUBIN_DIR", str(base / ".cache/flashinfer/cubins"))
