"""Prints tables for docs/figures.md from each case's last `asv run` at HEAD."""

from collections import defaultdict
from statistics import geometric_mean
from statistics import median as middle
from typing import Any

from stored_run import ALONE, latest_records, median, params_of, print_systems, provider_of
from tabulate import tabulate

OURS = ("cuda", ALONE)
GEMM_PEERS = ("torch._scaled_mm", "vllm")

# By size and tokens, then by provider.
Figures = dict[tuple[Any, int], dict[str, float]]


def figures(*benchmarks: str, metric: str = "value") -> Figures:
    found: Figures = defaultdict(dict)
    for record in latest_records(*(f"fp8.{name}" for name in benchmarks)):
        _, tokens, size = params_of(record)
        found[size, tokens][provider_of(record)] = median(record, metric)
    return found


def print_times(benchmark: str, ours: tuple[str, ...], peers: tuple[str, ...]) -> None:
    """Prints microseconds, with our speed-up over the best peer and our share of the limit."""
    times, limits = figures(benchmark), figures(benchmark, metric="limit_time")
    rows, leads = [], defaultdict(list)
    for size, each in sorted(times.items()):
        best = min(each[name] for name in peers if name in each)
        for name in each.keys() & ours:
            leads[name].append(best / each[name])
        own = [each[name] * 1e6 if name in each else None for name in (*ours, *peers)]
        rows.append(
            [*size, *own, best / each["cuda"], f"{limits[size]['cuda'] / each['cuda']:.0%}"]
        )
    headers = ["Size", "M", *ours, *peers, "best peer / cuda", "of the limit"]
    print(f"\n{benchmark}\n\n{tabulate(rows, headers, 'github', floatfmt='.2f')}\n")
    for name, own in sorted(leads.items()):
        print(f"{name}: mean {geometric_mean(own):.3f}x, lowest {min(own):.3f}x")
    hosts = figures(benchmark, metric="host_time").values()
    for name in sorted({name for each in hosts for name in each}):
        own = [each[name] * 1e6 for each in hosts if name in each]
        print(f"{name}, host: {middle(own):.1f}, from {min(own):.1f} to {max(own):.1f}")


def print_errors(name: str) -> None:
    errors = figures(f"{name}.track_error").values()
    for ours in "cuda", "triton":
        if own := [each for each in errors if ours in each]:
            worst = max(each[ours] / each[GEMM_PEERS[0]] for each in own)
            print(
                f"{name}, {ours}: error up to {max(e[ours] for e in own):.5f}, {worst:.3f}x torch's"
            )


if __name__ == "__main__":
    print_systems()
    print_times("Gemm.time_gemm", OURS, GEMM_PEERS)
    print_times("OffTile.time_gemm", OURS[:1], GEMM_PEERS)
    print_times("decode.Chain.time_chain", OURS, ("vllm", "vllm fused"))
    print_times("Quantize.time_quantize", (*OURS, "triton"), ("vllm",))
    print_errors("Gemm")
    print_errors("PreciseGemm")
