"""The posterior of a hierarchical model, in the form that the sampler's kernels take."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pymc_cdm.approximate.surrogate import group_trial_indices
from pymc_cdm.hierarchy.prepared_model import PreparedModel
from pymc_cdm.inference.blocked.likelihood import compile_subject_likelihood
from pymc_cdm.inference.blocked.priors import GroupPrior
from pymc_cdm.kernels.sampler.native import NativeDensity
from pymc_cdm.kernels.sampler.structures import Target

_RANK_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class TargetSource:
    """What a worker process needs to build `target`, whose addresses cannot be pickled."""

    prepared: PreparedModel
    prior: GroupPrior

    def __reduce__(self) -> tuple[Any, ...]:
        return TargetSource, (self.prepared, self.prior)

    @cached_property
    def target(self) -> Target:
        return build_target(
            compile_subject_likelihood(self.prepared),
            self.prior.link_density(),
            self.prepared.layout.sd_index,
            *_find_centering(self.prepared),
        )


def build_target(
    likelihood: NativeDensity,
    prior: NativeDensity,
    sd_index: np.ndarray,
    centered_indices: np.ndarray,
    centering: np.ndarray,
) -> Target:
    """Return the `Target` with these fields."""
    size = len(centered_indices)
    gram = np.zeros((sd_index.max(initial=-1) + 1, size, size))
    np.add.at(gram, sd_index, centering.transpose(1, 2, 0) @ centering.transpose(1, 0, 2))
    centering = np.ascontiguousarray(centering)
    return Target(likelihood, prior, sd_index, centered_indices, centering, gram)


def _find_centering(prepared: PreparedModel) -> tuple[np.ndarray, np.ndarray]:
    """Return `Target.centered_indices` and `Target.centering`.

    A coefficient is centered if, within every subject, its design column is a combination of the
    columns of the subject's effects. That includes the terms that vary only between subjects.
    """
    layout, data = prepared.layout, prepared.data
    centering = np.zeros((len(layout.subjects), layout.effect_count, layout.group_size))
    is_centered = np.ones(layout.group_size, bool)
    subject_rows = group_trial_indices(data.subject_index)
    for name, predictor in data.predictors.items():
        group_slice, effect_slice = layout.group_slices[name], layout.effect_slices[name]
        size = group_slice.stop - group_slice.start
        weights = predictor.weights
        grams = np.array([weights[rows].T @ weights[rows] for rows in subject_rows])
        cross = grams[:, size:, :size]
        solution = np.linalg.pinv(grams[:, size:, size:], _RANK_TOLERANCE, hermitian=True) @ cross
        residuals = weights[:, :size] - np.vecmat(weights[:, size:], solution[data.subject_index])
        centering[:, effect_slice, group_slice] = solution
        is_centered[group_slice] = np.abs(residuals).max(axis=0) < _RANK_TOLERANCE
    indices = np.flatnonzero(is_centered & (layout.effect_count > 0))
    return indices, centering[:, :, indices]
