import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from kernelwatch.history.steps.detector import find_steps
from kernelwatch.history.steps.drift import find_drift
from kernelwatch.history.steps.fit import Model


def noisy(levels, sigma=0.003, seed=0):
    """`levels` is a list of (value, how many commits it lasts)."""
    clean = np.repeat(*zip(*levels, strict=True)).astype(float)
    return clean * np.random.default_rng(seed).normal(1, sigma, len(clean))


def edges(steps):
    return [(step.candidates[0].before, step.candidates[0].after) for step in steps]


@pytest.mark.parametrize("wander_share", [0.0, 0.03, 0.8])
def test_fit_agrees_with_dense_generalised_least_squares(wander_share):
    rng = np.random.default_rng(0)
    count, cut_positions = 14, [3, 4, 9]
    values, noise = rng.normal(0, 2, count), rng.uniform(0.5, 1.5, count)
    cuts = np.isin(np.arange(count - 1), cut_positions)
    fit = Model(values, noise, np.arange(count), wander_share).fit(cuts)

    walk = np.append(0, np.cumsum(2 * wander_share * np.minimum(noise[:-1], noise[1:]) ** 2))
    precision = np.linalg.inv(np.diag((1 - wander_share) * noise**2) + np.minimum.outer(walk, walk))
    sizes, variances = [], []
    for position in range(count - 1):
        steps = [position, -1, *(cut for cut in cut_positions if cut != position)]
        design = (np.arange(count)[:, None] > steps).astype(float)
        covariance = np.linalg.inv(design.T @ precision @ design)
        sizes.append((covariance @ design.T @ precision @ values)[0])
        variances.append(covariance[0, 0])
    np.testing.assert_allclose(fit.sizes, sizes)
    scales = fit.errors**2 / variances
    np.testing.assert_allclose(scales, scales[0])


def test_finds_each_step_with_its_size():
    steps = find_steps(noisy([(1, 50), (1.05, 6), (1, 50), (0.5, 30), (0.6, 30)]))
    assert edges(steps) == [(49, 50), (55, 56), (105, 106), (135, 136)]
    assert [step.ratio for step in steps] == pytest.approx([1.05, 1 / 1.05, 0.5, 1.2], rel=0.005)
    assert all(step.confirmed for step in steps)


@pytest.mark.parametrize(("results", "confirmed"), [(1, False), (2, False), (3, True)])
def test_a_new_level_is_confirmed_by_its_third_result(results, confirmed):
    (step,) = find_steps(noisy([(1, 60), (1.1, results)]))
    assert (edges([step]), step.confirmed) == ([(59, 60)], confirmed)


@pytest.mark.parametrize("spike", [[0], [30], [30, 31], [57, 58], [30, 32, 34]])
def test_spikes_that_pass_are_no_steps(spike):
    values = noisy([(1, 60)])
    values[spike] *= 1.4
    assert find_steps(values) == []


def test_a_large_step_in_a_very_quiet_series():
    values = [5.1346, 5.1308, 5.1318, 6.29, 6.2905, 6.2901, 6.2901, 6.2908, 6.2904, np.nan, 6.2899]
    first, last = find_steps(np.array([*values, 6.4176]))
    assert (edges([first]), first.confirmed, last.confirmed) == ([(2, 3)], True, False)
    assert first.ratio == pytest.approx(1.226, abs=0.001)


@settings(max_examples=200)
@given(
    st.integers(0, 10_000), st.integers(2, 4), st.floats(5e-5, 1e-3), st.sampled_from([0.8, 1.2])
)
def test_two_quiet_results_before_a_step_are_enough(seed, earlier, sigma, ratio):
    steps = find_steps(noisy([(1, earlier), (ratio, 12 - earlier)], sigma, seed))
    assert (edges(steps), steps[0].confirmed) == ([(earlier - 1, earlier)], True)


def test_an_outlier_just_before_a_step_does_not_move_it():
    values = noisy([(1, 40), (1.1, 40)])
    values[38] *= 1.5
    assert edges(find_steps(values)) == [(39, 40)]


