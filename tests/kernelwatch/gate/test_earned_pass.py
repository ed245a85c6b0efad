"""Changes that edit the benchmarks or the settings along with the code."""

import json
import re

import pytest

PACKAGE, BENCHMARKS = "src/toy/__init__.py", "benchmarks/b.py"
KERNEL = "def cost(size): return size * {}\n"
SUITE = """
import toy

class K:
    params = [["ours"], [1, 128]]
    param_names = ["provider", "size"]

    def track_cost(self, provider, size):
        self.result = toy.cost(size)
        return self.result

    def check(self):
        assert self.result > 0
"""
CASE = "b.K.track_cost('ours', 128)"


@pytest.fixture
def project(start):
    return start(SUITE, KERNEL.format(1))


def judged(project, files, *options, expect=1, message="Change"):
    project.commit(message, files)
    return project.gate("HEAD~1", "HEAD", *options, expect=expect)


def verdicts(report):
    return {case["verdict"] for case in report["cases"]}


def with_argument(factor):
    suite = SUITE.replace("cost(size)", "cost(size, 1)")
    return {BENCHMARKS: suite, PACKAGE: f"def cost(size, new): return size * {factor}"}


def test_a_new_argument_and_a_wrong_result_fail_even_if_accepted(project):
    report = judged(project, with_argument(0), "--accept", ".")
    assert verdicts(report) == {"failing"} and "wrong output" in report["output"]


@pytest.mark.parametrize(("factor", "verdict", "code"), [(2, "slower", 1), (1, "same", 0)])
def test_base_runs_its_own_suite_where_it_must_and_the_report_says_so(
    project, factor, verdict, code
):
    report = judged(project, with_argument(factor), expect=code)
    assert [(c["verdict"], c["own_suites"]) for c in report["cases"]] == [(verdict, ["BASE"])] * 2
    assert "BASE could not run 2 cases" in report["output"]


@pytest.mark.parametrize(
    ("files", "verdict"),
    [
        (with_argument(2), "slower"),
        ({BENCHMARKS: SUITE.replace("toy.cost", "toy.cots")}, "missing"),
        ({BENCHMARKS: SUITE + "def track_new():\n    return 1 / 0"}, "failing"),
    ],
)
def test_the_change_need_not_be_checked_out(project, files, verdict):
    head = project.commit("Change", files)
    project.git("checkout", "--quiet", "HEAD~1")
    assert verdicts(project.gate("HEAD", head, expect=1)) - {"same"} == {verdict}


def test_a_benchmark_that_is_edited_to_do_less_hides_no_slowdown(project):
    smaller = {BENCHMARKS: SUITE.replace("cost(size)", "cost(min(size, 64))")}
    report = judged(project, smaller | {PACKAGE: KERNEL.format("(1 + (size > 64))")})
    found = [(c["verdict"], c["before"], c["after"]) for c in report["cases"]]
    assert found == [("slower", 128, 256), ("same", 1, 1)]
    assert "The change edits b.K.track_cost" in report["output"]
    project.gate("HEAD~1", "HEAD", "--accept", CASE)


def test_a_benchmark_that_is_edited_to_do_more_is_no_slowdown(project):
    report = judged(project, {BENCHMARKS: SUITE.replace("cost(size)", "cost(2 * size)")}, expect=0)
    assert [(c["before"], c["after"]) for c in report["cases"]] == [(2, 2), (256, 256)]


def test_a_benchmark_that_raises_is_a_removal_which_can_be_accepted(project):
    report = judged(project, {BENCHMARKS: SUITE.replace("toy.cost(size)", "1 / 0")})
    assert verdicts(report) == {"missing"} and "ZeroDivisionError" in report["output"]
    project.gate("HEAD~1", "HEAD", "--accept", "track_cost")


def test_a_benchmark_file_that_no_longer_imports_fails(project):
    report = judged(project, {"benchmarks/new.py": "def track_new(:"})
    assert "the benchmarks cannot be imported (SyntaxError" in report["summary"]


def test_benchmarks_that_a_moved_folder_leaves_behind_are_removed(project):
    project.configure(benchmark_dir="perf")
    files = {"perf/__init__.py": "", "perf/other.py": "def track_other():\n    return 1"}
    assert verdicts(judged(project, files)) == {"missing", "same"}


def test_a_renamed_package_is_still_compared(project):
    project.git("mv", "src/toy", "src/gadget")
    project.configure(kernelwatch={"packages": ["gadget"]})
    files = {BENCHMARKS: SUITE.replace("toy", "gadget"), "src/gadget/__init__.py": KERNEL.format(2)}
    assert verdicts(judged(project, files)) == {"slower"}


