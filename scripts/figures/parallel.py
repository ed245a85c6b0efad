"""Prints the parallel benchmarks' figures, with speed-ups, from the last `asv run` of HEAD."""

import statistics

from stored_run import last_run, median, params_of
from tabulate import tabulate

from kernelwatch.model.metrics import STEP_PERCENTILES, process_values
from kernelwatch.model.record import Record

TIMES = ["step_times", *STEP_PERCENTILES]
BASELINES = ("eager", "original")


def case_of(record: Record) -> tuple[object, ...]:
    return record.benchmark.split(".")[-2], *params_of(record)


def main() -> None:
    records = last_run("steps")
    print(records[0].system, {record.ranks for record in records})
    baselines = {case_of(r)[:-1]: median(r) for r in records if case_of(r)[-1] in BASELINES}
    inference, training = [], []
    for record in records:
        name, world_size, *rest = case_of(record)
        row = [f"{name}, {world_size}", ", ".join(map(str, rest[:-1])), rest[-1]]
        baseline = baselines.get(case_of(record)[:-1])
        speed_up = baseline and baseline / median(record)
        if record.tokens_per_step:
            rate = round(statistics.median(process_values(record, "token_rate")))
            memory = round(median(record, "rank_memory") / 1e6) if record.system.gpu else None
            training.append([*row, 1e3 * median(record), rate, memory, speed_up])
        else:
            inference.append([*row, *(median(record, metric) for metric in TIMES), speed_up])
    for rows, headers in [
        (inference, ["Layers, ranks", "Size", "Mode", *TIMES]),
        (training, ["Model, ranks", "N_CTX", "On", "ms", "tokens/s", "MB per rank"]),
    ]:
        print(f"\n{tabulate(rows, [*headers, 'speed-up'], tablefmt='github', floatfmt='.3f')}")

    print("\nThe slowest process over the fastest: median and largest over the cases")
    for metric in TIMES:
        spreads = [max(r.values[metric]) / min(r.values[metric]) - 1 for r in records]
        print(f"{metric}: {statistics.median(spreads):.0%}, {max(spreads):.0%}")


if __name__ == "__main__":
    main()
