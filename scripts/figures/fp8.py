"""Prints the tables of docs/fp8.md from the last `asv run` of HEAD, in microseconds."""

from collections import defaultdict
from statistics import geometric_mean
from statistics import median as middle
from typing import Any

from stored_run import all_records, last_run, median, params_of
from tabulate import tabulate

from kernelwatch.model.record import Record

OURS = ("cuda", "triton")
PEERS = ("torch._scaled_mm", "vllm")
COPY = "Tensor.copy_"
MOST_DECODE_TOKENS = 128

# By size, then by provider.
Figures = dict[tuple[Any, int], dict[str, float]]


def figures(records: list[Record], *benchmarks: str, metric: str = "value") -> Figures:
    found: Figures = defaultdict(dict)
    for record in records:
        if record.benchmark in benchmarks and record.status == "ok":
            provider, tokens, size = params_of(record)
            found[size, tokens][provider] = median(record, metric)
    return found


def best_peer(by_provider: dict[str, float]) -> str:
    return min((name for name in PEERS if name in by_provider), key=by_provider.__getitem__)


def print_table(rows: list[list[object]], headers: list[str]) -> None:
    print(f"\n{tabulate(rows, headers, 'github', floatfmt='.2f')}\n")


def microseconds(by_provider: dict[str, float], *providers: str) -> list[float | None]:
    return [by_provider[each] * 1e6 if each in by_provider else None for each in providers]


def print_gemms(records: list[Record]) -> None:
    fast, precise = (figures(records, f"fp8.{name}.time_gemm") for name in ("Gemm", "PreciseGemm"))
    providers, rows = [*OURS, *PEERS, "bf16 matmul"], []
    for weights, m in sorted(fast, key=lambda size: (*map(int, size[0].split("x")), size[1])):
        (n, k), own, other = map(int, weights.split("x")), fast[weights, m], precise[weights, m]
        rates = 2 * m * n * k / 1e12, ((m + n) * (k + 4) + 2 * m * n) / 1e9
        row = [weights, m, *microseconds(own, *providers), own[best_peer(own)] / own["cuda"]]
        row += [round(rate / own["cuda"]) for rate in rates]
        rows.append(row + microseconds(other, "cuda", PEERS[0]))
    headers = ["NxK", "M", *providers, "best peer / cuda", "TFLOP/s", "GB/s"]
    print_table(rows, [*headers, "precise cuda", "precise torch"])


def print_summary(records: list[Record], name: str) -> None:
    times = figures(records, f"fp8.{name}.time_gemm")
    errors = figures(records, f"fp8.{name}.track_error")
    print(name)
    for ours in OURS:
        gains = {s: t[best_peer(t)] / t[ours] for s, t in times.items() if ours in t}
        for label, is_decode in (("decode", True), ("prefill", False)):
            if own := [g for (_, m), g in gains.items() if (m <= MOST_DECODE_TOKENS) == is_decode]:
                print(f"{ours}, {label}: mean {geometric_mean(own):.3f}x, lowest {min(own):.3f}x")
        ratios = [e[ours] / e[best_peer(times[s])] for s, e in errors.items() if ours in e]
        if ratios:
            own = [each[ours] for each in errors.values() if ours in each]
            print(f"{ours}, error: {min(own):.5f} to {max(own):.5f}, {max(ratios):.3f}x the peer's")
    hosts = figures(records, f"fp8.{name}.time_gemm", metric="host_time").values()
    for provider in sorted({provider for each in hosts for provider in each}):
        print(f"{provider}, host: {middle(h[provider] for h in hosts if provider in h) * 1e6:.1f}")


def print_quantizer(records: list[Record]) -> None:
    providers, rows = [*OURS, "vllm", COPY], []
    times = figures(records, "fp8.Quantize.time_quantize", "fp8.Copy.time_copy")
    for (hidden, tokens), each in sorted(times.items()):
        ratios = [each[p] / each["cuda"] if p in each else None for p in ("vllm", COPY)]
        rows.append([hidden, tokens, *microseconds(each, *providers), *ratios])
    print_table(rows, ["Hidden", "Tokens", *providers, "vllm / cuda", "copy / cuda"])


def main() -> None:
    latest = last_run()[0]
    # Errors are not timed, so they are not among `last_run`'s records.
    records = [record for record in all_records() if record.run == latest.run]
    print(latest.system)
    print_gemms(records)
    print_summary(records, "Gemm")
    print_summary(records, "PreciseGemm")
    print_quantizer(records)


if __name__ == "__main__":
    main()
