"""Messages over two streams, as lines of Base64.

Those survive a terminal and ssh's escape character, and stand out from a login script's words.
"""

import base64
import contextlib
import os
import select
import threading
import zlib
from collections.abc import Callable
from queue import Empty, SimpleQueue

from msgspec import msgpack

from kernelwatch.errors import UsageError
from kernelwatch.remote.messages import Closed, Message

SILENCE_SECONDS = 60.0
_MARK, _CHUNK_BYTES = b"@kernelwatch:", 2**16


class LinkClosed(UsageError):
    pass


class Link:
    """From its first message on, it sends a pulse and expects one. A queue may take hours."""

    def __init__(self, reading: int, writing: int) -> None:
        self.inbox, self._outbox = SimpleQueue[Message](), SimpleQueue[bytes]()
        self._writer: threading.Thread | None = None
        self._writing = writing
        in_background(lambda: self._read(reading))

    def send(self, message: Message) -> int:
        """Returns its size at once, without waiting for the other end."""
        self._outbox.put(line := base64.b64encode(zlib.compress(msgpack.encode(message), 1)))
        self._writer = self._writer or in_background(self._write)
        return len(line)

    def receive(self, timeout: float | None = None) -> Message | None:
        try:
            message = self.inbox.get(timeout=timeout)
        except Empty:
            return None
        if isinstance(message, Closed):
            self.inbox.put(message)
            raise LinkClosed(message.reason)
        return message

    def _write(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                try:
                    line = self._outbox.get(timeout=SILENCE_SECONDS / 10)
                except Empty:
                    line = b""
                write_all(self._writing, _MARK + line + b"\n")

    def _read(self, stream: int) -> None:
        reason, rest = "it was closed", bytearray()
        try:
            while chunk := self._wait_for(stream):
                rest += chunk
                if b"\n" in chunk:
                    *lines, rest = rest.split(b"\n")
                    for line in lines:
                        self._take(bytes(line))
        except Exception as error:
            reason = str(error)
        self.inbox.put(Closed(reason))

    def _wait_for(self, stream: int) -> bytes:
        while not select.select([stream], [], [], SILENCE_SECONDS)[0]:
            if self._writer:
                raise TimeoutError(f"nothing came for {SILENCE_SECONDS:g} s")
        return _chunk_of(stream)

    def _take(self, line: bytes) -> None:
        noise, mark, text = line.partition(_MARK)
        if noise or not mark:
            write_all(2, noise + b"\n")
        if packed := base64.b64decode(text):
            self.inbox.put(msgpack.decode(zlib.decompress(packed), type=Message))


def in_background(work: Callable[[], None]) -> threading.Thread:
    (thread := threading.Thread(target=work, daemon=True)).start()
    return thread


def pump(stream: int, take: Callable[[bytes], None]) -> threading.Thread:
    def work() -> None:
        while chunk := _chunk_of(stream):
            take(chunk)

    return in_background(work)


def write_all(stream: int, content: bytes) -> None:
    rest = memoryview(content)
    while rest:
        rest = rest[os.write(stream, rest) :]


def _chunk_of(stream: int) -> bytes:
    try:
        return os.read(stream, _CHUNK_BYTES)
    except OSError:
        # This is how a terminal ends.
        return b""
