"""The settings, the execution and the diagnostics of `fit`'s default sampler."""

import threading
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_cdm as cdm
from pymc_cdm.inference.blocked import ensemble, sampling
from pymc_cdm.ops.collapse import SolvedExit

pytestmark = pytest.mark.filterwarnings("ignore:The fit has NOT converged:pymc_cdm.FitWarning")

MODEL = {"drift": "difficulty", "threshold": "emphasis + (1 | subject)", "direction": 0}
SHORT_RUN = {"draws": 40, "tune": 60, "chains": 2, "cores": 1}
FIT_OPTIONS = {"random_seed": 1, "progressbar": False, "checkpoint": False}


@pytest.fixture(scope="module")
def trials():
    return cdm.datasets.simulated(subjects=5, trials=24)


def fit_briefly(trials, **options):
    return cdm.fit(trials, **MODEL | SHORT_RUN | FIT_OPTIONS | options)


@pytest.fixture(scope="module")
def short_result(trials):
    return fit_briefly(trials)


def assert_same_draws(actual, expected):
    for group in ("posterior", "sample_stats"):
        assert actual.idata[group].equals(expected.idata[group])


def record_segments(monkeypatch, interrupt_index=None):
    """Return a list that receives each chain's segments. Call `interrupt_index` is interrupted."""
    segments, run_segment = [], ensemble.run_segment

    def run_and_record(chain, segment, *arguments):
        if len(segments) == interrupt_index:
            raise KeyboardInterrupt
        segments.append(segment)
        return run_segment(chain, segment, *arguments)

    monkeypatch.setattr(ensemble, "run_segment", run_and_record)
    return segments


class TestReproducibility:
    def test_draws_differ_between_chains_and_seeds(self, trials, short_result):
        other_result = fit_briefly(trials, random_seed=2)
        draws = np.array([x.idata["posterior"]["ndt"] for x in (short_result, other_result)])
        assert not np.intersect1d(draws[0, 0], draws[0, 1]).size
        assert not np.intersect1d(draws[0], draws[1]).size

    @pytest.mark.parametrize(("chains", "cores"), [(2, 2), (1, 2), (1, 3)])
    def test_draws_are_independent_of_core_count(self, trials, chains, cores):
        assert_same_draws(*(fit_briefly(trials, chains=chains, cores=n) for n in (cores, 1)))

    def test_process_executor_gives_the_same_draws(self, trials):
        priors = {"drift": pm.Gamma.dist(4, 2)}  # The worker must link this density again.
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:
            actual = fit_briefly(trials, priors=priors, executor=executor)
        assert_same_draws(actual, fit_briefly(trials, priors=priors))


class TestCheckpoint:
    @pytest.mark.parametrize("interrupt_index", [3, -1], ids=["warm-up", "sampling"])
    def test_interrupted_fit_resumes_to_the_same_draws(self, trials, tmp_path, interrupt_index):
        with pytest.MonkeyPatch.context() as patch:
            all_segments, expected = record_segments(patch), fit_briefly(trials)
        interrupt_index %= len(all_segments)
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt) as caught:
            record_segments(patch, interrupt_index)
            fit_briefly(trials, checkpoint=tmp_path)
        assert str(tmp_path) in caught.value.__notes__[0]
        with pytest.MonkeyPatch.context() as patch:
            segments, resumed = record_segments(patch), fit_briefly(trials, checkpoint=tmp_path)
        assert segments == all_segments[interrupt_index:]
        assert_same_draws(resumed, expected)
        assert not any(tmp_path.iterdir())

    def test_checkpoint_of_other_priors_is_not_reused(self, trials, short_result, tmp_path):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            record_segments(patch, 5)
            fit_briefly(trials, priors={"ndt": pm.Gamma.dist(4, 10)}, checkpoint=tmp_path)
        assert_same_draws(fit_briefly(trials, checkpoint=tmp_path), short_result)


class TestSettings:
    @pytest.mark.parametrize(("tune", "draws"), [(20, 4), (137, 33)])
    def test_tune_and_draws_count_sweeps(self, trials, monkeypatch, tune, draws):
        segments = record_segments(monkeypatch)
        result = fit_briefly(trials, tune=tune, draws=draws, chains=1)
        assert sum(x.sweep_count for x in segments if x.learning_rate) == tune
        assert sum(x.sweep_count for x in segments if not x.learning_rate) == draws
        assert result.metadata.tune == tune
        assert result.idata["posterior"]["ndt"].shape == (1, draws)

    def test_defaults_continue_until_target_ess(self, trials, monkeypatch):
        segments = record_segments(monkeypatch)
        result = fit_briefly(trials, tune=None, draws=None, target_ess=1500)
        assert result.converged
        assert result.convergence.ess_bulk > 0.8 * 1500
        sweep_count = result.metadata.tune + result.idata["posterior"].sizes["draw"]
        assert sum(x.sweep_count for x in segments) == 2 * sweep_count
        assert result.metadata.tune >= 100

    def test_target_accept_sets_acceptance_rate(self, trials):
        """Lower targets are exceeded here, because a step is never longer than its trajectory."""
        result = fit_briefly(trials, tune=None, draws=200, target_accept=0.95)
        rejection_rate = 1 - float(result.idata["sample_stats"]["acceptance_rate"].mean())
        assert rejection_rate == pytest.approx(0.05, rel=0.3)

    def test_default_target_accept_is_a_lower_limit(self, trials, short_result):
        assert_same_draws(fit_briefly(trials, target_accept=0.8), short_result)
        assert short_result.idata["sample_stats"]["acceptance_rate"].mean() > 0.8

    def test_progressbar_shows_each_chain(self, trials, capsys):
        fit_briefly(trials)
        assert capsys.readouterr() == ("", "")
        fit_briefly(trials, progressbar=True)
        lines = capsys.readouterr().err.splitlines()
        assert [line[:7] for line in lines if "100%" in line][:2] == ["Chain 0", "Chain 1"]


