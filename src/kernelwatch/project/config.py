"""Loads asv.conf.json into asv. `make bench` runs this file first."""

import os
import sys
from pathlib import Path
from typing import Any

from asv import util
from asv.config import Config

from kernelwatch.config.file import configs_in, read_config
from kernelwatch.config.settings import load_settings
from kernelwatch.errors import UsageError


def check_file(path: Path | None) -> None:
    for each in [path] if path else configs_in(Path()):
        load_settings(read_config(each)[1])


def load_conf(path: Path | None = None) -> Any:
    """asv's configuration, settings checked. Changes into its folder, as asv does."""
    check_file(path)
    try:
        conf = Config.load(path)
    except util.UserError as error:
        raise UsageError(str(error)) from error
    if path is not None:
        os.chdir(path.absolute().parent)
    return conf


if __name__ == "__main__":
    try:
        load_conf()
    except UsageError as problem:
        sys.exit(f"kernelwatch: {problem}")
