"""Which array libraries a project imports, and the pins that install them on the runner."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.model.source import imported_packages
from kernelwatch.worker.cuda.cupti import PACKAGES
from kernelwatch.worker.libraries import installed

# Each with its distributions, of which the ones for the GPU are easily left out.
_BESIDES_TORCH = {
    "cupy": r"cupy(-.+)?",
    "jax": r"jax(lib|-(cuda|rocm).+)?",
    "numba": r"numba(-cuda)?",
    "numpy": r"numpy",
    "warp": r"warp-lang",
}
# Each of them but NumPy may take CUDA's libraries from wheels that its own pin does not bring.
_CUDA_WHEELS = r"nvidia-(?!ml-py).+"
_INDEX = "--extra-index-url https://download.pytorch.org/whl/{}"


class Libraries:
    def __init__(self, sources: Iterable[Path]) -> None:
        self._imported: set[str] = set()
        for path in sources:
            # With torch, no other import matters, and a large package takes long to read.
            if "torch" not in self._imported:
                self._imported |= imported_packages([path])
        self._installed = installed().versions

    @property
    def torch(self) -> str | None:
        return self._installed.get("torch")

    @property
    def needs_torch(self) -> bool:
        """A package that imports none of them, such as a compiled one, goes by this machine."""
        if self._imported & {"torch", "triton"}:
            return True
        return self.torch is not None and self._imported.isdisjoint(_BESIDES_TORCH)

    @property
    def may_use_cuda(self) -> bool:
        return bool(self._imported & (_BESIDES_TORCH.keys() - {"numpy"}))

    def other_pins(self) -> list[str]:
        """These are for a project without torch. A version that no index keeps is left open."""
        patterns = [_BESIDES_TORCH[name] for name in _BESIDES_TORCH.keys() & self._imported]
        if self.may_use_cuda:
            patterns.append(_CUDA_WHEELS)
        return sorted(
            f"{name}=={version}" if re.fullmatch(r"[\d.]+(post\d+)?", version) else name
            for name, version in self._installed.items()
            if any(re.fullmatch(pattern, name) for pattern in patterns)
        )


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