def test_a_step_in_a_gap_spans_the_gap():
    values = noisy([(1, 40), (1.1, 40)])
    values[[5, 38, 39, 40, 41, 79]] = [np.inf, np.nan, np.nan, np.nan, -np.inf, np.nan]
    assert edges(find_steps(values)) == [(37, 42)]


def test_a_step_on_top_of_drift_is_sized_without_the_drift():
    (step,) = find_steps(noisy([(1, 120), (1.05, 80)]) * np.linspace(1, 1.2, 200))
    assert edges([step]) == [(119, 120)]
    assert step.ratio == pytest.approx(1.05, abs=0.008)


STEP_FREE = {
    "linear drift": lambda rng: rng.normal(1, 0.005, 200) * np.linspace(1, 1.1, 200),
    "waves": lambda rng: rng.normal(1, 0.01, 200) + 0.03 * np.sin(np.arange(200) / 15),
    "autocorrelated": lambda rng: 1 + lfilter([0.01], [1, -0.8], rng.standard_normal(200)),
    "heavy tails": lambda rng: np.exp(0.01 * rng.standard_t(3, 200)),
    "two values": lambda rng: rng.normal(1, 0.002, 200) * rng.choice([22.5, 25.5], 200),
    "a rare second value": lambda rng: rng.normal(1, 0.002, 200) + 0.13 * (rng.random(200) < 0.12),
    "coarse clock": lambda rng: np.round(rng.normal(50, 0.3, 200)),
}


@pytest.mark.parametrize("kind", STEP_FREE)
def test_awkward_noise_is_rarely_a_step(kind):
    rng = np.random.default_rng(0)
    assert sum(step.confirmed for _ in range(80) for step in find_steps(STEP_FREE[kind](rng))) <= 4


@pytest.mark.parametrize(
    "kind", [kind for kind in STEP_FREE if kind not in ("linear drift", "waves")]
)
def test_awkward_noise_is_rarely_a_drift(kind):
    rng = np.random.default_rng(0)
    assert sum(bool(find_drift(np.log(STEP_FREE[kind](rng)), 0.01)) for _ in range(200)) <= 2


def test_exact_series_step_on_consecutive_commits_and_from_zero():
    steps = find_steps(np.array([0.0] * 8 + [512, 1024] + [4096] * 8 + [0] * 8))
    assert edges(steps) == [(7, 8), (8, 9), (9, 10), (17, 18)]
    assert [step.ratio for step in steps] == [None, pytest.approx(2), pytest.approx(4), 0]


@pytest.mark.filterwarnings("error")
def test_a_noisy_level_beside_an_exact_zero():
    assert edges(find_steps(noisy([(0, 120), (1e9, 90), (0, 80)], 0.05))) == [
        (119, 120),
        (209, 210),
    ]


def test_steps_below_the_threshold_are_dropped():
    values = noisy([(1, 60), (1.02, 60), (1.2, 60)])
    assert edges(find_steps(values, threshold=0.02)) == [(59, 60), (119, 120)]
    assert edges(find_steps(values, threshold=0.03)) == [(119, 120)]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 10_000), st.integers(10, 70), st.floats(1e-9, 1e9))
def test_unit_and_direction_do_not_move_a_step(seed, position, unit):
    values = noisy([(1, position), (1.1, 80 - position)], seed=seed)
    found = edges(find_steps(values))
    assert (position - 1, position) in found
    assert edges(find_steps(values * unit)) == edges(find_steps(unit / values)) == found


@pytest.mark.filterwarnings("error")
@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.floats() | st.floats(1, 2), st.integers(1, 12)), max_size=12))
def test_any_numbers_give_steps_between_finite_results(levels):
    values = np.array([value for value, count in levels for _ in range(count)], dtype=float)
    for step in find_steps(values):
        assert step.ratio is None or np.isfinite(step.ratio)
        for point in step.candidates:
            assert point.before < point.after
            assert np.isfinite(values[[point.before, point.after]]).all()
