"""Quicker ways to do what takes most of a small command's time, all of it in other libraries."""

import functools
import json
import subprocess
from pathlib import Path

import json5
from asv import util
from asv.commands import common_args

_CHECK_OUTPUT, _LOAD_JSON5 = util.check_output, json5.loads


def quicken_asv(patch):
    patch(util, "check_output", _check_output)
    patch(json5, "loads", _load_json5)
    patch(common_args, "get_version", functools.cache(common_args.get_version))


def _check_output(command, valid_return_codes=(0,), **options):
    """asv copies the whole process to start git, and two of its steps only serve submodules."""
    if Path(command[0]).name != "git" or any(name.startswith("return") for name in options):
        return _CHECK_OUTPUT(command, valid_return_codes, **options)
    place = {name: options.get(name) for name in ("cwd", "env")}
    if "submodule" in command and not Path(place["cwd"], ".gitmodules").exists():
        return ""
    done = subprocess.run(command, capture_output=True, errors="replace", **place)
    if valid_return_codes and done.returncode not in valid_return_codes:
        raise util.ProcessError(command, done.returncode, done.stdout, done.stderr)
    return done.stdout


def _load_json5(text, **options):
    try:
        return json.loads(text)
    except ValueError:
        return _LOAD_JSON5(text, **options)
