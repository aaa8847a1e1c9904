"""The sampler's native priors, against PyMC's log-density of the same model."""

import numpy as np
import pymc as pm
import pytest

import pymc_cdm as cdm
from pymc_cdm.inference.blocked.priors import build_group_prior
from pymc_cdm.kernels.sampler.batches import evaluate_points
from pymc_cdm.ops.compiling import build_interpreted_function

# Integer arguments matter, because PyTensor keeps them as integer constants.
POSITIVE_PRIORS = [
    pm.Gamma.dist(4, 3),
    pm.InverseGamma.dist(3, 2),
    pm.Exponential.dist(2),
    pm.HalfStudentT.dist(3, sigma=2),
    pm.HalfCauchy.dist(2),
    pm.Weibull.dist(2, 3),
    pm.Wald.dist(mu=2, lam=3),
    pm.Uniform.dist(0, 3),
    pm.TruncatedNormal.dist(1, 2, lower=0, upper=5),
    pm.Normal.dist(1, 2),
]
REAL_PRIORS = [
    pm.StudentT.dist(3, mu=0, sigma=2),
    pm.Cauchy.dist(1, 2),
    pm.Laplace.dist(1, 2),
    pm.Logistic.dist(0, 2),
    pm.SkewNormal.dist(alpha=2, mu=0, sigma=3),
    pm.Gumbel.dist(0, 2),
    pm.Triangular.dist(lower=-2, c=1, upper=3),
    pm.NormalMixture.dist([0.3, 0.7], [-1, 1], [1, 2]),
    pm.Uniform.dist(-2, 2),
    pm.Normal.dist(1, 2),
]
CASES = {
    "defaults": {},
    "other links": {"links": {"drift": "identity", "ndt": "softplus", "lapse": "log"}},
    "circular": {"priors": {"direction": pm.VonMises.dist(1, 2), "lapse": pm.Beta.dist(2, 9)}},
} | {
    f"families {index}": {
        "priors": {"threshold": positive, "drift_subject_sd": positive, "drift_effects": real}
    }
    for index, (positive, real) in enumerate(zip(POSITIVE_PRIORS, REAL_PRIORS, strict=True))
}


def compute_expected_log_prior(model, point):
    """Add each link's Jacobian, by finite differences, to PyMC's density in natural units."""
    free_parameters, terms = model.specification.free, []
    variables = [x for x in model.free_RVs if x.name != "subject_effects"]
    stops = np.cumsum([model.start[x.name].size for x in variables])
    for variable, values in zip(variables, np.split(point, stops[:-1]), strict=True):
        if variable.name.endswith("_typical"):
            inverse = free_parameters[variable.name.removesuffix("_typical")].link.inverse
            [linear] = values
            terms.append(np.log((inverse(linear + 1e-6) - inverse(linear - 1e-6)) / 2e-6))
            values = inverse(linear)
        terms.append(pm.logp(variable, values).sum())
    return sum(terms)


@pytest.mark.parametrize("name", CASES)
def test_native_prior_matches_pymc(name):
    trials, options = cdm.datasets.simulated(3, 12), CASES[name]
    model = cdm.build_model(trials, drift="difficulty", **options)
    prior, rng = build_group_prior(model, options.get("priors", {})), np.random.default_rng(0)
    points = prior.start * rng.uniform(0.8, 1.2, (2, len(prior.start)))
    direction = points[1] - points[0]
    points = np.vstack([points, points[0] + 1e-5 * direction, points[0] - 1e-5 * direction])
    values, gradients = evaluate_points(prior.link_density(), np.zeros(4, np.int64), points)
    first, second = (compute_expected_log_prior(model, point) for point in points[:2])
    expected = build_interpreted_function([], second - first)()
    assert values[1] - values[0] == pytest.approx(expected, abs=1e-7)
    assert gradients[0] @ direction == pytest.approx((values[2] - values[3]) / 2e-5, abs=1e-6)
