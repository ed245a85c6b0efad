"""Turns calls into cases: the code of each, and a name that follows from all but its values."""

import re
from dataclasses import dataclass, field

import torch
from torch import Tensor

from kernelwatch.model.hashes import short_hash
from kernelwatch.model.recording import Cost, RecordedCase
from kernelwatch.worker.recording.arguments import Setup
from kernelwatch.worker.recording.meter import is_capturing
from kernelwatch.worker.recording.targets import Target
from kernelwatch.worker.recording.tensors import Unfit, device_of


@dataclass(frozen=True)
class Forward:
    key: str
    function: str
    title: str
    setup: list[str]
    contexts: list[str]
    expression: str
    learning: list[str]  # the inputs that need gradients


@dataclass
class Call:
    forward: Forward
    cost: Cost = field(default_factory=Cost)
    gradients: dict[str, tuple[str, str, list[str]]] = field(default_factory=dict)  # by output

    def case(self) -> RecordedCase:
        forward, gradients = self.forward, dict(sorted(self.gradients.items()))
        key = short_hash(forward.key, [(output, each[0]) for output, each in gradients.items()])
        call = [f"{'result =' if gradients else 'return'} {forward.expression}"]
        if forward.contexts:
            call = [f"with {', '.join(forward.contexts)}:", f"    {call[0]}"]
        if gradients:
            lists = gradients, forward.learning, [each[1] for each in gradients.values()]
            given = ", ".join(f"[{', '.join(each)}]" for each in lists)
            call += [f"gradients = torch.autograd.grad({given}, allow_unused=True)"]
            call += ["return result, gradients"]
        name = f"{forward.title}{'_backward' if gradients else ''}_{key[:6]}"
        setup = forward.setup + [line for each in gradients.values() for line in each[2]]
        return RecordedCase(name, forward.function, setup, call)


class Cases:
    """It looks at the values of a call only if it has not met an equal one."""

    def __init__(self, packages: tuple[str, ...]) -> None:
        self._packages = packages
        self._forwards: dict[str, Forward] = {}
        self._gradients: dict[str, tuple[str, str, list[str]]] = {}

    def call_of(self, target: Target) -> Call:
        if is_capturing():
            raise Unfit("it was captured in a CUDA graph, whose replays cannot be counted")
        setup, callee = Setup(self._packages), "self.function"
        if isinstance(target.callee, torch.nn.Module):
            callee = setup.value("module", target.callee) + target.method
        elif isinstance(target.callee, tuple):
            callee = target.callee[0]
            setup.last_lines.append(f'importlib.import_module("{target.callee[1]}")')
        else:
            function = setup.reference(target.callee, "it") + target.method
            setup.last_lines.append(f"{callee} = {function}")
        if getattr(torch.backends.cuda.matmul, "fp32_precision", None) == "tf32":
            setup.last_lines.append("torch.backends.cuda.matmul.allow_tf32 = True")
        expression, contexts = f"{callee}({setup.arguments(target)})", _contexts()
        key = short_hash(target.name, expression, contexts, setup.lines(blind=True))
        if key not in self._forwards:
            tensors = {variable: tensor for variable, (tensor, _) in setup.tensors.items()}
            given = (each for variable, each in tensors.items() if variable.count(".") == 1)
            title = _title(target.name, next(given, None))
            lines = [*_merged(setup.imports), "torch.manual_seed(0)", *setup.lines()]
            learning = [variable for variable, each in tensors.items() if each.requires_grad]
            found = Forward(key, target.name, title, lines, contexts, expression, learning)
            self._forwards[key] = found
        return Call(self._forwards[key])

    def note_gradient(self, call: Call, output: str, gradient: Tensor) -> None:
        setup = Setup(self._packages)
        variable = setup.value(output.replace("result", "upstream"), gradient.detach())
        key = short_hash(call.forward.key, setup.lines(blind=True))
        if key not in self._gradients:
            self._gradients[key] = key, variable, setup.lines(is_gradient=True)
        call.gradients[output] = self._gradients[key]


def _contexts() -> list[str]:
    found = [] if torch.is_grad_enabled() else ["torch.no_grad()"]
    found = ["torch.inference_mode()"] if torch.is_inference_mode_enabled() else found
    for kind in filter(torch.is_autocast_enabled, ("cuda", "cpu")):
        device = device_of(torch.device(kind))
        found.append(f"torch.autocast({device}, {torch.get_autocast_dtype(kind)})")
    return found


def _merged(imports: list[str]) -> list[str]:
    """Sorts them as formatters do, and ends them with an empty line."""
    names: dict[str, list[str]] = {}
    for line in sorted(set(imports)):
        module, _, name = line.rpartition(" ")
        names.setdefault(module, []).append(name)
    return [*(f"{k} {', '.join(v)}" for k, v in names.items()), ""] if names else []


def _title(function: str, first: Tensor | None) -> str:
    parts = re.findall(r"(?:[A-Z]\w*\.)?\w+$", function)[0]
    name = "".join(word[:1].upper() + word[1:] for word in re.split(r"[._]", parts))
    if first is None:
        return name
    dtype = str(first.dtype).removeprefix("torch.").replace("bfloat", "bf").replace("float", "fp")
    return "_".join(filter(None, [name, "x".join(map(str, first.shape)), dtype]))
