"""What `explain` says of two real cubins."""

import functools
import json
import random
import re
from dataclasses import replace

import pytest

from kernelwatch.explain import kernels
from kernelwatch.explain.diff import diff, normalised
from kernelwatch.explain.json_report import as_json
from kernelwatch.explain.kernels import Explanation, Observation
from kernelwatch.explain.occupancy import occupancy
from kernelwatch.explain.sass import Instruction, disassemble
from kernelwatch.explain.sources import SourceFiles
from kernelwatch.explain.summary import summary
from kernelwatch.explain.text import as_text
from kernelwatch.model.case import Benchmark, Case
from kernelwatch.model.inspection import Inspection, Multiprocessor, signed
from kernelwatch.model.record import Launch, Record
from kernelwatch.worker.cuda.cubin import Cubin
from tests.kernelwatch.cubins import TRANSPOSE, compiled

pytestmark = pytest.mark.xdist_group("explanation")
listing_of = functools.cache(disassemble)

H100 = Multiprocessor(2048, 32, 65536, 233472, 1024)
# More values than a thread has registers. Some compilers keep a smaller array out of memory.
SPILL = "volatile float a[512]; a[threadIdx.x] = x[rows]; out[0] = a[rows]"
FILL = Launch("void fill<float>(int)", (1, 1, 1), (32, 1, 1), 16, code="f", seconds=1e-6)


