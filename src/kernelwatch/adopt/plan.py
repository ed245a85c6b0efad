"""Every file that adoption writes, worked out before the first is."""

from dataclasses import dataclass
from pathlib import Path
from string import Template

from kernelwatch.adopt import workflows
from kernelwatch.adopt.configuration import Configuration, configuration
from kernelwatch.adopt.libraries import Libraries, Pins, pins_for
from kernelwatch.adopt.repository import Repository, declared_requirements, needs_building
from kernelwatch.config.layout import package_paths
from kernelwatch.errors import UsageError


@dataclass(frozen=True)
class Plan:
    config: Configuration
    extended: dict[Path, str]  # each holds all that the file does now
    new: dict[Path, str]  # for files that do not exist
    pins: Pins
    is_compiled: bool


def plan(repository: Repository, packages: list[str], build_command: str | None) -> Plan:
    root, projects = repository.root, {repository.project_folder(name) for name in packages}
    if len(projects) > 1:
        raise UsageError(f"the packages must lie in one folder, not in {len(projects)}")
    (project,) = projects
    config = configuration(repository, packages, project, build_command)
    branch = config.values["branches"][0]
    if branch in (None, "HEAD"):
        branch = repository.default_branch()
    needed = declared_requirements(project, to_build=bool(config.values.get("build_command")))
    libraries = Libraries(_sources(repository, config, project, packages))
    pins, folder = pins_for(libraries), config.folder("benchmark")
    new = {
        **({} if config.scripts.files() else _starter(folder, packages[0], libraries)),
        **workflows.workflow_files(root, config, branch.removeprefix("origin/")),
        root / workflows.REQUIREMENTS: workflows.requirements(pins.lines, needed),
    }
    extended = {config.path: config.text, **_ignore_rules(repository, config)}
    return Plan(config, extended, new, pins, needs_building(project))


def _sources(
    repository: Repository, config: Configuration, project: Path, packages: list[str]
) -> list[Path]:
    places = [*package_paths(project, packages), config.folder("benchmark")]
    found = [path for place in places for path in repository.python_files(place)]
    return found + [config.scripts.root / name for name in config.scripts.files()]


def _starter(folder: Path, package: str, libraries: Libraries) -> dict[Path, str]:
    if any(path.name != "__init__.py" for path in folder.rglob("*.py")):
        return {}
    name = "starter" if libraries.needs_torch else "starter_without_torch"
    template = Template((workflows.TEMPLATES / f"{name}.py.txt").read_text("utf-8"))
    return {folder / "__init__.py": "", folder / "starter.py": template.substitute(package=package)}


def _ignore_rules(repository: Repository, config: Configuration) -> dict[Path, str]:
    root, rules = repository.root, []
    for kind in ("env", "results", "html"):
        folder = config.folder(kind)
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
