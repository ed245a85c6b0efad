"""Loads asv.conf.json with errors that name the place. `make bench` runs this file first."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from asv import util
from asv.config import Config

from kernelwatch.errors import UsageError
from kernelwatch.settings import load_settings


def load_conf(path: Path | None = None) -> Any:
    """asv's configuration, settings checked. Changes into its folder, as asv does."""
    name = path or "asv.conf.json"
    try:
        conf = Config.load(path)
    except util.UserError as error:
        raise UsageError(str(error)) from error
    except UnicodeDecodeError as error:
        raise UsageError(
            f"{name} is not UTF-8: byte {error.start} is the first wrong one"
        ) from error
    except ValueError as error:
        place = re.sub(r"^<string>:(\d+)", r"line \1:", str(error))
        raise UsageError(f"{name} is not valid JSON: {place}") from error
    except (TypeError, AttributeError) as error:
        raise UsageError(f'{name} must hold one object, with "version": 1') from error
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}") from error
    load_settings(getattr(conf, "kernelwatch", {}), conf.project)
    if path is not None:
        os.chdir(path.absolute().parent)
    return conf


if __name__ == "__main__":
    try:
        load_conf()
    except UsageError as problem:
        sys.exit(f"kernelwatch: {problem}")
