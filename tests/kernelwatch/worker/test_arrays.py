"""`mutates` in all its forms, and the calls that overwrite their inputs without it."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from kernelwatch.worker.arrays import arrays_in
from kernelwatch.worker.cuda.rotation import Rotation
from kernelwatch.worker.outputs.trials import Trials
from kernelwatch.worker.outputs.values import Values
from kernelwatch.worker.suites.instance import Roles
from tests.kernelwatch.signed_project import SignedProject


def instance(call=None, **members):
    held = SimpleNamespace(**members)
    return SimpleNamespace(
        call=lambda: call(held),
        function=None,
        has_check=False,
        roles=Roles(),
        attribute=members.get,
        members=lambda: list(members.items()),
        teardown=lambda: None,
    )


class Foreign:
    """Like CuPy's and Warp's arrays, it has little but DLPack in common with a tensor."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Immutable(Foreign):
    __module__ = "jaxlib._jax"


@pytest.mark.parametrize("by_name", [True, False])
def test_everything_within_what_mutates_gives_is_restored(by_name):
    arrays = [np.arange(6.0) for _ in range(4)]
    state = {"step": 3, "moments": [torch.from_numpy(arrays[0]), (arrays[1][::-1], None)]}
    state |= {"cycle": state, "other": Foreign(arrays[2]), "key": Immutable(None)}
    rotation = Rotation()
    mutates = ("state", "x") if by_name else [state, arrays[3]]
    rotation.add(instance(mutates=mutates, state=state, x=arrays[3]))
    for array in arrays:
        array *= 7
    rotation.restore()
    assert all(array.tolist() == [0, 1, 2, 3, 4, 5] for array in arrays)


@pytest.mark.parametrize("mutates", ["absent", ["sizes"], 5])
def test_mutates_without_an_array_is_an_error(mutates):
    with pytest.raises(TypeError, match="`mutates`"):
        Rotation().add(instance(mutates=mutates, sizes=[1, 2]))


def fill(target, values):
    target[...] = values


CALLS = {
    "a preallocated output": (lambda s: fill(s.out, s.x * 2), None),
    "an output that is cleared first": (lambda s: (fill(s.out, 0), fill(s.out, s.out + s.x)), None),
    "a random output": (lambda s: fill(s.out, s.x * np.random.default_rng().random()), None),
    "NaN": (lambda s: fill(s.out, float("nan")), None),
    "in place": (lambda s: fill(s.x, s.x * 3), ("x",)),
    "one element, far down": (
        lambda s: fill(s.cache["k"][9:10], s.cache["k"][9] + 1),
        ("cache['k']",),
    ),
    "a call that works once": (lambda s: delattr(s, "x"), None),
}


@pytest.mark.parametrize(
    "ones", [np.ones, torch.ones, lambda n: torch.ones(2 * n + 1).half()[1::2]]
)
@pytest.mark.parametrize("kind", CALLS)
def test_an_input_is_told_from_an_output(kind, ones):
    call, expected = CALLS[kind]
    x, scalar = ones(5001), torch.zeros((), dtype=torch.bool)
    made = instance(call, x=x, alias=x, out=ones(5001), cache={"k": ones(9001)}, flag=scalar)
    with Trials(lambda: made, None, None, False) as trials:
        trials.first()
    assert trials.roles.overwritten == (expected or ()) and bool((x == 1).all())


def test_a_time_beyond_the_limit_is_stored_only_if_the_outputs_show_the_work(tmp_path):
    suite = """
        import numpy as np

        class Short:
            params = [1.4e-5, 5e-4]
            def setup(self, least):
                self.x, self.limit_seconds = np.ones(4), least
            def time_idle(self, least):
                return [("flip", "plain", 1e-5)]
            def time_working(self, least):
                self.y = 2 * self.x
                return [("flip", "plain", 1e-5)]
    """
    project = SignedProject(tmp_path, rounds=1)
    commit = project.commit("Suite", {"benchmarks/b.py": suite})
    output = " ".join(project.asv("run", expect=2).split())
    assert re.search(r"limit allows: b.Short.time_working\(0.0005\) at (499|500)\d%", output)
    failed = {key: each.reason for key, each in project.evidence(commit).items() if each.reason}
    assert list(failed) == [("b.Short.time_idle", "0.0005")]
    assert "no output shows that the work was done" in str(failed)


@pytest.mark.parametrize("size", [1, 2, 4, 8, 100])
def test_an_offset_or_one_wrong_value_in_a_small_output_is_seen_at_about_its_size(size):
    right = np.resize([1.0, -1.0], size)
    for wrong in right + 0.01, *(right + 0.01 * np.eye(size)[: min(size, 8)]):
        error = Values(right).summary("y").error(Values(wrong).summary("y")).overall
        assert 0.6 < error / (np.linalg.norm(wrong - right) / np.linalg.norm(right)) < 1.5


def test_every_array_of_a_long_list_is_found_and_other_items_end_the_search():
    arrays = [np.zeros(1) for _ in range(3000)]
    assert [path for path, _ in arrays_in({"y": arrays}, "")][-1] == "['y'][2999]"
    assert not list(arrays_in([*range(3000), *arrays], "y"))
