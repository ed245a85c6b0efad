"""Settings and results, saved the ways that editors, Windows and git really save them."""

import codecs
import shutil

import pytest

from tests.kernelwatch.warm import FakeScratch

pytestmark = pytest.mark.xdist_group("saved_files")

SUITE = """
import toy

class Größe:
    params = ["naïve ✓", "with space"]
    def track_cost(self, kind):
        return toy.COST
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    project = FakeScratch(tmp_path_factory.mktemp("saved") / "plain", machine="Größe [1] box")
    project.hide_torch()
    project.commit("Früher", {"benchmarks/b.py": SUITE, "src/toy/__init__.py": "COST = 10"})
    project.commit("Später", {"src/toy/__init__.py": "COST = 20"})
    project.asv("run", "ALL")
    return project


def copied(original, folder):
    shutil.copytree(original.root, folder, ignore=shutil.ignore_patterns("env"))
    project = FakeScratch(folder, **original.conf["kernelwatch"])
    project.write({"src/toy/__init__.py": "COST = 20"})
    project.hide_torch()
    return project


def outputs(project):
    project.asv("publish")
    data = sorted((project.root / "html/graphs").rglob("*.json"))
    return [
        project.asv("compare", "HEAD~1", "HEAD"),
        project.run("kernelwatch", "export"),
        project.run("kernelwatch", "changes", "--json"),
        [path.read_text() for path in data],
    ]


def test_a_mark_line_ends_comments_and_spaces_change_nothing(original, tmp_path):
    project = copied(original, tmp_path / "my résults")
    settings = project.root / "asv.conf.json"
    settings.write_text(f"// Für die GPU\n{settings.read_text()} /* Ende */", "utf-8")
    for path in [settings, *project.results_dir.rglob("*.json*")]:
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    assert outputs(project) == outputs(original)

    head = project.git("rev-parse", "HEAD")
    project.commit("One more", {"benchmarks/c.py": "def track_more():\n    return 1"})
    project.asv("run", "HEAD~1^!", "--bench", "track_more")
    assert project.values(head) == original.values(head) | {("c.track_more",): 1}
    assert len(project.evidence(head)) == 3


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_settings_in_another_encoding_are_named(original, tmp_path, encoding):
    project = copied(original, tmp_path / "copy")
    settings = project.root / "asv.conf.json"
    settings.write_text(f"// Für die GPU\n{settings.read_text()}", encoding)
    for command in (["gate", "HEAD~1", "HEAD"], ["changes"], ["init", "--package", "toy"]):
        assert "asv.conf.json is not UTF-8" in project.run("kernelwatch", *command, expect=2)


def test_a_comment_in_a_result_is_named(original, tmp_path):
    project = copied(original, tmp_path / "copy")
    (path,) = project.results_dir.glob(f"*/{project.git('rev-parse', 'HEAD')[:8]}*.json")
    path.write_text(f"// checked\n{path.read_text()}")
    assert path.name in project.run("kernelwatch", "changes")
    assert path.name in project.asv("publish")
