"""Holds recorded workloads against real runs: recorded_workloads.py TRIAL... [--liger FOLDER]

training  A step of a small Llama under Liger's patch, with a slowdown planted in one kernel.
decoding  A decode step under our patch, likewise.
tests     One of Liger's test files, and the gate on the result.

They run one after the other, since other work on the GPU would disturb short kernels.
With --cpu, Liger runs in Triton's interpreter, which the gate calls once and refuses to time.
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

PROJECT, STARTED = Path(__file__).resolve().parents[2], time.monotonic()
SECONDS = {"ns": 1e-9, "μs": 1e-6, "ms": 1e-3, "s": 1.0}

MODEL = """
import sys, torch
from transformers import LlamaConfig, LlamaForCausalLM

on_gpu = torch.cuda.is_available()
width, words, layers, tokens = (2048, 8192, 4, 2048) if on_gpu else (32, 96, 2, 8)
config = LlamaConfig(
    vocab_size=words, hidden_size=width, intermediate_size=2 * width, num_hidden_layers=layers,
    num_attention_heads=width // (128 if on_gpu else 16), max_position_embeddings=tokens + 1,
)
torch.set_default_device("cuda" if on_gpu else "cpu")
torch.set_default_dtype(torch.bfloat16 if on_gpu else torch.float32)
{setup}
torch.set_default_device(None)
torch.set_default_dtype(torch.float32)

def busy_seconds(name=""):
    kind = torch.profiler.ProfilerActivity.CUDA if on_gpu else torch.profiler.ProfilerActivity.CPU
    with torch.profiler.profile(activities=[kind]) as profile:
        step()
        on_gpu and torch.cuda.synchronize()
    events = [e for e in profile.key_averages() if name in e.key]
    if not on_gpu:
        return sum(e.self_cpu_time_total for e in events) / 1e6
    kernels = (e for e in events if e.device_type == torch.autograd.DeviceType.CUDA)
    return sum(e.self_device_time_total for e in kernels) / 1e6

step()
if sys.argv[1:] == ["--measure"]:
    busy_seconds()
    print("ready", flush=True)
    for line in sys.stdin:
        print(busy_seconds(line.strip()), flush=True)
"""
TRAINING = """
from liger_kernel.transformers import apply_liger_kernel_to_llama
apply_liger_kernel_to_llama()
model, ids = LlamaForCausalLM(config).train(), torch.randint(words, (8 if on_gpu else 2, tokens))

def step():
    model.zero_grad()
    model(input_ids=ids, labels=ids, use_cache=False).loss.backward()
"""
DECODING = """
import copy, llm_kernels
model, ids = LlamaForCausalLM(config).eval(), torch.randint(words, (32, 8))
with torch.no_grad():
    cache = model(input_ids=ids, use_cache=True).past_key_values
llm_kernels.patch(model)

@torch.no_grad()
def step():
    model(input_ids=ids[:, -1:], past_key_values=copy.deepcopy(cache))
