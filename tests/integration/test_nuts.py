"""Plain NUTS, and the checkpoints of its chains."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import pymc_cdm as cdm
from pymc_cdm.inference import nuts
from pymc_cdm.inference.chains import run_chains
from pymc_cdm.inference.settings import Settings
from pymc_cdm.ops.compiling import build_interpreted_function
from pymc_cdm.utils.execution import Checkpoint


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"draws": 1000, "tune": 1000, "target_accept": 0.9}),
        ({"target_ess": 1500}, {"draws": 1500, "tune": 1000, "target_accept": 0.9}),
        ({"draws": 7, "tune": 30, "target_accept": 0.7},) * 2,
    ],
)
def test_nuts_runs_once_on_the_log_density_of_the_model(options, expected, monkeypatch):
    runs = []

    def run_short_chains(*arguments, **options):
        short_options = {"draws": 5, "tune": 20, "maxdepth": 2}
        runs.append((options, run_chains(*arguments, **options | short_options)))
        return runs[-1][1]

    monkeypatch.setattr(nuts, "run_chains", run_short_chains)
    monkeypatch.setattr(
        nuts, "compile_vector_function", lambda x, y: build_interpreted_function([x], y)
    )
    trials = cdm.datasets.simulated(subjects=2, trials=20)
    priors = {"direction": pm.Normal.dist(2 * np.pi, 0.1)}
    model = cdm.build_model(trials, drift="difficulty", direction="1", lapse=0.02, priors=priors)
    model.start["direction_typical"] = np.array(2 * np.pi)
    settings = Settings(**{"tune": None} | options, chains=2, cores=1, progressbar=False)
    posterior = nuts.sample_with_nuts(model, settings, np.random.default_rng(0))
    [(used_options, chains)] = runs
    assert used_options == expected
    stats = posterior.idata["sample_stats"]
    assert stats.attrs == {"sampler": "nutpie", "tune": expected["tune"]}
    assert posterior.convergence.max_depth_fraction > 0
    assert len(posterior.convergence.bfmi) == 2

    start = model.initial_point()
    shapes = [start[x.name].shape for x in model.value_vars]
    parts = np.split(
        chains["point"].data[1, -1], np.cumsum([np.prod(x, dtype=int) for x in shapes])
    )
    variables = [*model.free_RVs, *model.deterministics]
    outputs = [model.logp(), *model.replace_rvs_by_values(variables)]
    logp, *values = build_interpreted_function(model.value_vars, outputs)(
        *map(np.reshape, parts, shapes)
    )
    assert stats["logp"][1, -1].item() == pytest.approx(logp)
    for variable, value in zip(variables, values, strict=True):
        assert_allclose(posterior.idata["posterior"][variable.name][1, -1], value, atol=1e-12)


@pytest.mark.parametrize(("change", "entry_count"), [(1e-14, 1), (1e-4, 2)])
def test_checkpoint_key_ignores_rounding_error_but_not_model_change(change, entry_count, tmp_path):
    for precision in (1.3, 1.3 + change):
        run_chains(
            lambda x, precision=precision: (-precision * (x @ x) / 2, -precision * x),
            [np.array([0.3, 0.7])],
            np.random.default_rng(0),
            Settings(progressbar=False),
            Checkpoint(tmp_path),
            draws=5,
            tune=20,
        )
    assert len(list(tmp_path.iterdir())) == entry_count
