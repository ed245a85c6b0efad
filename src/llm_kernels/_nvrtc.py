"""Compiles CUDA C++ with NVRTC and caches the machine code on disk. Needs no GPU or toolkit."""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from cuda.bindings import nvrtc

# The names that elements.cuh gives to torch's dtypes.
ELEMENTS = {torch.float16: "Half", torch.bfloat16: "Bfloat", torch.float32: "Single"}

_DIGEST_BYTES = hashlib.sha256().digest_size


def defines_of(tiling: NamedTuple) -> dict[str, int | str]:
    return {name.upper(): value for name, value in tiling._asdict().items()}


def compile_cubin(source: Path, arch: str, defines: Mapping[str, int | str]) -> bytes:
    """Machine code of a .cu file for an architecture such as "sm_90a".

    It may include the .cuh files beside it and beside this module.
    """
    text = source.read_bytes()
    folders = Path(__file__).parent, source.parent
    headers = {h.name.encode(): h.read_bytes() for f in folders for h in sorted(f.glob("*.cuh"))}
    options = [f"--gpu-architecture={arch}", "--std=c++17"]
    # It leaves the instructions as they are, and lets profilers tie them to the source.
    options.append("--generate-line-info")
    options += [f"-D{name}={value}" for name, value in sorted(defines.items())]
    key = hashlib.sha256(repr((text, headers, options, _checked(nvrtc.nvrtcVersion()))).encode())
    cached = cache_folder() / f"{source.stem}-{key.hexdigest()[:32]}.bin"
    cubin = _read(cached)
    if cubin is None:
        cubin = _compile(source.name, text, headers, options)
        _write(cached, cubin)
    return cubin


def _compile(name: str, text: bytes, headers: dict[bytes, bytes], options: list[str]) -> bytes:
    included = len(headers), list(headers.values()), list(headers)
    (program,) = _checked(nvrtc.nvrtcCreateProgram(text, name.encode(), *included))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        if status:
            log = bytearray(*_checked(nvrtc.nvrtcGetProgramLogSize(program)))
            _checked(nvrtc.nvrtcGetProgramLog(program, log))
            message = log.rstrip(b"\0").decode(errors="replace")
            raise RuntimeError(f"NVRTC could not compile {name} {options}:\n{message}")
        cubin = bytearray(*_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _checked(returned: tuple[Any, ...]) -> tuple[Any, ...]:
    if returned[0]:
        raise RuntimeError(f"NVRTC failed: {returned[0].name}")
    return returned[1:]


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "llm_kernels"


def _read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    # The driver takes a cubin without its length, so a truncated one could crash the process.
    digest, cubin = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return cubin if hashlib.sha256(cubin).digest() == digest else None


def _write(path: Path, cubin: bytes) -> None:
    # A cache that cannot be written only costs the next process a compilation.
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        draft.write_bytes(hashlib.sha256(cubin).digest() + cubin)
        draft.replace(path)
