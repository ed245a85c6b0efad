"""Pins for the runner that install this machine's torch there, or the reason why none can."""

import re
from dataclasses import dataclass
from importlib import metadata

_INDEX = "--extra-index-url https://download.pytorch.org/whl/{}"


@dataclass(frozen=True)
class Pins:
    lines: list[str]
    advice: str | None = None


def pins_for(torch: str | None) -> Pins:
    """Triton gets no pin: each CUDA build of torch requires one exact release of it."""
    if torch is None:
        return Pins([])
    found = re.fullmatch(r"(\d+(?:\.\d+)*(?:\.post\d+)?)(?:\+(cpu|cu\d+))?", torch)
    if found is None:
        reason = f"no package index keeps this machine's torch {torch}, so torch is not pinned"
        return Pins([f"# Pin torch here: {reason}."], f"{reason}. Pin a release there")
    release, build = found.groups()
    if build == "cpu":
        advice = (
            f"torch {release} is pinned in PyPI's CUDA build, since this machine has a CPU build"
        )
        return Pins([f"torch=={release}"], f"{advice}. Check that the runner's driver suits it")
    return Pins([_INDEX.format(build), f"torch=={torch}"] if build else [f"torch=={release}"])


def installed_torch() -> str | None:
    return next((each.version for each in metadata.distributions(name="torch")), None)
