"""Says at once all that stands between an existing set-up's environments and a first run."""

import re
import shutil
from collections.abc import Iterable, Mapping
from typing import Any

from kernelwatch.adopt.configuration import BUILD_WHEEL
from kernelwatch.config.file import for_other_environments

_OLDEST_PYTHON = 3, 11


def environment_advice(config: Mapping[str, Any], is_compiled: bool) -> list[str]:
    kind, keys = config.get("environment_type"), for_other_environments(config)
    remedy = _remedy(kind, keys, is_compiled and not config.get("build_command"))
    if kind == "existing":
        return [f"The gate and the workflows cannot use an existing environment: {remedy}."]
    if kind == "kernelwatch":
        return [f"The installed packages are used as they are, so {remedy}."] if keys else []
    needs = ['their "matrix" needs what the benchmarks import, and cuda-bindings beside torch']
    if kind in ("conda", "mamba") and not shutil.which(kind):
        needs.append(f"{kind} is not on the PATH")
    if old := [each for each in config.get("pythons") or () if _is_too_old(str(each))]:
        needs.append(f'"pythons" has {", ".join(map(str, old))}, but workers need 3.11 or newer')
    return [
        f"Your environments stay as they are, but {'; '.join(needs)}.",
        f"To use the installed packages instead, {remedy}.",
    ]


def _remedy(kind: str | None, keys: Iterable[str], lacks_build: bool) -> str:
    steps = [] if kind == "kernelwatch" else ['set "environment_type" to "kernelwatch"']
    for key in keys:
        steps.append('remove "matrix"\'s packages' if key == "matrix" else f'remove "{key}"')
    if lacks_build:
        steps.append(f'set "build_command" to ["{BUILD_WHEEL}"]')
    return f"{', '.join(steps[:-1])} and {steps[-1]}" if len(steps) > 1 else "".join(steps)


def _is_too_old(python: str) -> bool:
    found = re.fullmatch(r"(\d+)\.(\d+)(\.\d+)?", python)
    return found is not None and (int(found[1]), int(found[2])) < _OLDEST_PYTHON
