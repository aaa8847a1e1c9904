"""Construction of the hierarchical `pm.Model`."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from itertools import compress
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_cdm.formula.conditions import OVERALL
from pymc_cdm.hierarchy.applicability import build_grid
from pymc_cdm.hierarchy.evaluation import apply_surrogate, compute_parameter_values
from pymc_cdm.hierarchy.initial_values import DeferredPilot, PilotEstimate
from pymc_cdm.hierarchy.likelihood_methods import OBSERVED_DIMS
from pymc_cdm.hierarchy.linear_predictor import LinearPredictor
from pymc_cdm.hierarchy.prepared_model import PreparedModel
from pymc_cdm.hierarchy.priors import (
    add_variable,
    build_default_priors,
    compute_support,
    list_prior_keys,
    move_inside_support,
)
from pymc_cdm.hierarchy.specification import FreeParameter, ModelSpecification
from pymc_cdm.hierarchy.subject_effects import SubjectEffects
from pymc_cdm.model_config.links import LINKS, Link
from pymc_cdm.utils.messages import format_unknown_name

OBSERVED = "y"


class HierarchicalModel(pm.Model):
    """The model that ``fit`` samples. Printing it shows the expanded formulas.

    Its initial values and the sampler's coordinates come from a pilot estimate. If that is
    deferred, its search runs once: when the log-density or an initial point is compiled, or when
    ``start`` or ``prepared`` is read.

    Attributes
    ----------
    coefficients : TensorVariable
        The flat vector of group coefficients and subject effects, on the link scale.
    natural_values : dict
        For each deterministic variable, a function from an array or tensor of coefficients to the
        variable's flattened values.
    angle_centres : dict
        For each angle with a user's prior, the centre of the period into which it is wrapped.
    """

    coefficients: TensorVariable
    natural_values: dict[str, Callable[[Any], Any]]
    angle_centres: dict[str, float]
    _prepared: PreparedModel  # Reading it runs no search.
    _pilot: PilotEstimate | DeferredPilot

    def __str__(self) -> str:
        return str(self._prepared)

    @property
    def specification(self) -> ModelSpecification:
        """The model's definition, parameters and likelihood method."""
        return self._prepared.specification

    @cached_property
    def prepared(self) -> PreparedModel:
        """The specification, the data and the pilot estimate of the model."""
        pilot = self._pilot.estimate if isinstance(self._pilot, DeferredPilot) else self._pilot
        return self._prepared.replace_artifacts(pilot=pilot)

    @cached_property
    def start(self) -> dict[str, np.ndarray]:
        """An initial value for each group-level variable, for ``pm.sample(initvals=...)``."""
        pilot, layout = self.prepared.artifacts.pilot, self.prepared.layout
        assert pilot is not None
        estimates = {}
        for name, free in self.specification.free.items():
            group, has_constant = (
                pilot.group[layout.group_slices[name]],
                free.design.group.has_constant,
            )
            if has_constant:
                estimates[f"{name}_typical"] = free.link.inverse(group[0])
            if len(group) > has_constant:
                estimates[f"{name}_effects"] = group[has_constant:]
            if free.design.subject:
                estimates[f"{name}_subject_sd"] = pilot.sd[layout.effect_slices[name]].mean()
        return {name: _to_initial_value(self, self[name], x) for name, x in estimates.items()}


def build_hierarchical_model(
    prepared: PreparedModel, priors: Mapping[str, Any], pilot: PilotEstimate | DeferredPilot
) -> HierarchicalModel:
    """Return the model, with `priors` in place of the defaults that they name.

    `pilot` gives the initial values and the transform of the subject effects. It becomes the
    `pilot` of the model's artifacts. It also centres the period of each angle's uniform prior.
    Prior draws depend on that centre, so a deferred pilot's is that of its initial estimate.
    """
    check_prior_keys(prepared, priors)
    specification, data, layout = prepared.specification, prepared.data, prepared.layout
    coords = {
        "subject": layout.subjects,
        "trial": np.arange(len(data)),
        "column": data.trials.columns,
    }
    group = (pilot.initial if isinstance(pilot, DeferredPilot) else pilot).group
    with HierarchicalModel(coords=coords, model=None) as model:
        model._prepared, model._pilot = prepared, pilot
        model.natural_values, model.angle_centres = {}, {}
        coefficients = pt.concatenate(
            [
                part
                for name, group_slice in layout.group_slices.items()
                for part in _add_group_coefficients(model, name, priors, group[group_slice.start])
            ]
        )
        if layout.effect_count:
            effects = _add_subject_effects(model, priors, coefficients)
            coefficients = pt.concatenate([coefficients, effects.ravel()])
        model.coefficients = coefficients
        for name in specification.free:
            _add_natural_values(model, name)
        _add_observations(model, compute_parameter_values(specification, data, coefficients))
    return model


def check_prior_keys(prepared: PreparedModel, priors: Mapping[str, Any]) -> None:
    """Raise ValueError if a key of `priors` names no variable of the model."""
    free_parameters = prepared.specification.free.items()
    keys = [key for name, free in free_parameters for key in _list_used_prior_keys(name, free)]
    for key in priors:
        if key not in keys:
            raise ValueError(f"{format_unknown_name('prior', key, keys)} The model is:\n{prepared}")


def _list_used_prior_keys(name: str, free: FreeParameter) -> list[str]:
    group, subject = free.design.group, free.design.subject
    sizes = [group.has_constant, len(group) - group.has_constant, len(subject)]
    return list(compress(list_prior_keys(name), sizes))


