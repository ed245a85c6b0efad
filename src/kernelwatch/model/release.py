"""Which kernelwatch this is."""

from importlib import metadata


def installed() -> metadata.Distribution | None:
    """Returns None if it runs from a folder of source."""
    return next(iter(metadata.distributions(name="kernelwatch")), None)


def release() -> str:
    return found.version if (found := installed()) else "from source"
