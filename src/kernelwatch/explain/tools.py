"""Finds NVIDIA's programs, with or without a CUDA toolkit."""

import importlib.util
import os
import shutil
from pathlib import Path


def copies_of(program: str) -> list[str]:
    """Triton's wheel brings a disassembler, though it may be older than the machine code."""
    folders = [*os.get_exec_path(), f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"]
    if (triton := importlib.util.find_spec("triton")) and triton.origin:
        folders.insert(0, str(Path(triton.origin).parent / "backends" / "nvidia" / "bin"))
    found = (shutil.which(program, path=folder) for folder in folders)
    return list(dict.fromkeys(filter(None, found)))
