"""What a side's package knows of itself, and how a compiled working tree is built again."""

import os
import subprocess
import sys
import sysconfig

import pytest
from filelock import FileLock

from kernelwatch.project.metadata import add_metadata
from tests.scratch import Repository

SUITE = "import toy\ndef track_cost():\n    return toy.cost()"
# Like setuptools, it knows nothing of headers, and it links whatever objects it finds.
MAKEFILE = f"""
src/toy/_c.so: $(patsubst %.c,%.o,$(wildcard csrc/*.c))
\tcc -shared -o $@ csrc/*.o
%.o: %.c
\techo $< >> $(COMPILED)
\tcc -fPIC $(FLAGS) -I{sysconfig.get_path("include")} -c -o $@ $<
"""
SOURCES = {
    "Makefile": MAKEFILE,
    "csrc/module.c": """
        #include <Python.h>
        int base(void), extra(void) __attribute__((weak));
        static PyObject *cost(PyObject *self, PyObject *unused) {
            return PyLong_FromLong(base() + (extra ? extra() : 0));
        }
        static PyMethodDef methods[] = {{"cost", cost, METH_NOARGS}, {NULL}};
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_c", NULL, -1, methods};
        PyMODINIT_FUNC PyInit__c(void) { return PyModule_Create(&module); }
    """,
    "csrc/base.c": '#include "outer.h"\nint base(void) { return BASE; }',
    "csrc/outer.h": '#include "inner.h"',
    "csrc/inner.h": "#define BASE 100",
    "csrc/extra.c": "int extra(void) { return 0; }",
}
EVERYTHING = {"module", "base", "extra"}


@pytest.fixture
def project(start, tmp_path):
    project = start(SUITE, "from toy._c import cost")
    project.environ["COMPILED"] = str(tmp_path / "compiled")
    project.configure(build_command=["make"])
    project.commit("Compile", SOURCES)
    project.write({"csrc/extra.c": "int extra(void) { return 20; }"})
    assert judged(project) == (120, EVERYTHING)
    return project


def judged(project, files=None, expect=1):
    """The working tree's cost, and the sources that were compiled for it."""
    project.write(files or {})
    (log := project.root.with_name("compiled")).write_text("")
    (case,) = project.gate("HEAD", expect=expect)["cases"]
    return case["after"], {name[5:-2] for name in log.read_text().split()}


def test_only_what_an_edit_reaches_is_compiled_again(project):
    assert judged(project, {"csrc/inner.h": "#define BASE 200"}) == (220, {"base"})

    facts = (path := project.root / "csrc/base.c").stat()
    path.write_text(path.read_text().replace("n BASE", "n  300"))
    os.utime(path, ns=(facts.st_atime_ns, facts.st_mtime_ns))
    assert path.stat().st_size == facts.st_size and judged(project) == (320, {"base"})

    assert judged(project, {"csrc/extra.c": None}) == (300, {"module", "base"})


@pytest.mark.slow
def test_python_and_a_typing_error_cost_no_clean_build(project):
    package = "from toy import _c\ncost = lambda: 2 * _c.cost()"
    assert judged(project, {"src/toy/__init__.py": package, "out.log": ""}) == (240, set())
    assert judged(project, {"csrc/extra.c": "int extra(void) {"}) == (None, {"extra"})
    assert judged(project, {"csrc/extra.c": "int extra(void) { return 5; }"}) == (210, {"extra"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "compiled"),
    [("-include csrc/forced.h", EVERYTHING), ("-DNAME='\"forced.h\"'", {"extra"})],
)
def test_flags_count_and_so_do_the_headers_that_they_bring_in(project, flags, compiled):
    extra = "#ifdef NAME\n#include NAME\n#endif\nint extra(void) { return MORE; }"
    files = {"Makefile": f"FLAGS = {flags}\n{MAKEFILE}", "csrc/extra.c": extra}
    assert judged(project, files | {"csrc/forced.h": "#define MORE 30"}) == (130, EVERYTHING)
    assert judged(project, {"csrc/forced.h": "#define MORE 40"}) == (140, compiled)


@pytest.mark.slow
@pytest.mark.parametrize("script", ["test -f src/toy/_c.so || make", "mkdir once && make"])
def test_a_command_that_cannot_build_on_gets_a_clean_build(project, script):
    project.configure(build_command=["sh build.sh"])
    project.commit("By a script", {"build.sh": script})
    for cost in (50, 60):
        edit = {"csrc/extra.c": f"int extra(void) {{ return {cost}; }}"}
        assert judged(project, edit) == (100 + cost, EVERYTHING)


@pytest.mark.slow
def test_python_that_a_generator_reads_gets_a_clean_build(project):
    rule = "csrc/made.h:\n\tpython3 src/toy/generate.py > $@\ncsrc/extra.o: csrc/made.h\n"
    files = {
        "Makefile": MAKEFILE + rule,
        "src/toy/generate.py": "import sizes\nprint('#define MORE', sizes.MORE)",
        "csrc/extra.c": '#include "made.h"\nint extra(void) { return MORE; }',
    }
    assert judged(project, files | {"src/toy/sizes.py": "MORE = 30"})[0] == 130
    assert judged(project, {"src/toy/sizes.py": "MORE = 40"})[0] == 140


