"""The survival function of the second stage of the two-stage model. See `density` for notation."""

import math

import numpy as np

from pymc_cdm.kernels.circular import start_survival
from pymc_cdm.kernels.core.columns import stack_columns
from pymc_cdm.kernels.core.jit import jit_helper, jit_kernel
from pymc_cdm.kernels.core.vector_math import exp, sincos
from pymc_cdm.kernels.core.vectorization import Kernel, cast_read_only
from pymc_cdm.kernels.two_stage.transform import (
    MIRROR_COUNTS,
    UPPER_ACROSS,
    UPPER_ALONG,
    UPPER_WEIGHTS,
    add_transform_partials,
    apply_chain_rule,
    compute_start,
    compute_start_transform,
    rotate_vector,
)

_survival = start_survival.log_survival.compiled


@jit_helper
def _list_starts(matrix: np.ndarray, frames: np.ndarray, point: int) -> np.ndarray:
    """Return the arguments of `_survival` for the upper start `point` and its mirror image.

    The two are adjacent, because `_survival` shares work between consecutive starts of one radius.
    """
    mirror_count = MIRROR_COUNTS[point]
    arguments = np.empty((5, mirror_count * len(frames)))
    for trial in range(len(frames)):
        transform = frames[trial, 2], frames[trial, 3], frames[trial, 4]
        x, y, _ = compute_start(UPPER_ALONG[point], UPPER_ACROSS[point], transform)
        for mirror in range(mirror_count):
            index = mirror_count * trial + mirror
            for row in range(3):
                arguments[row, index] = matrix[row, trial]
            arguments[3, index], arguments[4, index] = rotate_vector(
                x, -y if mirror else y, frames[trial, 0], frames[trial, 1]
            )
    return arguments


@jit_helper
def _add_starts(values: np.ndarray, frames: np.ndarray, point: int, sums: np.ndarray) -> None:
    """Add the `values` of `_survival` at the result of `_list_starts` to `sums`."""
    mirror_count, along = MIRROR_COUNTS[point], UPPER_ALONG[point]
    for trial in range(len(frames)):
        sine, cosine = frames[trial, 0], frames[trial, 1]
        transform = frames[trial, 2], frames[trial, 3], frames[trial, 4]
        x, upper_y, shrinkage = compute_start(along, UPPER_ACROSS[point], transform)
        for mirror in range(mirror_count):
            index, sign = mirror_count * trial + mirror, -1.0 if mirror else 1.0
            value, scale, y = values[0, index], sums[trial, 0], sign * upper_y
            ratio = exp(0.0 if value == scale else -abs(value - scale))
            weight = UPPER_WEIGHTS[point] * (1.0 if value > scale else ratio)
            if value > scale:
                sums[trial, 0] = value
                for k in range(1, sums.shape[1]):
                    sums[trial, k] *= ratio
            sums[trial, 1] += weight
            for k in range(1, 4):
                sums[trial, 1 + k] += weight * values[k, index]
            by_x, by_y = rotate_vector(
                weight * values[4, index], weight * values[5, index], -sine, cosine
            )
            sums[trial, 5] += x * by_y - y * by_x
            sums[trial, 6], sums[trial, 7], sums[trial, 8] = add_transform_partials(
                (sums[trial, 6], sums[trial, 7], sums[trial, 8]),
                along,
                sign * UPPER_ACROSS[point],
                (x, y, shrinkage),
                by_x,
                by_y,
            )


@jit_kernel
def _log_survival(columns: tuple[np.ndarray, ...]) -> np.ndarray:
    """Return the log-mixture and its partials for all trials, as a (1 + argument, trial) matrix."""
    matrix = stack_columns(columns)
    trial_count = matrix.shape[1]
    # The cue angle's sine and cosine, and the results of `compute_start_transform`.
    frames = np.empty((trial_count, 11))
    # A log scale, the total weight, and weighted partials in four arguments and in the transform.
    sums = np.zeros((trial_count, 9))
    for trial in range(trial_count):
        transform, by_tau, by_kappa = compute_start_transform(matrix[4, trial], matrix[5, trial])
        for k, value in enumerate(sincos(matrix[3, trial]) + transform + by_tau + by_kappa):
            frames[trial, k] = value
        sums[trial, 0] = -math.inf
    for point in range(len(MIRROR_COUNTS)):
        rows = cast_read_only(_list_starts(matrix, frames, point))
        _add_starts(_survival((rows[0], rows[1], rows[2], rows[3], rows[4])), frames, point, sums)

    results = np.empty((len(columns) + 1, trial_count))
    for trial in range(trial_count):
        total, by_transform = sums[trial, 1], (sums[trial, 6], sums[trial, 7], sums[trial, 8])
        results[0, trial] = sums[trial, 0] + math.log(total)
        for k in range(1, 5):
            results[k, trial] = sums[trial, 1 + k] / total
        for k in range(2):
            slopes = frames[trial, 5 + 3 * k], frames[trial, 6 + 3 * k], frames[trial, 7 + 3 * k]
            results[5 + k, trial] = apply_chain_rule(by_transform, slopes) / total
    return results


# log P(decision time > time) and its partials.
log_survival = Kernel(
    __name__,
    "log_survival",
    ("time", "drift", "threshold", "cue_angle", "cue_tau", "cue_kappa"),
    _log_survival,
)
