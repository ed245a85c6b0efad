"""What arrives in the mirror, as git and the file system see it on both sides."""

import contextlib
import os
import random
import shutil
import subprocess

import pytest

from kernelwatch.git.checkouts import check_out
from kernelwatch.git.command import Git
from kernelwatch.git.trees import Revision, blob_id
from kernelwatch.project.project import open_project
from kernelwatch.remote.mirror import claimed
from kernelwatch.remote.snapshot import snapshot
from tests.scratch import Repository, Scratch

LOCAL_FILES = "-c", "protocol.file.allow=always"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    scratch = Scratch(tmp_path / "my project")
    scratch.commit("Start", {name: name for name in ("kept", "edited", "gone", "folder/file")})
    return scratch


def send(home, *names, left_out=()):
    """Returns a function from local paths to the mirror's, and the bytes of the packs."""
    with contextlib.chdir(home), open_project(None, None, print) as opened, claimed("p") as mirror:
        update = snapshot(opened, list(map(opened.commit, names)), mirror.held(), left_out)
        mirror.apply(update)
    return lambda path: mirror.place_of(str(path)), sum(len(r.pack) for r in update.repositories)


def files(root):
    found = (p for p in root.rglob("*") if ".git" not in p.relative_to(root).parts)
    return {
        p.relative_to(root): p.readlink()
        if p.is_symlink()
        else (p.read_bytes(), p.stat().st_mode & 0o100)
        for p in found
        if p.is_symlink() or p.is_file()
    }


def noise(size):
    return random.Random(size).randbytes(size)


def test_every_kind_of_edit_arrives_and_is_undone_again(project):
    root = project.root
    clean = files(root)
    project.write({"staged": "1", "results/forced": "", "notes/forced": "1", "assumed": "1"})
    project.git("add", "--force", "staged", "notes/forced", "assumed")
    project.git("update-index", "--assume-unchanged", "assumed")
    project.write({"staged": "2", "edited": "2", "gone": None, "assumed": "2", 'a b/"c\n': ""})
    shutil.rmtree(root / "results")
    shutil.rmtree(root / "folder")
    (root / "folder").symlink_to("a b")
    (root / os.fsdecode(b"binary\xff")).write_bytes(noise(100))
    (root / "kept").chmod(0o755)
    before = files(root / ".git")

    there, _ = send(root)
    assert files(there(root)) == files(root) and files(root / ".git") == before
    for query in (["ls-files", "-oz"], ["symbolic-ref", "HEAD"], ["rev-parse", "HEAD"]):
        assert Git(there(root))(*query) == Git(root)(*query)
    assert Revision(Git(there(root)), None).entries == Revision(Git(root), None).entries

    project.git("update-index", "--no-assume-unchanged", "assumed")
    project.git("reset", "--hard")
    project.git("clean", "-fdx")
    for name in ("left by a benchmark", "env/build", "kept", ".git/whole-index.lock"):
        there(root / name).parent.mkdir(exist_ok=True)
        there(root / name).write_text("changed there")
    send(root)
    assert there(root / "env/build").exists()
    shutil.rmtree(there(root / "env"))
    assert files(there(root)) == clean


def test_nothing_ignored_or_unrelated_leaks_but_the_suite_and_its_links(project):
    root, secret = project.root, "a secret"
    project.git("switch", "-qc", "private")
    project.commit("Unrelated", {"private": secret})
    project.git("switch", "-q", "main")
    project.git("remote", "add", "origin", f"https://{secret}@example.com/a.git")
    project.write({"notes/key": secret})
    project.git("stash", "--all")
    project.git("rm", "--cached", "asv.conf.json")
    project.write({".git/info/exclude": "/asv.conf.json\n/benchmarks/own*\ndata\n"})
    project.commit("Keep the configuration out")
    hidden = "notes/key", "benchmarks/own.txt", "results/m/a.json", "out.json"
    project.write({**dict.fromkeys(hidden, secret), "benchmarks/own.py": "needed"})
    (root / "src/toy/data").symlink_to(root / "folder")

    there, _ = send(root, left_out=[root / "out.json"])
    assert not Git(there(root)).succeeds("cat-file", "-e", blob_id(secret.encode()))
    assert not any(secret.encode() in p.read_bytes() for p in there("").rglob("*") if p.is_file())
    assert there(root / "benchmarks/own.py").read_text() == "needed"
    assert there(root / "asv.conf.json").is_file()
    assert there(root / "src/toy/data").resolve() == there(root / "folder")
    assert Git(there(root))("status", "--porcelain") == ""

    project.write({"benchmarks/own.py": None})
    send(root)
    assert not there(root / "benchmarks/own.py").exists()


def test_later_calls_send_only_what_changed_even_into_a_second_copy(project):
    root, large = project.root, noise(100_000)
    (root / "committed").write_bytes(large[::-1])
    project.commit("Large")
    (root / "untracked").write_bytes(large)
    there, size = send(root)
    assert size > 200_000 and send(root)[1] < 100
    stamp = there(root / "untracked").stat().st_ctime_ns
    project.write({"edited": "again"})
    assert send(root)[1] < 1000 and there(root / "untracked").stat().st_ctime_ns == stamp
    (root / "untracked").write_bytes(large + b"more")
    assert send(root)[1] < 1000
    project.commit("What was sent is now committed")
    with claimed("p"):
        second, size = send(root)
    assert size < 1000 and second(root) != there(root) and files(second(root)) == files(root)
    assert Git(there(root))("rev-parse", "HEAD") == project.git("rev-parse", "HEAD~")


