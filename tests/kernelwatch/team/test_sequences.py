from collections import Counter

import pytest

from tests.kernelwatch.team.sequences import play


@pytest.mark.parametrize("seed", range(2))
def test_a_teams_day_loses_no_value_and_leaves_the_models_regressions_open(tmp_path, seed):
    play(tmp_path, seed, counts := Counter())
    assert counts["exact checks"]
