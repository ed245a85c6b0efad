"""Each archive has a part of what a release stored for twelve commits, and its CSV export of that.

Release 0.1.0 measured on an H100, with evidence in format 1. Release 0.2.0 measured the same edits
on an H200, in format 2, and its archive also has the records as that release read them.
"""

import tarfile
from pathlib import Path

import pytest


def unpacked(name, folder):
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz")) as archive:
        archive.extractall(folder / name, filter="data")
    return folder / name


@pytest.fixture
def h100(tmp_path):
    return unpacked("h100", tmp_path)


@pytest.fixture
def h200(tmp_path):
    return unpacked("h200", tmp_path)


@pytest.fixture(params=["h100", "h200"])
def released(request, tmp_path):
    return unpacked(request.param, tmp_path)
