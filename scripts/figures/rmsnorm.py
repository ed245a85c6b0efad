"""Prints tables for docs/figures.md from each case's last `asv run` at HEAD."""

from collections import defaultdict
from statistics import median as middle

from stored_run import ALONE, latest_records, median, params_of, print_systems, provider_of
from tabulate import tabulate

from kernelwatch.model.record import Record

OURS = ("cuda", "triton")
PEERS = ("vllm", "liger", "torch.compile", "F.rms_norm")
COPY = "Tensor.copy_"


def main() -> None:
    print_systems()
    if training := latest_records("rmsnorm.Training.time_full"):
        print_training(training)
    names = "Tokens.time_forward", "Shapes.time_forward", "Copy.time_copy", "CopyOfShape.time_copy"
    if forward := latest_records(*(f"rmsnorm.{name}" for name in names)):
        print_forward(forward)


def print_training(records: list[Record]) -> None:
    times, host_times = defaultdict(dict), defaultdict(list)
    for record in records:
        provider, hidden, tokens = params_of(record)
        times[f"{tokens}x{hidden}"][provider] = median(record) * 1e6
        host_times[provider].append(median(record, "host_time") * 1e6)
    providers = [name for name in (*OURS, *PEERS) if name in host_times]
    rows = []
    for shape, by_provider in times.items():
        best_peer = min(time for name, time in by_provider.items() if name in PEERS)
        speed_ups = [best_peer / by_provider[name] for name in OURS]
        rows.append([shape, *map(by_provider.get, providers), *speed_ups])
    rows.append(["host time", *(middle(host_times[name]) for name in providers)])
    print("\nForward and backward. Microseconds.\n")
    headers = ["Shape", *providers, *(f"best peer / {name}" for name in OURS)]
    digits = [".2f"] * (1 + len(providers)) + [".3f"] * len(OURS)
    print(tabulate(rows, headers, tablefmt="github", floatfmt=digits))


def print_forward(records: list[Record]) -> None:
    times, host_times = defaultdict(dict), defaultdict(list)
    for record in records:
        provider, (_, residual, size) = provider_of(record), params_of(record)
        times[residual, size][provider] = median(record) * 1e6
        host_times[residual, provider].append(median(record, "host_time") * 1e6)

    in_order = sorted(times.items(), key=lambda item: (isinstance(item[0][1], str), item[0][1]))
    for residual in (False, True):
        names = ("cuda", ALONE, "triton", *PEERS, COPY)
        providers = [name for name in names if host_times[residual, name]]
        rows = []
        for (form, size), each in in_order:
            if form == residual and "cuda" in each:
                best_peer = min(time for name, time in each.items() if name in PEERS)
                leads = [best_peer / each[name] if name in each else None for name in names[:2]]
                rows.append([size, *map(each.get, providers), *leads])
        rows.append(["host time", *(middle(host_times[residual, name]) for name in providers)])
        print(f"\nResidual: {residual}. Microseconds.\n")
        headers = ["Shape", *providers, "best peer / cuda", f"best peer / {ALONE}"]
        digits = [".2f"] * (1 + len(providers)) + [".3f"] * 2
        print(tabulate(rows, headers, tablefmt="github", floatfmt=digits))


if __name__ == "__main__":
    main()
