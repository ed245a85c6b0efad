"""Finds and reads asv.conf.json without asv, with errors that name the place."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import json5
import msgspec

from kernelwatch.errors import UsageError
from kernelwatch.model.limits import check_nesting

CONFIG_NAMES = ("asv.conf.json", "asv.conf.jsonc")
# asv checks none of these, and fails far from the cause.
_ASV_KEYS: list[tuple[str, Any, str]] = [
    ("version hash_length build_cache_size", int, "a whole number"),
    ("install_timeout default_benchmark_timeout", float | None, "a number of seconds"),
    ("project repo repo_subdir benchmark_dir env_dir results_dir html_dir", str, "a string"),
    ("environment_type dvcs project_url show_commit_url", str | None, "a string"),
    ("branches", list[str | None], "a list of names"),
    ("plugins pythons", list[str], "a list of strings"),
    ("build_command install_command uninstall_command", str | list[str] | None, "commands"),
    ("matrix regressions_first_commits regressions_thresholds", dict, "an object"),
    ("include exclude", list[dict[str, Any]], "a list of objects"),
]


def configs_in(folder: Path) -> list[Path]:
    return [folder / name for name in CONFIG_NAMES if (folder / name).is_file()]


def read_config(path: Path) -> tuple[str, dict[str, Any]]:
    """Returns the text, with any byte-order mark and line ends as they are, and what it says."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    values = parse_config(content, path)
    return content.decode(), values


def parse_config(content: bytes, path: object) -> dict[str, Any]:
    try:
        check_nesting(content)
        values = json5.loads(content.decode())
    except UnicodeDecodeError as error:
        raise UsageError(
            f"{path} is not UTF-8: byte {error.start} is the first wrong one"
        ) from error
    except (ValueError, RecursionError) as error:
        place = re.sub(r"^<string>:(\d+)", r"line \1:", str(error))
        raise UsageError(f"{path} is not valid JSON: {place}") from error
    if not isinstance(values, dict):
        raise UsageError(f'{path} must hold one object, with "version": 1')
    return values


def check_asv_keys(config: Mapping[str, Any]) -> None:
    for keys, kind, expected in _ASV_KEYS:
        for key in config.keys() & keys.split():
            try:
                msgspec.convert(config[key], kind)
            except msgspec.ValidationError:
                found = json5.dumps(config[key])
                raise UsageError(
                    f'"{key}" in asv.conf.json must be {expected}, got {found}'
                ) from None


def for_other_environments(config: Mapping[str, Any]) -> list[str]:
    """Lists the keys that ask for packages or interpreters, which only asv's types can install."""
    matrix = config.get("matrix") or {}
    # Packages stand under "req", or beside the two kinds of environment variable.
    has_packages = not isinstance(matrix, dict) or matrix.keys() - {"req", "env", "env_nobuild"}
    asks = {
        "pythons": config.get("pythons"),
        "matrix": has_packages or matrix.get("req"),
        "install_command": config.get("install_command"),
    }
    return [key for key, is_asked in asks.items() if is_asked]
