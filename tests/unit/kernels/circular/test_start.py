"""The off-centre start's kernels against the series, closed forms and finite differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from pymc_cdm.kernels.circular import density as circular
from pymc_cdm.kernels.circular import survival as circular_survival
from pymc_cdm.kernels.circular.start import log_density
from pymc_cdm.kernels.circular.start_draws import draw_from_start
from pymc_cdm.kernels.circular.start_survival import log_survival
from pymc_cdm.kernels.two_stage import density as two_stage
from pymc_cdm.kernels.two_stage import early
from pymc_cdm.kernels.two_stage import survival as two_stage_survival
from pymc_cdm.kernels.two_stage.starts import POINTS, WEIGHTS
from pymc_cdm.kernels.two_stage.transform import compute_start_transform
from tests.support.distributions import (
    build_quadrature,
    deterministic_settings,
    read_reference_table,
)

angles = st.floats(-7, 7)


def make_log_uniform_strategy(low, high):
    return st.floats(low, high).map(lambda power: 10**power)


def build_flat_quadrature(edges, order=8):
    return map(np.ravel, build_quadrature(edges, order))


def assert_partials(kernel, point, tolerance, step=1e-6):
    point = np.array(point, dtype=float)
    steps = step * np.maximum(np.abs(point), 0.01)
    above, below = (kernel(*(point + sign * np.diag(steps)).T)[0] for sign in (1, -1))
    np.testing.assert_allclose(
        kernel(*point)[1:], (above - below) / (2 * steps), rtol=tolerance, atol=tolerance
    )


BESSEL_ZEROS = [special.jn_zeros(n, 60) for n in range(30)]


def compute_series_survival(tau, kappa, radius, angle):
    total = 0.0
    for n, j in enumerate(BESSEL_ZEROS):
        rate = (j**2 + kappa**2) / 2
        terms = j * special.jv(n, j * radius) / special.jv(n + 1, j) * np.exp(-rate * tau) / rate
        total += (2 if n else 1) * np.cos(n * angle) * special.iv(n, kappa) * terms.sum()
    return np.log(total) - kappa * radius * np.cos(angle)


def test_density_matches_the_series_at_short_times_and_near_the_edge():
    tau, radius, angle, expected = read_reference_table("circular_start_short").to_numpy().T
    assert (tau == 0.005).sum() == 56
    np.testing.assert_allclose(log_density(tau, angle, 0, 1, radius, 0)[0], expected, 0, 1e-4)


@deterministic_settings
@given(make_log_uniform_strategy(-4, 2), angles, st.floats(-9, 9), st.floats(0.3, 4))
def test_density_from_centre_matches_centred_kernel(time, angle, drift, threshold):
    expected = circular.log_density(time, angle, drift, threshold)
    # A start's effect grows as 1/τ.
    for offset, tolerance in [(0.0, 1e-10), (1e-9 * min(time / threshold**2, 1), 1e-6)]:
        result = log_density(time, angle, drift, threshold, offset, offset)
        np.testing.assert_allclose(result[:5], expected, rtol=tolerance, atol=tolerance)


@deterministic_settings
@given(
    make_log_uniform_strategy(-3, 1),
    angles,
    st.floats(-9, 9),
    st.floats(0.5, 3),
    st.floats(0, 0.99),
    angles,
)
def test_density_partials_match_finite_differences(
    tau, angle, drift, threshold, radius, start_angle
):
    start = radius * np.cos(start_angle), radius * np.sin(start_angle)
    assert_partials(log_density, (tau * threshold**2, angle, drift, threshold, *start), 2e-5)


@deterministic_settings
@given(
    make_log_uniform_strategy(-60, 8),
    angles,
    st.floats(-1e4, 1e4),
    make_log_uniform_strategy(-15, 0),
    angles,
)
def test_kernels_are_finite_at_extreme_arguments(tau, angle, kappa, margin, start_angle):
    start = (1 - margin) * np.cos(start_angle), (1 - margin) * np.sin(start_angle)
    assert np.isfinite(log_density(tau, angle, kappa, 1, *start)).all()
    survival = log_survival(tau, kappa, 1, *start)
    assert np.isfinite(survival).all()
    assert survival[0] <= 0


@pytest.mark.parametrize("time", [-1.0, 0.0, np.inf])
def test_kernels_handle_nonpositive_and_infinite_times(time):
    assert log_density(time, 1, 2, 1, 0.3, 0.2).tolist() == [-np.inf] + [0] * 6
    assert log_survival(time, 2, 1, 0.3, 0.2).tolist() == [-np.inf if time > 0 else 0] + [0] * 5


@pytest.mark.parametrize("radius", [0.2, 0.7, 0.97, 0.9999])
def test_exits_without_drift_follow_the_poisson_kernel(radius):
    log_tau, weights = build_flat_quadrature(np.linspace(-25, 3, 60))
    angle = np.r_[0, np.geomspace(1e-4, np.pi, 30)][:, None]
    density = np.exp(log_density(np.exp(log_tau), angle, 0, 1, radius, 0)[0] + log_tau) @ weights
    chord = (1 - radius) ** 2 + 4 * radius * np.sin(angle[:, 0] / 2) ** 2
    np.testing.assert_allclose(density, (1 - radius**2) / (2 * np.pi * chord), rtol=1e-4)


@pytest.mark.parametrize("kappa", [0, 3, 20, 130])
@pytest.mark.parametrize(
    ("radius", "start_angle"), [(0.3, 1), (0.8, 2.5), (0.99, 1.6), (0.995, 3.1)]
)
def test_density_integrates_to_one_and_to_the_survival(kappa, radius, start_angle):
    start = radius * np.cos(start_angle), radius * np.sin(start_angle)
    edges = np.linspace(-15, 2.5, 141)
    log_tau, time_weights = build_flat_quadrature(edges, 6)
    half = np.r_[np.geomspace(1e-3, 0.2, 8), np.linspace(0.3, np.pi, 20)]
    offset, angle_weights = build_flat_quadrature(np.r_[-half[::-1], half], 6)
    values = log_density(np.exp(log_tau), start_angle + offset[:, None], kappa, 1, *start)[0]
    masses = (angle_weights @ np.exp(values + log_tau) * time_weights).reshape(-1, 6).sum(axis=1)
    assert masses.sum() == pytest.approx(1, abs=1e-4)
    survival = np.exp(log_survival(np.exp(edges[:-1]), kappa, 1, *start)[0])
    np.testing.assert_allclose(survival, masses[::-1].cumsum()[::-1], atol=1e-4)


@settings(deterministic_settings, max_examples=25)
@given(make_log_uniform_strategy(-1.1, 1), st.floats(-8, 8), st.floats(0, 0.999), angles)
def test_survival_matches_bessel_series(tau, kappa, radius, start_angle):
    result = log_survival(
        tau, kappa, 1, radius * np.cos(start_angle), radius * np.sin(start_angle)
    )[0]
    assert result == pytest.approx(
        compute_series_survival(tau, kappa, radius, start_angle), abs=5e-5
    )


@pytest.mark.parametrize(
    ("tau", "kappa", "radius", "angle"),
    np.random.default_rng(0).uniform([0.003, -5, 0, 0], [0.05, 5, 0.97, np.pi], (20, 4)),
)
def test_short_time_survival_is_more_accurate_than_the_tabulated_density(tau, kappa, radius, angle):
    result = log_survival(tau, kappa, 1, radius * np.cos(angle), radius * np.sin(angle))[0]
    assert result == pytest.approx(compute_series_survival(tau, kappa, radius, angle), abs=2e-9)


@pytest.mark.parametrize("kappa", [0, 3, 12])
def test_tiny_probability_of_an_exit_has_a_small_relative_error(kappa):
    tau = np.geomspace(0.012, 0.049, 9)
    expected = circular_survival.log_survival(tau, kappa, 1)[0]
    np.testing.assert_allclose(log_survival(tau, kappa, 1, 0, 0)[0], expected, rtol=1e-8)


def test_starts_that_share_coefficients_match_single_evaluations():
    tau, kappa, radius, angle = np.meshgrid([0.002, 0.03, 0.4], [2, 15], [0.3, 0.9], [0, 1, 3])
    arguments = tau, kappa, 1, radius * np.cos(angle), radius * np.sin(angle)
    single = np.vectorize(log_survival, signature="(),(),(),(),()->(n)")(*arguments)
    np.testing.assert_allclose(log_survival(*arguments), np.moveaxis(single, -1, 0), 1e-7, 1e-7)


@deterministic_settings
@given(make_log_uniform_strategy(-3, 2), st.floats(-100, 100), st.floats(0.3, 4))
def test_survival_from_centre_matches_centred_kernel(time, drift, threshold):
    expected = circular_survival.log_survival(time, drift, threshold)
    result = log_survival(time, drift, threshold, 0, 0)[:4]
    np.testing.assert_allclose(result, expected, rtol=2e-6, atol=2e-6)


@deterministic_settings
@given(
    make_log_uniform_strategy(-2.5, 1),
    st.floats(-9, 9),
    st.floats(0.5, 3),
    st.floats(0, 0.98),
    angles,
)
def test_survival_partials_match_finite_differences(tau, drift, threshold, radius, start_angle):
    start = radius * np.cos(start_angle), radius * np.sin(start_angle)
    assert_partials(log_survival, (tau * threshold**2, drift, threshold, *start), 1e-3, step=1e-4)


@pytest.mark.parametrize(
    ("drift", "x", "y"), [(0, 0.5, 0), (2, -0.3, 0.6), (-4, 0.7, 0.2), (30, -0.98, 0.1)]
)
def test_drawn_times_follow_the_survival(drift, x, y):
    parameters = (np.full(5000, float(value)) for value in (drift, 1.5, 0.4, x, y))
    times = draw_from_start(np.random.default_rng(1), *parameters)[:, 0]
    survival = np.exp(log_survival(times, drift, 1.5, x, y)[0])
    assert stats.kstest(survival, "uniform").pvalue > 0.001


@deterministic_settings
@given(
    make_log_uniform_strategy(-2, 0.5),
    angles,
    st.floats(-6, 6),
    angles,
    make_log_uniform_strategy(-3, 1),
    st.floats(-15, 15),
)
def test_two_stage_partials_match_finite_differences(
    time, angle, drift, cue_angle, cue_tau, cue_kappa
):
    cue = cue_angle, cue_tau, cue_kappa
    assert_partials(two_stage.log_density, (time, angle, drift, 1.3, *cue), 2e-5)
    assert_partials(two_stage_survival.log_survival, (time, drift, 1.3, *cue), 1e-3, step=1e-4)


@pytest.mark.parametrize(
    ("mixture", "component"),
    [(two_stage.log_density, log_density), (two_stage_survival.log_survival, log_survival)],
)
def test_two_stage_kernels_match_a_sum_over_single_starts(mixture, component):
    rng, trial_count = np.random.default_rng(5), 75  # The last chunk of trials is incomplete.
    time = np.r_[-1, 0, np.inf, np.exp(rng.uniform(-7, 1.5, trial_count - 3))]
    angle = [rng.uniform(-3, 3, trial_count)] * (component is log_density)
    shared = time, *angle, rng.normal(0, 3, trial_count), 1.3
    cue_angle, cue_tau, cue_kappa = rng.uniform([-3, 0.01, -9], [3, 1, 9], (trial_count, 3)).T
    transforms = [*map(compute_start_transform, cue_tau, cue_kappa)]
    shift, along, across = np.array([parts[0] for parts in transforms]).T
    points = POINTS[:, None]
    starts = (shift + along * points.real + 1j * across * points.imag) * np.exp(1j * cue_angle)
    starts /= (1 + np.abs(starts) ** 4) ** 0.25
    values = component(*shared, starts.real, starts.imag)[0]
    expected = special.logsumexp(values, b=WEIGHTS[:, None], axis=0)
    results = mixture(*shared, cue_angle, cue_tau, cue_kappa)
    np.testing.assert_allclose(results[0], expected, rtol=1e-8, atol=1e-8)
    assert not results[1:, :3].any()


@deterministic_settings
@given(
    make_log_uniform_strategy(-2, 1),
    angles,
    st.floats(-40, 40),
    make_log_uniform_strategy(-1, 0),
    make_log_uniform_strategy(-1.5, 0),
)
def test_early_trials_are_log_logistic_and_von_mises(rt, angle, kappa, ndt, early_spread):
    times = stats.logistic(np.log(ndt), early_spread * np.sqrt(3) / np.pi)
    expected = times.logpdf(np.log(rt)) - np.log(rt)
    expected += kappa * np.cos(angle) - np.log(2 * np.pi * special.i0(kappa))
    result = early.log_density(rt, angle, kappa, ndt, early_spread)[0]
    assert result == pytest.approx(expected, abs=1e-10)
    result = early.log_survival(rt, ndt, early_spread)[0]
    assert result == pytest.approx(times.logsf(np.log(rt)), abs=1e-10)
    assert_partials(early.log_density, (rt, angle, kappa, ndt, early_spread), 1e-5)
    assert_partials(early.log_survival, (rt, ndt, early_spread), 1e-5)
