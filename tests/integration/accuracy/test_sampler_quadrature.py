"""The posterior of `fit` against numerical integration, for a drift and a shared threshold.

Each grid has cells in the natural unit, with probabilities from SciPy's CDFs, so the reference uses
no Jacobian. The subjects have few trials, so that the priors matter.
"""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_cdm as cdm
from pymc_cdm.ops.compiling import build_interpreted_function

pytestmark = pytest.mark.filterwarnings("ignore:The model's predictions miss")

FIXED = {"ndt": 0.3, "direction": 0, "lapse": 0.05, "lapse_rt": 0.8}
FIT_OPTIONS = {"draws": 5000, "cores": 1, "random_seed": 1, "progressbar": False}
DEFAULT_PRIORS = {
    "drift": stats.lognorm(1, scale=2),
    "threshold": stats.lognorm(0.7, scale=1.2),
    "drift_subject_sd": stats.halfnorm(scale=0.5),
}
USER_PRIORS = {
    "drift": stats.gamma(3, scale=1 / 2),
    "threshold": stats.uniform(1.25, 0.75),  # The lower bound cuts the likelihood near its peak.
    "drift_subject_sd": stats.lognorm(0.5, scale=0.6),
}
USER_ARGUMENTS = {
    "links": {"drift": "softplus"},
    "priors": {
        "drift": pm.Gamma.dist(3, 2),
        "threshold": pm.Uniform.dist(1.25, 2),
        "drift_subject_sd": pm.LogNormal.dist(np.log(0.6), 0.5),
    },
}


def simulate_trials(subject_count):
    design = cdm.design(subject_count, 8)
    values = {"drift": 2, "threshold": 1.3, "subject_sd": {"drift": 0.5}}
    return cdm.simulate(design, **values, **FIXED, random_seed=1)


def discretize_prior(prior, low, high, cell_count):
    """Return the centres and probabilities of equal cells within the support, `low` and `high`."""
    edges = np.linspace(*np.clip(prior.support(), low, high), cell_count + 1)
    return (edges[1:] + edges[:-1]) / 2, np.diff(prior.cdf(edges))


def compute_likelihoods(trials, drifts, thresholds):
    """Return each subject's likelihood up to a factor, with shape (subject, drift, threshold)."""
    threshold = pt.dscalar()
    dist = cdm.CircularDiffusion.dist(drift=drifts[:, None], threshold=threshold, **FIXED)
    compute_logp = build_interpreted_function([threshold], pm.logp(dist, trials.observed))
    subject_indicator = np.eye(len(trials.subjects))[trials.subject]
    log_likelihoods = np.einsum(
        "adt,ts->sda", list(map(compute_logp, thresholds)), subject_indicator
    )
    return np.exp(log_likelihoods - log_likelihoods.max(axis=(1, 2), keepdims=True))


def assert_moments_match(draws, weights, values, squares=None):
    """Compare the mean and SD of `draws` with those of a grid, within four Monte Carlo errors.

    `values` and `squares` are the first two conditional moments at each grid point.
    """
    mean = np.sum(weights * values) / weights.sum()
    second_moment = np.sum(weights * (values**2 if squares is None else squares)) / weights.sum()
    sd, draws = np.sqrt(second_moment - mean**2), draws.to_numpy().squeeze()
    for method, actual, expected in [("mean", draws.mean(), mean), ("sd", draws.std(), sd)]:
        error = float(az.mcse(draws, method=method))
        assert error < 0.025 * sd
        assert actual == pytest.approx(expected, abs=4 * error), method


@pytest.mark.parametrize(
    ("arguments", "priors", "link", "inverse_link", "linear_range"),
    [
        ({}, DEFAULT_PRIORS, np.log, np.exp, (-6, 3)),
        (USER_ARGUMENTS, USER_PRIORS, lambda x: np.log(np.expm1(x)), special.softplus, (-8, 10)),
    ],
    ids=["default", "user"],
)
def test_hierarchy_matches_quadrature(arguments, priors, link, inverse_link, linear_range):
    trials = simulate_trials(3)
    result = cdm.fit(trials, threshold="1 + (0 | subject)", **FIXED, **arguments, **FIT_OPTIONS)

    drift, drift_mass = discretize_prior(priors["drift"], 0, 12, 160)
    sd, sd_mass = discretize_prior(priors["drift_subject_sd"], 0, 3.5, 70)
    threshold, threshold_mass = discretize_prior(priors["threshold"], 0.7, 2.2, 60)
    edges = np.linspace(*linear_range, 401)
    subject_drift = inverse_link((edges[1:] + edges[:-1]) / 2)
    edges[[0, -1]] = -np.inf, np.inf
    cell_mass = np.diff(special.ndtr((edges - link(drift)[:, None, None]) / sd[:, None]))
    likelihoods = compute_likelihoods(trials, subject_drift, threshold)
    # The axes of these arrays are drift, SD and threshold.
    first, *others = (cell_mass @ likelihood for likelihood in likelihoods)
    first += np.finfo(float).tiny
    weights = np.einsum("d,s,a->dsa", drift_mass, sd_mass, threshold_mass)
    weights *= first * np.prod(others, axis=0)
    moments = [cell_mass * subject_drift**power @ likelihoods[0] / first for power in (1, 2)]

    posterior = result.idata["posterior"]
    assert_moments_match(posterior["drift"], weights, drift[:, None, None])
    assert_moments_match(posterior["drift_subject_sd"], weights, sd[:, None])
    assert_moments_match(posterior["threshold"], weights, threshold)
    assert_moments_match(posterior["drift_by_subject"].isel(subject=0), weights, *moments)


@pytest.mark.parametrize("link", ["log", "identity"])
def test_single_subject_matches_quadrature(link):
    trials, priors = simulate_trials(1), {"threshold": USER_ARGUMENTS["priors"]["threshold"]}
    result = cdm.fit(trials, **FIXED, priors=priors, links={"drift": link}, **FIT_OPTIONS)

    drift, drift_mass = discretize_prior(DEFAULT_PRIORS["drift"], 0, 10, 400)
    threshold, threshold_mass = discretize_prior(USER_PRIORS["threshold"], 0, 2, 100)
    [likelihood] = compute_likelihoods(trials, drift, threshold)
    weights = np.outer(drift_mass, threshold_mass) * likelihood

    assert_moments_match(result.idata["posterior"]["drift"], weights, drift[:, None])
    assert_moments_match(result.idata["posterior"]["threshold"], weights, threshold)
