"""The estimation of sites: quadratics whose gradients match the log-densities' at given points."""

from collections.abc import Callable

import numpy as np

from pymc_cdm.inference.blocked.shears import find_shear, straighten_draws
from pymc_cdm.kernels.sampler.batches import evaluate_points
from pymc_cdm.kernels.sampler.structures import Shears, Sites, Target

_TOLERATED_CURVATURE_RATIO = 1.2
_RIDGE = 1e-8  # As a fraction of each coordinate's variance.
_MIN_PRIOR_PRECISION = 0.01


def fit_sites(
    target: Target,
    group: np.ndarray,
    effects: np.ndarray,
    gradient: np.ndarray,
    previous: Sites | None = None,
    max_shear_count: int = 0,
) -> Sites:
    """Regress gradients on points. Each array has a first axis of draws, then those of `Point`.

    The curvature stays that of `previous` along any direction in which the points do not vary.
    Shears need draws from the posterior.
    """
    size = gradient.shape[-1] - effects.shape[-1]
    coefficients = group[:, :size]
    prior_gradient = evaluate_points(target.prior, np.zeros(len(group), np.int64), group)[1]
    prior = _fit_quadratics(
        coefficients.T[..., None], prior_gradient.T[:size, :, None], None, _MIN_PRIOR_PRECISION
    )
    shears = Shears(
        np.empty(0, np.int64),
        np.empty(0, np.int64),
        np.empty(0),
        np.empty((0, size)),
        np.empty((0, effects.shape[2])),
    )
    while True:
        precision, shift = _fit_likelihood(target, coefficients, effects, gradient, previous)
        sites = _assemble_sites(precision, shift, prior[0].ravel(), prior[1].ravel(), shears)
        if len(shears.center) == max_shear_count:
            return sites
        if (shear := find_shear(target, sites, coefficients, effects, group[:, size:])) is None:
            return sites
        shears = Shears._make(map(np.concatenate, zip(shears, shear, strict=True)))
        coefficients, effects, gradient = straighten_draws(shear, coefficients, effects, gradient)


def _fit_likelihood(
    target: Target,
    coefficients: np.ndarray,
    effects: np.ndarray,
    gradient: np.ndarray,
    previous: Sites | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each subject's precision and shift, in the coefficients followed by its effects."""
    (_, subject_count, effect_count), size = effects.shape, gradient.shape[-1]
    group_size = size - effect_count
    # A subject's likelihood depends only on the other coefficients and on its own total effects.
    indices = np.setdiff1d(np.arange(size), target.centered_indices)
    reduction = np.tile(np.eye(size)[indices], (subject_count, 1, 1))
    reduction[:, len(indices) - effect_count :, target.centered_indices] = target.centering
    points = coefficients @ reduction[..., :group_size].mT
    points[..., len(indices) - effect_count :] += effects.swapaxes(0, 1)
    fallback = None if previous is None else _split_precision(previous)[:, indices][..., indices]
    precision, shift = _fit_quadratics(points, gradient[..., indices].swapaxes(0, 1), fallback)
    return reduction.mT @ precision @ reduction, np.vecmat(shift, reduction)


def _split_precision(sites: Sites) -> np.ndarray:
    """Return each subject's precision, with an equal part of that of the group coefficients."""
    coupling = sites.coupling[..., :-1]
    group = sites.group_precision[:-1, :-1] - np.diag(sites.prior_precision)
    group = np.broadcast_to(group / len(coupling), (len(coupling), *group.shape))
    return np.block([[group, coupling.mT], [coupling, sites.effect_precision]])


def _assemble_sites(
    precision: np.ndarray,
    shift: np.ndarray,
    prior_precision: np.ndarray,
    prior_shift: np.ndarray,
    shears: Shears,
) -> Sites:
    group_size = len(prior_shift)
    group_precision = np.zeros((group_size + 1, group_size + 1))
    group_precision[:-1, :-1] = precision[:, :group_size, :group_size].sum(axis=0)
    group_precision[:-1, :-1] += np.diag(prior_precision)
    group_precision[-1, :-1] = -shift[:, :group_size].sum(axis=0) - prior_shift
    return Sites(
        precision[:, group_size:, group_size:].copy(),
        np.dstack([precision[:, group_size:, :group_size], -shift[:, group_size:]]),
        group_precision,
        prior_precision,
        prior_shift,
        shears,
    )


def _fit_quadratics(
    points: np.ndarray, gradients: np.ndarray, fallback: np.ndarray | None, min_precision: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return concave fits `shift - precision @ point` to (batch, draw, coordinate) gradients.

    `fallback` is given if the points are posterior draws. Each coordinate then has one
    pseudo-observation of that precision. Also, a regression spans all modes and so understates the
    curvature within each, which would make a move of the group push the subject out of its mode.
    The residuals' covariance measures that deficit, and the result is about the geometric mean.
    """
    center, identity = points.mean(axis=1), np.eye(points.shape[-1])
    offsets = points - center[:, None]
    scatter, products = offsets.mT @ offsets, -offsets.mT @ gradients
    if fallback is not None:
        weights = identity / (1 + np.abs(fallback))
        scatter, products = scatter + weights, products + weights @ fallback
    factor = np.linalg.cholesky(scatter + (_RIDGE * scatter + 1e-20) * identity)
    inverse = np.linalg.inv(factor)
    whitened = inverse @ products @ factor
    whitened = _map_eigenvalues((whitened + whitened.mT) / 2, lambda values: np.maximum(values, 0))
    if fallback is not None:
        residuals = gradients - gradients.mean(axis=1, keepdims=True)
        residuals = (residuals + offsets @ inverse.mT @ whitened @ inverse) @ factor
        whitened += points.shape[1] * _map_eigenvalues(
            residuals.mT @ residuals / points.shape[1] ** 2,
            lambda values: np.maximum(np.sqrt(1 + np.abs(values)) - _TOLERATED_CURVATURE_RATIO, 0),
        )
    precision = inverse.mT @ whitened @ inverse + min_precision * identity
    return precision, gradients.mean(axis=1) + np.matvec(precision, center)


def _map_eigenvalues(matrix: np.ndarray, function: Callable) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * function(values)[:, None] @ vectors.mT
