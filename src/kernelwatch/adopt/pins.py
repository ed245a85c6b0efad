"""Pins for the runner that install this machine's libraries there, or the reason why none can."""

import re
from dataclasses import dataclass

from kernelwatch.adopt.libraries import Libraries
from kernelwatch.worker.cuda.cupti import PACKAGES

_INDEX = "--extra-index-url https://download.pytorch.org/whl/{}"


@dataclass(frozen=True)
class Pins:
    lines: list[str]
    advice: str | None = None


def pins_for(libraries: Libraries) -> Pins:
    """Triton gets no pin: each CUDA build of torch requires one exact release of it."""
    if not libraries.needs_torch:
        lines = libraries.other_pins()
        lacks_cupti = libraries.may_use_cuda and not any("cupti" in each for each in lines)
        advice = f"the GPU's timer needs CUPTI. Unless the runner has the toolkit, add {PACKAGES}"
        return Pins(lines, advice if lacks_cupti else None)
    if (torch := libraries.torch) is None:
        return Pins(["torch"], "torch is not pinned, since it is not installed here. Pin a release")
    found = re.fullmatch(r"(\d+(?:\.\d+)*(?:\.post\d+)?)(?:\+(cpu|cu\d+))?", torch)
    if found is None:
        reason = f"no package index keeps this machine's torch {torch}, so torch is not pinned"
        return Pins([f"# Pin torch here: {reason}.", "torch"], f"{reason}. Pin a release there")
    release, build = found.groups()
    if build == "cpu":
        advice = (
            f"torch {release} is pinned in PyPI's CUDA build, since this machine has a CPU build"
        )
        return Pins([f"torch=={release}"], f"{advice}. Check that the runner's driver suits it")
    return Pins([_INDEX.format(build), f"torch=={torch}"] if build else [f"torch=={release}"])
