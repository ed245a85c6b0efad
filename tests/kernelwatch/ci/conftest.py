import threading

import pytest

from tests.kernelwatch.ci.mock_github import MockGitHub
from tests.kernelwatch.ci.origin import Origin


@pytest.fixture
def origin(tmp_path):
    return Origin(tmp_path)


@pytest.fixture
def github():
    with MockGitHub() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
