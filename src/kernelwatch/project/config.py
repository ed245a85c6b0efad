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
from kernelwatch.model.mirrored import mirrored
from kernelwatch.model.settings import Settings


def check_file(path: Path | None) -> list[Settings]:
    return [
        load_settings(read_config(each)[1]) for each in ([path] if path else configs_in(Path()))
    ]


def settings_of(conf: Any) -> Settings:
    """They are loaded once, and kept with asv's configuration, which its environments get too."""
    if not hasattr(conf, "kernelwatch_settings"):
        conf.kernelwatch_settings = load_settings(vars(conf))
    settings: Settings = conf.kernelwatch_settings
    return settings


def load_conf(path: Path | None = None) -> Any:
    """Checks and loads asv's configuration. Changes into its folder, as asv does."""
    checked = check_file(path)
    try:
        conf = Config.load(path)
    except util.UserError as error:
        raise UsageError(str(error)) from error
    (conf.kernelwatch_settings,) = checked
    for key in ("repo", "benchmark_dir", "env_dir", "results_dir"):
        setattr(conf, key, (value := getattr(conf, key)) and mirrored(value))
    if path is not None:
        os.chdir(path.absolute().parent)
    return conf


if __name__ == "__main__":
    try:
        load_conf()
    except UsageError as problem:
        sys.exit(f"kernelwatch: {problem}")
