"""Stands in for asv's `preview`, which listens on every interface."""

import contextlib
import errno
import functools
import webbrowser
from collections.abc import Callable
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from asv.console import log

from kernelwatch.errors import UsageError

_LOOPBACK = "127.0.0.1"
# The last lets the system choose.
_DEFAULT_PORTS = (*range(8080, 8085), 0)


class _Handler(SimpleHTTPRequestHandler):
    def end_headers(self) -> None:
        # So that a reload shows what was published since.
        self.send_header("Cache-Control", "no-cache")
        super().end_headers()

    def log_request(self, *_: Any, **__: Any) -> None:
        """A page loads dozens of files; only errors are worth a line."""


def preview(_: Callable[..., Any], conf: Any, port: int = 0, browser: bool = False) -> None:
    folder = Path(conf.html_dir).absolute()
    if not (folder / "index.html").is_file():
        raise UsageError(f"There is no site in {conf.html_dir}; `asv publish` builds it.")
    with _listen(folder, port) as server:
        address = f"http://{_LOOPBACK}:{server.server_port}/"
        log.info(f"Serving at {address}")
        log.info("Press ^C to stop\n")
        log.flush()
        if browser:
            webbrowser.open(address)
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()


def _listen(folder: Path, port: int) -> ThreadingHTTPServer:
    # By path rather than from inside it, because a publish replaces the folder.
    handler = functools.partial(_Handler, directory=str(folder))
    for candidate in (port,) if port else _DEFAULT_PORTS:
        try:
            return ThreadingHTTPServer((_LOOPBACK, candidate), handler)
        except (OSError, OverflowError) as error:
            if getattr(error, "errno", None) != errno.EADDRINUSE:
                raise UsageError(f"Cannot listen on port {candidate}: {error}") from error
    raise UsageError(f"Port {port} is in use; choose another with --port.")
