import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def h100(tmp_path):
    """A part of what release 0.1.0 stored on an H100 for twelve commits, and its CSV of that."""
    with tarfile.open(Path(__file__).with_name("h100.tar.xz")) as archive:
        archive.extractall(tmp_path / "h100", filter="data")
    return tmp_path / "h100"
