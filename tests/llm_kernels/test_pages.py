"""The examples in the kernels' pages print what the pages show."""

import doctest
from pathlib import Path

import pytest

pytestmark = pytest.mark.xdist_group("models")

FOLDER = Path(__file__).parents[2] / "docs" / "kernels"


@pytest.mark.parametrize("page", ["models", "rmsnorm", "fp8", "grpo"])
def test_an_example_prints_what_is_shown(page):
    failed, attempted = doctest.testfile(
        str(FOLDER / f"{page}.md"), module_relative=False, encoding="utf-8"
    )
    assert attempted and not failed
