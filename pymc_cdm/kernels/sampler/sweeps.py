"""The sweep of the subject-blocked sampler: each scheduled update, then a recorded draw."""

import math

import numpy as np

from pymc_cdm.kernels.core.jit import jit_kernel
from pymc_cdm.kernels.sampler.centered import update_centered_coefficients, update_centered_sds
from pymc_cdm.kernels.sampler.effects import evaluate_if_finite
from pymc_cdm.kernels.sampler.group import (
    move_group,
    store_straightened,
)
from pymc_cdm.kernels.sampler.linear_algebra import (
    copy_vector,
    fill_zeros,
)
from pymc_cdm.kernels.sampler.random import draw_count
from pymc_cdm.kernels.sampler.structures import (
    CONDITIONAL_UNIT,
    JOINT_UNIT,
    Chain,
    Records,
)
from pymc_cdm.kernels.sampler.team import UPDATE_SUBJECTS, run_pass


@jit_kernel
def run_sweeps(chain: Chain, records: Records, start: int, stop: int) -> None:
    """Run a sweep for each of the draws from `start` to before `stop` of `records`."""
    point, schedule, counts = chain.point, chain.tuning.schedule, chain.state.counts
    stream, sd_index = chain.state.streams[CONDITIONAL_UNIT], chain.target.sd_index
    for draw in range(start, stop):
        if len(sd_index):
            store_straightened(chain, point.group)
            run_pass(chain, np.int64(UPDATE_SUBJECTS))
            for _ in range(draw_count(stream, schedule.centered_rate[0])):
                update_centered_coefficients(chain)
            for _ in range(draw_count(stream, schedule.centered_rate[1])):
                update_centered_sds(chain)
        for unit in range(CONDITIONAL_UNIT, JOINT_UNIT + 1):
            trajectory_count = draw_count(stream, schedule.trajectory_rate[unit])
            for index in range(trajectory_count + draw_count(stream, schedule.jump_rate[unit])):
                move_group(chain, unit, index >= trajectory_count)

        scratch = chain.workspace.vectors[-1, 0, : len(point.group)]
        log_posterior = evaluate_if_finite(chain.target.prior, 0, point.group, scratch)
        sds = point.group[len(chain.factors.group_inverse) :]
        for subject, effects in enumerate(point.effects):
            log_posterior += point.log_likelihood[subject]
            for k, effect in enumerate(effects):
                log_posterior -= (effect / sds[sd_index[k]]) ** 2 / 2
            copy_vector(effects, records.effects[draw, subject])
            if draw % records.gradient_stride == 0:
                row = records.gradient[draw // records.gradient_stride, subject]
                copy_vector(point.gradient[subject], row)
        for k in sd_index:
            log_posterior -= len(point.effects) * math.log(sds[k])
        records.log_posterior[draw] = log_posterior
        copy_vector(point.group, records.group[draw])
        for unit, unit_counts in enumerate(counts):
            copy_vector(unit_counts, records.counts[draw, unit])
            fill_zeros(unit_counts)
