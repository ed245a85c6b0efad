import importlib
import sys
from types import SimpleNamespace

import pytest
import torch

from kernelwatch.record.source import file_of
from kernelwatch.worker.recording.watcher import Watcher

PACKAGE = """
import functools
import torch

calls = []

def spy(*arguments, **keywords):
    calls.append((arguments, keywords, torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")))

# It knows these keywords: kind shape tokens ids_offsets token_counts prompt batch weights

def gather(*rows, lengths=None):
    pass

def with_workspace(function):
    return functools.wraps(function)(lambda *given: function(None, *given))

@with_workspace
def shifted(workspace, lengths, ids):
    pass

def scale(x, factor=2.0):
    return x * factor

def twice(x):
    return scale(scale(x))

def pair(a, b):
    return a * 2, (a * b).sin()

def attend(q, cu_seqlens, kv_lens, input_ids, table, path=None, token_id=None, reduction="mean"):
    spy(q, cu_seqlens, kv_lens, input_ids, table)
    return table[input_ids].sum() + q.sum()

def loss(logits, labels):
    return torch.nn.functional.cross_entropy(logits, labels)

def with_model(model, x):
    return scale(model(x))

def refuse(x):
    raise ValueError("no")

def wait(x, event, then):
    then.set()
    event.wait()

def contiguous(function):
    @functools.wraps(function)
    def wrapper(x, *rest):
        return function(x.contiguous(), *rest)
    return wrapper

@contiguous
def decorated(x, n):
    return x + n

class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, power):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, upstream):
        spy(upstream)
        return scale(ctx.saved_tensors[0]) * upstream, None

class Layer(torch.nn.Module):
    def __init__(self, width, eps=1e-6):
        super().__init__()
        self.eps, self.parts = eps, torch.nn.Sequential(torch.nn.Linear(width, width))
        self.modes = []
        self.register_buffer("shift", torch.zeros(width))

    def forward(self, x):
        spy(self)
        return Square.apply(self.parts(x) + self.shift + self.eps, 2)

@torch.library.custom_op("other::negate", mutates_args=())
def negate(x: torch.Tensor) -> torch.Tensor:
    return scale(x, -1.0)

negate.register_fake(torch.empty_like)
"""


@pytest.fixture(scope="session")
def kit(tmp_path_factory):
    """A package to measure."""
    folder = tmp_path_factory.mktemp("kit")
    (folder / "kit.py").write_text(PACKAGE)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield importlib.import_module("kit")
    del sys.modules["kit"]


@pytest.fixture
def record(kit):
    """Watches a function in this process, and loads the file that has all of its cases."""

    def watch(program, packages=("kit",), functions=()):
        watcher = Watcher(list(packages), list(functions), bool)
        watcher.start()
        try:
            program()
        finally:
            found = watcher.stop()
            torch.autograd.set_multithreading_enabled(True)
        text, scope = file_of(found.cases.values(), {}), {}
        exec(text, scope)

        def replay(name=None):
            (name,) = [name] if name else found.cases
            kit.calls.clear()
            (instance := scope[name]()).setup()
            return instance, instance.time_call()

        counts = sorted((case.function, len(case.costs)) for case in found.cases.values())
        return SimpleNamespace(**vars(found), recording=found, text=text, counts=counts, run=replay)

    return watch
