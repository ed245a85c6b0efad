"""Creates the virtual environment and installs the project: set_up.py FOLDER [EXTRA ...]

If the interpreter that runs this has torch, the environment sees its packages instead of
downloading them again. Once set up, running this again does nothing and needs no network.
"""

import hashlib
import importlib.util
import shlex
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
# The release that the tests run against on machines without a GPU.
TORCH_WITHOUT_GPU = "torch==2.13.0"
# This reads torch/version.py alone, since importing torch takes seconds.
TORCH_BUILD = """
import importlib.util, runpy
(folder,) = importlib.util.find_spec("torch").submodule_search_locations
print("cuda" if runpy.run_path(f"{folder}/version.py")["cuda"] else "cpu")
"""
TORCH_VERSION = "from importlib import metadata; print(metadata.version('torch'))"


def main(folder: Path, extras: list[str]) -> None:
    python = folder / "bin" / "python"
    if not (folder / "bin" / "pip").exists():
        venv.create(folder, with_pip=True, symlinks=True)
        if importlib.util.find_spec("torch") is not None:
            share_packages(python)

    recipe = (PROJECT / "pyproject.toml").read_bytes() + bytes(PROJECT)
    stamps = [folder / f"installed-{name}" for name in ("base", *extras)]
    digest = hashlib.sha256(recipe).hexdigest()
    if all(stamp.exists() and stamp.read_text() == digest for stamp in stamps):
        return

    has_gpu = shutil.which("nvidia-smi") is not None and output("nvidia-smi", "-L") != ""
    if not has_gpu and not output(python, "-c", TORCH_BUILD):
        install(python, TORCH_WITHOUT_GPU)
    if "test" in extras and output(python, "-c", TORCH_BUILD) == "cpu":
        extras = [*extras, "nvrtc"]
    project = f"{PROJECT}[{','.join(['kernels', *extras])}]"
    packages = packages_of(python)
    # pip keeps only one core busy, so the slowest imports are compiled beside it.
    with compiling(python, packages / "torch", packages / "sympy", jobs=1):
        if "peers" in extras:
            install_keeping_torch(python, "--editable", project)
        else:
            install(python, "--editable", project)
    if sys.dont_write_bytecode:
        # Otherwise Python compiles the few other modules that are used, once.
        compiling(python, packages, jobs=0).wait()
    if has_gpu and output(python, "-c", TORCH_BUILD) == "cpu":
        print(
            "This machine has a GPU, but its torch is a CPU build: install a CUDA build to use it."
        )
    add_launchers(python)
    for stamp in stamps:
        stamp.write_text(digest)


def share_packages(python: Path) -> None:
    # --system-site-packages would miss a caller that is itself a virtual environment.
    folders = site.getsitepackages()
    if site.ENABLE_USER_SITE:
        folders.append(site.getusersitepackages())
    # Last in the alphabet, so that this checkout's editable install comes before any other.
    lines = "".join(f"import site; site.addsitedir({folder!r})\n" for folder in folders)
    (packages_of(python) / "zz-shared-packages.pth").write_text(lines)


def packages_of(python: Path) -> Path:
    return Path(output(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"))


def add_launchers(python: Path) -> None:
    """pip writes no scripts for the packages that it finds shared."""
    for name, module in {"asv": "asv", "torchrun": "torch.distributed.run"}.items():
        if not (launcher := python.with_name(name)).exists():
            launcher.write_text(f'#!/bin/sh\nexec {shlex.quote(str(python))} -m {module} "$@"\n')
            launcher.chmod(0o755)


def install_keeping_torch(python: Path, *arguments: str) -> None:
    """vLLM pins one release of torch, and another torch would move every number."""
    version = output(python, "-c", TORCH_VERSION)
    pins = [f"torch=={version}"] if version else []
    try:
        install(python, *pins, *arguments)
    except SystemExit:
        if version:
            print(f"torch {version} stays. If no vLLM fits it, start from a torch that one does.")
        raise


def install(python: Path, *arguments: str) -> None:
    print("Installing", arguments[-1], flush=True)
    command = [str(python), "-m", "pip", "install", "--quiet", "--no-input", "--no-compile"]
    if code := subprocess.run([*command, *arguments], check=False).returncode:
        sys.exit(code)


def compiling(python: Path, *folders: Path, jobs: int) -> subprocess.Popen[bytes]:
    """Starts to compile the folders. Like pip, it passes over files that do not compile."""
    # Of transformers' hundreds of models, only a few are ever imported.
    options = ["-qq", f"-j{jobs}", "-x", "/transformers/models/"]
    command = [python, "-m", "compileall", *options, *folders]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def output(*command: str | Path) -> str:
    """Returns what the command prints, or nothing if it fails."""
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.stdout.strip() if done.returncode == 0 else ""


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("kernelwatch needs Python 3.11 or newer: try `make PYTHON=python3.12 ...`")
    main(Path(sys.argv[1]).absolute(), sys.argv[2:])
