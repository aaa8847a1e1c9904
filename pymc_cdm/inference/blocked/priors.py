"""The priors of a model, as one native density of its group coefficients and SDs.

A default prior under its default link has a closed form on the link scale, and needs no
compilation. Any other is compiled from the model's own variable.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_cdm.hierarchy.builder import HierarchicalModel
from pymc_cdm.hierarchy.priors import compute_support
from pymc_cdm.kernels.sampler.native import NativeDensity, link_density
from pymc_cdm.kernels.sampler.priors import compute_log_prior
from pymc_cdm.model_config.links import LINKS, Link
from pymc_cdm.ops.native.density import compile_density


class _Terms(NamedTuple):
    """One element's row of the table of `compute_log_prior`."""

    low: float = -math.inf
    high: float = math.inf
    mean: float = 0.0
    precision: float = 0.0
    alpha: float = 0.0
    beta: float = 0.0


class _Variable(NamedTuple):
    """A variable of the model, the key of its prior, its link, and its default prior."""

    name: str
    key: str
    link: Link
    default: tuple


@dataclass(frozen=True, eq=False)
class GroupPrior:
    """A picklable log-prior, and a point `start` inside its support.

    `graph` holds a vector of all coefficients and SDs and the log-density that `table` lacks.
    """

    table: np.ndarray
    graph: tuple[TensorVariable, TensorVariable] | None
    start: np.ndarray

    def link_density(self) -> NativeDensity:
        """Return the density for this process."""
        if self.graph is None:
            return link_density(compute_log_prior, self.table, np.empty(0))
        other = compile_density(*self.graph)
        floats = np.append(self.table, other.floats)
        return link_density(compute_log_prior, floats, np.append(other.address, other.integers))


def build_group_prior(model: HierarchicalModel, priors: Mapping[str, Any]) -> GroupPrior:
    """Return the prior of `model`, which was built with the user's `priors`."""
    variables, starts, log_densities = list(_generate_variables(model)), [], []
    rows: list[_Terms] = []
    point = pt.dvector("point", shape=(sum(model.start[x.name].size for x in variables),))
    for variable in variables:
        start = variable.link.forward(model.start[variable.name])
        terms = None if variable.key in priors else _find_closed_form(model, variable)
        if terms is None:
            linear = point[len(rows) : len(rows) + start.size].reshape(start.shape)
            natural, terms = variable.link.inverse(linear), _Terms()
            if variable.link is not LINKS["identity"]:
                log_densities.append(pt.log(pt.grad(natural.sum(), linear)).sum())
            if getattr(model.rvs_to_transforms[model[variable.name]], "name", "") == "circular":
                terms = _Terms(start.min() - math.pi, start.min() + math.pi)
                natural = (natural + math.pi) % math.tau - math.pi
            log_densities.append(pm.logp(model[variable.name], natural).sum())
        if variable.name.endswith("_subject_sd"):
            terms = terms._replace(low=0.0)
        rows += [terms] * start.size
        starts.append(start.ravel())
    graph = (point, pt.add(*log_densities)) if log_densities else None
    return GroupPrior(np.array(rows), graph, np.concatenate(starts))


def _generate_variables(model: HierarchicalModel) -> Iterator[_Variable]:
    """Yield the variables in the order of the group coefficients, and then those of the SDs."""
    free_parameters, identity = model.specification.free.items(), LINKS["identity"]
    for name, free in free_parameters:
        basis = free.design.group
        if basis.has_constant:
            yield _Variable(f"{name}_typical", name, free.link, free.defaults.prior)
        if len(basis) > basis.has_constant:
            key = f"{name}_effects"
            yield _Variable(key, key, identity, ("Normal", 0, free.defaults.effects_sd))
    for name, free in free_parameters:
        if free.design.subject:
            key = f"{name}_subject_sd"
            yield _Variable(key, key, identity, ("Normal", 0, free.defaults.subject_sd))


def _find_closed_form(model: HierarchicalModel, variable: _Variable) -> _Terms | None:
    """Return the terms of the variable's default prior on its link scale, if there are any."""
    match variable.link.name, variable.default:
        case "identity", ("Normal", mean, sd):
            return _Terms(mean=mean, precision=sd**-2)
        case "log", ("LogNormal", median, sd):
            return _Terms(mean=math.log(median), precision=sd**-2)
        case "logit", ("Beta", alpha, beta):
            return _Terms(alpha=alpha, beta=beta)
        case "logit2", ("Uniform", 0, 2):
            return _Terms(alpha=1, beta=1)
        case "identity", ("Circle", _):
            return _Terms(*compute_support(model[variable.name]))
    return None
