"""Tells which loaded cubin a launched kernel came from. Two may hold kernels of one name."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from kernelwatch.worker.cuda.cubin import Cubin


@dataclass(eq=False)
class LoadedModule:
    """A module or a library, and so all the handles that the driver gave out for it."""

    images: list["Image"] = field(default_factory=list)


class Image:
    def __init__(self, content: bytes) -> None:
        self._content = content

    @cached_property
    def cubin(self) -> Cubin:
        return Cubin(self._content)


class LoadedModules:
    """CUPTI does not say whose image it reports, but does so within a call that names a handle."""

    def __init__(self) -> None:
        self._images: dict[int, Image] = {}
        self._origins: dict[int, LoadedModule] = {}

    def loaded(self, module_id: int, content: bytes) -> Image:
        self._images[module_id] = Image(content)
        return self._images[module_id]

    def unloaded(self, module_id: int) -> None:
        self._images.pop(module_id, None)

    def note_call(
        self, given: int | None, made: int | None, images: Iterable[Image]
    ) -> LoadedModule:
        """Notes a driver call that took one handle and made another, and what it loaded."""
        origin = (
            LoadedModule() if given is None else self._origins.setdefault(given, LoadedModule())
        )
        if made is not None:
            self._origins[made] = origin
        origin.images += images
        return origin

    def cubin_of(self, kernel: str, origins: Iterable[LoadedModule]) -> Cubin | None:
        """Returns None unless all that the kernel could have come from have the same code."""
        cubins = []
        for origin in list(origins) or [LoadedModule()]:
            own = [image.cubin for image in origin.images if image.cubin.holds(kernel)]
            # Other threads may be loading modules, hence the copy.
            others = (image.cubin for image in list(self._images.values()))
            cubins += own or [cubin for cubin in others if cubin.holds(kernel)]
        return cubins[0] if len({cubin.code_hash(kernel) for cubin in cubins}) == 1 else None
