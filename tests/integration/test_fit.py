"""End-to-end fits at default settings. An unexpected FitWarning fails a test."""

import pickle

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import pymc_cdm as cdm
from pymc_cdm.kernels.circular.density import log_density
from tests.support.distributions import draw_values

FIT_OPTIONS = {"random_seed": 1, "progressbar": False}
TRUTH = {"drift": 2.0, "threshold": 1.2, "ndt": 0.3}


def simulate_subject(size=2000, contaminate=None, deadline=None, **overrides):
    values = draw_values(cdm.CircularDiffusion.dist(**TRUTH | overrides, size=size))
    if contaminate:
        contaminate(values)
    table = pd.DataFrame(values, columns=["rt", "error"])
    return cdm.read_trials(table, rt="rt", error="error", period="2pi", deadline=deadline)


def compute_standardized_errors(result, truth=TRUTH):
    table = result.summary().droplevel("condition").loc[list(truth)]
    return (table["mean"] - pd.Series(truth)).abs() / table["sd"]


@pytest.fixture(scope="module")
def sparse_result():
    """Return a fit with subject effects on every parameter and 20 trials per subject."""
    trials = cdm.datasets.simulated(subjects=30, trials=20)
    return cdm.fit(trials, drift="difficulty", threshold="0 + emphasis", **FIT_OPTIONS)


class TestResult:
    def test_fit_recovers_parameters_from_few_trials(self, sparse_result):
        assert sparse_result.problems == []
        assert sparse_result.convergence.ess_bulk > 800
        table = sparse_result.summary().loc[["drift", "threshold", "ndt", "direction"]]
        assert (np.abs(table["mean"] - [3, 1.5, 1.4, 1, 0.3, 0]) < 3 * table["sd"]).all()
        assert "Converged" in repr(sparse_result)

    def test_summary_agrees_with_arviz(self, sparse_result):
        for by, name in [("group", "drift"), ("subject", "drift_by_subject")]:
            hdi = az.hdi(sparse_result.idata, prob=0.95, var_names=[name])[name]
            table = sparse_result.summary(by).loc["drift"]
            assert_allclose(table[["hdi_low", "hdi_high"]], hdi.to_numpy().reshape(-1, 2))
        assert table.index[1] == ("difficulty=hard", "simulated-01")

    def test_contrasts_match_posterior_differences(self, sparse_result):
        easy, hard = sparse_result.idata.posterior["drift"].transpose("drift_condition", ...)
        by_label = sparse_result.contrast("drift", "difficulty=easy", "difficulty=hard")
        assert by_label["mean"].item() == pytest.approx(float((easy - hard).mean()))
        assert by_label["p_positive"].item() == 1
        assert by_label.equals(
            sparse_result.contrast("drift", {"difficulty": "easy"}, {"difficulty": "hard"})
        )
        assert sparse_result.contrast("drift")["mean"].item() == pytest.approx(
            -by_label["mean"].item()
        )
        assert len(sparse_result.contrast("drift", by="subject")) == 30
        with pytest.raises(ValueError, match="difficulty=easy; difficulty=hard"):
            sparse_result.contrast("drift", "easy", "hard")

    def test_subset_predictions_match_full_predictions(self, sparse_result):
        two = sparse_result.trials.query("subject in ['simulated-30', 'simulated-07']")[::-1][:25]
        predicted = sparse_result.predict(two, draws=400, random_seed=1)
        assert dict(predicted.sizes) == {"draw": 400, "trial": 25, "column": 2}
        all_medians = (
            sparse_result.predict(draws=400, random_seed=2).sel(column="rt").median("draw")
        )
        subset_medians = predicted.sel(column="rt").median("draw")
        assert_allclose(subset_medians, all_medians[two.table.index], rtol=0.12)

    @pytest.mark.filterwarnings("ignore:LOO is unreliable", "ignore:Estimated shape parameter")
    def test_loo_matches_arviz(self, sparse_result):
        actual, expected = sparse_result.loo(), az.loo(sparse_result.idata, pointwise=True)
        assert_allclose(actual.elpd_i, expected.elpd_i)
        assert_allclose([actual.se, actual.p], [expected.se, expected.p])
        subset = sparse_result.idata.isel(draw=slice(5))
        pointwise = pm.compute_log_likelihood(
            subset, model=sparse_result.model, extend_inferencedata=False, progressbar=False
        )
        assert_allclose(subset.log_likelihood["y"], pointwise["y"])

    def test_warnings_are_attributed_to_caller(self, sparse_result, monkeypatch):
        monkeypatch.delitem(vars(sparse_result), "_loo", raising=False)
        with pytest.warns(UserWarning, match="LOO is unreliable") as caught:
            sparse_result.loo()
        assert caught[0].filename == __file__

    def test_idata_pickles(self, sparse_result):
        copy = pickle.loads(pickle.dumps(sparse_result.idata.isel(draw=slice(2))))
        assert_allclose(copy.log_likelihood["y"], sparse_result.idata.log_likelihood["y"][:, :2])

    def test_plot_has_a_panel_per_condition(self, sparse_result):
        titles = [axes.get_title() for axes in sparse_result.plot().axes if axes.get_title()]
        assert titles[0] == "difficulty=easy\nemphasis=accuracy"
        assert len(titles) == 4


