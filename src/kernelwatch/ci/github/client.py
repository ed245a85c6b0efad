"""The comments and issues of one GitHub repository."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from kernelwatch.ci.github.connection import Connection, Refused, variable

VARIABLES = ("GITHUB_API_URL", "GITHUB_REPOSITORY", "GITHUB_TOKEN")
_ACTIONS_LOGIN = "github-actions[bot]"


@dataclass(frozen=True)
class Issue:
    number: int
    title: str
    body: str
    is_open: bool
    url: str

    @classmethod
    def of(cls, data: Any) -> "Issue":
        is_open = data["state"] == "open"
        return cls(data["number"], data["title"], data["body"] or "", is_open, data["html_url"])


class GitHub:
    def __init__(self, permission: str) -> None:
        """Connects to the repository that the environment names. The job needs `permission`."""
        api_url, repository, token = map(variable, VARIABLES)
        self._api, self._repository = Connection(api_url, token, permission), f"/repos/{repository}"

    def open_pull_requests(self, owner: str, branch: str) -> list[Any]:
        pulls = f"{self._repository}/pulls"
        return list(self._api.pages(pulls, state="open", head=f"{owner}:{branch}"))

    def put_comment(self, number: int, marker: str, body: str) -> str:
        """Updates our comment that starts with `marker`, or creates it. Returns its address."""
        comments, login = f"{self._repository}/issues/{number}/comments", self._login
        method, path = "POST", comments
        for comment in self._api.pages(comments):
            # Anyone can write the marker, but only into a comment of their own.
            if (comment["user"] or {}).get("login") == login and comment["body"].startswith(marker):
                method, path = "PATCH", f"{self._repository}/issues/comments/{comment['id']}"
                break
        return str(self._api.call(method, path, {"body": body})["html_url"])

    def own_issues(self, label: str) -> list[Issue]:
        """Lists the issues in any state that are ours, a workflow's or labelled, oldest first."""
        filters = [{"creator": login} for login in dict.fromkeys([self._login, _ACTIONS_LOGIN])]
        # Oldest first, so that an issue which is opened meanwhile shifts no page.
        order = {"state": "all", "sort": "created", "direction": "asc"}
        found = {
            each["number"]: Issue.of(each)
            for chosen in (*filters, {"labels": label})
            for each in self._api.pages(f"{self._repository}/issues", **order, **chosen)
            if "pull_request" not in each
        }
        return [found[number] for number in sorted(found)]

    def first_title(self, issue: Issue) -> str:
        events = self._api.pages(f"{self._repository}/issues/{issue.number}/events")
        return next((e["rename"]["from"] for e in events if e["event"] == "renamed"), issue.title)

    def open_issue(self, **fields: object) -> Issue:
        return Issue.of(self._api.call("POST", f"{self._repository}/issues", fields))

    def edit_issue(self, issue: Issue, **fields: object) -> Issue:
        path = f"{self._repository}/issues/{issue.number}"
        return Issue.of(self._api.call("PATCH", path, fields))

    @cached_property
    def _login(self) -> str:
        try:
            return str(self._api.call("GET", "/user")["login"])
        except Refused as refusal:
            if refusal.status != 403:
                raise
        # The token is a workflow's or an app's, and only GraphQL tells which.
        try:
            return str(self._api.query("{ viewer { login } }")["viewer"]["login"])
        except Refused as refusal:
            if refusal.status not in (403, 404):
                raise
            # An app may always ask this, and a server without GraphQL has no apps.
            return _ACTIONS_LOGIN
