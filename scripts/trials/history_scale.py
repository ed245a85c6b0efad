"""What a long history costs: its bytes, storing one more commit, `asv publish` and `changes`.

Exits 1 if publishing takes too much memory, or if storing grows with the history.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import long_history
from tabulate import tabulate

RESULTS = str(long_history.CONFIG["results_dir"])
BYTES, STORE, ARCHIVE = "Stored kB a commit", "`results store`, CPU s", "`store ARCHIVE`, CPU s"
PUBLISH, MEMORY, SITE = "`asv publish`, CPU s", "`asv publish`, peak MB", "Site, MB"
MOST_MEGABYTES, MOST_GROWTH = 500, 2
STORES = 3

Figures = Iterator[tuple[str, float]]


def run(folder: Path, *arguments: str | Path) -> tuple[float, float]:
    """Returns the CPU seconds with those of its children, and the peak megabytes of the largest."""
    command = [sys.executable, "-m", *map(str, arguments)]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if exit_code := os.waitstatus_to_exitcode(status):
        raise subprocess.CalledProcessError(exit_code, command)
    unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e6


def size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def reading(project: Path, scratch: Path) -> Figures:
    results = project / RESULTS
    yield BYTES, size(results) / len(list(results.glob("*/*-*.json"))) / 1e3
    seconds, megabytes = run(project, "asv", "publish", "--html-dir", scratch / "html")
    yield from [(PUBLISH, seconds), (MEMORY, megabytes), (SITE, size(scratch / "html") / 1e6)]
    yield "`kernelwatch changes`, CPU s", run(project, "kernelwatch", "changes")[0]


def storing(project: Path, scratch: Path) -> Figures:
    """Stores from a runner that keeps its clone, and from a fresh shallow one, a few times each."""
    origin, runner, results = scratch / "origin.git", scratch / "runner", project / RESULTS
    groups = [list(p.parent.glob(f"{p.stem}.*")) for p in sorted(results.glob("*/*-*.json"))]
    held_back, grouped = groups[: 2 * STORES], {path for group in groups for path in group}
    rest = [path for path in results.rglob("*.json*") if path not in grouped]
    git("clone", "--bare", project, origin)
    # As GitHub does.
    git("-C", origin, "config", "uploadpack.allowFilter", "true")
    make_branch(origin, results, [rest, *groups[len(held_back) :]])
    git("clone", origin, runner)
    late = {path.name for group in held_back for path in group}
    shutil.copytree(results, runner / RESULTS, ignore=lambda *_: late)
    run(runner, "kernelwatch", "results", "fetch")

    def store(archive: Path | None) -> float:
        for path in held_back.pop():
            shutil.copy(path, runner / path.relative_to(project))
        if archive is None:
            return run(runner, "kernelwatch", "results", "store")[0]
        run(runner, "kernelwatch", "results", "pack", archive)
        with tempfile.TemporaryDirectory(dir=scratch) as job:
            git("clone", "--depth=1", origin.as_uri(), job)
            return run(Path(job), "kernelwatch", "results", "store", archive)[0]

    yield STORE, min(store(None) for _ in range(STORES))
    yield ARCHIVE, min(store(scratch / "results.zip") for _ in range(STORES))


def git(*arguments: str | Path) -> None:
    subprocess.run(["git", *map(str, arguments)], check=True, capture_output=True)


def make_branch(origin: Path, results: Path, commits: list[list[Path]]) -> None:
    command = ["git", "-C", str(origin), "-c", "pack.compression=1", "fast-import", "--quiet"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as importer:
        write = importer.stdin.write
        for paths in commits:
            write(b"commit refs/heads/results\ncommitter A <a@example.org> 0 +0000\ndata 0\n")
            for path in paths:
                name, content = os.fsencode(path.relative_to(results)), path.read_bytes()
                write(b"M 100644 inline %b\ndata %d\n%b\n" % (name, len(content), content))


def misses(by_count: dict[int, dict[str, float]]) -> list[str]:
    short, long = by_count[min(by_count)], by_count[max(by_count)]
    found = [n for n in (STORE, ARCHIVE) if n in long and long[n] > MOST_GROWTH * short[n]]
    if long.get(MEMORY, 0) > MOST_MEGABYTES:
        found.append(MEMORY)
    return found


def main() -> int:
    parts = {"reading": reading, "storing": storing}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", metavar="RESULTS", type=Path, help="see long_history.py")
    parser.add_argument("--commits", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="build or find the histories here")
    args = parser.parse_args()

    by_count = {}
    with tempfile.TemporaryDirectory() as temporary:
        for count in args.commits:
            project = (args.keep or Path(temporary)).resolve() / str(count)
            if not project.exists():
                long_history.build(args.results, project, count)
            by_count[count] = figures = {}
            for part in [args.only] if args.only else parts:
                with tempfile.TemporaryDirectory() as scratch:
                    figures.update(parts[part](project, Path(scratch)))

    columns = {f"{count} commits": own.values() for count, own in by_count.items()}
    print(tabulate({"": figures.keys(), **columns}, "keys", "github", floatfmt=".2f"))
    for miss in (missed := misses(by_count)):
        print(f"Missed: {miss}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
