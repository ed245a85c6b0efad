"""Finds and reads asv.conf.json without asv, with errors that name the place."""

import re
from pathlib import Path
from typing import Any

import json5

from kernelwatch.errors import UsageError

CONFIG_NAMES = ("asv.conf.json", "asv.conf.jsonc")


def configs_in(folder: Path) -> list[Path]:
    return [folder / name for name in CONFIG_NAMES if (folder / name).is_file()]


def read_config(path: Path) -> tuple[str, dict[str, Any]]:
    """The text, with any byte-order mark and line ends as they are, and what it says."""
    try:
        text = path.read_bytes().decode()
        values = json5.loads(text)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(
            f"{path} is not UTF-8: byte {error.start} is the first wrong one"
        ) from error
    except ValueError as error:
        place = re.sub(r"^<string>:(\d+)", r"line \1:", str(error))
        raise UsageError(f"{path} is not valid JSON: {place}") from error
    if not isinstance(values, dict):
        raise UsageError(f'{path} must hold one object, with "version": 1')
    return text, values
