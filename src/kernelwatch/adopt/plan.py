"""Every file that adoption writes, worked out before the first is."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from string import Template

from kernelwatch.adopt import workflows
from kernelwatch.adopt.census import Census
from kernelwatch.adopt.configuration import (
    Configuration,
    existing_config,
    extended_config,
    new_config,
)
from kernelwatch.adopt.libraries import Libraries, Pins, pins_for
from kernelwatch.adopt.repository import Repository, declared_requirements
from kernelwatch.adopt.scripts import script_settings
from kernelwatch.adopt.subject import Subject, subject_of


@dataclass(frozen=True)
class Plan:
    config: Configuration
    extended: dict[Path, str]  # each holds all that the file does now
    new: dict[Path, str]  # for files that do not exist
    pins: Pins
    subject: Subject
    census: Census
    label: str  # of the runner


def plan(repository: Repository, packages: list[str], build_command: str | None) -> Plan:
    root, path = repository.root, existing_config(repository)
    subject = subject_of(repository, path, packages)
    census = Census(repository, path, subject.places)
    section = {"packages": subject.packages} | script_settings(census, census.trackable)
    if path:
        config = extended_config(path, subject, section, build_command)
    else:
        config = new_config(subject, section, build_command)
    libraries = Libraries(_sources(repository, config, subject))
    pins, folder, label = pins_for(libraries), config.folder("benchmark"), workflows.runner_label()
    new = {} if config.scripts.files() else _starter(folder, subject.packages[0], libraries)
    # The workflows judge the commits and pull requests of the repository that holds them.
    if subject.project and not subject.is_elsewhere:
        branch = config.values["branches"][0]
        if branch in (None, "HEAD"):
            branch = repository.default_branch()
        to_build = bool(config.values.get("build_command"))
        needed = declared_requirements(subject.project, to_build)
        new |= workflows.workflow_files(root, config, branch.removeprefix("origin/"), label)
        new[root / workflows.REQUIREMENTS] = workflows.requirements(pins.lines, needed)
    extended = {config.path: config.text, **_ignore_rules(repository, config, subject)}
    return Plan(config, extended, new, pins, subject, census, label)


def _sources(repository: Repository, config: Configuration, subject: Subject) -> Iterator[Path]:
    yield from (config.scripts.root / name for name in config.scripts.files())
    for place in (config.folder("benchmark"), *subject.places):
        yield from repository.python_files(place)


def _starter(folder: Path, package: str, libraries: Libraries) -> dict[Path, str]:
    if any(path.name != "__init__.py" for path in folder.rglob("*.py")):
        return {}
    name = "starter" if libraries.needs_torch else "starter_without_torch"
    template = Template((workflows.TEMPLATES / f"{name}.py.txt").read_text("utf-8"))
    return {folder / "__init__.py": "", folder / "starter.py": template.substitute(package=package)}


def _ignore_rules(
    repository: Repository, config: Configuration, subject: Subject
) -> dict[Path, str]:
    root, rules = repository.root, []
    folders = [config.folder(kind) for kind in ("env", "results", "html")]
    if subject.repository is None:
        # asv clones a remote repository to there.
        folders.append(config.path.parent / config.values["project"])
    for folder in folders:
        if folder.is_relative_to(root) and repository.needs_ignoring(folder):
            # Without a closing slash: on the runner, the results folder is a link.
            name = folder.relative_to(root).as_posix()
            rules.append("/.asv/" if name.startswith(".asv/") else f"/{name}")
    if repository.needs_ignoring(root / "__pycache__"):
        rules.append("__pycache__/")
    if not rules:
        return {}
    path = root / ".gitignore"
    text = path.read_bytes().decode(errors="surrogateescape") if path.exists() else ""
    newline = "\r\n" if "\r\n" in text else "\n"
    gap = newline if text and not text.endswith("\n") else ""
    return {path: text + gap + "".join(rule + newline for rule in dict.fromkeys(rules))}
