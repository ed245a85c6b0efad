"""A few of the random pull requests that scripts/trials/gate_pull_requests.py composes."""

import pytest

from scripts.trials.gate_pull_requests import judge


@pytest.mark.parametrize("seed", range(24))
def test_the_exit_code_is_the_models(seed, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['torch'] = None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    expected, actual, account = judge(seed)
    assert actual == expected, account
