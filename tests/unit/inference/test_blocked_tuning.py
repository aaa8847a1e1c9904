"""The estimates of the subject-blocked sampler's warm-up, on densities whose answers are known."""

from functools import partial

import numba
import numpy as np
import pytest
from scipy import special, stats

from pymc_cdm.inference.blocked.bounds import stiffen_at_bounds
from pymc_cdm.inference.blocked.coordinates import fit_coordinates
from pymc_cdm.inference.blocked.mixtures import Components, fit_components
from pymc_cdm.inference.blocked.mode_search import add_missing_components
from pymc_cdm.inference.blocked.shears import straighten_draws
from pymc_cdm.inference.blocked.sites import fit_sites
from pymc_cdm.inference.blocked.target import build_target
from pymc_cdm.kernels.sampler.native import link_density
from pymc_cdm.kernels.sampler.priors import compute_log_prior

SUBJECT_COUNT, DRAW_COUNT = 4, 2000


@numba.njit
def compute_flat_likelihood(bounds, integers, subject, point, gradient):
    """Zero where the subject's second parameter exceeds its first by more than its bound."""
    return 0.0 if point[1] + point[3] - point[0] - point[2] < bounds[subject] else -np.inf


@pytest.fixture(scope="module")
def target():
    """Two intercepts with subject effects."""
    return build_target(
        link_density(compute_flat_likelihood, [0, 9, 9, 9], []),
        link_density(compute_log_prior, [(-np.inf, np.inf, 0, 0.01, 0, 0)] * 4, []),
        np.arange(2),
        np.arange(2),
        np.tile(np.eye(2), (SUBJECT_COUNT, 1, 1)),
    )


def split_totals(totals, gradient, rng):
    """Return the arguments of `fit_sites` for draws of each subject's parameters, with SDs of 3."""
    coefficients = totals.mean(axis=1) + rng.normal(0, 1.5, (DRAW_COUNT, 2))
    group = np.hstack([coefficients, np.full((DRAW_COUNT, 2), 3.0)])
    return group, totals - coefficients[:, None], np.dstack([gradient, gradient])


def test_sites_of_normal_likelihoods_are_exact(target):
    rng = np.random.default_rng(0)
    root, mode = rng.normal(size=(SUBJECT_COUNT, 2, 2)), rng.normal(size=(SUBJECT_COUNT, 2))
    precision, totals = root @ root.mT, rng.normal(size=(DRAW_COUNT, SUBJECT_COUNT, 2))
    sites = fit_sites(target, *split_totals(totals, np.matvec(precision, mode - totals), rng))
    np.testing.assert_allclose(sites.effect_precision, precision, atol=1e-6)
    np.testing.assert_allclose(sites.coupling[..., :2], precision, atol=1e-6)
    np.testing.assert_allclose(sites.coupling[..., 2], -np.matvec(precision, mode), atol=1e-6)


@pytest.mark.parametrize("curvature", [0.0, 0.4])
def test_shear_has_the_curvature_of_a_ridge(target, curvature):
    rng = np.random.default_rng(1)
    x, residual = rng.normal(size=(2, DRAW_COUNT, SUBJECT_COUNT))
    totals = np.dstack([x, curvature * x**2 + 0.2 * residual])
    gradient = np.dstack([-x + 2 * curvature * x * residual / 0.2, -residual / 0.2])
    group, effects, gradient = split_totals(totals, gradient, rng)
    shears = fit_sites(target, group, effects, gradient, max_shear_count=1).shears
    assert shears.group_axis.tolist() == [0] * (curvature > 0)
    coefficients, effects, _ = straighten_draws(shears, group[:, :2], effects)
    assert np.std(coefficients[:, 1:] + effects[..., 1]) == pytest.approx(0.2, rel=0.15)


def test_only_the_subject_at_a_bound_is_stiffened_across_it(target):
    rng = np.random.default_rng(2)
    totals = rng.normal(0, 0.3, (DRAW_COUNT, SUBJECT_COUNT, 2))
    totals[:, 0] = -np.sort(-totals[:, 0], axis=-1)
    group, effects, gradient = split_totals(totals, -totals / 0.09, rng)
    sites = fit_sites(target, group, effects, gradient)
    stiffened, is_bounded = stiffen_at_bounds(target, sites, group, effects)
    assert is_bounded.tolist() == [True, False, False, False]
    added = stiffened.effect_precision - sites.effect_precision
    assert not added[1:].any()
    np.testing.assert_allclose(added[0] / added[0, 0, 0], [[1, -1], [-1, 1]], atol=0.15)
    assert added[0, 0, 0] > 10 * sites.effect_precision[0, 0, 0]


def test_coordinates_keep_a_real_variance_and_ignore_sampling_error():
    draws = np.random.default_rng(3).normal(size=(300, 10)) * np.r_[3, np.ones(9)]
    scale = fit_coordinates(draws, np.empty(0), 1).scale
    variances = np.linalg.eigvalsh(scale @ scale.T)
    np.testing.assert_allclose(variances[:-1], 1)
    assert variances[-1] == pytest.approx(9, rel=0.25)


def test_components_recover_two_modes():
    rng = np.random.default_rng(4)
    draws = rng.normal(size=(1000, 1, 3))
    draws[rng.random(1000) < 0.3, :, 1] += 12
    weight, center, _ = fit_components(draws, np.array([[1, 9, 1]]), np.array([2]))
    np.testing.assert_allclose(weight, [[0.7, 0.3]], atol=0.04)
    np.testing.assert_allclose(center, [[[0, 0, 0], [0, 12, 0]]], atol=0.2)


def evaluate_two_modes(masses, center, sd, indices, points):
    """A standard normal, plus `masses[index]` of a normal around `center`."""
    with np.errstate(divide="ignore"):
        minor = np.log(masses[indices]) + stats.norm.logpdf(points, center, sd).sum(axis=1)
    terms = np.array([stats.norm.logpdf(points).sum(axis=1), minor])
    major_weight, minor_weight = special.softmax(terms, axis=0)[..., None]
    return np.logaddexp(*terms), -major_weight * points - minor_weight * (points - center) / sd**2


@pytest.mark.parametrize("seed", range(5))
def test_search_finds_an_unvisited_mode_with_its_mass(seed):
    rng, size, masses = np.random.default_rng(seed), 6, np.array([0.05, 0])
    center, sd = rng.normal(size=size), rng.uniform(0.6, 1.2, size)
    center[rng.integers(size)] = rng.choice([-1, 1]) * rng.uniform(7, 14)
    identities = np.tile(np.eye(size), (2, 1, 1))
    known = Components(np.ones((2, 1)), np.zeros((2, 1, size)), identities[:, None])
    density = partial(evaluate_two_modes, masses, center, sd)
    extended = add_missing_components(density, known, identities, np.empty((2, 0, size)))
    np.testing.assert_allclose(extended.weight[:, 1], masses, rtol=0.15)
    np.testing.assert_allclose(extended.center[0, 1], center, atol=0.4)
    np.testing.assert_allclose(extended.covariance[0, 1], np.diag(sd**2), atol=0.01)
