"""Requests to GitHub's API, within its rate limits."""

import http.client
import json
import math
import os
import re
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from email.message import Message
from typing import Any, TypeVar

from kernelwatch.errors import UsageError
from kernelwatch.report.terminal import show

_PAGE_SIZE = 100
_TIMEOUT = 30
_PAUSES = (1, 10)
# GitHub asks for these two, in seconds.
_BETWEEN_WRITES, _FIRST_BACK_OFF = 1, 60
_MOST_SECONDS_WAITING = 15 * 60
_MOST_ATTEMPTS = 6
_HEADERS = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
_Result = TypeVar("_Result")


class Unavailable(UsageError):
    """A failure that is worth another try. A write may have gone through all the same."""


class Refused(UsageError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib's own would turn a POST into a GET."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


class Connection:
    def __init__(self, api_url: str, token: str, permission: str) -> None:
        """`permission` is what a workflow must grant for the calls that will be made."""
        self._api_url, self._token, self._permission = api_url.rstrip("/"), token, permission
        # On a company's own server, REST is under /api/v3 and GraphQL under /api.
        self._graphql_url = f"{self._api_url.removesuffix('/v3')}/graphql"
        self._opener = urllib.request.build_opener(_NoRedirects)
        self._limited_until = self._next_write = self._waited = 0.0

    def call(self, method: str, path: str, payload: Any = None) -> Any:
        return self._exchange(method, self._api_url + path, payload)[0]

    def query(self, text: str) -> Any:
        """Reads from the GraphQL API, which reports its errors with the status 200."""
        answer = self._exchange("POST", self._graphql_url, {"query": text})[0]
        if answer.get("errors") or not answer.get("data"):
            raise Unavailable(f"GitHub answered the query {text} with {str(answer)[:300]}")
        return answer["data"]

    def pages(self, path: str, **query: str) -> Iterator[Any]:
        encoded = urllib.parse.urlencode({**query, "per_page": _PAGE_SIZE})
        url: str | None = f"{self._api_url}{path}?{encoded}"
        while url:
            items, headers = self._exchange("GET", url)
            yield from items
            link = re.search(r'<([^>]*)>;\s*rel="next"', headers.get("Link", ""))
            url = link and link[1]

    def _exchange(self, method: str, url: str, payload: Any = None) -> tuple[Any, Message]:
        what = f"{method} {urllib.parse.urlsplit(url).path}"
        is_write = method != "GET" and url != self._graphql_url
        for attempt in range(_MOST_ATTEMPTS):
            self._wait(is_write)
            try:
                status, headers, body = self._send(method, url, payload, what)
            finally:
                if is_write:
                    self._next_write = time.time() + _BETWEEN_WRITES
            if headers.get("X-RateLimit-Remaining") == "0":
                self._limited_until = _seconds(headers, "X-RateLimit-Reset") + 1
            text = body[:300].decode(errors="replace")
            message = f"GitHub answered {what} with {status}: {text}"
            if status < 300:
                try:
                    return json.loads(body), headers
                except ValueError as error:
                    raise Unavailable(message) from error
            if status in (301, 302, 307, 308):
                url = headers.get("Location", "")
            elif _is_rate_limit(status, headers, text):
                self._back_off(headers, attempt)
            elif status >= 500:
                raise Unavailable(message)
            else:
                hint = f"\nThe job needs `{self._permission}`." if status == 403 else ""
                raise Refused(status, message + hint)
        raise UsageError(f"{message}\nGiving up after {_MOST_ATTEMPTS} attempts.")

    def _send(self, method: str, url: str, payload: Any, what: str) -> tuple[int, Message, bytes]:
        if not (url.startswith(f"{self._api_url}/") or url == self._graphql_url):
            raise UsageError(f"GitHub pointed {what} to {url!r}, where the token must not go")
        data = None if payload is None else json.dumps(payload).encode()
        headers = {**_HEADERS, "Authorization": f"Bearer {self._token}"}
        try:
            request = urllib.request.Request(url, data, headers, method=method)
            try:
                response = self._opener.open(request, timeout=_TIMEOUT)
            except urllib.error.HTTPError as error:
                response = error
            with response:
                return response.status, response.headers, response.read()
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise Unavailable(f"no answer from GitHub to {what}: {error}") from error

    def _back_off(self, headers: Message, attempt: int) -> None:
        now = time.time()
        asked = max(now + _seconds(headers, "Retry-After"), self._limited_until)
        self._limited_until = asked if asked > now else now + _FIRST_BACK_OFF * 2**attempt

    def _wait(self, is_write: bool) -> None:
        if (seconds := self._limited_until - time.time()) > 0:
            self._waited += seconds
            if self._waited > _MOST_SECONDS_WAITING:
                minutes = math.ceil(seconds / 60)
                raise UsageError(f"GitHub's rate limit lasts another {minutes} min; try again then")
            show(f"Waiting {seconds:.0f} s for GitHub's rate limit")
            time.sleep(seconds)
        if is_write:
            time.sleep(max(self._next_write - time.time(), 0))


def despite_outages(work: Callable[[], _Result]) -> _Result:
    """Repeats all of it, since something may have been created although the answer was lost."""
    for pause in _PAUSES:
        try:
            return work()
        except Unavailable as error:
            show(f"{error}; trying again in {pause} s")
            time.sleep(pause)
    return work()


def variable(name: str) -> str:
    if not (value := os.environ.get(name, "").strip()):
        raise UsageError(f"{name} is not set: this command runs in GitHub Actions")
    return value


def _is_rate_limit(status: int, headers: Message, text: str) -> bool:
    is_spent = headers.get("X-RateLimit-Remaining") == "0" or "Retry-After" in headers
    return status == 429 or (status == 403 and (is_spent or "rate limit" in text.lower()))


def _seconds(headers: Message, name: str) -> int:
    return int(text) if (text := headers.get(name, "")).isdecimal() else 0
