"""Serves a site on the loopback interface, under a sub-path as GitHub Pages does."""

import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class Server:
    def __init__(self, folder):
        self.requests, self._held = [], {}
        outer = self

        class Handler(SimpleHTTPRequestHandler):
            def __init__(self, *arguments):
                super().__init__(*arguments, directory=folder.parent)

            def do_GET(self):
                outer.requests.append(self.path.removeprefix(f"/{folder.name}/"))
                for part, release in list(outer._held.items()):
                    if part in self.path:
                        release.wait(60)
                super().do_GET()

            def log_message(self, *_):
                pass

        class Listener(ThreadingHTTPServer):
            request_queue_size = 64

        self._server = Listener(("127.0.0.1", 0), Handler)
        self.root = f"http://127.0.0.1:{self._server.server_port}/{folder.name}/"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    @contextmanager
    def holding(self, part):
        """Meanwhile, a request whose path has this part gets no answer."""
        self._held[part] = threading.Event()
        try:
            yield
        finally:
            self._held.pop(part).set()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
