"""Prints tables for docs/figures.md from each case's last `asv run` at HEAD."""

from collections import defaultdict
from statistics import median as middle

from stored_run import ALONE, latest_records, median, params_of, print_systems, provider_of
from tabulate import tabulate

from kernelwatch.model.record import Record

OURS = ("cuda", "triton")
PEERS = ("vllm", "liger", "liger cute", "quack", "flashinfer", "torch.compile", "F.rms_norm")
COPY = "Tensor.copy_"


def main() -> None:
    print_systems()
    if training := latest_records("rmsnorm.Training.time_full"):
        print_training(training)
    names = "Tokens.time_forward", "Shapes.time_forward", "Copy.time_copy", "CopyOfShape.time_copy"
    if forward := latest_records(*(f"rmsnorm.{name}" for name in names)):
        print_forward(forward)


def print_training(records: list[Record]) -> None:
    print("\nForward and backward. Microseconds.\n")
    print_table([(f"{params_of(r)[2]}x{params_of(r)[1]}", r) for r in records])


def print_forward(records: list[Record]) -> None:
    for residual in (False, True):
        cases = [(params_of(r)[2], r) for r in records if params_of(r)[1] == residual]
        print(f"\nResidual: {residual}. Microseconds.\n")
        print_table(sorted(cases, key=lambda case: (isinstance(case[0], str), case[0])))


def print_table(cases: list[tuple[object, Record]]) -> None:
    """Prints a row for each shape. A speed-up compares times with the same launch overlap."""
    times, host_times = defaultdict(dict), defaultdict(list)
    for shape, record in cases:
        times[shape][provider_of(record)] = median(record) * 1e6
        host_times[provider_of(record)].append(median(record, "host_time") * 1e6)
    names = ALONE, *OURS, *PEERS, "flashinfer alone", COPY
    providers = [name for name in names if name in host_times]
    rivals = {ALONE: [f"{name} alone" for name in PEERS], "cuda": PEERS}

    def lead(each: dict[str, float], ours: str) -> float | None:
        theirs = [each[name] for name in rivals[ours] if name in each]
        return min(theirs) / each[ours] if theirs and ours in each else None

    rows = [
        [shape, *map(each.get, providers), *(lead(each, ours) for ours in rivals)]
        for shape, each in times.items()
    ]
    rows.append(["host time", *(middle(host_times[name]) for name in providers)])
    headers = ["Shape", *providers, *(f"best peer / {name}" for name in rivals)]
    digits = [".2f"] * (1 + len(providers)) + [".3f"] * len(rivals)
    print(tabulate(rows, headers, tablefmt="github", floatfmt=digits))


if __name__ == "__main__":
    main()
