import re
import subprocess

import pytest

from tests.kernelwatch.warm import WarmScratch
from tests.kernelwatch.worker.test_other_gpus import CUPTI, DO_NOTHING, DRIVER

BENCHMARKS = """
    class Cost:
        params = [["ours", "picky", "absent"], [1, 2]]
        param_names = ["provider", "size"]
        peers = ("picky", "absent")

        def setup(self, provider, size):
            if provider == "absent":
                raise NotImplementedError("rival is not installed")
            if provider == "picky" and size == 1:
                raise NotImplementedError("too small")

        def track_cost(self, provider, size):
            return size
"""


def doctor(project, *arguments, **options):
    """Its output with the lines joined again."""
    return " ".join(project.run("kernelwatch", "doctor", *arguments, **options).split())


def test_a_cpu_can_measure_with_warnings(tmp_path):
    project = WarmScratch(tmp_path)
    project.commit("First", {"benchmarks/cost.py": BENCHMARKS})
    output = doctor(project)
    assert "warning GPU" in output
    assert re.search(r"noise \d+\.\d\d% between 5 processes", output)
    assert "ok project 6 cases in the suite ok peers ran picky" in output
    assert "warning peers absent: rival is not installed Remedy: Install it" in output
    assert "This machine can measure, with" in output
    assert not project.results_dir.exists()


def test_strict_counts_every_problem(tmp_path):
    project = WarmScratch(tmp_path, preload=[])
    project.hide_torch()
    broken = BENCHMARKS.replace('NotImplementedError("too small")', 'ImportError("bad symbol")')
    project.commit("First", {"benchmarks/cost.py": broken})
    output = doctor(project, "--strict", expect=1)
    assert re.findall(r"problem (\w+)", output) == ["GPU", "peers", "peers"]
    assert "between 5 processes" in output and "NVRTC" not in output
    assert "picky fails: ImportError: bad symbol" in output
    assert output.endswith("This machine cannot measure yet: 3 problems.")


@pytest.mark.parametrize(
    ("config", "finding"),
    [("{\n,", "problem project .* line 2"), (None, "warning project there is no asv.conf.json")],
)
def test_the_machine_is_checked_without_a_usable_project(tmp_path, config, finding):
    project = WarmScratch(tmp_path)
    project.hide_torch()
    project.write({"asv.conf.json": config})
    assert re.search(f"warning GPU .* {finding}", doctor(project, expect=int(bool(config))))


TAKEN = """
int nvmlInitWithFlags() { return 0; }
int nvmlSystemGetDriverVersion(char *version) { strcpy(version, "580.1"); return 0; }
int cuptiSubscribe() { return 39; }
int cuptiGetResultString(int status, char **name) { *name = "MULTIPLE_SUBSCRIBERS"; return 0; }
"""


def test_a_cupti_that_loads_but_belongs_to_a_profiler_is_a_problem(tmp_path):
    plain = [f"int {name}() {{ return 0; }}" for name in DO_NOTHING.split() if "Subs" not in name]
    source = "\n".join([DRIVER, CUPTI, TAKEN, *plain])
    command = ["cc", "-shared", "-fPIC", "-olibcuda.so.1", "-xc", "-"]
    subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)
    for name in "libcupti.so.12", "libcupti.so.13", "libnvidia-ml.so.1":
        (tmp_path / name).symlink_to("libcuda.so.1")
    project = WarmScratch(tmp_path / "project")
    project.hide_torch()
    project.environ["LD_LIBRARY_PATH"] = str(tmp_path)
    project.write({"asv.conf.json": None})
    output = doctor(project, expect=1)
    assert re.search(r"problem CUPTI .* \(cuptiSubscribe: MULTIPLE_SUBSCRIBERS\)", output)


@pytest.mark.gpu
def test_a_gpu_gets_every_check(tmp_path):
    project = WarmScratch(tmp_path, gpu=True)
    project.commit("First", {"benchmarks/cost.py": BENCHMARKS})
    # The other tests may be using the GPU, so the exit code is open.
    with project.start("kernelwatch", "doctor") as process:
        output = " ".join(process.communicate()[0].split())
    assert re.search(r"ok GPU .* ok driver .* ok NVRTC .* ok CUPTI .* throttling .* noise", output)
    assert "graph timer" in output
