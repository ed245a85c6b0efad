"""One repository's part of GitHub's REST API, with its paging, errors and rate limits."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

BOT, APP, TOKEN = "github-actions[bot]", "our-app[bot]", "test-token"
COMMIT, BRANCH = "a" * 40, "fix/a&b #1"
SECONDARY = {"message": "You have exceeded a secondary rate limit"}


class Clock:
    """Stands in for the `time` module, so that waiting takes none."""

    def __init__(self):
        self.now = 1_800_000_000.0

    def time(self):
        return self.now

    monotonic = time

    def sleep(self, seconds):
        self.now += seconds


class MockGitHub(HTTPServer):
    """Pull request 7 comes from a fork.

    `faults` lists what becomes of the next writes: an answer in their place, or "lost" or "hung"
    for one that is carried out but gets a 502 or no answer.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.clock = f"http://127.0.0.1:{self.server_port}", Clock()
        self.head, self.login, self.comments, self.issues = COMMIT, BOT, [], []
        self.faults, self.writes, self.read_only, self.has_issues = [], [], False, True
        self.remaining, self.reset = 1000, int(self.clock.now) + 3600
        self.blocked_until, self.requests_while_limited = 0, 0
        self.is_private, self.deployments, self.statuses = False, {}, []
        self.cancelled, self.has_graphql = [], True
        self.pages = {
            "html_url": "https://us.example/toy/",
            "public": True,
            "build_type": "workflow",
        }

    @property
    def environ(self):
        return {"GITHUB_API_URL": self.url, "GITHUB_REPOSITORY": "us/toy", "GITHUB_TOKEN": TOKEN}

    def add_comment(self, login, body):
        comment = {"id": len(self.comments), "user": {"login": login}, "body": body, "html_url": ""}
        self.comments.append(comment)
        return comment

    def add_issue(self, login, title, body=None, labels=(), **more):
        number = len(self.issues) + 1
        issue = {"number": number, "title": title, "body": body, "state": "open", "events": []}
        issue |= {"user": {"login": login}, "labels": [{"name": each} for each in labels]}
        self.issues.append(issue | {"html_url": f"https://example.com/issues/{number}", **more})
        return self.issues[-1]

    def edit(self, issue, **fields):
        if fields.get("title", issue["title"]) != issue["title"]:
            rename = {"from": issue["title"], "to": fields["title"]}
            issue["events"] += [{"event": "labeled"}, {"event": "renamed", "rename": rename}]
        issue.update(fields)
        return issue

    def within_limits(self, method, url, payload):
        """(status, answer, headers). The status is None for no answer at all."""
        now = self.clock.now
        if now >= self.reset:
            self.remaining, self.reset = 1000, int(now) + 3600
        if not self.remaining or now < self.blocked_until:
            self.requests_while_limited += 1
            status, answer, headers = 403, {"message": "API rate limit exceeded"}, {}
        else:
            self.remaining -= 1
            status, answer, headers = self._with_faults(method, url, payload)
        limits = {"x-ratelimit-remaining": self.remaining, "x-ratelimit-reset": self.reset}
        return status, answer, limits | headers

    def _with_faults(self, method, url, payload):
        if url.path.endswith("/graphql"):
            is_there = self.has_graphql and url.path in ("/graphql", "/api/graphql")
            return 200 if is_there else 404, {"data": {"viewer": {"login": self.login}}}, {}
        fault = self.faults.pop(0) if self.faults and method != "GET" else None
        if isinstance(fault, tuple):
            if fault[0] in (403, 429):
                self.blocked_until = self.clock.now + fault[2].get("retry-after", 60)
            return fault
        self.writes += [self.clock.now] * (method != "GET")
        query = dict(parse_qsl(url.query))
        status, answer = self._answer(method, url.path, query, payload)
        if fault:
            return {"lost": 502, "hung": None}[fault], {}, {}
        if not isinstance(answer, list):
            return status, answer, {}
        if "page" in query:
            return 422, {"message": "Please use cursor based pagination"}, {}
        start = int(query.get("after", "0x0"), 16)
        end = start + min(int(query.get("per_page", 30)), 100)
        path = url.path.replace("/repos/us/toy", "/repositories/1")
        links = [f'<{self.url}{path}>; rel="first"'] * bool(start)
        following = f"{self.url}{path}?{urlencode(query | {'after': hex(end)})}"
        links += [f'<{following}>; rel="next"'] * (end < len(answer))
        return status, answer[start:end], {"link": ", ".join(links)} if links else {}

    def _answer(self, method, path, query, payload):
        if method != "GET" and self.read_only:
            return 403, {"message": "Resource not accessible by integration"}
        if len(payload.get("body", "")) > 65_536 or len(payload.get("title", "")) > 256:
            return 422, {"message": "Validation Failed"}
        path = (
            path.removeprefix("/api/v3")
            .removeprefix("/repos/us/toy")
            .removeprefix("/repositories/1")
        )
        match method, path.strip("/").split("/"):
            case "GET", ["user"]:
                return (403, {}) if self.login in (BOT, APP) else (200, {"login": self.login})
            case "GET", [""]:
                return 200, {"private": self.is_private}
            case "GET", ["pulls"]:
                is_ours = (query["head"], query["state"]) == (f"fork:{BRANCH}", "open")
                return 200, [{"number": 7, "head": {"sha": self.head}}] * is_ours
            case "GET", ["issues", "7", "comments"]:
                return 200, self.comments
            case "POST", ["issues", "7", "comments"]:
                return 201, self.add_comment(self.login, payload["body"])
            case "PATCH", ["issues", "comments", number]:
                self.comments[int(number)].update(payload)
                return 200, self.comments[int(number)]
            case "GET", ["issues"]:
                chosen = [each for each in self.issues if _is_chosen(each, query)]
                return 200, chosen[:: 1 if query.get("direction") == "asc" else -1]
            case "POST", ["issues"] if not self.has_issues:
                return 410, {"message": "Issues are disabled for this repo"}
            case "POST", ["issues"]:
                return 201, self.add_issue(self.login, **payload)
            case "PATCH", ["issues", number]:
                return 200, self.edit(self.issues[int(number) - 1], **payload)
            case "GET", ["issues", number, "events"]:
                return 200, self.issues[int(number) - 1]["events"]
            case "GET", ["pages"] if self.pages:
                return 200, self.pages
            case "POST", ["pages", "deployments"] if payload["oidc_token"] == "proof":
                # A second deployment of one version succeeds, and changes nothing.
                self.deployments.setdefault(payload["pages_build_version"], payload["artifact_id"])
                return 200, {"id": payload["pages_build_version"]}
            case "GET", ["pages", "deployments", version] if version in self.deployments:
                return 200, {"status": self.statuses.pop(0) if self.statuses else "succeed"}
            case "POST", ["pages", "deployments", version, "cancel"]:
                self.cancelled.append(self.deployments[version])
                return 204, None
            case "GET", ["oidc"]:
                return 200, {"value": "proof"}
        return 404, {"message": "Not Found"}


def _is_chosen(issue, query):
    return (
        query.get("state", "open") in ("all", issue["state"])
        and query.get("creator") in (None, issue["user"]["login"])
        and query.get("labels") in (None, *(label["name"] for label in issue["labels"]))
    )


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        payload = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        status, answer, headers = 401, {"message": "Bad credentials"}, {}
        if self.headers["Authorization"] == f"Bearer {TOKEN}":
            url = urlsplit(self.path)
            status, answer, headers = self.server.within_limits(self.command, url, payload)
        if status:
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if status == 204 else json.dumps(answer).encode())

    do_GET = do_POST = do_PATCH = respond

    def log_message(self, *_):
        pass
