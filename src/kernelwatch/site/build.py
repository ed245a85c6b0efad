"""Writes the site's pages and data into a folder."""

import importlib.util
import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelwatch.report.timelines import judged
from kernelwatch.site.data import DataWriter, write_script
from kernelwatch.site.overview import Overview
from kernelwatch.site.project import ProjectInfo
from kernelwatch.site.timelines import timelines
from kernelwatch.store.families import families_of
from kernelwatch.store.history import read_histories
from kernelwatch.store.locations import Locations

_STATIC = Path(__file__).with_name("static")
_ASSETS = "kernelwatch"
_MOST_PROBLEMS_SHOWN = 100


@dataclass(frozen=True)
class Built:
    readable: dict[Path, str]
    """The commit of each result file that is sound."""
    problems: list[str]


def build_site(project: ProjectInfo, folder: Path) -> Built:
    """Writes index.html and a folder beside it, and touches nothing else in `folder`."""
    problems: list[str] = []
    histories = read_histories(
        project.results, problems.append, project.settings.renames, quartiles=True
    )
    assets = folder / _ASSETS
    _copy_pages(folder)
    has_charts = _copy_plotly(assets)
    if not has_charts:
        problems.append("Plotly is not installed, so the site has no charts: pip install plotly")

    # A new folder each time, so that a page left open never mixes two publications.
    published = time.time()
    data = f"data-{int(1000 * published):x}"
    machines: list[dict[str, Any]] = []
    for timeline in timelines(project, histories, problems):
        history, place = timeline.history, f"{data}/{len(machines)}"
        if families := families_of(history):
            locations = Locations(project.results, settings=project.settings, layout=project.layout)
            timeline = judged(timeline, locations, project.git, problems.append)
            DataWriter(assets / place, timeline, families, project.settings).write()
            machine = {
                "name": history.machine,
                "environment": history.environment,
                "branch": timeline.order if timeline.commits else None,
                "overview": Overview(timeline, families).as_data(),
                "folder": place,
            }
            machines.append(machine)

    problems = list(dict.fromkeys(problems))
    # The site is public, and where the results lie on this disk is not.
    shown = [each.replace(f"{project.results}{os.sep}", "") for each in problems]
    is_link = project.commit_url.lower().startswith(("https://", "http://"))
    site = {
        "project": project.name,
        "published": published,
        "hasCharts": has_charts,
        "commitUrl": project.commit_url if is_link else None,
        "machines": sorted(machines, key=lambda each: -each["overview"]["latest"]["date"]),
        "problems": shown[:_MOST_PROBLEMS_SHOWN],
        "problemCount": len(problems),
    }
    write_script(assets / "site.js", site)
    return Built({r.path: r.commit for each in histories for r in each.results}, problems)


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
