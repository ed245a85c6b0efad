"""Time and peak memory of `asv publish` on a large history, with and without the plugin.

Also gives the compressed size of what the landing page loads. Exits 1 if a target is missed.
"""

import argparse
import gzip
import json
import os
import re
import sys
import tempfile
from pathlib import Path

from history_speed import make_repository, make_results, measure
from tabulate import tabulate

TARGET_RATIO = 1.5
TARGET_MEGABYTES = 1000
TARGET_LANDING_MEGABYTES = 2


def complete_benchmarks(results: Path) -> None:
    path = results / "benchmarks.json"
    entries = json.loads(path.read_text())
    for entry in entries.values():
        if isinstance(entry, dict):
            entry.update(params=[], param_names=[])
    path.write_text(json.dumps(entries))


def publish(folder: Path, name: str, plugins: list[str]) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds, and the peak megabytes of the largest process."""
    conf = {"version": 1, "project": "large", "repo": ".", "branches": ["main"]}
    path = folder / f"{name}.conf.json"
    path.write_text(json.dumps({**conf, "html_dir": name, "plugins": plugins}))
    before = _children_cpu_seconds()
    seconds, megabytes, _ = measure(["-m", "asv", "publish", "--config", path.name], folder)
    return seconds, _children_cpu_seconds() - before, megabytes


def _children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def landing_megabytes(site: Path) -> float:
    linked = re.findall(r'(?:src|href)="(kernelwatch/[^"]+)"', (site / "index.html").read_text())
    names = ["index.html", "kernelwatch/site.js", *linked]
    return sum(len(gzip.compress((site / name).read_bytes())) for name in names) / 1e6


def folder_megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=300)
    parser.add_argument("--commits", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="build in this new folder")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        folder = args.keep or Path(temporary)
        folder.mkdir(exist_ok=not args.keep)
        commits = make_repository(folder, args.commits)
        make_results(folder / "results", commits, args.series, args.seed)
        complete_benchmarks(folder / "results")
        ours = publish(folder, "ours", [".kernelwatch.plugin"])
        stock = publish(folder, "stock", [])
        rows = [
            ["with the plugin", *ours, folder_megabytes(folder / "ours")],
            ["stock asv", *stock, folder_megabytes(folder / "stock")],
        ]
        landing = landing_megabytes(folder / "ours")

    columns = ["", "Seconds", "CPU seconds", "Peak MB", "Site MB"]
    print(tabulate(rows, columns, tablefmt="github", floatfmt=".0f"))
    ratio = ours[0] / stock[0]
    print(f"\n{ratio:.2f} times stock asv's time; the target is {TARGET_RATIO}")
    print(f"landing page: {landing:.3f} MB compressed; the target is {TARGET_LANDING_MEGABYTES}")
    met = ratio <= TARGET_RATIO and ours[2] < TARGET_MEGABYTES
    return int(not (met and landing < TARGET_LANDING_MEGABYTES))


if __name__ == "__main__":
    sys.exit(main())