"""
# A file, a statement in it, and how many more times the slowdown runs it.
SWIGLU = (
    "src/liger_kernel/ops/swiglu.py",
    r"^ +_swiglu_forward_kernel\[\(n_rows,\)\]\(.*?\n +\)\n",
    8,
)
NORM = "src/llm_kernels/rmsnorm/__init__.py", r"^ +return _eager\.rms_norm\([^\n]*\n", 1


class Trial:
    """A scratch repository with a copy of one package."""

    def __init__(self, name: str, folder: Path, source: Path, package: str, cpu: bool) -> None:
        self._name, self.folder = name, folder / name
        self.steps = 2 if cpu else 5
        shutil.copytree(source / "src" / package, self.folder / "src" / package)
        conf = {"version": 1, "project": package, "repo": ".", "branches": ["main"]}
        conf |= {"plugins": [".kernelwatch.plugin"], "environment_type": "kernelwatch"}
        conf |= {"env_dir": ".git/asv", "kernelwatch": {"gate_rounds": 3}}
        (self.folder / "asv.conf.json").write_text(json.dumps(conf))
        (self.folder / ".gitignore").write_text("__pycache__\n.pytest_cache\n")
        (self.folder / "benchmarks").mkdir()
        (self.folder / "benchmarks/__init__.py").touch()
        self._environ = os.environ | {"PYTHONUNBUFFERED": "1", "KINETO_LOG_LEVEL": "6"}
        self._environ |= {"PYTHONFAULTHANDLER": "1", "PYTHONWARNINGS": "ignore::UserWarning"}
        if cpu:
            self._environ |= {"CUDA_VISIBLE_DEVICES": ""}
            self._environ |= {"TRITON_INTERPRET": "1"} if package == "liger_kernel" else {}

    def say(self, text: str) -> None:
        print(f"[{self._name} {time.monotonic() - STARTED:3.0f} s] {text}", flush=True)

    def compare(self, what: str, ours: float, theirs: float) -> None:
        times = f"{ours * 1e3:.4f} ms, {theirs * 1e3:.4f} ms"
        self.say(f"RESULT {what}: {times} ({ours / theirs - 1:+.1%})")

    def start(self, *arguments: str, path: Path | None = None) -> subprocess.Popen[str]:
        folders = filter(None, [path, *os.environ.get("PYTHONPATH", "").split(os.pathsep)])
        environ = self._environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, folders))}
        streams = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
        errors = None if "--measure" in arguments else subprocess.STDOUT
        options = {"cwd": self.folder, "env": environ, "stderr": errors, "text": True}
        return subprocess.Popen([sys.executable, *arguments], **streams, **options)

    def kernelwatch(self, *arguments: str, path: Path | None = None) -> str:
        lines = []
        self.say(f"kernelwatch {' '.join(arguments)}")
        with self.start("-m", "kernelwatch", *arguments, path=path) as process:
            for line in process.stdout:
                self.say(line.rstrip())
                lines.append(line)
        self.say(f"{arguments[0]}: exit {process.returncode}")
        return "".join(lines)

    def record(self, *arguments: str) -> float:
        """Returns the time that the kept cases took in the run."""
        command = "record", "--output", "benchmarks/recorded.py", *arguments
        output = self.kernelwatch(*command, path=self.folder / "src")
        if not (kept := re.search(r"^Kept .*?: ([\d.]+)(\w+)", output, re.M)):
            raise RuntimeError("it recorded nothing")
        git = ["git", "-c", "user.name=Trial", "-c", "user.email=trial@example.com"]
        for step in "init -q -b main", "add --all", "commit -qm Record":
            subprocess.run([*git, *step.split()], cwd=self.folder, check=True)
        return float(kept[1]) * SECONDS[kept[2]]

    def gate(self, *options: str) -> dict[str, Any]:
        report = self.folder / ".git/gate.json"
        self.kernelwatch("gate", "HEAD", *options, "--verbose", "--json", str(report))
        return json.loads(report.read_text())


def step(trial: Trial, setup: str, slowdown: tuple[str, str, int], function: str = "") -> None:
    """With `function`, it records only that one, whose kernel must have its name."""
    (trial.folder / "step.py").write_text(MODEL.format(setup=setup))
    name, statement, repeats = slowdown
    slow = trial.folder.with_suffix(".slow")
    shutil.copytree(trial.folder / "src", slow / "src")
    text = (slow / name).read_text()
    call = re.search(statement, text, re.S | re.M)[0]
    (slow / name).write_text(text.replace(call, repeats * call.replace("return ", "") + call, 1))
    in_the_run = trial.record(*["--function", function] * bool(function), "--", "step.py")
    kernel = function.rpartition(".")[2]
    with contextlib.ExitStack() as stack:
        sides = [
            stack.enter_context(trial.start("step.py", "--measure", path=each / "src"))
            for each in (trial.folder, slow)
        ]
        for side in sides:
            while side.stdout.readline() not in ("ready\n", ""):
                pass
        steps = [[*map(ask, sides), ask(sides[0], kernel)] for _ in range(trial.steps)]
    before, after, named = map(statistics.median, zip(*steps, strict=True))
    trial.say(f"torch.profiler's step: {before * 1e3:.4f} ms, slowed {after * 1e3:.4f} ms")
    shutil.copy(slow / name, trial.folder / name)
    (workload,) = trial.gate().get("workloads", [{"reason": "the gate gave none"}])
    if workload["reason"]:
        trial.say(f"RESULT no sum: {workload['reason']}")
        return
    trial.compare("the recorded sum and its cases in the run", workload["before"], in_the_run)
    if kernel and named:
        trial.compare("the recorded sum and its kernels in later steps", workload["before"], named)
    predicted = workload["after"] - workload["before"]
    trial.compare("the predicted and the measured cost", predicted, after - before)


def fit_for_the_interpreter(file: Path) -> None:
    """It has no libdevice, and hands a kernel its scalars as Python's floats."""
    text = re.sub(r"\b(eps|offset|gate_multiplier)\.to\(", r"tl.cast(\1, ", file.read_text())
    file.write_text(text.replace("= rsqrt(", "= tl.rsqrt("))


def ask(side: subprocess.Popen[str], question: str = "") -> float:
    # Text that a buffer kept for a process that has failed would raise again when it is closed.
    os.write(side.stdin.fileno(), f"{question}\n".encode())
    return float(side.stdout.readline())


def tests(trial: Trial, liger: Path) -> None:
    (trial.folder / "test/transformers").mkdir(parents=True)
    file = "test/transformers/test_softmax.py"
    for name in "test/__init__.py", "test/conftest.py", "test/utils.py", file:
        shutil.copy(liger / name, trial.folder / name)
    trial.record("--", "-m", "pytest", "-q", file, "-k", "test_liger_softmax and shape3 or shape4")
    trial.say(f"RESULT {trial.gate('--always')['summary']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="+", choices=["training", "decoding", "tests"])
    parser.add_argument("--liger", type=Path, help="a checkout of Liger-Kernel")
    parser.add_argument("--cpu", action="store_true")
    args = parser.parse_args()
    if args.liger is None and set(args.trials) != {"decoding"}:
        parser.error("training and tests need --liger")

    for name in args.trials:
        source = (PROJECT, "llm_kernels") if name == "decoding" else (args.liger, "liger_kernel")
        with tempfile.TemporaryDirectory() as folder:
            trial = Trial(name, Path(folder), *source, args.cpu)
            if name == "training":
                for kernel in ("rms_norm", "swiglu") if args.cpu else ():
                    fit_for_the_interpreter(trial.folder / f"src/liger_kernel/ops/{kernel}.py")
                step(trial, TRAINING, SWIGLU)
            elif name == "decoding":
                # `patch` itself tries each norm on the CPU, which is no part of the step.
                step(trial, DECODING, NORM, "llm_kernels.rms_norm")
            else:
                tests(trial, args.liger)


if __name__ == "__main__":
    main()
