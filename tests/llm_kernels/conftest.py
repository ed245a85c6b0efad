import pytest
import torch

from tests.llm_kernels import interpreter
from tests.llm_kernels.offline import Compiler


@pytest.fixture(scope="session", autouse=True)
def quick_interpreter():
    with pytest.MonkeyPatch.context() as monkeypatch:
        if not torch.cuda.is_available():
            interpreter.skip_needless_work(monkeypatch)
        yield


@pytest.fixture(scope="session")
def compiler():
    """Tests that use it share one process if they are in the xdist group "compiler"."""
    compiler = Compiler()
    yield compiler
    compiler.close()
