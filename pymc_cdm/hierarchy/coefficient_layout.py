"""The position of each coefficient in a model's flat coefficient vector."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from pymc_cdm.data.subjects import find_subject_indices
from pymc_cdm.data.trials import Trials
from pymc_cdm.formula.design_matrices import Design
from pymc_cdm.hierarchy.linear_predictor import LinearPredictor
from pymc_cdm.utils.messages import format_unknown_name

MAX_EFFECT_COUNT = 100  # Per subject. The cost of a gradient grows with its cube.


@dataclass(frozen=True)
class CoefficientLayout:
    """The group coefficients of every free parameter, then a flattened (subject, effect) matrix.

    All coefficients are on the link scale.

    Attributes
    ----------
    subjects
        The subject label of each row of the matrix.
    group_slices, effect_slices
        By parameter name: its part of the group coefficients, and its columns of the matrix.
    group_size, effect_count
        The number of group coefficients, and of effects per subject.
    sd_index
        For each effect, the index of its between-subject SD. The columns of a term share one.
    """

    subjects: list[Any]
    group_slices: Mapping[str, slice]
    effect_slices: Mapping[str, slice]
    group_size: int
    effect_count: int
    sd_index: np.ndarray = field(compare=False)

    @classmethod
    def from_designs(cls, designs: Mapping[str, Design], subjects: Sequence[Any]) -> Self:
        """Lay out `designs` in order. Raise ValueError above `MAX_EFFECT_COUNT` effects."""
        group_slices, effect_slices, group_size, effect_count = {}, {}, 0, 0
        for name, design in designs.items():
            group_slices[name] = slice(group_size, group_size + len(design.group))
            effect_slices[name] = slice(effect_count, effect_count + len(design.subject))
            group_size, effect_count = group_slices[name].stop, effect_slices[name].stop
        if effect_count > MAX_EFFECT_COUNT:
            raise ValueError(
                f"The formulas give each subject {effect_count} effects, and the limit is "
                f"{MAX_EFFECT_COUNT}. Add '+ (1 | subject)' to those with the most levels."
            )
        terms = [(name, term) for name, x in designs.items() for term in x.subject.column_terms]
        sd_index = np.array(list(map(list(dict.fromkeys(terms)).index, terms)), np.int64)
        return cls(list(subjects), group_slices, effect_slices, group_size, effect_count, sd_index)

    @property
    def size(self) -> int:
        """The length of the coefficient vector."""
        return self.group_size + self.effect_count * len(self.subjects)

    def append_subjects(self, labels: Sequence[Any]) -> Self:
        """Return a layout with further subjects, whose effects follow all others."""
        return replace(self, subjects=[*self.subjects, *labels])

    def index_subjects(self, trials: Trials) -> np.ndarray:
        """Return each trial's index in `subjects`. Raise ValueError for an unknown subject."""
        labels = trials.subjects
        indices = find_subject_indices(labels, self.subjects)
        if (indices < 0).any():
            raise ValueError(
                format_unknown_name("subject", labels[indices.argmin()], self.subjects)
            )
        return indices[trials.subject]

    def build_predictor(
        self, name: str, design: Design, covariates: pd.DataFrame, subject_index: np.ndarray | None
    ) -> LinearPredictor:
        """Return the linear predictor of the parameter `name` at each row of `covariates`.

        `subject_index` holds each row's subject. With None, the predictor has no subject effects.
        """
        weights = design.group.build_matrix(covariates)
        indices = np.broadcast_to(np.r_[self.group_slices[name]], weights.shape)
        if subject_index is None:
            return LinearPredictor(np.ascontiguousarray(indices), weights)
        offsets = self.group_size + self.effect_count * subject_index[:, None]
        return LinearPredictor(
            np.hstack([indices, offsets + np.r_[self.effect_slices[name]]]),
            np.hstack([weights, design.subject.build_matrix(covariates)]),
        )
