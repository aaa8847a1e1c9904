"""The search for a shear that straightens a curved ridge of the posterior.

A candidate adds the square of one coefficient, and of each subject's own value of it, to the
others. Its curvature is the least-squares one in the metric of the sites, and its *gain* is the
variance that it removes from the standardized variables.
"""

import numpy as np

from pymc_cdm.kernels.sampler.batches import straighten_rows
from pymc_cdm.kernels.sampler.structures import Shears, Sites, Target

# The gain must exceed this constant, plus this multiple of what independent draws give by chance.
_MIN_GAIN, _NOISE_FACTOR = 0.2, 6
_MIN_SD_RATIO = 0.3


def find_shear(
    target: Target, sites: Sites, coefficients: np.ndarray, effects: np.ndarray, sds: np.ndarray
) -> Shears | None:
    """Return the best further shear for these straightened draws, or None if it is negligible."""
    (draw_count, size), effect_count = coefficients.shape, effects.shape[-1]
    center = coefficients.mean(axis=0)
    offsets, effect_axes = coefficients - center, np.zeros(size, np.int64)
    curvatures, gains = np.zeros((size, effect_count)), np.zeros(size)
    # The pairs in which a coefficient's effect is the subject's deviation from it.
    paired_effects, columns = np.nonzero(np.isclose(target.centering, 1).all(axis=0))
    paired = target.centered_indices[columns]
    if paired.size:
        # As an SD approaches zero, its effects cannot follow any curve.
        may_vanish = (sds.min(axis=0) < _MIN_SD_RATIO * sds.mean(axis=0))[target.sd_index]
        may_vanish |= (
            np.median(np.linalg.diagonal(sites.effect_precision), axis=0)
            * sds.min(axis=0)[target.sd_index] ** 2
            < 1
        )
        prior_precision = sds[:, target.sd_index] ** -2.0
        precision = sites.effect_precision + np.diag(np.median(prior_precision, axis=0))
        by_subject = effects.swapaxes(0, 1)
        gradient = -by_subject @ precision - coefficients @ sites.coupling[..., :size].mT
        squares = _compute_squares(by_subject[..., paired_effects] + offsets[:, paired])
        curvatures[paired], gains[paired] = _fit_curvatures(
            np.tensordot(squares.var(axis=1).T, precision, 1),
            np.sum(squares.mT @ gradient, axis=0) / draw_count,
            np.eye(effect_count, dtype=bool)[paired_effects] | may_vanish,
        )
        gains /= np.sqrt(effects.shape[1])
        effect_axes[paired] = paired_effects

    def fit_group_curvatures(effects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        precision, squares = sites.group_precision[:size, :size], _compute_squares(offsets)
        gradient = -coefficients @ precision - np.tensordot(effects, sites.coupling[..., :size], 2)
        weighted = squares.var(axis=0)[:, None, None] * precision
        return _fit_curvatures(
            weighted, squares.T @ gradient / draw_count, np.eye(size, dtype=bool)
        )

    gains = np.maximum(gains, fit_group_curvatures(effects)[1])
    if not gains.max() > _MIN_GAIN + _NOISE_FACTOR * size / draw_count:
        return None
    axis = gains.argmax(keepdims=True)
    shear = Shears(axis, effect_axes[axis], center[axis], np.zeros((1, size)), curvatures[axis])
    effects = straighten_draws(shear, coefficients, effects)[1]
    return shear._replace(group_curvature=fit_group_curvatures(effects)[0][axis])


def straighten_draws(
    shears: Shears,
    coefficients: np.ndarray,
    effects: np.ndarray,
    gradient: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the straightened draws, and the subjects' gradients by them."""
    size = coefficients.shape[1]
    values = np.dstack([np.repeat(coefficients[:, None], effects.shape[1], axis=1), effects])
    gradient = np.zeros_like(values) if gradient is None else np.array(gradient, order="C")
    straighten_rows(shears, *(x.reshape(-1, x.shape[-1]) for x in (values, gradient)))
    return values[:, 0, :size], values[..., size:], gradient


def _compute_squares(draws: np.ndarray) -> np.ndarray:
    """Return the squares of (..., draw, column) `draws`, less their best straight lines."""
    offsets = draws - draws.mean(axis=-2, keepdims=True)
    variance = np.mean(squares := offsets**2, axis=-2, keepdims=True)
    slope = np.mean(offsets * squares, axis=-2, keepdims=True) / (variance + 1e-300)
    return squares - variance - slope * offsets


def _fit_curvatures(
    precision: np.ndarray, covariance: np.ndarray, is_fixed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Minimize `c @ precision @ c + 2 * c @ covariance` with `c[is_fixed] = 0`, by row.

    Return each c and minus each minimum.
    """
    identity = np.eye(covariance.shape[1])
    precision = np.where(
        is_fixed[:, None] | is_fixed[..., None], identity, precision + 1e-30 * identity
    )
    curvature = np.linalg.solve(precision, -(covariance * ~is_fixed)[..., None])[..., 0]
    return curvature, -np.vecdot(curvature, covariance)
