"""The few calls of GitHub's REST API that one comment needs."""

import http.client
import itertools
import json
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from typing import Any

from kernelwatch.errors import UsageError

_PAGE_SIZE = 100
_TIMEOUT = 30
_ACTIONS_LOGIN = "github-actions[bot]"


class Unavailable(UsageError):
    """Worth another try."""


class Forbidden(UsageError):
    pass


class GitHub:
    def __init__(self, api_url: str, repository: str, token: str) -> None:
        self._api_url, self._token = api_url.rstrip("/"), token
        self._repository = f"/repos/{repository}"

    def open_pull_requests(self, owner: str, branch: str) -> list[Any]:
        return list(
            self._pages(f"{self._repository}/pulls", state="open", head=f"{owner}:{branch}")
        )

    def put_comment(self, number: int, marker: str, body: str) -> str:
        """Updates our comment that starts with `marker`, or creates it. Returns its address."""
        comments, login = f"{self._repository}/issues/{number}/comments", self._login()
        method, path = "POST", comments
        for comment in self._pages(comments):
            # Anyone can write the marker, but only into a comment of their own.
            if (comment["user"] or {}).get("login") == login and comment["body"].startswith(marker):
                method, path = "PATCH", f"{self._repository}/issues/comments/{comment['id']}"
                break
        return str(self._call(method, path, {"body": body})["html_url"])

    def _login(self) -> str:
        try:
            return str(self._call("GET", "/user")["login"])
        except Forbidden:
            # A workflow's token belongs to no user.
            return _ACTIONS_LOGIN

    def _pages(self, path: str, **query: str) -> Iterator[Any]:
        for page in itertools.count(1):
            encoded = urllib.parse.urlencode({**query, "per_page": _PAGE_SIZE, "page": page})
            items = self._call("GET", f"{path}?{encoded}")
            yield from items
            if len(items) < _PAGE_SIZE:
                return

    def _call(self, method: str, path: str, payload: Any = None) -> Any:
        headers = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
        data = None if payload is None else json.dumps(payload).encode()
        request = urllib.request.Request(self._api_url + path, data, headers, method=method)
        request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        try:
            with urllib.request.urlopen(request, timeout=_TIMEOUT) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            with error:
                text = error.read(300).decode(errors="replace")
            message = f"GitHub answered {method} {path} with {error.code}: {text}"
            if error.code == 403:
                raise Forbidden(f"{message}\nThe job needs `pull-requests: write`.") from error
            raise (Unavailable if error.code >= 500 else UsageError)(message) from error
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise Unavailable(f"no answer from GitHub to {method} {path}: {error}") from error
