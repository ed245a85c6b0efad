"""Prints the tables of docs/rmsnorm.md from the last `asv run` of HEAD."""

from collections import defaultdict
from statistics import geometric_mean
from statistics import median as middle

from stored_run import last_run, median, params_of
from tabulate import tabulate

OURS = ("cuda", "triton")
PEERS = ("vllm", "liger", "torch.compile", "F.rms_norm")
COPY = "Tensor.copy_"
REFERENCE_SWEEP = range(128, 1025, 128)


def main() -> None:
    records = last_run()
    times, host_times = defaultdict(dict), defaultdict(list)
    for record in records:
        provider, residual, size = params_of(record)
        times[residual, size][provider] = median(record) * 1e6
        if size in REFERENCE_SWEEP:
            host_times[residual, provider].append(median(record, "host_time") * 1e6)
    print(records[0].system)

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
