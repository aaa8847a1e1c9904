"""The survival function of a variable drift, against a mean over drifts of a fixed drift's."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import special

import pymc_cdm as cdm
from pymc_cdm.kernels.circular import start_survival
from pymc_cdm.kernels.circular.start_variability import log_survival
from pymc_cdm.ops.compiling import build_interpreted_function

DRIFT, THRESHOLD = 2.5, 1.4
# The two SDs and `direction_kappa`.
VARIABILITIES = [(0.8, 0.8, np.inf), (0.8, 0.0, np.inf), (0.0, 0.0, 4.0), (0.5, 0.5, 4.0)]
TIMES = np.array([0.01, 0.06, 0.2, 0.5, 1.5])


def compute_mean_over_drifts(time, start, sd, sd_across, direction_kappa):
    """Return log S for the complex `start`, by product rules that use no tabulated density."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(24)
    velocity = (DRIFT + sd * nodes[:, None] + 1j * sd_across * nodes).ravel()
    weights = np.outer(weights, weights).ravel()
    rotations = np.linspace(0, 2 * np.pi, 24 if direction_kappa < np.inf else 1, endpoint=False)
    weights = np.outer(weights, np.exp(min(direction_kappa, 100) * np.cos(rotations)))
    starts = start * np.exp(-1j * (np.angle(velocity)[:, None] + rotations))
    speed = np.abs(velocity)[:, None]
    values = start_survival.log_survival(time, speed, THRESHOLD, starts.real, starts.imag)[0]
    return special.logsumexp(values, b=weights / weights.sum())


@pytest.mark.parametrize("variability", VARIABILITIES)
@pytest.mark.parametrize("start", [0j, 0.1 + 0.3j, -0.7 - 0.3j])
def test_survival_matches_a_mean_over_drifts(variability, start):
    actual = log_survival(TIMES, DRIFT, THRESHOLD, start.real, start.imag, *variability)[0]
    expected = [compute_mean_over_drifts(time, start, *variability) for time in TIMES]
    # The tabulated density has an RMS error of 1e-6.
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-6)


@pytest.mark.parametrize("variability", VARIABILITIES)
@pytest.mark.parametrize("time", [0.06, 1.5])
def test_partials_match_finite_differences(variability, time):
    point = np.array([time, -DRIFT, THRESHOLD, 0.3, -0.4, *variability])
    above, below = (log_survival(*(point + step * np.eye(8)).T)[0] for step in (1e-5, -1e-5))
    np.testing.assert_allclose(log_survival(*point)[1:], (above - below) / 2e-5, 2e-5, 2e-5)


def test_starts_that_share_a_grid_match_single_evaluations():
    starts = 0.5 * np.exp(1j * np.linspace(0, 3, 5))
    times = TIMES[None, :] + np.zeros((5, 1))  # Equal times are not adjacent.
    arguments = times, DRIFT, THRESHOLD, starts.real[:, None], starts.imag[:, None], 1, 1, np.inf
    single = np.vectorize(log_survival, signature="(),(),(),(),(),(),(),()->(n)")(*arguments)
    np.testing.assert_allclose(log_survival(*arguments), np.moveaxis(single, -1, 0), 1e-5, 1e-6)


def test_limiting_times_and_arguments_out_of_range():
    results = log_survival([-1, 0, np.inf, np.nan, 1], [1, 1, 1, 1, 200], 1, 0.3, 0, 1, 1, np.inf)
    np.testing.assert_array_equal(results[0], [0, 0, -np.inf, np.nan, np.nan])
    assert not results[1:].any()


def test_distribution_integrates_adaptively_where_the_kernel_gives_nan():
    """The kernel's limit on the SD lies between the two trials."""
    sd, sds = pt.dvector(), np.array([6 - 1e-9, 6 + 1e-9])
    assert np.isnan(log_survival(0.1, 2, 1, 0.3, 0, sds, sds, np.inf)[0]).tolist() == [False, True]
    dist = cdm.CircularDiffusion.dist(
        drift=2, threshold=1, ndt=0, drift_sd=sd, start_radius=0.3, start_direction=0
    )
    value = cdm.log_survival(dist, 0.1)
    results = np.array(build_interpreted_function([sd], [value, pt.grad(value.sum(), sd)])(sds))
    np.testing.assert_allclose(results[:, 0], results[:, 1], atol=2e-6)


def test_distribution_with_unequal_sds_and_direction_kappa_matches_a_mean_over_drifts():
    time = pt.dvector()
    options = {"drift_sd": 0.8, "drift_sd_tangential": 0.3, "direction_kappa": 4.0}
    dist = cdm.CircularDiffusion.dist(
        drift=DRIFT, threshold=THRESHOLD, ndt=0, start_radius=0.4, start_direction=2.0, **options
    )
    actual = build_interpreted_function([time], cdm.log_survival(dist, time))(TIMES)
    expected = [compute_mean_over_drifts(x, 0.4 * np.exp(2j), *options.values()) for x in TIMES]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-6)