@pytest.mark.slow
def test_a_shallow_clone_that_is_deepened_later(project, tmp_path):
    project.git("tag", "-am", "One", "v1")
    project.commit("Second", {"edited": "2"})
    clone = tmp_path / "clone"
    project.git("clone", "-q", "--depth=1", project.root.as_uri(), clone)
    there, _ = send(clone, "origin/main")
    assert Git(there(clone)).is_shallow() and Git(there(clone))("rev-list", "--count", "@") == "1"
    Git(clone)("fetch", "--unshallow", "--tags")
    send(clone, "HEAD~")
    assert Git(there(clone))("describe") == project.git("describe")
    assert Git(there(clone))("show", "origin/main~:edited") == "edited"
    Git(there(clone))("fsck", "--connectivity-only")


def test_a_shallow_clone_whose_base_is_on_no_local_branch(project, tmp_path):
    base, clone = project.git("rev-parse", "HEAD"), tmp_path / "clone"
    project.git("switch", "-qc", "request")
    project.commit("Second", {"edited": "2"})
    project.git("clone", "-q", "--depth=1", "--no-single-branch", project.root.as_uri(), clone)
    there, _ = send(clone, "origin/main")
    check_out(Revision(Git(there(clone)), base), tmp_path / "base")
    assert (tmp_path / "base/edited").read_text() == "edited"


@pytest.mark.slow
def test_a_partial_clone_sends_what_it_has_and_later_the_rest(project, tmp_path):
    project.git("config", "uploadpack.allowFilter", "true")
    project.commit("Second", {"edited": "2"})
    clone, old = tmp_path / "clone", blob_id(b"edited")
    project.git("clone", "-q", "--filter=blob:none", project.root.as_uri(), clone)
    there, _ = send(clone)
    assert files(there(clone)) == files(clone)
    assert not Git(there(clone)).succeeds("cat-file", "-e", old)
    Git(clone)("checkout", "HEAD~", GIT_NO_LAZY_FETCH="0")
    Git(clone)("checkout", "main")
    send(clone, "HEAD~")
    assert Git(there(clone))("show", "HEAD~:edited") == "edited"


def test_submodules_arrive_with_their_edits_and_older_commits(project, tmp_path):
    root, library = project.root, Repository(tmp_path / "library")
    library.commit("Old", {"k.cu": "old", ".gitignore": "secret"})
    for name in ("stays", "goes"):
        project.git(*LOCAL_FILES, "submodule", "add", "-q", library.root, name)
    base = project.commit("Add them")
    send(root)
    project.git("rm", "-q", "goes")
    inner = Repository(root / "stays")
    # The old commit is no ancestor of the new one.
    inner.git("commit", "-q", "--amend", "-m", "New")
    project.commit("Move on")
    inner.write({"k.cu": "edited", "new.cu": ""})
    Repository(root / "nested").commit("Untracked", {"file": ""})
    expected = files(root)
    inner.write({"secret": ""})
    shutil.rmtree(library.root)

    there, _ = send(root, base)
    assert files(there(root)) == expected
    assert Revision(Git(there(root)), None).entries == Revision(Git(root), None).entries
    check_out(Revision(Git(there(root)), base), old := tmp_path / "old")
    assert [(old / name / "k.cu").read_text() for name in ("stays", "goes")] == ["old", "old"]


@pytest.mark.slow
@pytest.mark.parametrize("place", ["subfolder", "no repository", "own repository", "address"])
def test_the_configuration_may_lie_anywhere(project, tmp_path, place):
    home = project.root / "perf" if place == "subfolder" else tmp_path / "perf"
    suite = Scratch(home)
    repo = project.root.as_uri() if place == "address" else os.path.relpath(project.root, home)
    suite.configure(repo=repo, dvcs="git")
    suite.write({"benchmarks/b.py": "uncommitted"})
    if place in ("subfolder", "no repository"):
        shutil.rmtree(home / ".git")
    there, _ = send(home, "main")
    assert there(home / "benchmarks/b.py").read_text() == "uncommitted"
    main = project.git("rev-parse", "main")
    shutil.rmtree(project.root)
    with contextlib.chdir(there(home)), open_project(None, None, print) as opened:
        assert opened.commit("main") == main


def test_an_edit_keeps_its_mode_where_git_ignores_modes(project):
    project.git("config", "core.fileMode", "false")
    project.git("update-index", "--chmod=+x", "edited")
    project.write({"edited": "again"})
    there, _ = send(project.root)
    assert os.access(there(project.root / "edited"), os.X_OK)


def test_the_other_accounts_git_settings_hide_nothing(project, tmp_path):
    project.write({"new.cu": "line\n"})
    there, _ = send(project.root)
    (tmp_path / "git").mkdir()
    (tmp_path / "git/ignore").write_text("*.cu")
    environ = {**os.environ, "XDG_CONFIG_HOME": str(tmp_path)}
    status = subprocess.check_output(["git", "status", "-s"], cwd=there(project.root), env=environ)
    assert status == b"?? new.cu\n"
