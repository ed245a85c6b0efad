"""Installs kernelwatch for a GitHub Actions job: set_up.py measure|publish RESULTS_FOLDER [BASE]

measure: all of requirements.txt, installed once and kept in the runner's tool cache. If the commit
    BASE has other pins, they get an environment too, and the output `python-before` names it.
publish: kernelwatch without cuda-bindings, which storing and publishing never import.
"""

import contextlib
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import venv
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

REQUIREMENTS = Path(__file__).with_name("requirements.txt")
# The default branch's, and that of a pull request which changes the requirements.
ENVIRONMENTS_KEPT = 2


def cache() -> Path:
    return Path(os.environ["RUNNER_TOOL_CACHE"], "kernelwatch", os.environ["GITHUB_REPOSITORY_ID"])


def pins(requirements: Path) -> Iterator[str]:
    """Yields what pip goes by, including other lists and what local projects depend on."""
    for line in requirements.read_text(encoding="utf-8-sig").splitlines():
        if line := re.sub(r"(^|\s)#.*", "", line).strip():
            yield line
        listed = re.fullmatch(r"(?:--requirement|--constraint|-r|-c)[\s=]*(.+)", line)
        if listed and (path := requirements.parent / listed[1]).is_file():
            yield from pins(path)
        elif local := re.match(r"(?:--editable|-e|(?=\.))[\s=]*([^\[]+)", line):
            yield from declared(Path(local[1]))


def declared(project: Path) -> Iterator[str]:
    # pip says better what is wrong with a broken file.
    with contextlib.suppress(OSError, ValueError):
        table = tomllib.loads((project / "pyproject.toml").read_text("utf-8-sig")).get(
            "project", {}
        )
        yield repr([table.get("dependencies"), table.get("optional-dependencies")])
    for path in (project / "setup.py", project / "setup.cfg", project / "requirements.txt"):
        if path.is_file():
            yield path.read_text(encoding="utf-8", errors="replace")


def environment_of(requirements: Path) -> Path:
    """Returns the folder for these pins, and makes room for it."""
    recipe = repr([*pins(requirements), sys.base_prefix, sys.version]).encode()
    folder = cache() / "environments" / hashlib.sha256(recipe).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    folder.touch()
    by_last_use = sorted(folder.parent.iterdir(), key=lambda each: each.stat().st_mtime)
    for stale in by_last_use[:-ENVIRONMENTS_KEPT]:
        shutil.rmtree(stale)
    return folder


def to_measure(results: Path) -> Path:
    if shutil.which("nvidia-smi") is None or "GPU" not in subprocess.getoutput("nvidia-smi -L"):
        sys.exit("This runner has no GPU: nvidia-smi -L lists none.")
    kept, folder = cache(), environment_of(REQUIREMENTS)
    # The requirements may name the checkout, and with it the dependencies that it declares.
    project, stamp = Path("pyproject.toml"), folder / "installed"
    state = bytes(Path.cwd()) + (project.read_bytes() if project.exists() else b"")
    if not stamp.exists() or stamp.read_bytes() != state:
        install(folder, "--requirement", str(REQUIREMENTS))
        stamp.write_bytes(state)

    # Each checkout wipes the workspace. Here, results that did not reach the branch await the
    # next run. Results that are committed stay where they are.
    if results.is_symlink() or not results.exists():
        (kept / "results").mkdir(exist_ok=True)
        results.parent.mkdir(parents=True, exist_ok=True)
        results.unlink(missing_ok=True)
        results.symlink_to(kept / "results")
    return folder


def to_compare(base: str, own: Path) -> Path | None:
    """Returns BASE's environment, unless that is `own` or cannot be made."""
    commit = subprocess.check_output(["git", "rev-parse", "--verify", base], text=True).strip()
    requirements = REQUIREMENTS.resolve().relative_to(Path.cwd())
    checkout = tempfile.mkdtemp(prefix="base-", dir=os.environ["RUNNER_TEMP"])
    subprocess.run(
        ["git", "clone", "--quiet", "--shared", "--no-checkout", ".", checkout], check=True
    )
    with contextlib.chdir(checkout):
        subprocess.run(["git", "checkout", "--quiet", "--detach", commit], check=True)
        if not requirements.is_file() or (folder := environment_of(requirements)) == own:
            return None
        if not (stamp := folder / "installed").exists():
            try:
                install(folder, "--requirement", str(requirements))
            except SystemExit:
                # The change may be what mends a pin that is no longer to be had.
                print("::warning::BASE's pins cannot be installed, so both sides get the new ones.")
                return None
            stamp.write_bytes(bytes(Path.cwd()))
    return folder


def to_publish(source: list[str]) -> Path:
    folder = Path(os.environ["RUNNER_TEMP"], "kernelwatch")
    install(folder, "--no-deps", *source)
    packages = [str(each) for each in folder.glob("lib/*/site-packages")]
    (installed,) = metadata.distributions(name="kernelwatch", path=packages)
    needed = (each for each in installed.requires or () if "extra ==" not in each)
    install(folder, "--no-warn-conflicts", *(n for n in needed if not n.startswith("cuda-")))
    return folder


def own_source() -> list[str]:
    """Returns pip's arguments for kernelwatch itself."""
    for line in REQUIREMENTS.read_text(encoding="utf-8-sig").splitlines():
        if re.match(r"kernelwatch(\[.*\])?\s*(@|==)", line):
            return [line.partition(" #")[0]]
    if Path("src/kernelwatch").is_dir():
        return ["--editable", "."]
    sys.exit(f"{REQUIREMENTS} does not say where kernelwatch comes from: see the comment in it.")


def install(folder: Path, *arguments: str) -> None:
    if not (folder / "bin" / "pip").exists():
        venv.create(folder, with_pip=True, symlinks=True)
    command = [str(folder / "bin" / "python"), "-m", "pip", "install", "--quiet", "--no-input"]
    if code := subprocess.run([*command, *arguments], check=False).returncode:
        sys.exit(code)


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4) or sys.argv[1] not in ("measure", "publish"):
        sys.exit(__doc__)
    source = own_source()
    environment = to_measure(Path(sys.argv[2])) if sys.argv[1] == "measure" else to_publish(source)
    with Path(os.environ["GITHUB_PATH"]).open("a") as later_steps:
        print(environment / "bin", file=later_steps)
    if any(sys.argv[3:]) and (before := to_compare(sys.argv[3], environment)):
        with Path(os.environ["GITHUB_OUTPUT"]).open("a") as outputs:
            print(f"python-before={before / 'bin' / 'python'}", file=outputs)
