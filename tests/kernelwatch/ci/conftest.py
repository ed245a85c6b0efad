import pytest

from tests.kernelwatch.ci.origin import Origin


@pytest.fixture
def origin(tmp_path):
    return Origin(tmp_path)
