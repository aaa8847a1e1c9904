"""The predictive check, and the consistency of its outcome across outputs."""

import html
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import pymc_cdm as cdm
from pymc_cdm.data import coordinates
from pymc_cdm.report import methods_text
from pymc_cdm.results import predictive_checks
from tests.support.synthetic_results import make_result

TRUTH = {"drift": 2.0, "threshold": 1.2, "ndt": 0.3}


def draw_values(rng, shape, timeout_rate):
    """Return RTs below 2 s and errors in radians, with timeouts as (inf, 0)."""
    values = np.stack([0.3 + 1.7 * rng.beta(2, 5, shape), rng.vonmises(0, 3, shape)], axis=-1)
    values[rng.random(shape) < timeout_rate] = np.inf, 0
    return values


def check_simulated(design, seed, observed_rate, predicted_rate, draw_count=20):
    rng = np.random.default_rng(seed)
    trials = coordinates.replace_observed(design, draw_values(rng, len(design), observed_rate))
    values = draw_values(rng, (draw_count, len(design)), predicted_rate)
    return predictive_checks.check_predictions(cdm.Predictions(trials, values))


@pytest.mark.parametrize(
    ("subject_count", "trial_count", "study_count"), [(400, 12, 3), (1, 30, 40), (8, 100, 10)]
)
def test_correct_model_has_no_false_positive(subject_count, trial_count, study_count):
    design = cdm.design(subject_count, trial_count, deadline=2)
    for seed in range(study_count):
        assert not check_simulated(design, seed, 0.03, 0.03)["missed"].any()


@pytest.mark.parametrize(
    ("observed_rate", "predicted_rate", "is_missed"),
    [(0.059, 0.193, True), (0.05, 0.01, True), (0, 0.03, True), (0.1, 0, True), (0.01, 0, False)],
)
def test_timeout_rates_are_compared(observed_rate, predicted_rate, is_missed):
    table = check_simulated(cdm.design(1, 2000, deadline=2), 0, observed_rate, predicted_rate)
    row = table.query("measure == 'timeouts'").squeeze()
    assert row["observed"] == pytest.approx(observed_rate, abs=0.015)
    assert row["predicted"] == pytest.approx(predicted_rate, abs=0.005)
    assert list(table.query("missed")["measure"]) == ["timeouts"] * is_missed


def test_z_agrees_with_the_exact_binomial_test():
    table = check_simulated(cdm.design(1, 300, deadline=2), 0, 0.05, 0.01, draw_count=1000)
    row = table.query("measure == 'timeouts'").squeeze()
    count, null = round(300 * row["observed"]), stats.binom(300, row["predicted"])
    mid_p = null.sf(count) + null.pmf(count) / 2
    assert row["z"] == pytest.approx(stats.norm.isf(mid_p), abs=0.25)


def assert_consistent_outcome(result, tmp_path, monkeypatch, *phrases):
    """Assert that every output has the same outcome, which is a misfit if there are `phrases`."""
    monkeypatch.setattr("pymc_cdm.report.figure_selection.render_check_figures", lambda *_: [])
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    page = html.unescape(result.report(tmp_path / "report.html").read_text(encoding="utf-8"))
    printed, is_missed = repr(result), bool(phrases)
    assert result.check()["missed"].any() == is_missed
    assert result.problems == [result.misfit] * is_missed
    assert (">missed<" in page) == is_missed
    assert ('id="verdict" class="good"' in page) != is_missed
    for text in (printed, page):
        assert ("No clear misfit" in text) != is_missed
        assert all(problem in text for problem in result.problems)
    for phrase in phrases:
        assert phrase in result.misfit


