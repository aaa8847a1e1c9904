"""Each update of the subject-blocked sampler, alone, against an exact joint distribution.

`benchmarks/sampler_mutations.py` shows that these tests fail if an update omits a term.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pymc_cdm.inference.blocked.initialization import create_state, evaluate_point
from pymc_cdm.inference.blocked.segments import Segment, create_chain, run_segment
from pymc_cdm.kernels.sampler.structures import (
    ACCEPTANCE,
    CONDITIONAL_UNIT,
    JOINT_UNIT,
    TRAJECTORIES,
    Schedule,
)
from tests.support import poisson_hierarchy as hierarchy

REPLICATE_COUNT = 3000
SUBJECTS = slice(CONDITIONAL_UNIT)
# The field of `Schedule` and the index that select each update, and whether the model has effects.
UPDATES = {
    "subject trajectories": ("trajectory_rate", SUBJECTS, True),
    "subject jumps": ("jump_rate", SUBJECTS, True),
    "centered coefficients": ("centered_rate", 0, True),
    "centered SDs": ("centered_rate", 1, True),
    "conditional trajectories": ("trajectory_rate", CONDITIONAL_UNIT, True),
    "joint trajectories": ("trajectory_rate", JOINT_UNIT, True),
    "trajectories without effects": ("trajectory_rate", JOINT_UNIT, False),
    "jumps without effects": ("jump_rate", JOINT_UNIT, False),
}


def create_update_chain(name, rng, rate):
    field, index, has_effects = UPDATES[name]
    schedule = Schedule(*np.zeros((2, hierarchy.SUBJECT_COUNT + 2)), np.zeros(2))
    getattr(schedule, field)[index] = rate
    target, tuning = hierarchy.create_target(has_effects), hierarchy.draw_tuning(rng, has_effects)
    [group], [effects], counts = hierarchy.draw_joint(rng, 1, has_effects)
    target.likelihood.floats[:] = counts.ravel()
    state = create_state(hierarchy.SUBJECT_COUNT, rng)
    point = evaluate_point(target, group, effects)
    return create_chain(target, tuning._replace(schedule=schedule), point, state)


def compute_statistics(group, effects, counts):
    """Return bounded or light-tailed functions of the parameters and the data, by replicate."""
    log_rates = hierarchy.compute_log_rates(group, effects)
    sds = group[:, hierarchy.GROUP_SIZE :]
    scores = effects / sds[:, None, hierarchy.SD_INDEX[: effects.shape[-1]]]
    values = np.hstack([group, np.log(sds), scores.mean(axis=1), effects.reshape(len(group), -1)])
    log_likelihood = np.sum(counts * log_rates - np.exp(log_rates), axis=(1, 2))
    squares = np.hstack([(values - values.mean(axis=0)) ** 2, np.mean(scores**2, axis=1)])
    return np.column_stack([values, np.log1p(squares), log_likelihood])


@pytest.mark.parametrize("name", UPDATES)
def test_update_preserves_the_joint_distribution(name):
    """Updating parameters given simulated data keeps their joint distribution (Geweke, 2004)."""
    rng = np.random.default_rng(16)
    chain = create_update_chain(name, rng, rate=40 if "jumps" in name else 6)
    group, effects, counts = hierarchy.draw_joint(rng, REPLICATE_COUNT, UPDATES[name][2])
    new_group, new_effects = np.empty_like(group), np.empty_like(effects)
    for row in range(REPLICATE_COUNT):
        chain.target.likelihood.floats[:] = counts[row].ravel()
        point = evaluate_point(chain.target, group[row], effects[row])
        for array, values in zip(chain.point, point, strict=True):
            array[:] = values
        new_group[row], new_effects[row], *_ = run_segment(chain, Segment(1, 0.0, 0.8)).point

    has_moved = (new_group != group).any(axis=1) | (new_effects != effects).any(axis=(1, 2))
    assert has_moved.mean() > 0.7
    joined = [np.concatenate(x) for x in [(group, new_group), (effects, new_effects), [counts] * 2]]
    before, after = np.split(compute_statistics(*joined), 2)
    change = after - before
    z_scores = change.mean(axis=0) / (change.std(axis=0) + 1e-9) * np.sqrt(REPLICATE_COUNT)
    assert np.abs(z_scores).max() < 4


@pytest.mark.parametrize("name", [name for name in UPDATES if "trajectories" in name])
def test_energy_error_falls_with_the_square_of_the_step(name):
    """A wrong gradient would leave an error that does not depend on the step size."""
    rejection_rates = []
    for step_size in (0.012, 0.004):
        chain = create_update_chain(name, np.random.default_rng(3), rate=1)
        chain.state.step_size[:], chain.state.length[:] = step_size, 0.018
        if UPDATES[name][1] == JOINT_UNIT:
            chain.state.step_size[SUBJECTS] = 1
        counts = run_segment(chain, Segment(300, 0.0, 0.8)).records.counts
        totals = counts.sum(axis=(0, 1), dtype=float)
        rejection_rates.append(1 - totals[ACCEPTANCE] / totals[TRAJECTORIES])
    assert 0 < 4 * rejection_rates[1] < rejection_rates[0] < 1e-3


def test_draws_do_not_depend_on_the_thread_count():
    def draw_effects(thread_count):
        chain = create_update_chain("joint trajectories", np.random.default_rng(5), rate=1)
        for rates in chain.tuning.schedule:
            rates[:] = 1
        return run_segment(chain, Segment(300, 0.1, 0.8), thread_count).records.effects

    draw_effects(2)  # Compile once, before the threads compete.
    with ThreadPoolExecutor() as pool:
        expected, *others = pool.map(draw_effects, [1, 2, 3, 8])
    assert np.ptp(expected, axis=0).min() > 0
    for effects in others:
        np.testing.assert_array_equal(effects, expected)
