"""Prints the tables of docs/rmsnorm.md from the last `asv run` of HEAD."""

from collections import defaultdict
from statistics import geometric_mean
from statistics import median as middle

from stored_run import last_run, median, params_of
from tabulate import tabulate

from kernelwatch.model.record import Record

OURS = ("cuda", "triton")
PEERS = ("vllm", "liger", "torch.compile", "F.rms_norm")
COPY = "Tensor.copy_"
REFERENCE_SWEEP = range(128, 1025, 128)


def main() -> None:
    records = [record for record in last_run() if record.benchmark.startswith("rmsnorm.")]
    training = [record for record in records if ".Training." in record.benchmark]
    for system in {repr(record.system) for record in records}:
        print(system)
    if training:
        print_training(training)
    if forward := [record for record in records if record not in training]:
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
        provider, residual, size = params_of(record)
        times[residual, size][provider] = median(record) * 1e6
        if size in REFERENCE_SWEEP:
            host_times[residual, provider].append(median(record, "host_time") * 1e6)

    providers = (*OURS, *PEERS, COPY)
    for residual in (False, True):
        rows = []
        for (form, size), by_provider in sorted(
            times.items(), key=lambda item: isinstance(item[0][1], str)
        ):
            if form == residual and OURS[0] in by_provider:
                best_peer = min(time for name, time in by_provider.items() if name in PEERS)
                rows.append(
                    [size, *map(by_provider.get, providers), best_peer / by_provider[OURS[0]]]
                )
        rows.append(
            ["host time", *(middle(host_times[residual, p] or [float("nan")]) for p in providers)]
        )
        print(f"\nResidual: {residual}. Microseconds.\n")
        headers = ["Shape", *providers, "best peer / cuda"]
        print(tabulate(rows, headers, tablefmt="github", floatfmt=[".2f"] * 8 + [".3f"]))
        for name in OURS:
            sweep = [times[residual, tokens] for tokens in REFERENCE_SWEEP]
            speed_up = geometric_mean(each["vllm"] / each[name] for each in sweep)
            largest = times[residual, 16384]
            print(f"{name}: {speed_up:.3f}x vLLM; {largest[COPY] / largest[name]:.1%} of the copy")


if __name__ == "__main__":
    main()
