"""What a long history costs: its bytes, storing one more commit, `asv publish` and `changes`.

Release 0.1.0 does the same beside it, on its own results. Exits 1 if a target is missed.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import long_history
from tabulate import tabulate

RESULTS = str(long_history.CONFIG["results_dir"])
BYTES, STORE, ARCHIVE = "Stored kB a commit", "`results store`, CPU s", "`store ARCHIVE`, CPU s"
PUBLISH, MEMORY, SITE = "`asv publish`, CPU s", "`asv publish`, peak MB", "Site, MB"
SHARE_OF_THE_RELEASE = {BYTES: 1 / 4, PUBLISH: 1 / 3, SITE: 1 / 3}
MOST_MEGABYTES, MOST_GROWTH = 500, 2
STORES = 3

Figures = Iterator[tuple[str, float]]


@dataclass(frozen=True)
class Side:
    project: Path
    source: Path | None  # of the release

    def run(self, folder: Path, *arguments: str | Path) -> tuple[float, float]:
        """CPU seconds with those of its children, and the peak megabytes of the largest."""
        environ = {**os.environ, "PYTHONPATH": str(self.source or "")}
        command = [sys.executable, "-m", *map(str, arguments)]
        process = subprocess.Popen(command, cwd=folder, env=environ, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if exit_code := os.waitstatus_to_exitcode(status):
            raise subprocess.CalledProcessError(exit_code, command)
        unit = 1 if sys.platform == "darwin" else 1024
        return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e6


def size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def reading(side: Side, scratch: Path) -> Figures:
    results = side.project / RESULTS
    yield BYTES, size(results) / len(list(results.glob("*/*-*.json"))) / 1e3
    seconds, megabytes = side.run(side.project, "asv", "publish", "--html-dir", scratch / "html")
    yield from [(PUBLISH, seconds), (MEMORY, megabytes), (SITE, size(scratch / "html") / 1e6)]
    yield "`kernelwatch changes`, CPU s", side.run(side.project, "kernelwatch", "changes")[0]


def storing(side: Side, scratch: Path) -> Figures:
    """From a runner that keeps its clone, and from a fresh shallow one. The least of a few."""
    origin, runner, results = scratch / "origin.git", scratch / "runner", side.project / RESULTS
    groups = [list(p.parent.glob(f"{p.stem}.*")) for p in sorted(results.glob("*/*-*.json"))]
    held_back, grouped = groups[: 2 * STORES], {path for group in groups for path in group}
    rest = [path for path in results.rglob("*.json*") if path not in grouped]
    git("clone", "--bare", side.project, origin)
    # As GitHub does.
    git("-C", origin, "config", "uploadpack.allowFilter", "true")
    make_branch(origin, results, [rest, *groups[len(held_back) :]])
    git("clone", origin, runner)
    late = {path.name for group in held_back for path in group}
    shutil.copytree(results, runner / RESULTS, ignore=lambda *_: late)
    side.run(runner, "kernelwatch", "results", "fetch")

    def store(archive: Path | None) -> float:
        for path in held_back.pop():
            shutil.copy(path, runner / path.relative_to(side.project))
        if archive is None:
            return side.run(runner, "kernelwatch", "results", "store")[0]
        side.run(runner, "kernelwatch", "results", "pack", archive)
        with tempfile.TemporaryDirectory(dir=scratch) as job:
            git("clone", "--depth=1", origin.as_uri(), job)
            return side.run(Path(job), "kernelwatch", "results", "store", archive)[0]

    # The release takes too long for noise to matter.
    tries = range(1 if side.source else STORES)
    yield STORE, min(store(None) for _ in tries)
    yield ARCHIVE, min(store(scratch / "results.zip") for _ in tries)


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


def misses(today: dict[int, dict[str, float]], release: dict[int, dict[str, float]]) -> list[str]:
    short, long = today[min(today)], today[max(today)]
    found = [n for n in (STORE, ARCHIVE) if n in long and long[n] > MOST_GROWTH * short[n]]
    for count, figures in today.items():
        theirs = release.get(count, {})
        limits = {n: share * theirs[n] for n, share in SHARE_OF_THE_RELEASE.items() if n in theirs}
        limits[MEMORY] = MOST_MEGABYTES
        found += [f"{n} at {count}" for n, most in limits.items() if figures.get(n, 0) > most]
    return found


def main() -> int:
    parts = {"reading": reading, "storing": storing}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", metavar="RESULTS", type=Path, help="see long_history.py")
    parser.add_argument("--release", type=Path, metavar="DIR", help="src of a checkout of 0.1.0")
    parser.add_argument("--commits", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="build or find the histories here")
    args = parser.parse_args()

    today, release, columns = {}, {}, {}
    with tempfile.TemporaryDirectory() as temporary:
        for count in args.commits:
            for source in [args.release.resolve(), None] if args.release else [None]:
                name = f"released-{count}" if source else str(count)
                project = (args.keep or Path(temporary)).resolve() / name
                if not project.exists():
                    long_history.build(args.results, project, count, released=bool(source))
                figures = {}
                for part in [args.only] if args.only else parts:
                    with tempfile.TemporaryDirectory() as scratch:
                        figures.update(parts[part](Side(project, source), Path(scratch)))
                (release if source else today)[count] = figures
                columns[f"{'0.1.0' if source else 'Today'}, {count}"] = figures.values()

    print(tabulate({"": figures.keys(), **columns}, "keys", "github", floatfmt=".2f"))
    for miss in (missed := misses(today, release)):
        print(f"Missed: {miss}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
