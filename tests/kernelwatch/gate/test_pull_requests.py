"""A few of the random pull requests that scripts/trials/gate_pull_requests.py composes."""

import pytest

from scripts.trials.gate_pull_requests import judge
from tests.kernelwatch.fake_host import InProcessHost
from tests.kernelwatch.quick_asv import quicken_asv


@pytest.mark.parametrize("seed", range(12))
def test_the_answer_is_the_models(seed, monkeypatch):
    monkeypatch.setattr("kernelwatch.project.project.LocalHost", InProcessHost)
    quicken_asv(monkeypatch.setattr)
    expected, actual, account = judge(seed, has_workers=False)
    assert actual == expected, account
