"""Writes the site's pages and data into a folder."""

import importlib.util
import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelwatch.git.remote import commit_url
from kernelwatch.history.change import Change
from kernelwatch.report.timelines import judged
from kernelwatch.site.data import DataWriter
from kernelwatch.site.feed import Event, events_of, write_feed
from kernelwatch.site.overview import overview
from kernelwatch.site.packing import write_plain
from kernelwatch.site.timelines import ProjectInfo, branch_of, timelines
from kernelwatch.store.history import History, read_histories

_STATIC = Path(__file__).with_name("static")
_ASSETS = "kernelwatch"
_MOST_PROBLEMS_SHOWN = 100


@dataclass(frozen=True)
class Built:
    problems: list[str]
    histories: list[History]  # as they were read, whichever branch their commits are on
    changes: list[Change]


def build_site(project: ProjectInfo, folder: Path) -> Built:
    """Writes index.html, the feed and a folder beside them, and touches nothing else."""
    problems: list[str] = []
    results, settings = project.locations.results, project.locations.settings
    histories = read_histories(results, problems.append, settings.renames, quartiles=True)
    assets = folder / _ASSETS
    _copy_pages(folder)
    has_charts = _copy_plotly(assets)
    if not has_charts:
        problems.append("Plotly is not installed, so the site has no charts: pip install plotly")

    # A new folder each time, so that a page left open never mixes two publications.
    published = time.time()
    data = f"data-{int(1000 * published):x}"
    machines: list[dict[str, Any]] = []
    changes: list[Change] = []
    events: list[Event] = []
    for timeline in timelines(project, histories, problems):
        history, place = timeline.history, f"{data}/{len(machines)}"
        if not any(track.present.any() for track in history.tracks):
            continue
        timeline = judged(timeline, project.locations, project.git, problems.append)
        writer = DataWriter(assets / place, timeline, settings)
        families = writer.write()
        changes += timeline.changes
        events += events_of(timeline, writer.findings.causes)
        machines.append(
            {
                "name": history.machine,
                "environment": history.environment,
                "branch": branch_of(timeline),
                "overview": overview(timeline, families, writer.entries),
                "folder": place,
            }
        )
    write_feed(folder, project.name, events, _web_address(os.getenv("KERNELWATCH_SITE_URL", "")))

    problems = list(dict.fromkeys(problems))
    # The site is public, and where the results lie on this disk is not.
    shown = [each.replace(f"{results}{os.sep}", "") for each in problems]
    site = {
        "project": project.name,
        "published": published,
        "hasCharts": has_charts,
        "commitUrl": _web_address(project.commit_url) or commit_url(project.git),
        "machines": sorted(machines, key=lambda each: -each["overview"]["latest"]["date"]),
        "problems": shown[:_MOST_PROBLEMS_SHOWN],
        "problemCount": len(problems),
    }
    write_plain(assets / "site.js", site)
    return Built(problems, histories, changes)


def _web_address(text: str) -> str:
    """Any other scheme could run as a script."""
    return text.strip() if text.strip().lower().startswith(("https://", "http://")) else ""


def _copy_pages(folder: Path) -> None:
    (folder / _ASSETS).mkdir()
    for source in _STATIC.iterdir():
        place = folder if source.suffix == ".html" else folder / _ASSETS
        shutil.copyfile(source, place / source.name)


def _copy_plotly(assets: Path) -> bool:
    # Found without importing it: only its script is needed.
    plotly = importlib.util.find_spec("plotly")
    if plotly is None or plotly.origin is None:
        return False
    script = Path(plotly.origin).parent / "package_data" / "plotly.min.js"
    shutil.copyfile(script, assets / script.name)
    return True
