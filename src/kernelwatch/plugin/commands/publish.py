"""Stands around asv's `publish`: our pages in front of its own, replaced all at once."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from asv.console import log

from kernelwatch.errors import UsageError
from kernelwatch.project.project import Project

_ASV_PAGE = "asv.html"
_OF_EVERY_SITE = "index.json", "info.json", "asv.js"


def publish(
    opened: Project,
    original: Callable[..., Any],
    conf: Any,
    range_spec: Any = None,
    pull: bool = True,
) -> None:
    # Imported late: scipy would slow the start of every other asv command.
    from kernelwatch.plugin.commands.publish_results import fed_from
    from kernelwatch.site.build import build_site
    from kernelwatch.site.timelines import ProjectInfo
    from kernelwatch.store.files import replacing_folder
    from kernelwatch.store.history import without_cycle_collection
    from kernelwatch.store.locations import Locations

    repo = opened.repo
    if pull:
        repo.pull()
    conf.branches = opened.branches()
    commits = repo.get_hashes_from_range(range_spec) if isinstance(range_spec, str) else range_spec
    project = ProjectInfo(
        name=str(conf.project),
        locations=Locations.of(vars(conf), Path()),
        git=opened.git,
        branches=tuple(conf.branches),
        commit_url=str(conf.show_commit_url),
        commits=None if commits is None else frozenset(commits),
    )
    if not Path(conf.results_dir).is_dir():
        raise UsageError(f"There are no results in {conf.results_dir}; `asv run` writes them.")

    html_dir = conf.html_dir
    try:
        with replacing_folder(_target(conf, Path(repo._path))) as draft, without_cycle_collection():
            log.info("Building the history site")
            built = build_site(project, draft)
            for problem in built.problems:
                log.warning(problem)
            # asv starts by deleting its folder.
            conf.html_dir = str(draft / "asv")
            with fed_from(built.histories, built.changes, repo, conf.results_dir):
                original(conf, range_spec=range_spec, pull=False)
            _move_in(Path(conf.html_dir), draft)
            _keep_additions(Path(html_dir), draft)
    except OSError as error:
        raise UsageError(f"Could not publish, and left {html_dir} as it was: {error}") from error
    except KeyboardInterrupt:
        raise UsageError(f"Interrupted; {html_dir} is as it was.") from None
    finally:
        conf.html_dir = html_dir


def _target(conf: Any, repository: Path) -> Path:
    target = Path(conf.html_dir).resolve()
    if target.exists() and not target.is_dir():
        raise UsageError(f"{conf.html_dir} is not a folder.")
    for kept in (Path(), repository, Path(conf.results_dir), Path(conf.benchmark_dir)):
        if kept.resolve().is_relative_to(target):
            raise UsageError(f"Publishing replaces {target}, which holds {kept.resolve()}.")
    is_site = all((target / name).is_file() for name in _OF_EVERY_SITE)
    if not is_site and any(not path.name.startswith(".") for path in target.glob("*")):
        raise UsageError(
            f"{conf.html_dir} holds files that are no published site: use a new folder."
        )
    return target


def _keep_additions(site: Path, draft: Path) -> None:
    """Users add files of their own to a site, such as CNAME."""
    for path in (each for each in site.glob("*") if not (draft / each.name).exists()):
        if path.is_dir() and not path.is_symlink():
            shutil.copytree(path, draft / path.name, symlinks=True)
        else:
            shutil.copy2(path, draft / path.name, follow_symlinks=False)


def _move_in(asv_site: Path, site: Path) -> None:
    """asv's data files keep their addresses. Only its front page makes way for ours."""
    for path in list(asv_site.iterdir()):
        path.rename(site / (_ASV_PAGE if path.name == "index.html" else path.name))
    asv_site.rmdir()
    feed = site / "regressions.xml"
    feed.write_bytes(feed.read_bytes().replace(b"index.html#", f"{_ASV_PAGE}#".encode()))
