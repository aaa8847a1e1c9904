"""Sites for the group's moves that keep each subject at its distance from a bound of the support.

A posterior can pile up at a bound, such as an `ndt_range` of twice `ndt`, that no gradient shows.
One such subject would make the group reject any long move. A stiff site across the bound leaves
that direction to the subject's own updates and to the centered ones.
"""

import numpy as np

from pymc_cdm.inference.blocked.shears import straighten_draws
from pymc_cdm.kernels.sampler.batches import evaluate_points
from pymc_cdm.kernels.sampler.structures import Sites, Target

_PROBE_DISTANCE, _BISECTION_COUNT = 12.0, 7  # The distance is in posterior SDs of one coordinate.
_MAX_BOUND_DISTANCE = 2.3  # From the mean, in posterior SDs. A more distant bound is harmless.
_STIFFNESS = 30  # Over the posterior precision across the bound.
_MIN_SD_RATIO = 3


def stiffen_at_bounds(
    target: Target, sites: Sites, group: np.ndarray, effects: np.ndarray
) -> tuple[Sites, np.ndarray]:
    """Return the sites for the group's moves, and a mask of the subjects whose site is stiffer."""
    size = len(sites.prior_shift)
    coefficients, low_sds = group[:, :size], np.quantile(group[:, size:], 0.01, axis=0)
    totals = effects + np.matvec(target.centering, coefficients[:, None, target.centered_indices])
    normals = _find_normals(
        target, coefficients.mean(axis=0), effects.mean(axis=0), totals.std(axis=0)
    )
    # A bound is where `normals @ (totals - their mean)` is 1.
    variance = np.vecdot(totals, normals).var(axis=0)
    is_near = variance * _MAX_BOUND_DISTANCE**2 > 1
    # If the group distribution can be narrower than the stiff site, that would create a funnel.
    is_near &= _STIFFNESS * normals**2 @ low_sds[target.sd_index] ** 2 > _MIN_SD_RATIO**2 * variance
    if not is_near.any():
        return sites, is_near
    normals *= np.sqrt(_STIFFNESS * is_near / (variance + ~is_near))[:, None]
    group_normals = np.zeros((len(normals), size + 1))
    group_normals[:, target.centered_indices] = np.vecmat(normals, target.centering)
    coefficients, effects, _ = straighten_draws(sites.shears, coefficients, effects)
    group_normals[:, -1] -= group_normals[:, :-1] @ coefficients.mean(axis=0)
    group_normals[:, -1] -= np.vecdot(normals, effects.mean(axis=0))
    stiffened = sites._replace(
        effect_precision=sites.effect_precision + normals[..., None] * normals[:, None],
        coupling=sites.coupling + normals[..., None] * group_normals[:, None],
        group_precision=sites.group_precision + group_normals.T @ group_normals,
    )
    return stiffened, is_near


def _find_normals(
    target: Target, coefficients: np.ndarray, effects: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    """Return 1 over the signed distance to the nearer bound along each effect, or 0 without one."""
    subject_count, size = effects.shape
    side, subject, axis = np.indices((2, subject_count, size)).reshape(3, -1)
    starts = np.hstack([np.tile(coefficients, (len(subject), 1)), effects[subject]])
    steps = np.zeros_like(starts)
    steps[np.arange(len(axis)), len(coefficients) + axis] = (2 * side - 1) * scales[subject, axis]

    def find_outside(rows: np.ndarray, distance: np.ndarray) -> np.ndarray:
        points = starts[rows] + distance[:, None] * steps[rows]
        return evaluate_points(target.likelihood, subject[rows], points)[0] == -np.inf

    rows = np.flatnonzero(find_outside(np.arange(len(axis)), np.full(len(axis), _PROBE_DISTANCE)))
    distance = np.full(len(rows), _PROBE_DISTANCE / 2)
    for iteration in range(_BISECTION_COUNT):
        distance += (
            np.where(find_outside(rows, distance), -1, 1) * _PROBE_DISTANCE / 2 ** (iteration + 2)
        )
    normals = np.zeros_like(effects)
    for row, row_distance in sorted(zip(rows, distance, strict=True), key=lambda pair: -pair[1]):
        normals[subject[row], axis[row]] = 1 / (row_distance * steps[row].sum())
    return normals
