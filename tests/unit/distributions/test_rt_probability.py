"""The probabilities that rt_bounds and a deadline need, against an evaluation of every trial."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph.traversal import ancestors

import pymc_cdm as cdm
from pymc_cdm.distributions.processes.cue import CueStart
from pymc_cdm.kernels.circular import density, survival
from pymc_cdm.ops.compiling import build_interpreted_function
from pymc_cdm.ops.interpolation import Interpolated
from tests.support.distributions import assert_matches, evaluate_tensor

TRIAL_COUNT = 120
RNG = np.random.default_rng(0)
SUBJECT_INDEX = RNG.permutation(TRIAL_COUNT) % 2
ANGLES = RNG.uniform(-np.pi, np.pi, (TRIAL_COUNT, 4))
ANGLES[:4, 0] = 0, np.pi, -np.pi, 1e-7
TIMED_OUT = np.arange(TRIAL_COUNT) % 7 == 0
OBSERVED = np.where(
    TIMED_OUT[:, None],
    [np.inf, 0],
    np.column_stack([RNG.uniform(0.5, 1.2, TRIAL_COUNT), ANGLES[:, 1]]),
)
# For each of two subjects: the drift, the threshold and the ndt.
POINT = np.array([2.5, 1.2, 1.4, 1.1, 0.3, 0.25])
CATEGORIES = {"categories": 4, "bias_drift": 1.5, "bias_kappa": 9.0, "bias_phase": ANGLES[:, 0]}
CUE = {"cue_direction": ANGLES[:, 0], "cued": np.arange(TRIAL_COUNT) % 10 < 9}
SWAP = {"swap": 0.3, "non_targets": ANGLES[:, 2:], "swap_drift": 1.0, "sigma": 1.2, "guess": 0.1}
CASES = {
    "radial_drift_sd": (
        cdm.CircularDiffusion,
        CATEGORIES | {"drift_sd": 1.0, "drift_sd_tangential": 0, "lapse": 0.05},
    ),
    "swap": (cdm.CircularDiffusion, CATEGORIES | SWAP | {"ndt_range": 0.1}),
    "cue_start": (CueStart, CUE | {"start_radius": 0.3}),
    "cue_two_stage": (cdm.CueTwoStage, CUE | {"cue_drift": 0.5, "cue_duration": 0.3}),
}


def compute_expected_logp(dist, low, high, deadline):
    """Return the log-likelihood of `OBSERVED` from the functions of `dist`, which has no limits."""
    probability = {rt: pt.exp(cdm.log_survival(dist, rt)) for rt in {low, high, deadline}}
    retention = probability[low] - probability[min(high, deadline)] + probability[deadline]
    log_density = pm.logp(dist, np.where(TIMED_OUT[:, None], 1.0, OBSERVED))
    return pt.switch(TIMED_OUT, pt.log(probability[deadline]), log_density) - pt.log(retention)


def is_interpolated(tensor):
    return any(x.owner and isinstance(x.owner.op, Interpolated) for x in ancestors([tensor]))


@pytest.mark.parametrize("name", CASES)
def test_interpolated_limits_match_an_evaluation_of_every_trial(name):
    distribution, options = CASES[name]
    vector, high = pt.dvector(), 1.25 if name == "radial_drift_sd" else 2.0
    arguments = options | {
        key: vector[2 * i + SUBJECT_INDEX] for i, key in enumerate(["drift", "threshold", "ndt"])
    }
    actual = pm.logp(distribution.dist(**arguments, rt_bounds=(0.45, high), deadline=1.5), OBSERVED)
    expected = compute_expected_logp(distribution.dist(**arguments), 0.45, high, 1.5)
    assert is_interpolated(actual)
    assert not is_interpolated(expected)
    gradients = [pt.grad(value.mean(), vector) for value in (actual, expected)]
    results = build_interpreted_function([vector], [actual, expected, *gradients])(POINT)
    # Both sides have the error of a quadrature or of the off-centre series, at different points.
    assert_matches(results[0], results[1], 1e-7)
    assert_matches(results[2], results[3], 1e-6)


@pytest.mark.parametrize(
    "options",
    [
        CATEGORIES,
        {"drift_sd": 1.0},
        CATEGORIES | {"drift_sd": 1.0, "threshold": RNG.uniform(1, 2, TRIAL_COUNT)},
    ],
    ids=["closed_form", "few_distinct_rows", "two_variables"],
)
def test_limits_are_not_interpolated_without_a_gain(options):
    arguments = {"drift": pt.dvector()[SUBJECT_INDEX], "threshold": 1.4, "ndt": 0.3} | options
    dist = cdm.CircularDiffusion.dist(**arguments, deadline=1.5)
    assert not is_interpolated(pm.logp(dist, OBSERVED))


@pytest.mark.parametrize(
    ("high", "deadline", "expected_count"), [(None, None, 1), (3, 2, 1), (3, None, 2)]
)
def test_rt_high_is_evaluated_only_if_it_can_exclude_a_trial(high, deadline, expected_count):
    dist = cdm.CircularDiffusion.dist(
        drift=pt.dvector(), threshold=1.4, ndt=0.3, rt_bounds=(0.35, high), deadline=deadline
    )
    nodes = {x.owner for x in ancestors([pm.logp(dist, OBSERVED[~TIMED_OUT])]) if x.owner}
    kernels = [getattr(node.op, "kernel", None) for node in nodes]
    assert kernels.count(survival.log_survival) == expected_count


def test_rt_low_above_the_deadline_retains_only_timeouts():
    dist = cdm.CircularDiffusion.dist(
        drift=1, threshold=1.4, ndt=0.3, rt_bounds=(1, 2), deadline=0.8
    )
    actual = evaluate_tensor(pm.logp(dist, np.array([[np.inf, 0], [0.7, 0]])))
    assert actual.tolist() == [0, -np.inf]


@pytest.mark.parametrize("timeout_count", [0, 1, 3])
def test_timeout_probability_is_evaluated_only_on_observed_timeouts(timeout_count):
    observed = np.array([[np.inf, 0]] * timeout_count + [[0.8, 0.1]] * 4)
    drift = np.linspace(1, 2, len(observed))
    with pm.Model() as model:
        gain = pm.Normal("gain")
        cdm.CircularDiffusion(
            "y", drift=gain * drift, threshold=1.4, ndt=0.3, deadline=1.5, observed=observed
        )
    [value] = model.logp(model.observed_RVs, sum=False)
    nodes = {x.owner for x in ancestors([value]) if x.owner}
    survival_nodes = [x for x in nodes if getattr(x.op, "kernel", None) is survival.log_survival]
    assert sum(node.outputs[0].type.shape[0] for node in survival_nodes) == timeout_count
    expected = np.where(
        np.isinf(observed[:, 0]),
        survival.log_survival(1.2, drift, 1.4)[0],
        density.log_density(0.5, 0.1, drift, 1.4)[0],
    )
    assert_matches(build_interpreted_function(model.value_vars, value)(1.0), expected, 1e-12)
