"""The arguments and models that `sampler="smc"` refuses, and the prior that it samples."""

from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_cdm as cdm
from pymc_cdm import cli
from pymc_cdm.geometry.angles import wrap_angles
from pymc_cdm.hierarchy.likelihood_methods import ABCMethod, KDEMethod
from pymc_cdm.hierarchy.prepared_model import prepare_model
from pymc_cdm.inference import smc
from pymc_cdm.inference.fitting import sample_posterior
from pymc_cdm.inference.posterior import Posterior
from pymc_cdm.inference.settings import Settings
from pymc_cdm.inference.surrogate_fitting import SurrogateFitter
from tests.support.known_race import TRUTH

FIXED = TRUTH | {"direction": 0, "lapse": 0}


@pytest.fixture(scope="module")
def trials():
    design = cdm.design(3, 24, cues=[1.5], period="2pi")
    return cdm.simulate(design, "cue_race", **FIXED, random_seed=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sampler": "nuts"}, "no sampler 'nuts'. The choices are: blocked, nutpie, smc"),
        ({"target_accept": 0.9}, "target_accept=0.9 has no effect with sampler='smc'"),
        ({"tune": 100}, "tune=100 has no effect"),
        ({"target_ess": 400}, "target_ess=400 has no effect"),
        ({"likelihood": "exact"}, "requires likelihood='abc', but the likelihood is 'exact'"),
        ({"likelihood": cdm.KDE()}, "the likelihood is KDE. Omit likelihood"),
        ({"model": "circular"}, "Omit sampler to fit the circular model"),
        ({"model": "cue_racer"}, "Did you mean 'cue_race'"),
        (dict.fromkeys(TRUTH, "1"), "at most 15 dimensions, but this one has 30"),
        ({"drift": "C(repetition) + (0 | subject)"}, "at most 20 coefficients, but .* has 24"),
        ({"drift": "repetition + (0 | subject)"}, "about 3 trials in a condition"),
    ],
)
def test_fit_refuses_before_sampling(trials, arguments, message, monkeypatch):
    monkeypatch.delattr(smc, "run_smc")
    with pytest.raises(ValueError, match=message):
        cdm.fit(trials, **{"model": "cue_race", "sampler": "smc"} | FIXED | arguments)


def test_nutpie_accepts_the_settings_of_nuts():
    assert not Settings(tune=100, target_accept=0.9, sampler="nutpie").uses_smc


def test_command_passes_the_sampler_to_fit(trials, tmp_path, capsys):
    trials.table.to_csv(path := tmp_path / "trials.csv", index=False)
    options = "--rt rt --response response --target target --period 2pi --sampler smc --tune 50"
    assert cli.main(["fit", str(path), *options.split(), "--out", str(tmp_path)]) == 2
    assert "--tune 50 has no effect with --sampler smc" in capsys.readouterr().err


def test_constant_likelihood_gives_the_hierarchical_prior(trials, monkeypatch):
    run_smc = smc.run_smc
    monkeypatch.setattr(
        smc,
        "run_smc",
        lambda log_prior, _, *rest: run_smc(log_prior, lambda x: np.zeros(len(x)), *rest),
    )
    parameters = FIXED | {"drift": "1", "direction": "1 + (0 | subject)"}
    priors = {
        "drift": pm.Gamma.dist(4, 2),
        "drift_subject_sd": pm.HalfNormal.dist(0.3),
        "direction": pm.VonMises.dist(2, 1),
    }
    settings = Settings(draws=1000, chains=2, cores=1, checkpoint=False, sampler="smc")
    prepared = prepare_model(trials, "cue_race", parameters, {}, {}, "abc")
    _, posterior = sample_posterior(prepared, priors, settings, 1)
    draws = posterior.idata["posterior"]
    sd = draws["drift_subject_sd"].data[..., 0]
    for values, distribution in [
        (draws["drift_typical"].data, stats.gamma(4, scale=0.5)),
        (sd, stats.halfnorm(scale=0.3)),
        (draws["subject_effects"].data[..., 0, 0] / sd, stats.norm()),
        (wrap_angles(draws["direction_typical"].data - 2), stats.vonmises(1)),
    ]:
        assert stats.kstest(values.ravel(), distribution.cdf).statistic < 0.045


@pytest.mark.parametrize(
    ("method", "expected", "unexpected"),
    [(KDEMethod(), "cdm.KDE(n_simulations=16000)", "smc"), (ABCMethod(), "sampler='smc'", "KDE")],
)
def test_noise_warning_gives_the_remedy_of_its_likelihood(method, expected, unexpected):
    fitter = SimpleNamespace(
        _estimate_monte_carlo_error=lambda coefficients: 0.5,
        pooled_simulations=[],
        simulation_counts=[4000],
        prepared=SimpleNamespace(specification=SimpleNamespace(likelihood=method)),
    )
    posterior = Posterior(xr.DataTree.from_dict({"posterior": xr.Dataset()}), None, None)
    [problem] = SurrogateFitter._add_diagnostics(fitter, posterior, is_covered=True).problems
    assert expected in problem
    assert unexpected not in problem
