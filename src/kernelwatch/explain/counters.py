"""Gathers a few of Nsight Compute's counters for the kernels of one call."""

import csv
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

from kernelwatch.explain.tools import copies_of
from kernelwatch.host.host import Host
from kernelwatch.model.build import Build
from kernelwatch.model.case import Case
from kernelwatch.model.sample import NoAnswer
from kernelwatch.model.tasks import Trace

_DURATION = "gpu__time_duration.sum"
_OF_PEAK = "throughput.avg.pct_of_peak_sustained_elapsed"
FIGURES = {
    f"sm__{_OF_PEAK}": "compute throughput, % of peak",
    f"gpu__dram_{_OF_PEAK}": "device memory throughput, % of peak",
    f"lts__{_OF_PEAK}": "L2 throughput, % of peak",
    f"l1tex__{_OF_PEAK}": "L1 throughput, % of peak",
    "l1tex__t_sector_hit_rate.pct": "L1 hit rate, %",
    "lts__t_sector_hit_rate.pct": "L2 hit rate, %",
    "dram__bytes_read.sum": "bytes read from device memory",
    "dram__bytes_write.sum": "bytes written to device memory",
    "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum": "bank conflicts in shared memory",
    "sm__warps_active.avg.pct_of_peak_sustained_active": "achieved occupancy, %",
}
# Every warp that issues counts as "selected", which is no stall.
_STALL = re.compile(r"smsp__average_warps_issue_stalled_(?!selected)(\w+)_per_issue_active\.ratio")
STALLED = "cycles stalled per instruction: "
_SECTIONS = (
    "SpeedOfLight", "MemoryWorkloadAnalysis", "MemoryWorkloadAnalysis_Tables", "Occupancy",
    "WarpStateStats",
)  # fmt: skip
_MOST_LAUNCHES = 32


class NoCounters(Exception):
    """The message says why, and what would help."""


def read_counters(
    host: Host, build: Build, case: Case, symbols: Iterable[str]
) -> dict[str, dict[str, float]]:
    """Returns the figures of each kernel's longest launch."""
    if not (programs := copies_of("ncu")):
        raise NoCounters("ncu was not found. Install Nsight Compute and put ncu on the PATH")
    with tempfile.TemporaryDirectory(prefix="kernelwatch-ncu-") as folder:
        log = Path(folder, "log")
        log.touch()
        command = [
            programs[0],
            # Left to itself, it would lock the GPU's clocks.
            "--clock-control=none",
            "--profile-from-start=off",
            "--kernel-name-base=mangled",
            f"--kernel-name=regex:^({'|'.join(map(re.escape, symbols))})$",
            f"--launch-count={_MOST_LAUNCHES}",
            *(f"--section={each}" for each in _SECTIONS),
            *("--csv", "--page=raw", "--print-units=base", "--print-kernel-base=mangled"),
            f"--log-file={log}",
        ]
        (result,) = host.run(build, [Trace(case, profiler=tuple(command))])
        failure = result.answer if isinstance(result.answer, NoAnswer) else None
        return parse_counters(log.read_text(errors="replace"), failure)


def parse_counters(log: str, failure: NoAnswer | None = None) -> dict[str, dict[str, float]]:
    if "ERR_NVGPUCTRPERM" in log + (failure.reason if failure else ""):
        raise NoCounters(
            "this host lets only administrators read the GPU's counters. Run as root, or load the "
            "driver with NVreg_RestrictProfilingToAdminUsers=0"
        )
    rows = csv.DictReader(line for line in log.splitlines() if line.startswith('"'))
    # The row under the heading holds the units.
    launches = [(row["Kernel Name"], _numbers(row)) for row in rows if row.get("Kernel Name")]
    if not launches:
        errors = re.findall(r"^==ERROR== (.*)", log, re.MULTILINE)
        reason = errors[0] if errors else failure.summary if failure else "it profiled no kernel"
        raise NoCounters(f"ncu failed: {reason.rstrip('.')}")
    launches.sort(key=lambda launch: launch[1].get(_DURATION, 0))
    return {symbol: _figures(numbers) for symbol, numbers in launches}


def _numbers(row: dict[str, str]) -> dict[str, float]:
    is_number = re.compile(r"\d[\d,]*(\.\d+)?").fullmatch
    return {k: float(v.replace(",", "")) for k, v in row.items() if v and is_number(v)}


def _figures(numbers: dict[str, float]) -> dict[str, float]:
    figures = {label: numbers[name] for name, label in FIGURES.items() if name in numbers}
    for name, number in numbers.items():
        if stall := _STALL.fullmatch(name):
            figures[STALLED + stall[1].replace("_", " ")] = number
    return figures
