"""Short names for values, to key folders and to tell things apart."""

import hashlib


def short_hash(*parts: object) -> str:
    """The parts must have the same repr in every process."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
