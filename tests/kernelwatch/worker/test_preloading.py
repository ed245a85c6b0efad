"""Libraries are imported once without being asked for, unless that could change a result."""

import textwrap

import pytest

from tests.kernelwatch.warm import WarmScratch

# Each notes its imports, with its name, in a file beside it.
NOTING = "import os\nprint(__name__, file=open(os.path.dirname(__file__) + '/imports', 'a'))\n"
LIBRARIES = {
    "slow": "import deeper  # It mentions PYTHONHASHSEED.",
    # Its thread has the name of jemalloc's, which a worker does not miss.
    "deeper": "import threading\nthread = threading.Thread(target=threading.Event().wait, daemon=1)"
    "\nthread.start()\nwith open(f'/proc/self/task/{thread.native_id}/comm', 'w') as name:"
    "\n    name.write('jemalloc_bg_thd')",
    "threaded": "import threading\nthread = threading.Thread(target=threading.Event().wait)\n"
    "thread.daemon = True\nthread.start()",
    "plugin": "import importlib.util as u\nif u.find_spec('toy'):\n    from toy import COST",
    "tuned": "LEVEL = int(os.environ.get('TUNED' + '_LEVEL', 1))",
    "compiled": "import ctypes\nLEVEL = 2 if ctypes.CDLL(None).getenv(b'COMPILED_LEVEL') else 1",
    "steering": "os.environ['OMP_SCHEDULE'] = 'static'",
    "shadowed": "LEVEL = 1",
    "patcher": "import shadowed\nshadowed.LEVEL = 3",
}


@pytest.fixture
def run(tmp_path):
    def run(suite, *commits, **settings):
        libraries = tmp_path / "site-packages"
        libraries.mkdir()
        for name, text in LIBRARIES.items():
            (libraries / f"{name}.py").write_text(NOTING + text)
        project = WarmScratch(tmp_path / "project", rounds=3, **settings)
        project.hide_torch()
        project.environ["PYTHONPATH"] += f":{libraries}"
        project.write({"benchmarks/b.py": textwrap.dedent(suite), "local/shadowed.py": "LEVEL = 2"})
        hashes = [project.commit("Change", {"src/toy/__init__.py": text}) for text in commits]
        project.write({"notes/hashes": "\n".join(hashes)})
        output = project.asv("run", "HASHFILE:notes/hashes")
        values = [{k[0]: r.values["value"] for k, r in project.evidence(c).items()} for c in hashes]
        return values, (libraries / "imports").read_text().split(), output

    return run


def test_what_a_fork_can_inherit_is_imported_once_and_the_rest_each_time(run):
    suite = """
        import os
        def track_it():
            os.environ["UNRELATED"] = os.environ["PYTHONHASHSEED"] = "1"
            clean = "OMP_SCHEDULE" not in os.environ
            import threaded, toy, plugin, steering
            return plugin.COST * threaded.thread.is_alive() * clean
    """
    values, imports, output = run(suite, "import slow\nCOST = 1", "import slow\nCOST = 2")
    assert values == [{"b.track_it": [1] * 3}, {"b.track_it": [2] * 3}]
    assert "threaded: it starts a thread" in output and "steering: it sets OMP_SCHEDULE" in output
    assert "plugin: it imports measured code" in output and "slow" not in output
    assert "deeper" not in output
    # The last server has it, so none of the five workers after the first imports it.
    last_server = max(index for index, name in enumerate(imports) if name == "slow")
    assert imports[last_server:].count("threaded") == 5


def test_a_commit_that_would_import_a_library_differently_does(run):
    package = """
        import os, sys
        {}
        import tuned, compiled, shadowed
        COST = 100 * tuned.LEVEL + 10 * compiled.LEVEL + shadowed.LEVEL
    """
    edits = [
        "",
        "os.environ['TUNED_LEVEL'] = '2'",
        "os.putenv('COMPILED_LEVEL', '2')",
        "sys.path.insert(0, os.environ['ASV_CONF_DIR'] + '/local')",
    ]
    suite = "def track_it():\n    import toy\n    return toy.COST"
    values, _, output = run(suite, *map(package.format, edits))
    assert [each["b.track_it"] for each in values] == [[n] * 3 for n in (111, 211, 121, 112)]
    assert "tuned: it may read TUNED_LEVEL" in output


def test_only_the_guilty_module_is_left_out_and_the_next_command_starts_with_the_rest(tmp_path):
    libraries, project = tmp_path / "site-packages", WarmScratch(tmp_path / "project", rounds=3)
    (libraries / "large").mkdir(parents=True)
    for name, text in {"__init__": "", "guilty": LIBRARIES["threaded"], "innocent": ""}.items():
        (libraries / "large" / f"{name}.py").write_text(NOTING + text)
    project.hide_torch()
    project.environ["PYTHONPATH"] += f":{libraries}"
    suite = "import large.guilty, large.innocent\ndef track_it():\n    return 1"
    project.commit("Begin", {"benchmarks/b.py": suite, "src/toy/__init__.py": ""})
    assert "Not preloading large.guilty: it starts a thread" in project.asv("run")
    (imports := libraries / "large/imports").unlink()
    assert "Not preloading" not in project.asv("run")
    names = imports.read_text().split()
    assert names.count("large.innocent") == 1 and names.count("large.guilty") > 3


def test_the_setting_overrides_it(run):
    suite = "def track_it():\n    import slow\n    return 1"
    _, imports, _ = run(suite, "", preload=["deeper"])
    assert (imports.count("slow"), imports.count("deeper")) == (3, 1)


TORCH = """
import os, types
version = types.SimpleNamespace(hip=None, cuda=None)
LEVEL = int(dict(os.environ).get("PYTORCH_LEVEL", os.environ.get("PYTORCH_LEVEL", 1)))
"""


@pytest.mark.parametrize("own_process", [False, True])
def test_torch_sees_a_variable_that_a_commit_sets_before_importing_it(tmp_path, own_process):
    project = WarmScratch(tmp_path, rounds=1)
    project.write({"notes/torch.py": TORCH})
    project.environ |= {"PYTHONPATH": str(project.root / "notes"), "UNRELATED": "1"}
    suite = f"def track_it():\n    import toy\n    return toy.LEVEL\ntrack_it.{own_process=}"
    package = "import os\nos.environ[{!r}] = '2'\nfrom torch import LEVEL"
    for variable, level in ("UNRELATED", 1), ("PYTORCH_LEVEL", 2):
        files = {"benchmarks/b.py": suite, "src/toy/__init__.py": package.format(variable)}
        commit = project.commit("Change", files)
        assert ("Not preloading torch" in project.asv("run")) == (level == 2)
        assert list(project.values(commit).values()) == [level]


def test_a_library_that_patches_another_reaches_only_the_commits_that_import_it(run):
    suite = "import toy\ndef track_it():\n    return toy.shadowed.LEVEL"
    patched = "import os.path as p, shadowed, patcher  # It is quicker."
    values, _, _ = run(suite, patched, "import shadowed", f"{patched}\n")
    assert [set(each["b.track_it"]) for each in values] == [{3}, {1}, {3}]