def test_correct_model_reports_no_misfit_in_any_output(tmp_path, monkeypatch):
    trials = cdm.simulate(cdm.design(4, 200, deadline=1.1), **TRUTH, lapse=0.04, random_seed=1)
    assert_consistent_outcome(make_result(trials, values=TRUTH), tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("query", "label"), [("subject > 0", "all trials"), ("level == 'b'", "level=b")]
)
def test_misfit_reports_excess_timeouts(query, label, tmp_path, monkeypatch):
    design = cdm.design(2, 300, {"level": ["a", "b"]}, deadline=1.5)
    trials = cdm.simulate(design, **TRUTH, random_seed=1)
    trials.table.loc[trials.matches(query) & (trials.table.index % 7 == 0), "rt"] = 1.6
    result = make_result(trials, values=TRUTH, lapse=0, drift="1" if "all" in label else "level")
    assert_consistent_outcome(result, tmp_path, monkeypatch, f"in {label}, timeouts are 1")


def test_misfit_reports_subject_with_excess_timeouts(tmp_path, monkeypatch):
    trials = cdm.simulate(cdm.design(20, 100, deadline=1.5), **TRUTH, random_seed=1)
    trials.table.loc[trials.matches("subject == 7") & (trials.table.index % 5 == 0), "rt"] = 1.6
    result = make_result(trials, values=TRUTH, lapse=0)
    assert_consistent_outcome(result, tmp_path, monkeypatch, "for subject 7, timeouts are 2")
    assert set(result.check().query("missed")["condition"]) == {"subject 7"}


@pytest.mark.parametrize("lapse", ["1", 0.02])
def test_misfit_reports_subject_with_high_lapse_rate(lapse, tmp_path, monkeypatch):
    design = cdm.design(12, 200)
    rates = np.where(design.subject == 4, 0.62, 0.02)
    trials = cdm.simulate(design, **TRUTH, lapse=rates, lapse_rt=0.7, random_seed=1)
    result = make_result(trials, values=TRUTH | {"lapse": rates}, lapse=lapse, lapse_rt=0.7)
    phrase = "lapse rate is high for subject 5 (62%)" if lapse == "1" else "for subject 5, "
    assert_consistent_outcome(result, tmp_path, monkeypatch, phrase)
    assert set(result.check().query("missed")["condition"]) == {"subject 5"}


def test_misfit_reports_condition_with_high_lapse_rate():
    design = cdm.design(1, 200, {"level": ["a", "b", "c"]})
    rates = np.where(design.table["level"] == "c", 0.3, 0.01)
    trials = cdm.simulate(design, **TRUTH, lapse=rates, lapse_rt=0.7, random_seed=1)
    result = make_result(trials, values=TRUTH | {"lapse": rates}, lapse="level", lapse_rt=0.7)
    assert "in level=c, it explains 30% of the typical subject's trials" in result.misfit


def test_target_bias_is_reported_as_misfit(tmp_path, monkeypatch):
    design = cdm.design(1, 4000)
    trials = cdm.simulate(design, **TRUTH, direction=0.3 * np.sin(4 * design.target), random_seed=1)
    result = make_result(trials, values=TRUTH, lapse=0)
    assert set(result.check().query("missed")["by"]) == {"target"}
    assert_consistent_outcome(
        result, tmp_path, monkeypatch, "one way for some targets", "categories="
    )


def test_wrong_dispersion_is_not_reported_as_bias():
    trials = cdm.simulate(cdm.design(1, 4000), **TRUTH, guess=0.6, random_seed=1)
    result = make_result(trials, values=TRUTH | {"drift": 6}, lapse=0)
    assert result.check().query("by == 'target'")["missed"].any()
    assert "some targets" not in result.misfit


def test_methods_text_states_every_selection_and_divergence():
    trials = cdm.simulate(cdm.design(2, 50, {"level": ["a", "b"]}), **TRUTH, random_seed=1)
    selected = trials.query("level == 'a'")[10:].query("rt < 1.2")
    slow_count = int((trials.table.query("level == 'a'")["rt"].iloc[10:] >= 1.2).sum())
    result = make_result(selected)
    result.convergence = replace(result.convergence, divergences=3)
    text = methods_text.format_methods(result, has_comparison=False)
    for phrase in (
        "100 with no match to the query",
        "10 with no match to the selection",
        f"{slow_count} with an RT outside rt_bounds",
        "RTs up to 1.2 s were kept",
        "3 transitions diverged.",
    ):
        assert phrase in text