def _add_observations(model: HierarchicalModel, values: Mapping[str, TensorVariable]) -> None:
    """Add the observed variable, given each free parameter's `values` on the trials."""
    specification, data = model.specification, model._prepared.data
    observed = data.observed.copy()  # PyMC puts this array in the user's `observed_data`.
    if model._prepared.artifacts.surrogate is None:
        arguments = specification.build_arguments(values, data)
        distribution = specification.definition.distribution
        specification.likelihood.build_distribution(OBSERVED, distribution, arguments, observed)
    else:
        dist = specification.build_distribution(values, data)
        dist = apply_surrogate(model._prepared, dist, values)
        model.register_rv(dist, OBSERVED, observed=observed, dims=OBSERVED_DIMS)


def _add_group_coefficients(
    model: HierarchicalModel, name: str, priors: Mapping[str, Any], intercept: float
) -> list[TensorVariable]:
    """Add a parameter's group variables, and return its intercept and effects on the link scale.

    Either part is omitted if the design lacks it. `intercept` is an estimate, which centres the
    period of an angle.
    """
    free = model.specification.free[name]
    basis, parts = free.design.group, []
    step = free.defaults.prior[1] / 6 if free.defaults.prior[0] == "Circle" else 1
    centre = step * np.round(intercept / step)  # Rounded, so other data reuse compiled code.
    all_priors = build_default_priors(name, free.defaults, centre) | dict(priors)
    if basis.has_constant:
        low, high = free.link.range
        if name == "ndt" and len(basis) + len(free.design.subject) == 1:
            high = min(high, _compute_max_ndt(model._prepared))
        value = add_variable(f"{name}_typical", all_priors[name], bounds=(low, high))
        if name in priors and free.defaults.is_angle:
            # A circular prior wraps at +-pi, where the posterior may lie.
            model.angle_centres[name] = centre
            value = value - 2 * np.pi * pt.round((value - centre) / (2 * np.pi))
        parts.append(free.link.forward(value)[None])
    if effect_names := basis.names[basis.has_constant :]:
        key = f"{name}_effects"
        model.add_coord(f"{name}_effect", effect_names)
        parts.append(add_variable(key, all_priors[key], [f"{name}_effect"]))
    return parts


def _compute_max_ndt(prepared: PreparedModel) -> float:
    """Return the upper bound of `ndt` in seconds, which PyMC's default initial point must obey.

    It is the minimum RT if `lapse` is 0 and `ndt_range` is absent, and otherwise `inf`.
    """
    fixed, free = prepared.specification.fixed, prepared.specification.free
    is_unbounded = fixed.get("lapse") != 0 or "ndt_range" in fixed or "ndt_range" in free
    return np.inf if is_unbounded else prepared.data.trials.fastest_rt.min()


def _to_initial_value(model: pm.Model, variable: TensorVariable, value: Any) -> np.ndarray:
    """Return `value` in the shape of `variable`, and inside the support of its prior."""
    start = move_inside_support(
        value, *compute_support(variable, model.rvs_to_transforms[variable])
    )
    shape = [len(model.coords[dim]) for dim in model.named_vars_to_dims.get(variable.name, ())]
    return np.broadcast_to(start, shape).copy()


def _add_subject_effects(
    model: HierarchicalModel, priors: Mapping[str, Any], group: TensorVariable
) -> TensorVariable:
    """Add and return the (subject, effect) matrix. The columns of one term share an SD."""
    sds, effect_names = [], []
    for name, free in model.specification.free.items():
        if basis := free.design.subject:
            key, terms = f"{name}_subject_sd", list(dict.fromkeys(basis.column_terms))
            model.add_coord(f"{name}_term", terms)
            prior = priors.get(key, build_default_priors(name, free.defaults)[key])
            sds.append(add_variable(key, prior, [f"{name}_term"], LINKS["log"].range))
            effect_names += [f"{name}: {column}" for column in basis.names]
    model.add_coord("effect", effect_names)
    pilot = model._pilot
    linear_term, coupling, information = (
        pilot.build_tensor(field) if isinstance(pilot, DeferredPilot) else getattr(pilot, field)
        for field in ("linear_term", "coupling", "information")
    )
    return SubjectEffects(
        "subject_effects",
        pt.concatenate(sds)[model._prepared.layout.sd_index],
        linear_term - (coupling * group).sum(axis=-1),
        information,
        dims=("subject", "effect"),
    )


def _add_natural_values(model: HierarchicalModel, name: str) -> None:
    """Add a parameter's values for the group and each subject, in the conditions it affects."""
    free, dim = model.specification.free[name], f"{name}_condition"
    group_labels: list[str] = []
    for by in ("group", "subject") if free.design.subject else ("group",):
        grid = build_grid(model._prepared, name, by)
        all_labels = list(dict.fromkeys(grid.conditions.labels))
        # An array needs the same conditions for every subject.
        is_included = grid.is_applicable.reshape(-1, len(all_labels)).any(axis=0)
        if not (labels := list(compress(all_labels, is_included))):
            return
        rows = np.resize(is_included, len(grid.is_applicable))
        if grid.subject is None:
            variable, subject, dims, group_labels = name, None, [], labels
        else:
            variable, subject, dims = f"{name}_by_subject", grid.subject[rows], ["subject"]
            dim = dim if labels == group_labels else f"{name}_within"
        if labels != [OVERALL]:
            model.add_coord(dim, labels)
            dims.append(dim)
        predictor = model._prepared.build_predictor(name, grid.conditions.rows[rows], subject)
        shape = [len(model.coords[axis]) for axis in dims]
        model.natural_values[variable] = partial(_compute_natural_values, free.link, predictor)
        values = model.natural_values[variable](model.coefficients)
        pm.Deterministic(variable, values.reshape(shape), dims=dims)


def _compute_natural_values(link: Link, predictor: LinearPredictor, coefficients: Any) -> Any:
    with np.errstate(over="ignore"):
        return link.inverse(predictor(coefficients))
