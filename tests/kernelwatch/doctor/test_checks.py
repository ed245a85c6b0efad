import pytest

from kernelwatch.doctor import checkout, gpu, timing
from kernelwatch.model.record import GpuState, Record, System
from tests.scratch import Scratch

CPU, H100 = System("EPYC"), System("EPYC", "H100", "GPU-1")
DRIVER = gpu.Driver("570.86", 12080, ("H100",))


def probe(*states, times=(1.0, 1.0), method="graph"):
    return Record("Add.time_add", values={"value": list(times)}, method=method, gpu_states=states)


@pytest.mark.parametrize(
    ("driver", "torch_cuda", "visible", "cause", "remedy"),
    [
        ("Driver/library version mismatch", 12080, None, "version mismatch", "reboot"),
        (gpu.Driver("570.86", 12080, ()), 12080, None, "lists none", "--gpus all"),
        (DRIVER, 0, None, "CPU build", "CUDA 12.8 or older"),
        (DRIVER, 13000, None, "too old", "570.86 to one for CUDA 13.0"),
        (DRIVER, 12090, "", "CUDA_VISIBLE_DEVICES=''", "Unset it"),
        (DRIVER, 12080, None, "cannot use it", "torch.cuda.init()"),
        (DRIVER, None, None, "CUDA cannot use it", "libcuda"),
    ],
)
def test_each_cause_of_a_missing_gpu_has_its_remedy(driver, torch_cuda, visible, cause, remedy):
    for required, level in ((False, "warning"), (True, "problem")):
        check = gpu.check_gpu(CPU, driver, torch_cuda, visible, required)
        assert check.level == level
        assert cause in check.finding
        assert remedy in check.remedy


def test_a_working_gpu_is_named_and_one_without_nvml_is_flagged():
    assert gpu.check_gpu(H100, DRIVER, 12080, "0", True).level == "ok"
    assert "570.86, for CUDA up to 12.8" in gpu.check_driver(DRIVER, 12080).finding
    assert gpu.check_driver("Not Found", 12080).level == "warning"


@pytest.mark.parametrize(("has_torch", "level"), [(True, "warning"), (False, "problem")])
def test_a_failed_trace_is_named_and_without_torch_nothing_can_be_timed(has_torch, level):
    nvidia, untraced = System("EPYC", "H100", "GPU-1", "570.86"), Record("x", no_signature="in use")
    assert gpu.check_tracing(nvidia, probe(), has_torch).level == "ok"
    check = gpu.check_tracing(nvidia, untraced, has_torch)
    assert check.level == level and "in use" in check.finding
    assert "nvidia-cuda-cupti" in check.remedy


def test_another_make_of_gpu_is_timed_on_the_host():
    check = gpu.check_tracing(System("EPYC", "MI300", "GPU-1"), probe(), has_cuda_torch=False)
    assert "host's clock" in check.finding


def test_broken_nvrtc_matters_only_with_a_gpu():
    failed = Record("track_nvrtc", status="failed", reason="NVRTC_ERROR_INVALID_OPTION")
    assert gpu.check_nvrtc(failed, CPU).level == "ok"
    check = gpu.check_nvrtc(failed, H100)
    assert (check.level, failed.reason in check.finding) == ("problem", True)


@pytest.mark.parametrize(
    ("counts", "level"), [((0, 0), "ok"), ((0, 2), "problem"), ((None, None), "warning")]
)
def test_another_process_in_any_round_is_a_problem(counts, level):
    states = [GpuState(other_processes=count) for count in counts]
    assert timing.check_other_processes(probe(*states)).level == level


def test_throttling_in_any_round_is_named_with_its_remedy():
    assert timing.check_throttling(probe(GpuState(1980))).level == "ok"
    assert timing.check_throttling(probe(GpuState())).level == "warning"
    check = timing.check_throttling(probe(GpuState(1980), GpuState(1400, ("hardware thermal",))))
    assert (check.level, check.finding) == (
        "warning",
        "hardware thermal; SM clock 1400 to 1980 MHz",
    )
    assert "cooling" in check.remedy


def test_noise_is_held_against_the_timers_threshold():
    times = (0.97, 1.0, 1.03)
    assert timing.check_noise(probe(times=times, method="host")).level == "ok"
    check = timing.check_noise(probe(times=times))
    assert (check.level, check.finding[:5]) == ("warning", "3.00%")
    assert timing.check_noise(Record("", status="failed", reason="no memory")).level == "problem"


def test_git_state(tmp_path):
    def findings(folder, branch="main"):
        return [(c.level, c.finding) for c in checkout.check_git(folder, [branch], ["toy"])]

    project = Scratch(tmp_path / "project")
    assert findings(project.root) == [("problem", f"git finds no commit in {project.root}")]
    project.commit("First")
    head = project.commit("Second")[:8]
    project.write({"benchmarks/new.py": "# measured as it is"})
    assert findings(project.root) == [("ok", f"at {head}, on main")]

    project.write({"src/toy/__init__.py": "# edited"})
    assert findings(project.root, "trunk")[1:] == [
        ("warning", "there is no branch trunk or origin/trunk"),
        ("warning", "uncommitted changes are not measured: src/toy/__init__.py"),
    ]
    project.git("clone", "--quiet", "--depth=1", project.root.as_uri(), "../shallow")
    assert "shallow" in findings(tmp_path / "shallow")[1][1]


def test_an_old_torch_is_a_problem():
    versions = "2.9.1+cu128", "2.11.0a0+nv26.01", "3.0.0"
    assert [[c.level for c in gpu.check_torch(each)] for each in versions] == [["problem"], [], []]
