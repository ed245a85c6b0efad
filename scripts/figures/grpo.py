"""Prints tables for docs/figures.md from each case's last `asv run` at HEAD."""

from statistics import geometric_mean
from statistics import median as middle

from stored_run import median, params_of, timed_records
from tabulate import tabulate

from kernelwatch.model.record import Record

MODES = ("forward", "backward", "full")
ONE_PASS = ("cuda one-pass", "triton one-pass")
EAGER = "F.cross_entropy"

# By provider, mode and batch.
Cases = dict[tuple[str, ...], Record]


def cases_of(benchmark: str) -> Cases:
    records = timed_records("graph", "events", "cupti")
    return {params_of(r): r for r in records if r.benchmark.startswith(f"grpo.{benchmark}.")}


def figure(cases: Cases, key: tuple[str, ...], unit: float, metric: str = "value") -> float | None:
    return median(cases[key], metric) / unit if key in cases else None


def ratio(first: float | None, second: float | None) -> str:
    return f"{first / second:.2f}" if first and second else ""


def batches(cases: Cases) -> list[str]:
    return list(dict.fromkeys(key[-1] for key in cases))


def print_table(title: str, rows: list[list[object]], headers: list[str], digits: int) -> None:
    shown = [[f"{c:.{digits}f}" if isinstance(c, float) else c for c in row] for row in rows]
    print(f"\n{title}\n\n{tabulate(shown, headers, 'github', disable_numparse=True)}")


def print_logits(cases: Cases) -> None:
    columns = [(name, "full") for name in (*ONE_PASS, EAGER)]
    columns += [(name, mode) for mode in MODES for name in ("triton", "liger")]
    times = {b: {c: figure(cases, (*c, b), 1e-6) for c in columns} for b in batches(cases)}
    rows = [
        [batch, *each.values(), ratio(each["liger", "full"], each[ONE_PASS[0], "full"])]
        for batch, each in times.items()
    ]
    print_table("Logits, µs", rows, ["Batch", *map(" ".join, columns), "liger / cuda"], 0)
    models = [each for batch, each in times.items() if batch.endswith("8x1024")]
    for name in (*ONE_PASS, "triton"):
        speed_up = geometric_mean(each["liger", "full"] / each[name, "full"] for each in models)
        print(f"{name}: {speed_up:.3f}x Liger over {len(models)} models")
    least = min(t["liger", mode] / t["triton", mode] for t in times.values() for mode in MODES)
    print(f"triton: at least {least:.3f}x Liger in every batch and mode")
    for name in (*ONE_PASS, "triton", "liger", EAGER):
        full = [record for key, record in cases.items() if key[:2] == (name, "full")]
        host = middle(median(record, "host_time") for record in full)
        memory = max(median(record, "peak_memory") for record in full)
        print(f"{name}: host time {host * 1e3:.2f} ms; at most {memory / 2**20:.2f} MiB extra")


def print_linear(cases: Cases, products: Cases) -> None:
    providers, rows = ("cuda", "triton", "liger", EAGER), []
    for batch in batches(cases):
        keys = [(name, "full", batch) for name in providers]
        times = [figure(cases, key, 1e-3) for key in keys]
        bare = figure(products, ("torch.mm", " ".join(batch.split()[:2])), 1e-3)
        memory = [figure(cases, key, 2**20, "peak_memory") for key in keys]
        ours = memory[0] or memory[1], *memory[2:]
        mebibytes = [each and round(each) for each in ours]
        rows.append([batch, *times, bare, ratio(times[0] or times[1], bare), *mebibytes])
    headers = ["Batch", *providers, "products", "ours / products", "MiB", *providers[2:]]
    print_table("Linear, forward and backward, ms", rows, headers, 1)


def print_beside_cute(cases: Cases) -> None:
    providers, rows = ("cuda", "triton", "liger cute"), []
    for batch in batches(cases):
        times = [figure(cases, (name, "full", batch), 1e-3) for name in providers]
        rows.append([batch, *times, ratio(times[2], times[0] or times[1])])
    print_table("Beside Liger's CuTe kernel, ms", rows, ["Batch", *providers, "liger / ours"], 1)


def print_padded(cases: Cases) -> None:
    rows = []
    for provider, masked, batch in cases:
        own, whole = (figure(cases, (provider, share, batch), 1e-3) for share in (masked, 0.0))
        memory = round(median(cases[provider, masked, batch], "peak_memory") / 2**20)
        rows.append([batch, provider, f"{masked:.0%}", own, ratio(own, whole), memory])
    print_table(
        "Padded, ms", rows, ["Batch", "Backend", "Masked", "ms", "of none masked", "MiB"], 1
    )


if __name__ == "__main__":
    if logits := cases_of("Logits"):
        print_logits(logits)
    if linear := cases_of("Linear"):
        print_linear(linear, cases_of("Products"))
    if beside := cases_of("LinearBesideCute"):
        print_beside_cute(beside)
    if padded := cases_of("Padded"):
        print_padded(padded)
