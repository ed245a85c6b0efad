"""What one case sets for its whole process does not reach the next."""

from tests.kernelwatch.warm import WarmScratch

READ = """
import os, torch

def settings():
    return (
        1
        + 2 * (torch.get_float32_matmul_precision() != "highest")
        + 4 * (torch.get_default_dtype() != torch.float32)
        + 8 * torch.are_deterministic_algorithms_enabled()
        + 16 * ("TOY_FAST" in os.environ)
        + 32 * (not torch.backends.cudnn.allow_tf32)
    )
"""
IN_SETUP = """
from .read import *

CHANGES = {
    "tf32": lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
    "dtype": lambda: torch.set_default_dtype(torch.float64),
    "determinism": lambda: torch.use_deterministic_algorithms(True),
    "variable": lambda: os.environ.update(TOY_FAST="1"),
    "nothing": lambda: None,
}

def track_settings(change):
    return settings()

track_settings.params = list(CHANGES)
track_settings.setup = lambda change: CHANGES[change]()
"""
ON_IMPORT = """
from .read import *

torch.backends.cudnn.allow_tf32 = False

def track_process(number):
    return os.getpid()

def track_settings():
    return settings()

track_process.params = [1, 2]
"""
PLAIN = "from .read import *\ndef track_settings():\n    return settings()"


def test_each_case_has_the_settings_that_it_would_have_alone(tmp_path):
    project = WarmScratch(tmp_path, rounds=1, preload=["torch"])
    files = {"read": READ, "a": IN_SETUP, "b": ON_IMPORT, "c": PLAIN}
    commit = project.commit("Start", {f"benchmarks/{name}.py": files[name] for name in files})
    project.asv("run")
    found = {".".join(key): value for key, value in project.values(commit).items()}
    assert found.pop("b.track_process.1") == found.pop("b.track_process.2")
    assert found == {
        "a.track_settings.'tf32'": 3,
        "a.track_settings.'dtype'": 5,
        "a.track_settings.'determinism'": 9,
        "a.track_settings.'variable'": 17,
        "a.track_settings.'nothing'": 1,
        "b.track_settings": 33,
        "c.track_settings": 1,
    }


PACKAGE = """
from . import late
FAST, OPTIONS, _backend, _table, calls = False, {"mode": "plain"}, "plain", None, 0
late.READY = True

class Config:
    is_fast = False

def set_backend(name):
    global _backend
    if name != _backend:
        _backend = name

def cost():
    global _table, calls
    if _table is None:
        _table = [10]
    calls += 1
    is_plain = OPTIONS["mode"] == _backend == "plain" and not (FAST or Config.is_fast)
    return _table[0] if is_plain else 1
"""
SETTERS = """
import os

def track_cost(change):
    import toy
    exec(change)
    return toy.cost()

def track_process(number):
    import toy
    return os.getpid() * bool(toy.cost())

track_cost.params = [
    "toy.FAST = True", "0", "toy.set_backend('x')", "1", "toy.OPTIONS['mode'] = 'x'", "2",
    "toy.Config.is_fast = True", "3", "toy.cost = lambda: 1", "4",
]
track_process.params = [1, 2]
"""


def test_a_setting_of_the_package_does_not_reach_the_next_case_but_a_lazy_value_may(tmp_path):
    project = WarmScratch(tmp_path, rounds=1)
    project.hide_torch()
    files = {"src/toy/__init__.py": PACKAGE, "src/toy/late.py": "READY = False"}
    commit = project.commit("Start", files | {"benchmarks/b.py": SETTERS})
    project.asv("run")
    *costs, first, second = project.values(commit).values()
    assert costs == [1, 10] * 5 and first == second