def test_posterior_matches_closed_form():
    """With the drift alone free, on an identity link, the model is a Gaussian hierarchy."""
    trials = cdm.datasets.simulated(subjects=8, trials=10)
    fixed = {"threshold": 1.2, "ndt": 0.2, "direction": 0, "lapse": 0}
    priors = {"drift": pm.Normal.dist(0, 100), "drift_subject_sd": pm.HalfNormal.dist(1)}
    result = cdm.fit(trials, **fixed, links={"drift": "identity"}, priors=priors, **FIT_OPTIONS)

    time, error = (trials.observed - [0.2, 0]).T
    precision = np.bincount(trials.subject, time)
    estimate = np.bincount(trials.subject, 1.2 * np.cos(error)) / precision
    sd = np.linspace(0.001, 6, 3000)
    weights = 1 / (1 / precision + sd[:, None] ** 2)
    mean = weights @ estimate / weights.sum(axis=1)
    misfit = np.sum(weights * (estimate - mean[:, None]) ** 2, axis=1) + sd**2
    posterior = np.sqrt(weights.prod(axis=1) / weights.sum(axis=1)) * np.exp(-misfit / 2)
    for name, values in {"drift": mean, "drift_subject_sd": sd}.items():
        draws = result.idata.posterior[name]
        expected = np.average(values, weights=posterior)
        assert float(draws.mean()) == pytest.approx(expected, abs=0.1 * float(draws.std()))
    row = result.idata.isel(chain=0, draw=0)
    drift = row.posterior["drift_by_subject"].to_numpy()[trials.subject]
    assert_allclose(row.log_likelihood["y"], log_density(time, error, drift, 1.2)[0])


class TestEdgeCases:
    def test_anticipations_do_not_cap_ndt(self):
        def add_anticipations(values):
            values[:10, 0] = np.linspace(0.05, 0.25, 10)

        result = cdm.fit(simulate_subject(8000, add_anticipations), **FIT_OPTIONS)
        assert (compute_standardized_errors(result) < 3).all()
        assert result.summary().loc["lapse", "hdi_low"].item() > 0

    def test_slow_outlier_does_not_shift_estimates(self):
        def add_slow_trial(values):
            values[0, 0] = 35

        clean, contaminated = (
            cdm.fit(simulate_subject(contaminate=contaminate), **FIT_OPTIONS)
            for contaminate in (None, add_slow_trial)
        )
        means = clean.summary()["mean"].droplevel("condition")[list(TRUTH)]
        assert (compute_standardized_errors(contaminated, means.to_dict()) < 0.5).all()
        assert contaminated.plot().axes[1].get_xlim()[1] < 3

    def test_direction_summary_wraps_near_pi(self):
        result = cdm.fit(simulate_subject(100, direction=3.1), **FIT_OPTIONS)
        row = result.summary().loc["direction"].iloc[0]
        assert abs(row["mean"]) <= np.pi
        assert np.cos(row["mean"] - 3.1) > np.cos(0.2)
        assert max(abs(row["hdi_low"]), abs(row["hdi_high"])) > np.pi
        assert row["hdi_high"] - row["hdi_low"] < 0.4

    def test_guesses_without_guess_are_reported(self):
        with pytest.warns(cdm.FitWarning, match="predictions miss the data.*guess='1'"):
            result = cdm.fit(simulate_subject(drift=4, guess=0.5), **FIT_OPTIONS)
        assert "miss the data" in repr(result)

    def test_timeouts_are_unbiased_with_a_deadline(self):
        censored = simulate_subject(6000, deadline=1.0)
        assert 0.12 < censored.timed_out.mean() < 0.18
        assert (compute_standardized_errors(cdm.fit(censored, **FIT_OPTIONS)) < 3).all()
        responses = censored.table.query("rt <= 1")
        deleted = cdm.read_trials(responses, rt="rt", error="error", period="2pi")
        assert compute_standardized_errors(cdm.fit(deleted, **FIT_OPTIONS))["drift"] > 5

    def test_short_run_warns_of_nonconvergence(self):
        with pytest.warns(cdm.FitWarning, match="NOT converged"):
            result = cdm.fit(simulate_subject(100), draws=30, **FIT_OPTIONS)
        assert not result.converged

    def test_fit_handles_unbalanced_design_with_continuous_covariate(self):
        trials = cdm.datasets.simulated(subjects=5, trials=181)
        table = trials.table
        table["angle"] = np.tile(np.arange(181.0), 5)
        table.loc[400:406, "angle"] = np.nan
        table["difficulty"] = table["difficulty"].map({"easy": "=1+1", "hard": "<b>$hard$</b>"})
        is_dropped_condition = (trials.subject == 0) & (table["difficulty"] == "=1+1")
        is_dropped_trial = (trials.subject == 1) & (table["angle"] >= 5)
        trials = trials[~is_dropped_condition & ~is_dropped_trial]
        with pytest.warns(UserWarning, match="7 with a missing angle"):
            result = cdm.fit(
                trials, drift="difficulty", threshold="emphasis + angle", **FIT_OPTIONS
            )

        assert result.trials.excluded == {
            "no match to the selection": (is_dropped_condition | is_dropped_trial).sum(),
            "a missing angle": 7,
        }
        assert "7 with a missing angle" in repr(result)
        assert "difficulty==1+1" in result.summary().loc["drift"].index
        assert len(result.summary("subject").loc["drift"]) == 10
        slopes = result.summary().loc["threshold"]
        assert len(slopes) == 4
        ends = result.summary(at={"angle": [80, 100]}).loc["threshold", "mean"]
        difference = ends["emphasis=speed, angle=100"] - ends["emphasis=speed, angle=80"]
        assert slopes.loc["slope of angle, emphasis=speed", "mean"] == pytest.approx(
            difference / 20, 0.02
        )
        sides = ({"emphasis": "speed", "angle": angle} for angle in (100, 80))
        assert result.contrast("threshold", *sides)["mean"].item() == pytest.approx(difference)
        assert len(result.summary(at={"angle": [80, 80]}).loc["threshold"]) == 2
