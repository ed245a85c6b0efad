"""Has GitHub Pages serve the site that this job has uploaded: deploy_site.py ARTIFACT_ID

Pages knows a deployment by a commit, and keeps the first site that it got for that commit.
actions/deploy-pages always names GITHUB_SHA, so new results for an unchanged branch would not
show. Each deployment here names an empty commit of its own.
"""

import http.client
import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid
from typing import Any

REF = "refs/kernelwatch/site"
MOST_SECONDS, SECONDS_BETWEEN_POLLS = 600, 5
NO_ANSWER = (OSError, ValueError, http.client.HTTPException)
FAILURES = {f"deployment_{how}" for how in ("failed", "content_failed", "cancelled", "lost")}


def call(url: str, token: str, payload: object = None) -> Any:
    data = None if payload is None else json.dumps(payload).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    request.add_unredirected_header("Authorization", f"Bearer {token}")
    with urllib.request.urlopen(request, timeout=30) as response:
        return json.loads(response.read() or "{}")


def api(path: str, payload: object = None) -> Any:
    repository = f"{os.environ['GITHUB_API_URL']}/repos/{os.environ['GITHUB_REPOSITORY']}"
    return call(repository + path, os.environ["GITHUB_TOKEN"], payload)


def require_consent() -> None:
    pages, wanted = api("/pages"), os.environ["KERNELWATCH_SITE_URL"]
    if pages["build_type"] != "workflow":
        sys.exit("Pages serves a site from a branch. To replace it, set its source to Actions.")
    if place(pages["html_url"]) != place(wanted):
        sys.exit(f"Pages is at {pages['html_url']}, but KERNELWATCH_SITE_URL is {wanted}.")
    is_exposed = pages["public"] and api("")["private"]
    if is_exposed and os.environ.get("KERNELWATCH_SITE_IS_PUBLIC", "").strip().lower() != "true":
        sys.exit(
            "This repository is private, but anyone could read its site, with the benchmarks' "
            "source and the commits' subjects. Make the site private, or set the variable "
            "KERNELWATCH_SITE_IS_PUBLIC to true."
        )


def place(url: str) -> str:
    return url.strip().rpartition("://")[2].rstrip("/").lower()


def new_commit() -> str:
    """Pages takes only a commit that origin has. It is on no branch, so clones do not get it."""

    def git(*arguments: str) -> str:
        author = ["-c", "user.name=kernelwatch", "-c", "user.email=kernelwatch@example.invalid"]
        return subprocess.check_output(["git", *author, *arguments], input="", text=True).strip()

    commit = git("commit-tree", git("mktree"), "-m", f"Deploy the site ({uuid.uuid4()})")
    git("push", "--quiet", "origin", f"+{commit}:{REF}")
    return commit


def deploy(artifact: int) -> None:
    require_consent()
    source = (os.environ[f"ACTIONS_ID_TOKEN_REQUEST_{part}"] for part in ("URL", "TOKEN"))
    commit = new_commit()
    request = {"artifact_id": artifact, "pages_build_version": commit}
    deployment = api("/pages/deployments", {**request, "oidc_token": call(*source)["value"]})
    path, status = f"/pages/deployments/{deployment.get('id') or commit}", None
    try:
        status = final_status(path)
    finally:
        # Until it ends, Pages refuses the next one. This job may have been cancelled, too.
        if status is None:
            cancel(path)
    if status != "succeed":
        sys.exit("The site was not deployed.")


def final_status(path: str) -> str | None:
    """Any other status may pass, since Pages repeats an attempt that failed."""
    deadline = time.monotonic() + MOST_SECONDS
    while time.monotonic() < deadline:
        try:
            status = str(api(path).get("status"))
        except NO_ANSWER as error:
            status = str(error)
        print(f"Pages says: {status}", flush=True)
        if status == "succeed" or status in FAILURES:
            return status
        time.sleep(SECONDS_BETWEEN_POLLS)
    return None


def cancel(path: str) -> None:
    try:
        api(f"{path}/cancel", {})
        print("The deployment did not end, and is now cancelled.")
    except NO_ANSWER as error:
        print(f"The deployment did not end, and could not be cancelled: {error}")


if __name__ == "__main__":
    if len(sys.argv) != 2 or not sys.argv[1].isdecimal():
        sys.exit(__doc__)
    for each in signal.SIGINT, signal.SIGTERM:
        signal.signal(each, lambda *_: sys.exit("The job was cancelled."))
    try:
        deploy(int(sys.argv[1]))
    except urllib.error.HTTPError as error:
        hint = " Is the source under Settings > Pages set to Actions?" if error.code == 404 else ""
        sys.exit(f"GitHub answered with {error.code}: {error.read(300)!r}.{hint}")
