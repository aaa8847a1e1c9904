"""Initial values that need no likelihood, and the point estimate that a search improves."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_cdm.approximate.surrogate import group_trial_indices
from pymc_cdm.data.trials import Trials
from pymc_cdm.hierarchy.model_data import ModelData
from pymc_cdm.hierarchy.specification import ModelSpecification
from pymc_cdm.ops.deferred_array import DeferredArray

# The keys (left) are part of the format of a saved fit, and never change.
_FIELD_BY_SAVED_KEY = {
    "pilot_group": "group",
    "pilot_sd": "sd",
    "pilot_pull": "linear_term",
    "pilot_coupling": "coupling",
    "pilot_information": "information",
    "pilot_precision": "precision",
}


@dataclass(frozen=True)
class PilotEstimate:
    """A point estimate, with a quadratic approximation of each subject's log-likelihood.

    For a subject's effects u and the group coefficients b, the approximation is
    `(linear_term - coupling @ b) @ u - u @ information @ u / 2`. All is on the link scale.

    Attributes
    ----------
    group : (group coefficient,)
        The estimate of b.
    sd : (effect,)
        The estimated between-subject SD of each effect.
    linear_term : (subject, effect)
    coupling : (subject, effect, group coefficient)
    information : (subject, effect, effect)
    precision : (group coefficient, group coefficient)
        The posterior precision of b, with the effects marginalised.
    """

    group: np.ndarray
    sd: np.ndarray
    linear_term: np.ndarray
    coupling: np.ndarray
    information: np.ndarray
    precision: np.ndarray

    @property
    def effects(self) -> np.ndarray:
        """The (subject, effect) posterior mode, given `group` and `sd`."""
        linear_term = self.linear_term - self.coupling @ self.group
        return np.linalg.solve(self._effect_precision, linear_term[..., None])[..., 0]

    @property
    def coefficients(self) -> np.ndarray:
        """The estimate as a flat vector, in the order of `CoefficientLayout`."""
        return np.concatenate([self.group, self.effects.ravel()])

    @property
    def _effect_precision(self) -> np.ndarray:
        return self.information + np.diag(self.sd**-2.0)

    def draw_coefficients(
        self, rng: np.random.Generator, count: int, inflation: float = 1, max_sd: float = np.inf
    ) -> np.ndarray:
        """Return `count` coefficient vectors from the normal approximation of the posterior.

        Its SDs are multiplied by `inflation`, and a precision of `max_sd**-2` is then added.
        """

        def draw_deviations(precision: np.ndarray) -> np.ndarray:
            bounded = precision / inflation**2 + np.eye(precision.shape[-1]) / max_sd**2
            factor = np.linalg.cholesky(np.linalg.inv(bounded))
            return np.matvec(factor, rng.standard_normal((count, *precision.shape[:-1])))

        group = draw_deviations(self.precision)
        regression = np.linalg.solve(self._effect_precision, self.coupling)
        effects = draw_deviations(self._effect_precision) - np.matvec(regression, group[:, None])
        return self.coefficients + np.hstack([group, effects.reshape(count, -1)])

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the fields by saved key."""
        return {key: getattr(self, name) for key, name in _FIELD_BY_SAVED_KEY.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self | None:
        """Invert `to_arrays`, or return None if `arrays` holds no estimate."""
        if "pilot_group" not in arrays:
            return None
        return cls(**{name: arrays[key] for key, name in _FIELD_BY_SAVED_KEY.items()})


@dataclass(frozen=True, eq=False)
class DeferredPilot:
    """A pilot estimate that `search` computes on first use. `initial` has the same shapes."""

    initial: PilotEstimate
    search: Callable[[], PilotEstimate]

    @cached_property
    def estimate(self) -> PilotEstimate:
        return self.search()

    def build_tensor(self, field: str) -> TensorVariable:
        """Return a field of `estimate` as a tensor, which runs the search when it is compiled."""
        shape = getattr(self.initial, field).shape
        return DeferredArray(partial(self._get_field, field), shape)()

    def _get_field(self, field: str) -> np.ndarray:
        return getattr(self.estimate, field)


class NormalPriors(NamedTuple):
    """Approximations of the default priors on the link scale, centred on the initial values.

    `group_mean` and `group_sd` have an element per group coefficient. For each effect, `sd_scale`
    is the scale of the prior on its SD.
    """

    group_mean: np.ndarray
    group_sd: np.ndarray
    sd_scale: np.ndarray


def build_normal_priors(specification: ModelSpecification, data: ModelData) -> NormalPriors:
    """Return the priors under which the pilot search maximises the posterior."""
    initial_values = compute_initial_values(specification, data)
    group_mean, group_sd, sd_scale = [], [], []
    for name, free in specification.free.items():
        basis, defaults, link = free.design.group, free.defaults, free.link
        if basis.has_constant:
            value = np.float64(initial_values.get(name, defaults.central_value))
            group_mean.append(link.forward(value) if link.low < value < link.high else 0)
            group_sd.append(1.0)
        group_mean += [0.0] * (len(basis) - basis.has_constant)
        group_sd += [defaults.effects_sd] * (len(basis) - basis.has_constant)
        sd_scale += [defaults.subject_sd] * len(free.design.subject)
    return NormalPriors(np.array(group_mean), np.array(group_sd, float), np.array(sd_scale, float))


def build_initial_estimate(specification: ModelSpecification, data: ModelData) -> PilotEstimate:
    """Return an estimate at the initial values, with no subject effects and no information."""
    priors = build_normal_priors(specification, data)
    shape = len(data.layout.subjects), data.layout.effect_count
    return PilotEstimate(
        group=priors.group_mean,
        sd=priors.sd_scale / 2,
        linear_term=np.zeros(shape),
        coupling=np.zeros((*shape, data.layout.group_size)),
        information=np.zeros((*shape, data.layout.effect_count)),
        precision=np.diag(priors.group_sd**-2.0),
    )


def compute_initial_values(specification: ModelSpecification, data: ModelData) -> dict[str, float]:
    """Return values in natural units that suit the RTs and responses, for some parameters."""
    has_response = ~data.trials.timed_out
    trials = data.trials.take_rows(has_response)
    return _compute_values_for_rts(specification, trials, data.observed[has_response, 0])


def compute_subject_initial_values(
    specification: ModelSpecification, data: ModelData
) -> dict[int, dict[str, float]]:
    """Return initial `ndt`, `ndt_range` and `threshold` by subject index.

    A subject whose trials all timed out is omitted.
    """
    has_response = ~data.trials.timed_out
    rt, subject_index = data.observed[has_response, 0], data.subject_index[has_response]
    # The three values depend only on the RTs, so any few trials serve for the others.
    trials = data.trials.take_rows(np.flatnonzero(has_response)[:10])
    values_by_subject = {
        subject: _compute_values_for_rts(specification, trials, rt[rows])
        for subject, rows in enumerate(group_trial_indices(subject_index))
        if rows.size
    }
    return {
        subject: {name: values[name] for name in ("ndt", "ndt_range", "threshold")}
        for subject, values in values_by_subject.items()
    }


def _compute_values_for_rts(
    specification: ModelSpecification, trials: Trials, rt: np.ndarray
) -> dict[str, float]:
    definition, fixed = specification.definition, specification.fixed
    fast_rt = max(np.quantile(rt, 0.03), np.median(rt) / 4)  # Anticipations may exceed 3%.
    ndt = 0.7 * (fast_rt if fixed.get("lapse") != 0 else rt.min())
    values = {"ndt": ndt} | definition.compute_initial_values(trials, np.median(rt) - ndt)
    return definition.make_feasible(values, fixed, rt.max())
