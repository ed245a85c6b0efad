"""Real outputs through every command that reads the history, and through the site."""

import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest

from kernelwatch.model.record import Choice
from tests.kernelwatch.made_up import digest
from tests.kernelwatch.recorded import Recorded
from tests.kernelwatch.site.published import build
from tests.kernelwatch.warm import FakeScratch
from tests.scratch import table_rows

pytestmark = pytest.mark.xdist_group("site")

SUITE = """
import time
import numpy as np
import toy

class Bare:
    repeat, number, warmup_time, threshold = 1, 1, 0, 50

    def setup(self):
        self.x = np.random.default_rng().standard_normal((16, 100), np.float32)

    def time_it(self):
        time.sleep(0.001)
        self.y = toy.kernel(self.x)

class Checked(Bare):
    def check(self):
        np.testing.assert_allclose(self.y, self.x.cumsum(1), rtol=0, atol=0.3)
"""
KERNELS = {
    "Begin": "x.cumsum(1)",
    "Sum in doubles": "x.astype('f8').cumsum(1).astype('f4')",
    "Sum in halves": "x.astype('f2').cumsum(1).astype('f4')",
    "Tidy": "x.astype('f2').cumsum(axis=1).astype('f4')",
}
BARE = "b.Bare.time_it"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = FakeScratch(tmp_path_factory.mktemp("outputs"), gate_rounds=3)
    project.hide_torch()
    project.write({"benchmarks/b.py": SUITE})
    project.hashes = [
        project.commit(subject, {"src/toy/__init__.py": f"def kernel(x):\n    return {kernel}\n"})
        for subject, kernel in KERNELS.items()
    ]
    project.asv("run", "ALL")
    return project


def test_all_name_the_same_case_commit_and_error(project, new_tab):
    first, rounded, wrong, last = project.hashes
    rows = json.loads(project.run("kernelwatch", "changes", "--json"))
    found = {row["benchmark"]: (row["after"], row["kind"], row["state"]) for row in rows}
    assert found == {BARE: (wrong, "output", "open"), "b.Checked.time_it": (wrong, "output", None)}
    (difference,) = rows[0]["differences"]

    cases = project.gate(rounded, wrong, expect=1)["cases"]
    assert [each["benchmark"] for each in cases if each["verdict"] == "differs"] == [BARE]
    x = np.random.default_rng(0).standard_normal((16, 100), np.float32)
    right, halves = x.cumsum(1), x.astype("f2").cumsum(1)
    percent = 100 * np.linalg.norm(halves - right) / np.linalg.norm(right)
    assert 1 / 3 < float(re.match(r"y is off by (.*?)%", difference)[1]) / percent < 3

    output = project.asv("compare", rounded, wrong)
    assert [name for name, row in table_rows(output).items() if row[0]] == [BARE]
    assert f"{BARE}: differs\n    {difference}" in output and "it passes its check" in output
    assert f"{BARE}: differs" in project.asv("continuous", first, last, expect=1)

    project.asv("publish")
    assert json.loads((project.root / "html/regressions.json").read_text()) == {"regressions": []}
    tab = new_tab(project.root / "html")
    (entry,) = tab.open().texts(".entry")
    assert entry.startswith("differs open Sum in halves") and difference in entry
    assert difference in tab.click(".entry a").text("#causes")
    assert "Outputs y: float32[16, 100], norm" in tab.click("#its-history").text("#point")
    (trace,) = tab.traces("change").values()
    assert (trace["x"], trace["marker"]["symbol"]) == ([2], ["hexagram"])
    (row,) = tab.open("compare", before=rounded, after=wrong).rows("main")
    assert row[4] == "differs" and difference in row[0]
    assert "it passes its check" in tab.open("compare", after=wrong, show="all").text()
    assert "differs" not in tab.open("compare", before=first, after=rounded, show="all").text()
    feed = ElementTree.parse(project.root / "html/feed.xml")
    (title,) = feed.iterfind("{*}entry/{*}title")
    assert f"1 case with other outputs at {wrong[:8]}" in title.text


def test_bisect_finds_where_the_outputs_changed(project):
    first, _, wrong, last = project.hashes
    output = project.run("kernelwatch", "bisect", first, last, "--bench", "Bare")
    assert output.endswith(f"\n{wrong}\n") and f"{BARE}: differs\n        y is off by" in output
    assert "with the gate alone" not in output and "looks like a good commit" in output
    assert f"..{wrong[:8]}: differs" in project.run("kernelwatch", "changes", "--open")


def test_a_gain_with_other_outputs_is_no_improvement(tmp_path, new_tab):
    project = Recorded(tmp_path)
    project.add(digest=digest(), choices=(Choice("k", "c", "BLOCK=64"),))
    project.add(0.5, digest=digest(0), code="b", choices=(Choice("k", "c", "BLOCK=32"),))
    build(project.root, project.root / "html")
    tab = new_tab(project.root / "html").open()
    assert "0 improvements" in tab.texts(".tabs a")
    (entry,) = tab.click("#list-excused").texts(".entry")
    assert entry.startswith("−50") and "with other outputs" in entry
    assert "with other outputs" in tab.click(".entry a").text("#finding .headline")
    assert tab.click("#cases tbody a").text("#finding .headline") == "differs open"
    (row,) = tab.click("#its-comparison").rows("main")
    assert row[4] == "differs"
    tab.page.get_by_role("button", name="show").click()
    tab.page.wait_for_selector(".facts")
    assert ["Autotuned (differs)", "k: BLOCK=64", "k: BLOCK=32"] in tab.rows(".facts")
