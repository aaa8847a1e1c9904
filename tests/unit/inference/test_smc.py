"""SMC against conjugate posteriors, and the diagnostics of its particles."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

from pymc_cdm.inference import smc
from pymc_cdm.inference.convergence import compute_particle_convergence


def compute_standard_log_prior(points):
    return stats.norm.logpdf(points).sum(axis=1)


def run_from_standard_prior(compute_log_likelihood, dimension, draws, rng):
    prior_points = rng.standard_normal((smc.GENERATION_SIZE, dimension))
    return smc.run_smc(compute_standard_log_prior, compute_log_likelihood, prior_points, draws, rng)


def compute_diagnostics(points, weight_ess=np.inf):
    """Return the diagnostics of the (chain, draw) `points` of one variable."""
    groups = {
        "posterior": xr.Dataset({"x": (("chain", "draw"), points)}),
        "sample_stats": xr.Dataset({"weight_ess": ("chain", np.resize(weight_ess, len(points)))}),
    }
    return compute_particle_convergence(xr.DataTree.from_dict(groups), {}, points[..., None])


def test_noisy_likelihood_gives_the_conjugate_normal_posterior():
    rng, observed = np.random.default_rng(0), np.array([1.0, -2.0, 0.5])
    covariance = np.array([[0.01, 0.009, 0], [0.009, 0.01, 0], [0, 0, 4]])

    def estimate_log_likelihood(points):
        # The noise depends on the point, but the estimate is unbiased on the natural scale.
        noise_sd = np.where(points[:, 2] > 0, 1.4, 0.3)
        noise = rng.normal(-(noise_sd**2) / 2, noise_sd)
        return stats.multivariate_normal(observed, covariance).logpdf(points) + noise

    points = run_from_standard_prior(estimate_log_likelihood, 3, 2000, rng)["point"]
    expected_covariance = np.linalg.inv(np.eye(3) + np.linalg.inv(covariance))
    expected_mean = expected_covariance @ np.linalg.solve(covariance, observed)
    whitening = np.linalg.inv(np.linalg.cholesky(expected_covariance))
    whitened = (points - expected_mean) @ whitening.T
    assert_allclose(whitened.mean(axis=0), 0, atol=0.08)
    assert_allclose(np.cov(whitened.T), np.eye(3), atol=0.1)


def test_bounded_prior_gives_the_conjugate_beta_posterior():
    def compute_log_likelihood(points):
        assert ((points > 0) & (points < 1)).all()
        return stats.binom.logpmf(0, 30, points[:, 0])

    rng, prior = np.random.default_rng(0), stats.beta(2, 2)
    prior_points = prior.rvs((smc.GENERATION_SIZE, 1), rng)
    run = smc.run_smc(
        lambda points: prior.logpdf(points[:, 0]), compute_log_likelihood, prior_points, 2000, rng
    )
    assert stats.kstest(run["point"][:, 0], stats.beta(2, 32).cdf).statistic < 0.04


def test_reported_ess_predicts_the_error_of_the_mean():
    rng, dimension, squared_errors = np.random.default_rng(0), 8, []

    def estimate_log_likelihood(points):
        return -50 * np.square(points).sum(axis=1) + rng.normal(0, 1.4, len(points))

    for _ in range(12):
        points = run_from_standard_prior(estimate_log_likelihood, dimension, 100, rng)["point"]
        is_new = np.diff(points[:, 0], prepend=np.inf) != 0
        assert is_new.sum() == len(np.unique(points[:, 0]))  # Copies are adjacent.
        ess = 100**2 / np.square(np.bincount(np.cumsum(is_new))).sum()
        squared_errors.append(101 * ess * points.mean(axis=0) ** 2)
    assert 0.6 < np.mean(squared_errors) < 1.6


def test_run_stops_at_the_evaluation_limit(monkeypatch):
    monkeypatch.setattr(smc, "_MIN_EVALUATION_LIMIT", 0)
    rng = np.random.default_rng(0)
    run = run_from_standard_prior(lambda points: rng.normal(0, 50, len(points)), 2, 20, rng)
    assert run["evaluation_count"] == 20 * smc.MAX_EVALUATIONS_PER_DRAW
    assert run["weight_ess"] < 20
    assert run["point"].shape == (20, 2)


def test_prior_without_a_positive_likelihood_is_refused():
    with pytest.raises(ValueError, match="Only 0 of 150 draws from the priors"):
        run_from_standard_prior(
            lambda points: np.full(len(points), np.nan), 2, 20, np.random.default_rng(0)
        )


def test_distinct_particles_converge_without_mention_of_divergences():
    convergence = compute_diagnostics(np.random.default_rng(0).standard_normal((4, 300)))
    assert convergence.converged
    assert str(convergence).startswith("Converged")
    assert "diverge" not in str(convergence)


def test_shuffled_duplicates_do_not_inflate_the_ess():
    rng = np.random.default_rng(0)
    quantiles = stats.norm.ppf((np.arange(25) + 0.5) / 25)
    points = rng.permuted(np.repeat(quantiles + rng.normal(0, 0.01, (4, 25)), 12, axis=1), axis=1)
    convergence = compute_diagnostics(points)
    assert convergence.r_hat < 1.01
    assert convergence.ess_bulk == 100
    assert not convergence.converged
    assert "bulk ESS is 100" in str(convergence)


def test_runs_that_disagree_have_not_converged():
    points = np.random.default_rng(0).standard_normal((4, 300))
    points[0] += 0.6
    assert "NOT converged: R-hat" in str(compute_diagnostics(points))


def test_run_at_the_evaluation_limit_has_not_converged():
    points = np.random.default_rng(0).standard_normal((4, 300))
    convergence = compute_diagnostics(points, [310, 305, 299, 320])
    assert convergence.has_mixed
    assert not convergence.converged
    assert "1 SMC run(s) reached the evaluation limit" in str(convergence)
