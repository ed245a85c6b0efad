"""Bank conflicts read from machine code, against those worked out from the source's formula."""

import random
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest

from kernelwatch.explain.banks import bank_conflicts
from kernelwatch.explain.sass import parse
from kernelwatch.explain.tools import copies_of
from tests.kernelwatch.cubins import compiled

KERNEL = """
extern "C" __global__ void {name}({kind}* out, const unsigned* in, unsigned n) {{
  extern __shared__ {kind} tile_{kind}[];
  const unsigned t = threadIdx.x + blockDim.x * threadIdx.y;
  if ({condition}) out[t] = tile_{kind}[{index}];
}}
"""
BYTES = {"char": 1, "short": 2, "float": 4, "double": 8, "float4": 16}


def ways_found(kernels, block, architecture="sm_90"):
    source = "".join(KERNEL.format(name=f"k{i}", **each) for i, each in enumerate(kernels))
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(compiled(source, architecture=architecture))
        # All at once, since nvdisasm takes half a second to start.
        text = subprocess.check_output([copies_of("nvdisasm")[0], "-c", file.name], text=True)
    parts = dict(part.split(":", 1) for part in text.split("\n.text.")[1:])
    listings = (parse(parts[f"k{i}"]) for i in range(len(kernels)))
    return [max((w for w, _ in bank_conflicts(each, block)), default=None) for each in listings]


def ways_expected(kind, index, condition, threads):
    """Each pass serves 128 bytes of threads, and a bank takes a turn for each of its words."""
    size, banks = BYTES[kind], defaultdict(set)
    for t in (t for t in range(threads) if eval(condition, {"t": t})):
        start = eval(index.replace("/", "//"), {"t": t}) * size
        for word in range(start // 4, (start + size + 3) // 4):
            banks[t // min(128 // size, 32), word % 32].add(word)
    return max(map(len, banks.values()))


def formula(chance, depth=3):
    if depth == 0:
        return "t"
    inner, number = formula(chance, depth - 1), chance.choice([2, 3, 4, 8, 16, 17, 32, 33])
    other = formula(chance, chance.randrange(depth))
    return chance.choice(
        [
            f"({inner} * {number})",
            f"({inner} / {number})",
            f"({inner} % {number} * 32 + {other} / 32)",
            f"({inner} ^ ({other} >> 3 & 7))",
            f"({inner} << 2 | {other} & 3)",
        ]
    )


@pytest.mark.parametrize(
    ("block", "architecture"),
    [((128, 1, 1), "sm_90"), ((16, 6, 1), "sm_90"), ((96, 1, 1), "sm_100")],
)
def test_random_index_formulas(block, architecture):
    chance = random.Random(block[0])
    kernels = [
        {
            "kind": chance.choice(list(BYTES)),
            "index": formula(chance),
            "condition": chance.choice(["1", "1", "t % 32 < 4", "t >= 64", "t % 2 == 0"]),
        }
        for _ in range(40)
    ]
    expected = [ways_expected(**each, threads=block[0] * block[1]) for each in kernels]
    assert ways_found(kernels, block, architecture) == expected
    assert len(set(expected)) >= 3


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_it_claims_nothing_where_data_or_an_argument_decides(architecture):
    indices = ["t * 32 + n", "t * n", "in[t] * 32", "0"]
    kernels = [{"kind": "float", "index": each, "condition": "t < n"} for each in indices]
    assert ways_found(kernels, (64, 1, 1), architecture) == [32, None, None, 1]
