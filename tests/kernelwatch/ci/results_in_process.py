"""Runs `kernelwatch results` in a checkout without starting another interpreter."""

import contextlib
import io
import os
from unittest import mock

from kernelwatch.cli import main


def results(checkout, *arguments, expect=0):
    with (
        contextlib.chdir(checkout.root),
        mock.patch.dict(os.environ, checkout.environ, clear=True),
        contextlib.redirect_stdout(output := io.StringIO()),
        contextlib.redirect_stderr(output),
    ):
        exit_code = main(["results", *arguments])
    assert exit_code == expect, output.getvalue()
    return output.getvalue()


def fetched(origin):
    checkout = origin.checkout(depth=1)
    results(checkout, "fetch")
    return checkout