@pytest.mark.slow
def test_a_build_that_another_gate_uses_is_left_alone(project):
    (lock,) = project.root.glob("env/*/commits/working-*.lock")
    before = (library := lock.with_suffix("") / "tree/src/toy/_c.so").read_bytes()
    with FileLock(lock):
        assert judged(project, {"csrc/inner.h": "#define BASE 200"}) == (220, EVERYTHING)
    assert library.read_bytes() == before


@pytest.mark.slow
def test_a_wheel_of_setuptools_is_never_stale(start):
    set_up = """
        import glob, setuptools
        extension = setuptools.Extension("toy._c", sorted(glob.glob("csrc/*.c")))
        setuptools.setup(
            name="toy", packages=["toy"], package_dir={"": "src"}, ext_modules=[extension]
        )
    """
    package = (
        "from toy._c import cost\ntry:\n    from toy.fast import cost\nexcept ImportError: ..."
    )
    project = start(SUITE, package)
    wheel = "python -m pip wheel --no-deps --no-build-isolation -w {build_cache_dir} {build_dir}"
    project.configure(build_command=[wheel])
    project.commit("Compile", SOURCES | {"setup.py": set_up})
    for files, cost in [
        ({"csrc/inner.h": "#define BASE 200"}, 200),
        ({"csrc/inner.h": "#define BASE 300"}, 300),
        ({"src/toy/fast.py": "cost = lambda: 500"}, 500),
        ({"src/toy/fast.py": None}, 300),
    ]:
        assert judged(project, files)[0] == cost


def test_an_edit_counts_whatever_git_makes_of_the_files_times(start):
    project = start(SUITE, "cost = lambda: 1")
    project.git("config", "core.trustctime", "false")
    os.utime(path := project.root / "src/toy/__init__.py", (1e9, 1e9))
    project.git("status")
    path.write_text("cost = lambda: 2")
    os.utime(path, (1e9, 1e9))
    assert project.git("status", "--porcelain") == "" and judged(project)[0] == 2


def test_each_side_sees_its_own_version_and_not_the_installed_one(start):
    package = (
        "from importlib.metadata import version\nV = version('Toy-Ops')\ncost = lambda: int(V)"
    )
    project = start(SUITE, package)
    project.write({"notes/toy_ops-9.dist-info/METADATA": "Name: toy-ops\nVersion: 9"})
    project.commit("One", {"pyproject.toml": "[project]\nname = 'toy.ops'\nversion = '1'"})
    project.write({"pyproject.toml": "[project]\nname = 'toy.ops'\nversion = '2'"})
    (case,) = project.gate("HEAD", expect=1)["cases"]
    assert (case["before"], case["after"]) == (1, 2)


DYNAMIC = {"pyproject.toml": "[project]\nname = 'toy'\ndynamic = ['version']"}


@pytest.mark.parametrize(
    ("files", "version"),
    [
        ({"pyproject.toml": "[tool.poetry]\nname = 'toy'\nversion = '1.2rc1'"}, "1.2rc1"),
        ({"setup.cfg": "[metadata]\nname = toy\nversion = 1.3\n"}, "1.3"),
        ({"setup.py": "Extension(name='c')\nsetup(\n  name='toy',\n  version='1.4',\n)"}, "1.4"),
        (
            {"setup.py": "setup(ext=[E(name='c')], name='toy', version=V)\nV = 0", "VERSION": "2"},
            "2",
        ),
        (DYNAMIC | {"version.txt": "1.5\n"}, "1.5"),
        (DYNAMIC | {"toy/_version.py": "__version__: str = '1.6.dev0'"}, "1.6.dev0"),
        (DYNAMIC | {"toy/__init__.py": "try: ...\nexcept E:\n    __version__ = '0'"}, "0.7"),
    ],
)
def test_the_version_is_found_wherever_it_is_kept(tmp_path, files, version):
    repository = Repository(tmp_path)
    repository.commit("First", {"toy/__init__.py": ""} | files)
    repository.git("tag", "v0.7")
    add_metadata(tmp_path, ["toy"])
    code = "import importlib.metadata as m; print(m.version('toy'))"
    asked = subprocess.check_output([sys.executable, "-Sc", code], cwd=tmp_path, text=True)
    assert asked.strip() == version


def test_asv_run_that_measured_nothing_fails(start):
    project = start("import toy\ndef track_cost():\n    return toy.newer()", "")
    assert "Nothing was measured" in project.asv("run", expect=2)
    project.write({"benchmarks/c.py": "def track_one():\n    return 1"})
    project.asv("run")
    project.asv("run", "--skip-existing")
