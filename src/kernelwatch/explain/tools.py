"""Finds NVIDIA's programs, with or without a CUDA toolkit."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path


def copies_of(program: str) -> list[str]:
    """Lists them all, since a disassembler cannot decode a GPU that is newer than itself."""
    folders: list[str | Path] = [
        each for top in sys.path for each in Path(top).glob("nvidia/*/bin")
    ]
    if (triton := importlib.util.find_spec("triton")) and triton.origin:
        folders.append(Path(triton.origin).parent / "backends" / "nvidia" / "bin")
    folders += [*os.get_exec_path(), f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"]
    found = (shutil.which(program, path=folder) for folder in folders)
    return list(dict.fromkeys(filter(None, found)))
