"""The few numbers that the history keeps of a case's outputs."""

import math
import random
from dataclasses import dataclass

from kernelwatch.model.hashes import short_hash
from kernelwatch.model.outputs import PROJECTIONS, Output, Outputs, rounding_of

MOST_OUTPUTS, _NUMBERS = 8, 6
# The numbers are rounded to this share of the tolerance, so that noise seldom changes them.
_STEP = 1 / 8
_MOST_BITS = 1000


@dataclass(frozen=True)
class Sketch:
    """One output, in whole multiples of 2 ** exponent: its norm, and then its projections."""

    name: str
    form: str  # its dtype and shape
    exponent: int
    numbers: tuple[int, ...]
    tolerance: float
    not_finite: int = 0

    def __post_init__(self) -> None:
        fits = self.exponent + max(map(abs, self.numbers), default=0).bit_length() < _MOST_BITS
        if not (fits and len(self.numbers) == 1 + _NUMBERS and math.isfinite(self.tolerance)):
            raise ValueError("a digest's numbers are out of range")

    def error(self, later: "Sketch") -> float:
        """Estimates the distance between the two outputs, relative to this one's size."""
        ours, theirs = ([math.ldexp(n, s.exponent) for n in s.numbers] for s in (self, later))
        apart = math.dist(ours[1:], theirs[1:]) / math.sqrt(_NUMBERS)
        distance = max(apart, abs(theirs[0] - ours[0]))
        return distance / ours[0] if ours[0] else distance and math.inf


@dataclass(frozen=True)
class Digest:
    inputs: str  # a hash. Outputs can be compared only where it is the same
    outputs: tuple[Sketch, ...]
    is_checked: bool = False


def digest_of(outputs: Outputs) -> Digest | None:
    steady = [each for each in outputs.arrays if not each.is_random][:MOST_OUTPUTS]
    inputs = short_hash(sorted(outputs.inputs.values()))[:8]
    return Digest(inputs, tuple(map(_sketch, steady)), outputs.is_checked) if steady else None


def _sketch(output: Output) -> Sketch:
    rows, norm, chance = output.rows, output.norm, random.Random(0)
    # In coarse steps, so that it too is the same at most commits.
    least = rounding_of(output.dtype) or 1e-12
    tolerance = least * 2 ** math.ceil(math.log2(max(output.tolerance.overall / least, 1)))
    projections = []
    for number in range(_NUMBERS):
        signs = f"{chance.getrandbits(len(rows)):0{len(rows)}b}"
        values = (row[2 + number % PROJECTIONS] for row in rows)
        projections.append(sum(v if s == "1" else -v for s, v in zip(signs, values, strict=True)))
    exponent = math.frexp(_STEP * tolerance * norm)[1] - 1
    numbers = tuple(round(math.ldexp(each, -exponent)) for each in (norm, *projections))
    short = float(f"{tolerance:.2g}")
    return Sketch(output.name, output.form, exponent, numbers, short, output.not_finite)
