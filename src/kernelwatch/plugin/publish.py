"""Stands around asv's `publish` and `preview`."""

from collections.abc import Callable
from typing import Any

from kernelwatch.plugin.branches import known_branches


def publish(original: Callable[..., Any], conf: Any, **keywords: Any) -> Any:
    conf.branches = known_branches(conf)
    return original(conf, **keywords)


def preview(original: Callable[..., Any], conf: Any, **keywords: Any) -> Any:
    return original(conf, **keywords)
