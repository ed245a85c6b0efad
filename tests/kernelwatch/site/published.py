"""Builds a site without the start of a command, and reads its data without a browser."""

import base64
import json
import shutil
import sys
import zlib

import pytest

from kernelwatch.git.command import Git
from kernelwatch.model.settings import Settings
from kernelwatch.site.build import build_site
from kernelwatch.site.timelines import ProjectInfo
from kernelwatch.store.locations import Locations


def build(root, folder, charts=True, settings=None, **options):
    """Publishes the results in `root`. Without `charts`, it is as if Plotly were missing."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    locations = Locations(root / "results", settings=settings or Settings())
    project = ProjectInfo("toy", locations, Git(root), ("main",), **options)
    with pytest.MonkeyPatch.context() as patch:
        if not charts:
            patch.setitem(sys.modules, "plotly", None)
        return build_site(project, folder)


def data_of(html, name="site.js"):
    text = (html / "kernelwatch" / name).read_text()
    data = json.loads(text.removeprefix("provide(").removesuffix(");\n"))
    if isinstance(data, str):
        return json.loads(zlib.decompress(base64.b64decode(data)).partition(b"\0")[0])
    return data


def open_regressions(html):
    """The Overview's entries, confirmed or suspected, on the only machine."""
    (machine,) = data_of(html)["machines"]
    entries = data_of(html, f"{machine['folder']}/search.js")
    return [each for each in entries if each["lists"][0] in ("open", "suspected")]
