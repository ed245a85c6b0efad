import gc
import os
import signal
import tempfile

import pytest
import torch
from hypothesis import settings

if not torch.cuda.is_available():
    # Triton reads this when it is first imported.
    os.environ["TRITON_INTERPRET"] = "1"
torch.set_num_threads(1)
# For the many commands that the tests start: a fifth of their CPU time is otherwise idle spinning.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
# What the tests' runs compile and tune stays out of the user's own cache.
_CACHE = tempfile.TemporaryDirectory(prefix="kernelwatch-tests-")
os.environ["XDG_CACHE_HOME"] = _CACHE.name
# A background job starts with interrupts ignored, and the tests' commands would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    # The garbage collector would otherwise keep walking through torch, Triton and transformers.
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_sessionfinish():
    # Or Triton's bindings would report leaks at exit.
    gc.unfreeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(autouse=True)
def return_gpu_memory():
    """Workers share the GPU: what one keeps cached would make another skip its largest tests."""
    yield
    torch.cuda.empty_cache()
