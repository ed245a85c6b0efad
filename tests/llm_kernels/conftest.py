import pytest
import torch

from llm_kernels.rmsnorm import _eager
from tests.llm_kernels import interpreter
from tests.llm_kernels.offline import Compiler


@pytest.fixture(scope="session", autouse=True)
def quick_interpreter():
    with pytest.MonkeyPatch.context() as monkeypatch:
        if not torch.cuda.is_available():
            interpreter.skip_needless_work(monkeypatch)
        yield


@pytest.fixture
def our_norms(monkeypatch):
    """Gains an entry whenever `rms_norm` runs."""
    calls, run = [], _eager.rms_norm
    monkeypatch.setattr(_eager, "rms_norm", lambda *given: calls.append(1) or run(*given))
    return calls


@pytest.fixture(scope="session")
def compiler():
    """Tests that use it share one process if they are in the xdist group "compiler"."""
    compiler = Compiler()
    yield compiler
    compiler.close()