@pytest.fixture(scope="module", autouse=True)
def disassemble_once():
    """nvdisasm takes half a second to start."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "disassemble", lambda code: list(listing_of(code)))
        yield


@pytest.fixture
def explained(tmp_path):
    (tmp_path / "flip.cu").write_text(TRANSPOSE)

    def side(*options, source=TRANSPOSE, before=(), **facts):
        cubin = Cubin(compiled(source, *options))
        code, stack = cubin.code_hash("flip"), cubin.stack_bytes("flip")
        launch = Launch("flip", (64, 1, 1), (256, 1, 1), 32, stack, 4096, code, seconds=5e-6)
        launches = (*before, replace(launch, **facts))
        inspection = Inspection(launches, None, (), {code: cubin.machine_code("flip")}, H100)
        record = Record("b.time_it", method="events", values={"value": [6e-6]})
        return Observation(signed(record, inspection), inspection, SourceFiles([tmp_path]))

    def explain(*options, **facts):
        case = Case(Benchmark("b.time_it"))
        return Explanation(case, "a" * 40, None, "H100", side(), side(*options, **facts))

    return explain


def line_with(text):
    (number,) = (n for n, line in enumerate(TRANSPOSE.split("\n"), 1) if text in line)
    return f"flip.cu:{number}"


@pytest.mark.parametrize(
    ("option", "sentence", "source"),
    [
        (f"FINISH={SPILL}", "It now spills 2048 B a thread to local memory", "  FINISH;"),
        ("VECTOR=float", "are narrower: 4 of 32 bits in place of 1 of 128 bits", "__ldcs"),
        ("PAD=0", "A shared-memory load has a 32-way bank conflict", "value = tile"),
        (
            "FINISH=atomicAdd(out + rows, 1.f)",
            "1 atomic instruction where it had none",
            "  FINISH;",
        ),
    ],
    ids=["spill", "narrower load", "bank conflict", "atomic"],
)
def test_the_first_paragraph_names_the_cause_and_its_line_and_no_other(
    explained, option, sentence, source
):
    first = summary(explained(f"-D{option}"))[0]
    assert first.startswith("The machine code of flip changed")
    assert sentence in first and line_with(source) in first
    assert len(re.findall("spills|narrower|bank conflict|atomic", first)) == 1


def test_an_extra_launch_is_named_and_the_other_is_not_blamed(explained):
    first, _times = summary(explained(before=[FILL]))
    assert first == "A call makes 2 launches where it made 1. The extra launch is fill (1μs)."


def test_another_order_is_no_extra_launch(explained):
    found = explained(before=[FILL])
    launches = found.after.inspection.launches[::-1]
    found.before = replace(
        found.after, inspection=replace(found.after.inspection, launches=launches)
    )
    assert summary(found)[0] == "A call makes the same launches in another order."


def test_a_terminal_shows_the_new_instruction_among_many_that_only_moved(explained):
    found = explained("-DFINISH=__threadfence()")
    (pair,) = found.kernels
    steps = listing(*(f"IADD3 R0, R0, {number}" for number in range(400)))
    pair.before.listing[:0], pair.after.listing[:0] = steps, steps[::-1]
    assert "\n+ MEMBAR" in as_text(found) and "lines left out" in as_text(found)


def test_a_comment_changes_nothing(explained):
    found = explained(source="// A comment\n" + TRANSPOSE)
    assert summary(found)[0].startswith("No kernel's machine code or launch changed.")
    assert "SASS" not in as_text(found) and "registers a thread" in as_text(found)


def test_unknown_code_is_never_called_unchanged(explained):
    found = explained(code=None)
    inspection = replace(found.after.inspection, unknown="it was ambiguous")
    found.after = Observation(signed(Record("b"), inspection), inspection, found.after.sources)
    assert "What ran at HEAD is not fully known: it was ambiguous." in summary(found)
    assert "No kernel's machine code" not in as_text(found)


def test_another_launch_shape_is_told_from_other_code(explained):
    first = summary(explained(block=(96, 1, 1), attributes=("cluster 2x1x1",)))[0]
    assert first.startswith("The launch of flip changed, but not its machine code")
    assert "block 256 -> 96, attributes none -> cluster 2x1x1" in first
    assert "occupancy falls from 100% to 98%" in first


def test_the_diff_is_small_and_tied_to_the_source(explained):
    found = explained("-DFINISH=__threadfence()")
    (kernel,) = json.loads(as_json(found))["kernels"]
    changed = [line for line in kernel["diff"] if line["sign"] in "+-"]
    assert 1 <= len(changed) <= 6 and {line["sign"] for line in changed} == {"+"}
    assert changed[0]["source"] == f"{line_with('  FINISH;')}  FINISH;"
    assert kernel["after"]["instructions"]["MEMBAR"] == 1
    assert not re.search(r"\bU?[RP]\d", " ".join(line["text"] for line in kernel["diff"]))


def test_without_a_disassembler_the_rest_is_still_shown(explained, monkeypatch):
    monkeypatch.setattr("kernelwatch.explain.sass.copies_of", lambda _: [])
    monkeypatch.setattr(kernels, "disassemble", disassemble)
    text = as_text(explained("-DFINISH=" + SPILL))
    assert "nvdisasm was not found" in text and "It now spills 2048 B" in text


def listing(*lines):
    words = (line.replace(",", "").split() for line in lines)
    return [Instruction(None, opcode, tuple(operands)) for opcode, *operands in words]


def test_other_register_numbers_alone_are_no_difference():
    old = listing("LDG R2, [R4.64]", "FADD R5, R2, UR4", "STG [R4.64], R5")
    new = listing("LDG R9, [R2.64]", "FADD R0, R9, UR8", "STG [R2.64], R0")
    assert diff(old, new).hunks == []


@pytest.mark.parametrize(
    "changed",
    [
        "FADD R5, R3, -R2",
        "FADD R5, R2, -RZ",
        "FADD R5, R2, R3",
        "FADD R5, R2, -UR3",
        "FADD.FTZ R5, R2, -R3",
        "FADD R5, R2, c[0x0][0x214]",
    ],
)
def test_normalising_hides_no_real_change(changed):
    loads = "LDG R2, [R0]", "LDG R3, [R0+0x4]"
    found = diff(listing(*loads, "FADD R5, R2, -R3"), listing(*loads, changed))
    assert [each.text for each in found.instructions("+")] == [changed]


def test_a_diffs_lines_turn_one_listing_into_the_other():
    chance = random.Random(0)
    real = listing_of(Cubin(compiled(TRANSPOSE)).machine_code("flip"))
    for _ in range(25):
        old, new = ([replace(i) for i in real if chance.random() < 0.9] for _ in range(2))
        found = diff(old, new)
        gone, come = ({id(each) for each in found.instructions(sign)} for sign in "-+")
        kept = [[i for i in side if id(i) not in gone | come] for side in (old, new)]
        assert normalised(kept[0], False) == normalised(kept[1], False)
        shown = [id(line.instruction) for hunk in found.hunks for line in hunk if line.sign != "-"]
        assert shown == [id(each) for each in new if id(each) in shown]


@pytest.mark.parametrize(
    ("threads", "registers", "shared", "expected"),
    [
        (256, 32, 0, (8, 1.0, "threads")),
        (256, 33, 0, (6, 0.75, "registers")),
        (160, 64, 0, (6, 0.46875, "registers")),
        (128, 32, 100_000, (2, 0.125, "shared memory")),
        (20, 16, 0, (32, 0.5, "the number of blocks")),
    ],
)
def test_occupancy(threads, registers, shared, expected):
    assert (
        occupancy(Launch("k", (1, 1, 1), (threads, 1, 1), registers, 0, shared), H100) == expected
    )
