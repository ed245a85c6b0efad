"""The differences between two results, besides their numbers."""

from dataclasses import dataclass

from kernelwatch.model.record import Origin


@dataclass(frozen=True)
class Difference:
    """What differs between two results. None means that it is unknown."""

    sources: bool | None
    signature: bool | None
    software: bool  # the driver or a library
    hardware: bool  # the model of the GPU or of the CPU
    card: bool

    @property
    def is_nothing(self) -> bool:
        """Tells whether the commit has nothing to answer for. Other hardware is not its doing."""
        return self.sources is False and not (self.signature or self.software)


def difference_of(sources: bool | None, old: Origin | None, new: Origin | None) -> Difference:
    if not (old and new):
        return Difference(sources, None, software=False, hardware=False, card=False)
    was, now = old.system, new.system
    return Difference(
        sources,
        old.signature != new.signature if old.signature and new.signature else None,
        software=was.driver != now.driver or bool(was.other_versions(now)),
        hardware=(was.gpu, was.cpu) != (now.gpu, now.cpu),
        card=was.gpu_uuid != now.gpu_uuid,
    )
