"""The flags, exit codes, JSON keys, names and signatures of release 0.1.0. More may be added."""

import inspect
import json
import re

import pytest

import llm_kernels
from kernelwatch.cli import main
from llm_kernels.fp8 import tune
from llm_kernels.parallel import _options
from tests.scratch import Scratch

FLAGS = {
    "": "--version init gate changes doctor catch-up results comment export",
    "init": "--package --build-command",
    "gate": "BASE HEAD --bench -b --accept --json --markdown --config --environment -E",
    "changes": "--results --json --repo --branch --order history date measured",
    "doctor": "--strict --config --environment -E",
    "catch-up": "--minutes --strict --markdown --config --environment -E",
    "results fetch": "--branch --config",
    "results store": "ARCHIVE --branch --config",
    "results pack": "ARCHIVE --branch --config",
    "comment": "REPORTS",
    "export": "--format tidy liger --output -o --results --bench -b --machine -m --commit --x",
}
COMMON = "--steps --warm-up --device --json --dtype"
PARALLEL_FLAGS = {
    "inference": "--form --size --mode --computation --collective --activation --alpha --beta",
    "training": "--model --n-ctx --batch --variant",
}
GRPO = "old_logp, ref_logp, completion_ids, advantages, completion_mask=None"
CLIPPING = "temperature=0.9, beta=0.04, eps_low=0.2, eps_high=0.4"
LOSS = "loss_type='dapo', max_completion_length=None, importance_sampling_level='token'"
VARIANTS = (
    "sapo_temperature_pos=1.0, sapo_temperature_neg=1.05, vllm_is_ratio=None, delta=None, "
    "use_bias_correction_kl=False, num_items_in_batch=None, vespo_k_pos=2.0, "
    "vespo_lambda_pos=3.0, vespo_k_neg=3.0, vespo_lambda_neg=2.0"
)
SIGNATURES = {
    "rms_norm": "x, weight, eps=1e-06, *, backend=None",
    "fused_add_rms_norm": "x, residual, weight, eps=1e-06, *, backend=None",
    "quantize_rowwise": "x, scale_ub=None, *, backend=None",
    "fp8_gemm": "xq, wq, x_scale, w_scale, bias=None, *, fast_accum=True, backend=None",
    "explain_fp8_gemm": "m, n, k, *, fast_accum=True, backend=None, device=None",
    "grpo_loss": f"logits, {GRPO}, {CLIPPING}, inplace=True, {LOSS}, reduce=False, {VARIANTS}, "
    "*, grad_scale=None, backend=None",
    "fused_linear_grpo_loss": f"hidden, weight, {GRPO}, *, {CLIPPING}, {LOSS}, {VARIANTS}, "
    "backend=None",
}
SUITE = """
import toy

class Cost:
    params = [["ours", "theirs"]]
    param_names = ["provider"]
    peers = ("theirs",)
    threshold = 0.02
    higher_is_better = False

    def track_it(self, provider):
        '''What it costs.'''
        return toy.COST if provider == "ours" else 1
"""


def words_of_help(parse, command, capsys):
    with pytest.raises(SystemExit) as stop:
        parse([*command.split(), "--help"])
    assert stop.value.code == 0
    return set(re.findall(r"[\w-]+", capsys.readouterr().out))


def has_keys(mapping, keys):
    return set(keys.split()) <= set(mapping)


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command, capsys):
    assert has_keys(words_of_help(main, command, capsys), FLAGS[command])
    with pytest.raises(SystemExit) as stop:
        main([*command.split(), "--no-such-flag"])
    assert stop.value.code == 2


def test_flags_of_the_kernels_commands(capsys):
    flags = "MxNxK --backend --accumulation --table --journal --jobs"
    assert has_keys(words_of_help(tune._main, "", capsys), flags)
    for command, flags in PARALLEL_FLAGS.items():
        words = words_of_help(_options.parser().parse_args, command, capsys)
        assert has_keys(words, f"{flags} {COMMON}")


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    parameters = inspect.signature(getattr(llm_kernels, name)).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    assert name in llm_kernels.__all__ and str(bare).startswith(f"({SIGNATURES[name]}")


@pytest.fixture
def project(tmp_path):
    settings = {"packages": ["toy"], "machine": "box", "gate_rounds": 4, "full": False}
    project = Scratch(tmp_path, preload=[], thresholds={"other": 0.5}, **settings)
    project.hide_torch()
    project.commit("Base", {"benchmarks/b.py": SUITE, "src/toy/__init__.py": "COST = 10"})
    project.head = project.commit("Slower", {"src/toy/__init__.py": "COST = 20"})
    return project


def test_the_gates_exit_codes_and_json(project):
    report = project.gate("HEAD~1", "HEAD", expect=1)
    assert has_keys(report, "exit_code summary base head system rounds seconds findings cases")
    assert (report["format"], report["exit_code"], report["head"]) == (1, 1, project.head)
    assert has_keys(report["system"], "cpu gpu gpu_uuid driver libraries")
    (finding,) = report["findings"]
    assert has_keys(finding, "verdict regression causes cases")
    case = report["cases"][finding["cases"][0]]
    keys = "benchmark params unit peer verdict accepted before after ratio interval threshold"
    assert has_keys(case, keys) and has_keys(case["evidence"], "before after")
    assert (case["verdict"], case["ratio"], case["threshold"]) == ("slower", pytest.approx(2), 0.02)
    assert project.gate("HEAD~1", "HEAD", "--accept", "Cost")["exit_code"] == 0
    assert project.gate("HEAD", "nowhere", expect=2)["exit_code"] == 2


def test_the_names_and_keys_of_stored_files(project):
    project.asv("run")
    machine = project.results_dir / "box"
    (result,) = machine.glob(f"{project.head[:8]}-kernelwatch-py3.*.json")
    assert has_keys(json.loads((machine / "machine.json").read_text()), "machine arch gpu")
    assert has_keys(project.benchmarks()["b.Cost.track_it"], "doc peers threshold higher_is_better")
    assert json.loads(result.read_text())["version"] == 2
    line = json.loads(result.with_suffix(".evidence.jsonl").read_text().splitlines()[0])
    keys = "run_id benchmark cases shared states started_at values gpu_states system"
    assert line["format"] == 2 and has_keys(line, keys)
    assert project.values(project.head)["b.Cost.track_it", "'ours'"] == 20
