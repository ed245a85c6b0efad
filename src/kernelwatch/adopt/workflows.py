"""The GitHub workflows for another repository. Their templates are links to our own."""

import json
import os
import re
from pathlib import Path

from kernelwatch.adopt.configuration import Configuration
from kernelwatch.model.release import installed
from kernelwatch.worker import cuda_driver

TEMPLATES = Path(__file__).with_name("templates")
REQUIREMENTS = Path(".github/actions/kernelwatch/requirements.txt")

_CHECKING_OUT = "    steps:\n      - uses: actions/checkout@"
_BASES_PINS = "          base: ${{ github.event.merge_group.base_sha || 'HEAD^1' }}\n"
_HEADER = (
    "# What the GPU runner installs. A change builds a new environment there, and may move the "
    "numbers."
)
# No bare "kernelwatch": pip would take whatever has that name on its index.
_NO_SOURCE = """\
# Say where the runner gets kernelwatch, in a line such as:
# kernelwatch @ git+https://github.com/OWNER/kernelwatch@COMMIT"""


def workflow_files(root: Path, config: Configuration, branch: str, label: str) -> dict[Path, str]:
    def place(path: Path) -> str:
        return _scalar(os.path.relpath(path, root))

    in_expression = branch.replace("'", "''")
    changes = {
        "gpu: [h100]": f"gpu: [{label}]",
        "branches: [main]": f"branches: [{_scalar(branch)}]",
        "'refs/heads/main'": f"'refs/heads/{in_expression}'",
        "ref: main ": f"ref: {_scalar(branch)} ",
        ".asv/results": place(config.folder("results")),
        ".asv/html": place(config.folder("html")),
    }
    if config.values.get("environment_type") != "kernelwatch":
        # asv makes each side's environment then, and the runner's has only kernelwatch to offer.
        changes[_BASES_PINS] = ""
    if config.path.parent != root:
        # Only for the jobs that check out: the others have no such folder to start in.
        defaults = (
            f"    defaults:\n      run:\n        working-directory: {place(config.path.parent)}\n"
        )
        changes[_CHECKING_OUT] = defaults + _CHECKING_OUT
    pattern = re.compile("|".join(map(re.escape, changes)))

    places = {path: root / ".github/workflows" / path.name for path in TEMPLATES.glob("kernel*")}
    places[TEMPLATES / "action.yml"] = root / REQUIREMENTS.with_name("action.yml")
    for script in ("set_up.py", "deploy_site.py"):
        places[TEMPLATES / f"{script}.txt"] = root / REQUIREMENTS.with_name(script)
    return {
        path: pattern.sub(lambda found: changes[found[0]], template.read_text("utf-8"))
        for template, path in sorted(places.items())
    }


def runner_label() -> str:
    """It is this machine's GPU model, such as "h200" or "rtx-4090", or else "gpu"."""
    name = (cuda_driver.first_gpu() or [""])[0].lower()
    found = re.search(r"(rtx[ a-z]*|\b[a-z]+)\d+[a-z]?\b", name)
    return found[0].replace(" ", "-") if found else "gpu"


def requirements(pins: list[str], of_project: list[str]) -> str:
    """The GPU stack is pinned to this machine's, so that an upgrade is a commit."""
    return "\n".join([_HEADER, own_source() or _NO_SOURCE, *pins, *of_project, ""])


def own_source() -> str | None:
    """Says where pip got this kernelwatch, if another machine can get it there too."""
    found = installed()
    origin = json.loads((found and found.read_text("direct_url.json")) or "{}")
    url = origin.get("url", "file:")
    if url.startswith("file:"):
        return None
    if revision := origin.get("vcs_info"):
        url = f"{revision['vcs']}+{url}@{revision['commit_id']}"
    return f"kernelwatch @ {url}"


def _scalar(text: str) -> str:
    """Quotes the text for YAML, unless it can only be read as this string."""
    is_plain = re.fullmatch(r"main|master|\.?[a-z]\w*(/[\w.-]+)+", text)
    return text if is_plain else json.dumps(text, ensure_ascii=False)
