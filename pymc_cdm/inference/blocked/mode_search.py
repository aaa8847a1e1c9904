"""The search for minor modes and shoulders that warm-up may not have visited.

Gradient ascent starts far from the centre, along each parameter's axis. A chain would stick at a
point on those paths whose density is high relative to the mixture's, so it gets a component.
"""

from collections.abc import Callable

import numpy as np

from pymc_cdm.inference.blocked.mixtures import Components, compute_log_density

# Maps each row's mixture index and standardized position to a log-density and its gradient.
type BatchDensity = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

_DISTANCES = np.array([-12, -6, -3.5, 3.5, 6, 12])  # In posterior SDs.
_MAX_AXIS_COUNT = 16
_ITERATION_COUNT, _MAX_STEP = 25, 3.0
_CENTRAL_RADIUS = 2.0  # A path that is this close to a known component has nothing more to find.
_MAX_ADDED_COUNT = 3
_MIN_LOG_MASS = -7.5  # Of a mode that is worth a component.
_MIN_LOG_EXCESS = 3.0  # Of the density over the mixture's.
_DIFFERENCE_STEP = 0.4
_MIN_PRECISION = 0.5


def add_missing_components(
    density: BatchDensity, components: Components, axes: np.ndarray, extra_starts: np.ndarray
) -> Components:
    """Return `components` and those that the search finds. Unused ones have a weight of 0.

    `axes` and `extra_starts` have shape (mixture, row, coordinate). An axis is the direction in
    which one parameter changes at the least cost.
    """
    count, _, size = components.center.shape
    indices, mean = np.arange(count), np.vecmat(components.weight, components.center)
    axes = axes[:, np.unique(np.linspace(0, size - 1, _MAX_AXIS_COUNT).round().astype(int))]
    steps = (
        _DISTANCES[:, None, None] * (axes / np.linalg.norm(axes, axis=-1, keepdims=True))[:, None]
    )
    starts = np.hstack([mean[:, None] + steps.reshape(count, -1, size), extra_starts])
    # The log of the normalizing constant, roughly.
    rows = np.repeat(indices, components.center.shape[1])
    central = density(rows, components.center.reshape(-1, size))[0].reshape(count, -1)
    log_ratios = central - compute_log_density(components, components.center)
    is_major = components.weight >= components.weight.max(axis=1, keepdims=True) / 2
    log_total = np.max(log_ratios, axis=1, where=is_major, initial=-np.inf)
    log_total = np.where(np.isfinite(log_total), log_total, np.inf)

    points, log_density, is_mode = _ascend_density(density, components, starts, log_total)
    for _ in range(_MAX_ADDED_COUNT):
        excess = log_density - compute_log_density(components, points)
        # Modes come first, by density. A point on a mode's far slope would have more excess.
        is_missing = excess > _MIN_LOG_EXCESS
        priority = np.where(is_mode, 1e9 + log_density, excess)
        best = np.where(is_missing, priority, -np.inf).argmax(axis=1)
        if not (found := np.flatnonzero(is_missing[indices, best])).size:
            break
        weight, covariance = np.zeros(count), np.tile(np.eye(size), (count, 1, 1))
        center = points[indices, best]
        covariance[found] = _estimate_covariance(density, found, center[found])
        log_mass = log_density[indices, best] + np.linalg.slogdet(covariance)[1] / 2
        weight[found] = np.exp(np.minimum(log_mass[found], 0))
        added = (x[:, None] for x in (weight, center, covariance))
        components = Components._make(map(np.hstack, zip(components, added, strict=True)))
    return components


def _ascend_density(
    density: BatchDensity, components: Components, starts: np.ndarray, log_total: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a point of each path, its normalized log-density, and whether it is a new mode.

    If the path ends in no new mode, that is its point of highest excess over the mixture. The
    log-density is -inf if no point has enough. Step lengths are those of Barzilai and Borwein.
    """
    shape = starts.shape[:2]
    position, gradient, step = starts.copy(), np.zeros_like(starts), np.zeros_like(starts)
    value, rate, is_active = np.full(shape, -np.inf), np.full(shape, 0.5), np.ones(shape, bool)
    best_position, best_value, best_excess = starts.copy(), value.copy(), value.copy()
    for iteration in range(_ITERATION_COUNT):
        new_value, new_gradient = np.full(shape, -np.inf), np.zeros_like(starts)
        rows = np.nonzero(is_active)[0]
        new_value[is_active], new_gradient[is_active] = density(rows, (position + step)[is_active])
        new_value -= log_total[:, None]
        is_better = new_value > value
        curvature = np.where(is_better, np.vecdot(step, gradient - new_gradient), 0)
        if iteration:
            rate = np.where(is_better, 2 * rate, rate / 4)
            np.divide(np.vecdot(step, step), curvature, out=rate, where=curvature > 0)
        position[is_better] += step[is_better]
        value[is_better], gradient[is_better] = new_value[is_better], new_gradient[is_better]

        excess = value - compute_log_density(components, position)
        is_best = (excess > best_excess) & (value > _MIN_LOG_MASS)
        best_position[is_best], best_value[is_best] = position[is_best], value[is_best]
        best_excess[is_best] = excess[is_best]
        slope = np.linalg.norm(gradient, axis=-1)
        rate = np.minimum(rate, _MAX_STEP / (slope + 1e-300))
        step = rate[..., None] * gradient
        distance = np.linalg.norm(position[:, :, None] - components.center[:, None], axis=-1)
        is_active &= (slope > 0.3) & (distance.min(axis=-1) > _CENTRAL_RADIUS)
        if not is_active.any():
            break
    is_mode = (excess > _MIN_LOG_EXCESS) & (value > _MIN_LOG_MASS)
    best_position[is_mode], best_value[is_mode] = position[is_mode], value[is_mode]
    return best_position, best_value, is_mode


def _estimate_covariance(
    density: BatchDensity, indices: np.ndarray, centers: np.ndarray
) -> np.ndarray:
    """Return the inverse of minus the Hessian at each of `centers`, limited in flat directions."""
    size = centers.shape[1]
    steps = _DIFFERENCE_STEP * np.vstack([np.eye(size), -np.eye(size)])
    values, gradients = density(np.repeat(indices, 2 * size), np.vstack(centers[:, None] + steps))
    gradients = np.where(np.isfinite(values)[:, None], gradients, 0).reshape(-1, 2, size, size)
    precision = (gradients[:, 1] - gradients[:, 0]) / (2 * _DIFFERENCE_STEP)
    eigenvalues, vectors = np.linalg.eigh((precision + precision.mT) / 2)
    return vectors / np.clip(eigenvalues, _MIN_PRECISION, 1e6)[:, None] @ vectors.mT