def test_each_side_is_built_by_its_own_command_if_the_change_edits_it(project):
    def building(factor):
        code = f"open('src/toy/__init__.py', 'w').write('cost = lambda size: size * {factor}')"
        project.configure(build_command=[f'python -c "{code}"'])

    building(1)
    project.commit("Build it")
    building(2)
    assert verdicts(judged(project, {})) == {"slower"}


def test_a_base_that_does_not_build_earns_no_pass(project):
    project.configure(build_command=["python build.py"])
    project.commit("Broken", {"build.py": "raise SystemExit(1)"})
    assert (
        "at BASE the commit does not build"
        in judged(project, {"build.py": ""}, expect=2)["summary"]
    )
    project.gate("HEAD~1", "HEAD", "--accept", "track_cost")


@pytest.mark.parametrize(
    ("attribute", "settings", "edit"),
    [
        ("threshold = 2", {}, "raises the threshold of b.K.track_cost from 10% to 200%"),
        (
            "",
            {"thresholds": {"cost": 2}},
            "raises the threshold of b.K.track_cost from 10% to 200%",
        ),
        ("", {"quarantine": ["cost"]}, "adds b.K.track_cost to the quarantine"),
        ("peers = ['ours']", {}, "makes 'ours' a peer in b.K.track_cost"),
        ("", {"peers": ["cost"]}, "makes 'ours' a peer in b.K.track_cost"),
        ("higher_is_better = True", {}, "changes which way is better for b.K.track_cost"),
    ],
)
def test_a_change_cannot_loosen_its_own_rules(project, attribute, settings, edit):
    project.configure(kernelwatch=settings)
    suite = (
        SUITE.replace("class K:", f"class K:\n    {attribute}") + "def track_one():\n    return 1"
    )
    report = judged(project, {BENCHMARKS: suite, PACKAGE: KERNEL.format(2)})
    assert "slower" in verdicts(report) and f"HEAD {edit}. BASE's setting" in report["output"]
    # Once merged, it holds.
    assert "BASE's setting" not in judged(project, {PACKAGE: KERNEL.format(4)}, expect=0)["output"]


def test_a_quarantined_case_is_shown_but_fails_nothing(start):
    project = start(SUITE, KERNEL.format(1), quarantine=[CASE, "b.Gone"])
    report = judged(project, {PACKAGE: "cost = {1: 1, 128: 256}.get"}, expect=0)
    assert (
        "worse (quarantined) +100.0%" in report["output"] and "not quarantined" in report["summary"]
    )
    assert "b.Gone matches no case" in report["output"]
    assert (
        "failing (quarantined)"
        in judged(project, {PACKAGE: "cost = {1: 1}.get"}, expect=0)["output"]
    )


def test_a_printed_name_accepts_its_case_and_a_pattern_without_a_case_is_named(project):
    message = f"Slower\n\n    Kernelwatch-Accept: {CASE}\nKernelwatch-Accept: b.K.track_cots"
    report = judged(project, {PACKAGE: KERNEL.format(2)}, message=message)
    assert {c["params"][1]: c["accepted"] for c in report["cases"]} == {"1": False, "128": True}
    assert "Kernelwatch-Accept: b.K.track_cots matches no case" in report["output"]
    assert len(project.gate("HEAD~1", "HEAD", "--bench", CASE)["cases"]) == 1
    project.asv("run", "--bench", CASE)
    assert len(project.run("kernelwatch", "export", "--bench", CASE).splitlines()) == 2


def test_a_threshold_can_name_a_case_and_one_without_a_case_is_named(start):
    project = start(SUITE, KERNEL.format(1), thresholds={re.escape(CASE): 0.01, "b.Gone": 0.01})
    report = judged(project, {PACKAGE: KERNEL.format(1.05)})
    assert {c["params"][1]: c["verdict"] for c in report["cases"]} == {"1": "same", "128": "slower"}
    unmatched = [note for note in report["notes"] if "matches no case" in note]
    assert unmatched == ['"kernelwatch.thresholds": b.Gone matches no case.']


def test_a_name_accepts_only_what_it_names(start):
    suite = (
        SUITE + "    def track_cost_backward(self, *case):\n        return self.track_cost(*case)"
    )
    project, trailer = start(suite, KERNEL.format(1)), "Slower\n\nKernelwatch-Accept: K.track_cost"
    options = "--accept", "b.K.track_cost"
    report = judged(project, {PACKAGE: KERNEL.format(2)}, *options, message=trailer)
    accepted = {case["benchmark"]: case["accepted"] for case in report["cases"]}
    assert accepted == {"b.K.track_cost": True, "b.K.track_cost_backward": False}