@pytest.mark.parametrize(("offset", "is_resumed"), [(1.5, True), (50, False)])
def test_slow_chains_resume_warm_up_unless_their_group_modes_differ(
    trials, monkeypatch, offset, is_resumed
):
    """The first chain's draws of a coefficient are shifted by `offset` posterior SDs."""
    extract_draws, resumptions = sampling._extract_draws, []

    def shift_first_chain(records):
        arrays = extract_draws(records)
        arrays["group"][0, :, 0] += offset * arrays["group"][..., 0].std()
        return arrays

    monkeypatch.setattr(sampling, "_extract_draws", shift_first_chain)
    monkeypatch.setattr(sampling, "_MAX_DRAW_FACTOR", sampling._INITIAL_DRAW_FACTOR)
    monkeypatch.setattr(sampling, "resume_warm_up", lambda *arguments: resumptions.append(1))
    assert not fit_briefly(trials, tune=None, draws=None, target_ess=400).converged
    assert bool(resumptions) == is_resumed


@pytest.mark.parametrize("options", [{"chains": True}, {"random_seed": -1}])
def test_invalid_setting_is_named(trials, options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be a whole number"):
        fit_briefly(trials, **options)


class TestCollapseFunction:
    options = {"drift": 2, "threshold": 1.5, "ndt": 0.2, "collapse_rate": "1"}  # noqa: RUF012

    def test_exception_in_the_function_propagates(self, trials):
        def raise_error(time, threshold, collapse_rate):
            raise ZeroDivisionError("in the user's function")

        with pytest.raises(ZeroDivisionError, match="in the user's function"):
            fit_briefly(trials, collapse=raise_error, **self.options)

    @pytest.mark.parametrize("cores", [1, 2])
    def test_exception_in_its_solver_propagates_from_a_sweep(
        self, trials, monkeypatch, capfd, cores
    ):
        """The function is traced once, so in a sweep only the solver that calls it can raise."""
        error, calls, solve = ValueError("in the solver"), count(), SolvedExit.solve

        def solve_or_raise(op, inputs):
            if threading.current_thread() is not threading.main_thread() and next(calls) == 20:
                raise error
            return solve(op, inputs)

        def compute_threshold(time, threshold, collapse_rate):
            return threshold * pt.exp(-collapse_rate * time)

        monkeypatch.setattr(SolvedExit, "solve", solve_or_raise)
        with pytest.raises(ValueError) as caught:
            fit_briefly(trials, collapse=compute_threshold, chains=1, cores=cores, **self.options)
        assert caught.value is error
        assert capfd.readouterr() == ("", "")


@pytest.mark.filterwarnings("ignore:The model's predictions miss")
def test_bimodal_subject_is_reported_by_name():
    """Subject "c" has two clusters of errors, mirrored about 0, and either can be the lapses."""
    fixed = {"drift": 10, "threshold": 2.5, "ndt": 0.3}
    rt, error = cdm.simulate(cdm.design(1, 6), **fixed, random_seed=1).observed.T
    errors = {"a": [-0.6, -0.6], "b": [0, 0], "c": [-0.8, 0.8], "d": [0.6, 0.6]}
    table = pd.concat(
        pd.DataFrame({"subject": subject, "rt": rt, "error": offset + sign * error})
        for subject, offsets in errors.items()
        for offset, sign in zip(offsets, (-1, 1), strict=True)
    )
    trials = cdm.read_trials(table, **{name: name for name in table}, period="2pi")
    result = cdm.fit(trials, **fixed, lapse=0.3, lapse_rt=0.6, cores=1, **FIT_OPTIONS)
    [description] = result.convergence.mixed_modes
    assert description.startswith("direction of subject c, at -0.")
    assert description in repr(result)
    assert result.converged
    draws = result.idata["posterior"]["direction_by_subject"].sel(subject="c")
    assert float((draws > 0).mean()) == pytest.approx(0.5, abs=0.06)
