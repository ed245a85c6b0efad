from types import SimpleNamespace

import pytest
import torch

from llm_kernels.fp8 import _tables


@pytest.fixture
def pretend_gpu(monkeypatch):
    """It serves code that asks about a GPU and launches nothing."""

    def pretend(gpu):
        (major, minor), count = gpu.capability, gpu.multiprocessors
        facts = SimpleNamespace(
            name=gpu.name, major=major, minor=minor, multi_processor_count=count
        )
        facts.memory_clock_rate, facts.memory_bus_width = gpu.bandwidth / 1e6, 4000
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: facts)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: gpu.capability)
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        return torch.device("cuda", 0)

    return pretend


@pytest.fixture
def tables(tmp_path, monkeypatch):
    """An empty folder in place of the package's tables."""
    folder = tmp_path / "tables"
    folder.mkdir()
    monkeypatch.setattr(_tables, "FOLDER", folder)
    _tables.committed.cache_clear()
    yield folder
    _tables.committed.cache_clear()
