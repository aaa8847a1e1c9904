"""A posterior that an emulator's range limits is detected and not accepted."""

import pickle

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_cdm as cdm
from pymc_cdm.hierarchy.prepared_model import prepare_model
from pymc_cdm.inference import fitting
from pymc_cdm.inference.convergence import Convergence
from pymc_cdm.inference.posterior import Posterior
from pymc_cdm.inference.settings import Settings
from pymc_cdm.inference.surrogate_fitting import SurrogateFitter

TRUTH = {"threshold": 2.0, "width": 0.5, "lengthscale": 0.3, "ndt": 0.25}
FIXED = TRUTH | dict.fromkeys(["drift_range", "threshold_range", "ndt_range", "lapse"], 0)
MAX_DRIFT = 18 / TRUTH["threshold"]
PROBABILITIES = (np.arange(400) + 0.5) / 400


def compute_truncated_draws(median, log_sd, high):
    """Return quantiles of a lognormal posterior from which everything above `high` is lost."""
    distribution = stats.lognorm(log_sd, scale=median)
    return distribution.ppf(PROBABILITIES * distribution.cdf(high))


def build_idata(**draws):
    variables = {k: (("chain", "draw", "subject")[: x.ndim + 1], x[None]) for k, x in draws.items()}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables)})


def list_limited_quantities(name, prior, draws, **options):
    with pm.Model() as model:
        free = {name: model.register_rv(prior, name)}
        arguments = TRUTH | {"drift": 3.0} | options | free
        cdm.SpatialDiffusion("y", **arguments, observed=np.tile([0.5, 0.1], (3, 1)))
    table = cdm.check_emulator(build_idata(**{name: draws}), model)
    return table.query("pressed").index.get_level_values("quantity").tolist()


@pytest.mark.parametrize("log_sd", [0.02, 0.25])
@pytest.mark.parametrize(("lost_mass", "is_limited"), [(0.9, True), (0.15, True), (0.01, False)])
def test_truncated_posterior_is_detected_without_draws_outside(lost_mass, is_limited, log_sd):
    median = MAX_DRIFT * np.exp(log_sd * stats.norm.ppf(lost_mass))
    draws = compute_truncated_draws(median, log_sd, MAX_DRIFT)
    limited = list_limited_quantities("drift", pm.LogNormal.dist(np.log(2), 1), draws)
    assert limited == ["drift*threshold"] * is_limited


def test_single_subject_at_range_limit_is_detected():
    columns = [compute_truncated_draws(median, 0.1, MAX_DRIFT) for median in (3, 9, 4)]
    prior = pm.LogNormal.dist(np.log(2), 1, shape=3)
    assert list_limited_quantities("drift", prior, np.transpose(columns)) == ["drift*threshold"]


def test_lower_end_is_detected_with_an_improper_prior():
    draws = 1 / compute_truncated_draws(1 / 0.1, 0.2, 1 / 0.118)
    assert list_limited_quantities("width", pm.HalfFlat.dist(), draws) == ["width"]


@pytest.mark.parametrize(("prior_median", "is_limited"), [(0.7, False), (0.3, True)])
def test_tail_counts_only_if_data_favour_it(prior_median, is_limited):
    draws = compute_truncated_draws(0.7, 0.5, 1.1)
    prior = pm.LogNormal.dist(np.log(prior_median), 0.5)
    options = {"peaks": 2, "location": [0, 2.0], "width": 0.9}
    limited = list_limited_quantities("lengthscale", prior, draws, **options)
    assert limited == ["lengthscale"] * is_limited


@pytest.mark.parametrize(
    ("name", "end"),
    [("drift_range", 0), ("drift_range", 2), ("threshold_range", 0), ("threshold_range", 4)],
)
def test_parameter_domain_bound_is_not_reported(name, end):
    draws = np.abs(end - stats.expon.ppf(PROBABILITIES, scale=0.05))
    assert not list_limited_quantities(name, pm.HalfNormal.dist(2), draws)


@pytest.fixture
def fit_with_mocks(monkeypatch):
    """Return a function that fits simulated trials, with given draws in place of the samplers."""

    def fit(true_drift, posterior_median, likelihood=None, formula="1"):
        trials = cdm.simulate(
            cdm.design(1, 150), "spatial", drift=true_drift, **TRUTH, random_seed=1
        )
        trials.table["x"] = np.linspace(-1, 1, len(trials))
        parameters, sampled = FIXED | {"drift": formula}, []
        prepared = prepare_model(trials, "spatial", parameters, {}, {}, likelihood)

        def run_mock_sampler(*arguments):
            sampled.append("emulator")
            drift = compute_truncated_draws(posterior_median, 0.05, MAX_DRIFT)
            idata = build_idata(drift_typical=drift, drift_effects=np.zeros((len(drift), 1)))
            return Posterior(idata, None, Convergence(1.0, "x", 1000, "x", 0))

        def run_mock_fitter(fitter, priors):
            sampled.append(fitter.prepared.specification.likelihood.name)
            return fitter, Posterior(None, None, Convergence(1.0, "x", 1000, "x", 0))

        monkeypatch.setattr(fitting, "run_mcmc", run_mock_sampler)
        monkeypatch.setattr(SurrogateFitter, "run", run_mock_fitter)
        model, posterior = fitting.sample_posterior(prepared, {}, Settings(checkpoint=False), 0)
        return sampled, model.prepared, posterior

    return fit


@pytest.mark.parametrize(
    ("true_drift", "posterior_median", "expected"),
    [(4, 4, ["emulator"]), (7, 8.8, ["emulator", "kde"]), (12, 12, ["kde"])],
)
def test_sample_posterior_continues_with_kde(
    fit_with_mocks, true_drift, posterior_median, expected
):
    sampled, prepared, posterior = fit_with_mocks(true_drift, posterior_median)
    assert sampled == expected
    assert prepared.specification.arguments["likelihood"] == expected[-1]
    assert posterior.convergence.converged
    assert ("drift*threshold, 0 to 18" in " ".join(posterior.notes)) == ("kde" in expected)


@pytest.mark.parametrize(
    ("options", "advice"),
    [({"likelihood": "emulator"}, "Use likelihood='kde'"), ({"formula": "x"}, "150 distinct rows")],
)
def test_sample_posterior_reports_limit_if_kde_is_unavailable(fit_with_mocks, options, advice):
    sampled, _, posterior = fit_with_mocks(12, 9.5, **options)
    assert sampled == ["emulator"]
    assert not posterior.convergence.converged
    for expected in ("NOT converged", "drift*threshold, 0 to 18", advice):
        assert expected in str(posterior.convergence)


def test_error_keeps_its_result_when_pickled():
    error = cdm.EmulatorRangeError("The range limits the posterior.", [1, 2])
    restored = pickle.loads(pickle.dumps(error))
    assert (str(restored), restored.result) == (str(error), [1, 2])
