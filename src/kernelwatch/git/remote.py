"""Finds where a repository's commits can be read on the web."""

import re
from urllib.parse import quote, unquote

from kernelwatch.git.command import Git

_COMMIT_PAGES = {"github.com": "commit", "gitlab.com": "-/commit"}
# Both hosts also take SSH on port 443 under another name, and people who have several keys give
# them aliases such as github.com-work. The user, which may hold a token, is dropped.
_REMOTE = re.compile(
    r"(?P<scheme>[\w+]+://)?(?:[^/]*@)?(?:www\.|ssh\.|altssh\.)?"
    r"(?P<host>github\.com|gitlab\.com)(?:-[\w-]+)?(?(scheme)(?::\d*)?/|:/?)"
    r"(?P<path>[^?#@]+?)(?:\.git)?/*(?:[?#].*)?",
    re.IGNORECASE,
)


def commit_url(git: Git) -> str | None:
    """Returns the address that a commit's hash is appended to, on GitHub or GitLab only."""
    found = _REMOTE.fullmatch(git.ask("remote", "get-url", "origin"))
    if found is None:
        return None
    host = found["host"].lower()
    return f"https://{host}/{quote(unquote(found['path']))}/{_COMMIT_PAGES[host]}/"
