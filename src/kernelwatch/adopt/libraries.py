"""Which array libraries a project uses, as far as its imports tell."""

import re
from collections.abc import Iterable
from pathlib import Path

from kernelwatch.model.source import imported_packages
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


class Libraries:
    def __init__(self, sources: Iterable[Path]) -> None:
        self._imported = imported_packages(sources)
        self._installed = installed().versions

    @property
    def torch(self) -> str | None:
        """Returns the version of torch that is installed here."""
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
