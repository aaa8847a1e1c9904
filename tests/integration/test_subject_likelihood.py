"""The sampler's likelihood of one subject, against the PyTensor graph of all trials."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cloudpickle
import numpy as np
import pytest

import pymc_cdm as cdm
from pymc_cdm.approximate.surrogate import SurrogateLikelihood, count_quadratic_terms
from pymc_cdm.hierarchy.prepared_model import prepare_model
from pymc_cdm.inference.blocked import likelihood
from pymc_cdm.inference.blocked.likelihood import compile_subject_likelihood
from pymc_cdm.inference.simulation_tasks import get_survival_times
from pymc_cdm.ops import graph_op
from pymc_cdm.ops.native import callees
from tests.support.studies import simulate_study
from tests.support.subject_likelihood import (
    assert_matches_graph,
    draw_coefficients,
    evaluate_point,
    split_coefficients,
)


def prepare_study(model="circular", options=None, links=None, has_limits=True, **design):
    """Return a model of shuffled trials with a covariate, and by default with RT limits."""
    settings = {name: x for name, x in (options or {}).items() if name in ("categories", "swap")}
    trials = simulate_study(model, settings, **{"subjects": 3, "trials": 24} | design)
    rng = np.random.default_rng(0)
    trials = trials.take_rows(rng.permutation(len(trials)))
    trials.table["covariate"] = rng.normal(size=len(trials))
    if not has_limits:
        trials = trials.take_rows(~trials.timed_out)
        trials.layout = replace(trials.layout, rt_bounds=None, deadline=None)
    return prepare_model(trials, model, {"drift": "level"} | (options or {}), links or {}, {})


CASES = {
    "limits": {},
    "one_subject": {"subjects": 1},
    "covariate": {"options": {"threshold": "covariate + level", "lapse": 0}},
    "fixed_values": {"options": {"drift": 2.0, "threshold": 1.1, "sigma": 0.9}},
    "links": {"links": {"drift": "identity", "threshold": "softplus", "ndt": "logit2"}},
    "swaps": {"options": {"swap": "1", "swap_drift": "1", "guess": "1"}, "non_targets": [0, 1, 3]},
    "categories": {"options": {"swap": "1", "categories": 3}, "non_targets": [1, 3]},
    "cue_race": {"model": "cue_race"},
    "cue_mixture": {"model": "cue_mixture"},
    "spherical": {"model": "spherical", "has_limits": False},
    "projected": {"model": "projected_hyperspherical", "has_limits": False},
    "spatial": {"model": "spatial"},
    "spatial_long_runs": {"model": "spatial", "subjects": 1, "trials": 700},
    "spatial_line": {"model": "spatial", "bounds": (0, 100)},
    "spatial_fixed_peak": {
        "model": "spatial",
        "options": {"drift": [2.0, "1"], "threshold": 2.0},
        "targets": 2,
    },
}


@pytest.mark.parametrize("name", CASES)
def test_value_and_gradient_match_graph(name):
    assert_matches_graph(prepare_study(**CASES[name]))


def test_limits_can_differ_between_trials():
    trials = prepare_study().data.trials
    index = np.arange(len(trials))
    table = trials.table.assign(low=0.3 + 0.01 * (index % 5), limit=0.8 + 0.2 * (index % 2))
    columns = {name: name for name in ("rt", "response", "target", "subject")}
    limits = {"rt_bounds": ("low", 0.95), "deadline": "limit"}
    trials = cdm.read_trials(table, **columns, **limits, period=trials.layout.period)
    assert trials.timed_out.any()
    assert_matches_graph(prepare_model(trials, "circular", {"drift": "level"}, {}, {}))


@pytest.mark.parametrize("chunk_size", [1, 7])
def test_chunks_of_a_subject_add_up(monkeypatch, chunk_size):
    monkeypatch.setattr(likelihood, "MAX_CHUNK_SIZE", chunk_size)
    assert_matches_graph(prepare_study(**CASES["swaps"]))


def test_emulator_gradient_separates_conditions_with_equal_parameters():
    prepared = prepare_study("spatial")
    coefficients = draw_coefficients(prepared)
    coefficients[1] = coefficients[prepared.layout.group_size :] = 0.0
    assert prepared.layout.group_slices["drift"] == slice(0, 2)
    assert_matches_graph(prepared, coefficients=coefficients)


def test_surrogate_matches_graph():
    prepared, rng = prepare_study("spatial"), np.random.default_rng(0)
    size = len(prepared.specification.surrogate_names) + 1
    times = get_survival_times(prepared.data.trials)
    shape = (1 + len(times), len(prepared.data), 2 + count_quadratic_terms(size - 1))
    coefficients = rng.normal(0, 0.002, shape)
    coefficients[..., 0] += np.array([-1.0, -2.0, -0.1, -2.0])[:, None]
    coefficients[..., 1] = 0.8
    whitening = np.tile(np.eye(size), (3, 1, 1))  # Its radius of 1 makes the penalty nonzero.
    surrogate = SurrogateLikelihood(prepared.data.subject_index, whitening, times, coefficients)
    assert_matches_graph(prepared.replace_artifacts(surrogate=surrogate))


def test_inner_graph_is_compiled_once_for_all_formulas_and_fixed_values(monkeypatch):
    design = {"trials": 120, "cues": [None, *range(0, 177, 3)]}
    first = prepare_study("cue_start", {"lapse_rt": 0.8}, **design)
    assert_matches_graph(first, 1e-8)  # The probability of the RT bounds is interpolated.
    assert any("Interpolated" in str(key) for key in callees._WRAPPERS)

    monkeypatch.delattr(callees, "compile_native_function")
    monkeypatch.delattr(graph_op, "compile_graph")
    options = {"drift": "1", "threshold": "level", "lapse_rt": 0.6}
    assert_matches_graph(prepare_study("cue_start", options, subjects=2, **design), 1e-8)


def test_violated_constraint_gives_minus_infinity():
    prepared = prepare_study(links={"threshold": "identity"})
    point = split_coefficients(prepared.layout, draw_coefficients(prepared))[0]
    point[prepared.layout.group_slices["threshold"]] *= -1
    assert evaluate_point(compile_subject_likelihood(prepared), 0, point)[0] == -np.inf


@pytest.mark.parametrize("name", ["swaps", "spatial"])
def test_extreme_points_do_not_raise(name):
    prepared, rng = prepare_study(**CASES[name]), np.random.default_rng(0)
    density, size = compile_subject_likelihood(prepared), prepared.layout.size
    for scale in (30, 1000, np.inf, np.nan):
        for point in split_coefficients(prepared.layout, scale * rng.normal(size=size)):
            assert evaluate_point(density, 0, point)[0] != np.inf


def test_results_are_identical_across_threads_and_after_pickling():
    prepared = prepare_study("spatial")
    points = list(enumerate(split_coefficients(prepared.layout, draw_coefficients(prepared))))
    density = compile_subject_likelihood(prepared)
    expected = [np.hstack(evaluate_point(density, *x)) for x in points]
    copy = compile_subject_likelihood(cloudpickle.loads(cloudpickle.dumps(prepared)))
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda x: np.hstack(evaluate_point(copy, *x)), points * 20))
    np.testing.assert_array_equal(results, expected * 20)
