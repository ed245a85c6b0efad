"""The benchmarks of a patched model reject a wrong norm, and can repeat their step."""

import pytest

from benchmarks.model import Decode, Training


@pytest.mark.parametrize(
    ("step", "provider"),
    [(Decode, "patched"), (Decode, "patched fp8"), (Decode, "unpatched"), (Training, "patched")],
)
def test_the_check_passes_each_step_and_rejects_a_wrong_norm(step, provider):
    case, named = step(), (provider, "toy") if step is Decode else ()
    try:
        case.setup(provider, "toy")
    except NotImplementedError as reason:
        pytest.skip(str(reason))
    for _ in range(3):
        case.time_step(provider, "toy")
    case.check(*named)
    if step is Decode:
        assert case.cache.get_seq_length() == 15
    case.model.model.norm.weight.data.add_(1)
    case.time_step(provider, "toy")
    with pytest.raises(AssertionError, match="times the tolerance"):
        case.check(*named)