def test_the_advice_for_a_new_parameter_works(project):
    suite = SUITE.replace("128]]", "128], [True]]").replace("size):", "size, flag):")
    output = judged(project, {BENCHMARKS: suite})["output"]
    assert "has other parameters than before" in output
    project.commit("Declare it\n\n" + re.search(r"Kernelwatch-Accept: .*", output)[0])
    project.gate("HEAD~2", "HEAD")
    project.commit("Slower too", {PACKAGE: KERNEL.format(2)})
    project.gate("HEAD~3", "HEAD", expect=1)


def test_the_advice_for_a_renamed_class_works(project):
    output = judged(project, {BENCHMARKS: SUITE.replace("class K", "class Kernel")})["output"]
    renamed = json.loads(re.search(r'"renamed": (\{.*?\})', output)[1])
    assert renamed == {"b.K": "b.Kernel"}
    project.configure(kernelwatch={"renamed": renamed})
    report = project.gate("HEAD~1")
    assert (
        verdicts(report) == {"same"} and "b.K.track_cost -> b.Kernel.track_cost" in report["output"]
    )


@pytest.mark.parametrize(("unit", "code", "assumed"), [("GBps", 1, False), ("%", 0, True)])
def test_a_halved_rate_is_worse_and_an_unclear_unit_is_named(start, unit, code, assumed):
    project = start(SUITE + f"    track_cost.unit = {unit!r}", KERNEL.format(2))
    output = judged(project, {PACKAGE: KERNEL.format(1)}, expect=code)["output"]
    assert (f"lower is assumed to be better for {unit!r}" in output) == assumed


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "# The GPU stack\ntriton=={}\n"),
        ("pyproject.toml", "[project]\ndependencies = ['triton=={}']\n"),
    ],
)
def test_a_raised_pin_is_said_to_be_untried(project, name, text):
    project.commit("Pin", {name: text.format("3.6")})
    output = judged(project, {name: text.format("3.7")}, expect=0)["output"]
    assert f"{name} (triton==3.7)" in output and "the new version was not tried" in output
    assert (
        "not tried" not in judged(project, {name: text.format("3.7") + "# So."}, expect=0)["output"]
    )


@pytest.mark.parametrize("mended", [False, True])
def test_a_raised_pin_leaves_no_verdict_on_a_case_that_fails_at_base(start, mended):
    project = start(SUITE, "cost = {1: 1}.get")
    files = {"requirements.txt": "triton==3.7", PACKAGE: "cost = {1: 1}.get\nOTHER = 1"}
    files |= {PACKAGE: KERNEL.format(1)} if mended else {}
    summary = judged(project, files, expect=2)["summary"]
    assert "requirements.txt (triton==3.7)" in summary and CASE in summary
    project.gate("HEAD~1", "HEAD", "--accept", CASE)
    project.gate("HEAD", "HEAD", "--always")


def test_each_side_gets_its_own_matrix(start):
    project = start(SUITE, "import os\n" + KERNEL.format("int(os.environ['COST'])"))
    project.host = None
    project.configure(matrix={"env_nobuild": {"COST": ["1"]}})
    project.commit("A matrix")
    project.configure(matrix={"env_nobuild": {"COST": ["2"]}})
    report = judged(project, {})
    assert verdicts(report) == {"slower"} and "not tried" not in report["output"]


def test_links_that_lead_nowhere_or_in_a_circle_do_not_stop_a_commit(project):
    project.write({"common.py": "FACTOR = 2"})
    links = {"gone": "nowhere", "self": "self", "up": "..", "common.py": "../../common.py"}
    for name, target in links.items():
        (project.root / "src/toy" / name).symlink_to(target)
    package = "from toy.common import FACTOR\n" + KERNEL.format("FACTOR")
    assert verdicts(judged(project, {PACKAGE: package})) == {"slower"}
    project.asv("run", "ALL")


def test_a_commit_that_cannot_be_checked_out_is_named_and_the_range_goes_on(project):
    modules = '[submodule "gone"]\npath = gone\nurl = ./nowhere'
    (project.root / "gone").mkdir()
    project.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},gone")
    bad = project.commit("A submodule", {".gitmodules": modules})
    assert "submodule gone cannot be fetched" in project.gate("HEAD~1", "HEAD", expect=1)["output"]
    project.git("rm", "--quiet", "gone")
    good = project.commit("Without it")
    last_line = project.asv("run", "ALL", expect=2).splitlines()[-1]
    assert bad[:8] in last_line and "cannot be checked out" in last_line
    assert project.values(good)["b.K.track_cost", "'ours'", "1"] == 1


def test_broken_settings_are_no_verdict_at_head_but_may_be_mended(project):
    project.configure(kernelwatch={"renamed": {"a": "b", "b": "a"}})
    broken = project.commit("A cycle")
    project.configure(kernelwatch={})
    assert "The checkout's settings stand in" in judged(project, {}, expect=0)["output"]
    assert "has a cycle" in project.gate("HEAD", broken, expect=2)["summary"]
