"""Branch names in checkouts that have only origin/main, or nothing but HEAD, as CI's often do."""

import contextlib
from typing import Any

from asv import util
from asv.repo import NoSuchNameError, get_repo


def known_name(repo: Any, name: str | None) -> str | None:
    """Returns `name`, or its remote-tracking branch where there is no local one."""
    branch = str(repo.get_branch_name(name))
    for candidate in (branch, f"origin/{branch}"):
        with contextlib.suppress(NoSuchNameError, util.ProcessError):
            repo.get_hash_from_name(candidate)
            return candidate
    return None


def known_branches(conf: Any) -> list[str]:
    """HEAD stands in if the checkout has none of the configured branches."""
    repo = get_repo(conf)
    known = [known_name(repo, branch) for branch in conf.branches]
    if not any(known):
        return ["HEAD"]
    # An unknown one among known ones is a mistake, which asv reports.
    return [name or branch for name, branch in zip(known, conf.branches, strict=True)]
