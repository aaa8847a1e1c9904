"""The priors as penalties for `fit_map`: NumPy functions of the link scale, with derivatives.

A penalty is the prior's log-density on the scale on which its variable is unbounded, as it is for
NUTS: the log-density in the natural unit, plus the log of the distance to each finite bound. Its
maximum is therefore never on a bound.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_cdm.geometry.angles import wrap_angles
from pymc_cdm.hierarchy.prepared_model import PreparedModel
from pymc_cdm.hierarchy.priors import add_variable, compute_support, move_inside_support
from pymc_cdm.model_config.links import LINKS, Link
from pymc_cdm.ops.compiling import build_interpreted_function

_DIFFERENCE_STEP = 1e-4
_MIN_CURVATURE = 1e-6  # Keeps a Newton system regular where a prior is flat or convex.
_NON_SMOOTH_FAMILIES = ("laplace", "asymmetriclaplace", "triangular", "interpolated")

# The default families, which would take longer to compile than the whole estimate takes. Each has
# its support and its log-density up to a constant.
_DEFAULT_FAMILIES: dict[str, Callable[..., tuple[float, float, Callable]]] = {
    "LogNormal": lambda median, sd: (
        0,
        np.inf,
        lambda x: -((np.log(x / median) / sd) ** 2) / 2 - np.log(x),
    ),
    "Normal": lambda mean, sd: (-np.inf, np.inf, lambda x: -(((x - mean) / sd) ** 2) / 2),
    "HalfNormal": lambda sd: (0, np.inf, lambda x: -((x / sd) ** 2) / 2),
    "Beta": lambda a, b: (0, 1, lambda x: (a - 1) * np.log(x) + (b - 1) * np.log1p(-x)),
    "Uniform": lambda low, high: (low, high, np.zeros_like),
    "Circle": lambda period: (-np.inf, np.inf, np.zeros_like),
}


@dataclass(frozen=True)
class _Penalty:
    """The prior on `size` elements, which lie between `low` and `high` in the natural unit.

    `period` is 0 unless the element is an angle.
    """

    size: int
    link: Link
    low: Any
    high: Any
    log_density: Callable[[np.ndarray], np.ndarray]
    period: float = 0.0

    def __call__(self, linear: np.ndarray) -> np.ndarray:
        """Map `linear`, of shape (..., `size`), to each element's log-density."""
        natural = self.link.inverse(linear)
        total = self.log_density(natural)
        for distance, bound in ((natural - self.low, self.low), (self.high - natural, self.high)):
            total = total + np.log(np.where(np.isfinite(bound), distance, 1.0))
        return np.where(np.isnan(total), -np.inf, total)

    def move_inside(self, linear: np.ndarray) -> np.ndarray:
        """Return `linear` inside the support. An angle moves to its most probable equivalent."""
        if self.period:
            candidates = linear + self.period * np.array([[0], [-1], [1]])
            linear = candidates[self(candidates).argmax()]
        natural = move_inside_support(self.link.inverse(linear), self.low, self.high)
        return self.link.forward(natural)


class VectorPenalty:
    """Independent priors on consecutive parts of a vector. `low` and `high` bound its elements."""

    def __init__(self, parts: list[_Penalty]) -> None:
        stops = np.cumsum([part.size for part in parts])
        self._parts = [(x, slice(n - x.size, n)) for x, n in zip(parts, stops, strict=True)]
        self.low, self.high = np.empty((2, sum(part.size for part in parts)))
        with np.errstate(divide="ignore"):
            for part, indices in self._parts:
                self.low[indices], self.high[indices] = (
                    part.link.forward(np.float64(bound)) for bound in (part.low, part.high)
                )

    def __call__(self, vector: np.ndarray) -> np.ndarray:
        """Return the log-density of each element of `vector`, which may have leading axes."""
        return self._apply(_Penalty.__call__, vector)

    def move_inside(self, vector: np.ndarray) -> np.ndarray:
        """Return `vector`, with each element moved into the support of its prior."""
        return self._apply(_Penalty.move_inside, vector)

    def differentiate(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each element's log-density, its derivative, and a positive curvature."""
        margin = np.minimum(vector - self.low, self.high - vector)
        step = np.minimum(_DIFFERENCE_STEP, margin / 1000)
        below, value, above = self(vector + step * np.array([[-1], [0], [1]]))
        curvature = (2 * value - below - above) / step**2
        return value, (above - below) / (2 * step), np.maximum(curvature, _MIN_CURVATURE)

    def _apply(self, method: Callable, vector: np.ndarray) -> np.ndarray:
        result = np.empty(vector.shape)
        with np.errstate(all="ignore"):
            for part, indices in self._parts:
                result[..., indices] = method(part, vector[..., indices])
        return result


class Penalties(NamedTuple):
    """The priors on the group coefficients, and on the log of each term's between-subject SD.

    `sd_index` holds the index of each subject effect's SD.
    """

    group: VectorPenalty
    log_sd: VectorPenalty
    sd_index: np.ndarray


def build_penalties(prepared: PreparedModel, priors: Mapping[str, Any]) -> Penalties:
    """Return the penalties of the default priors, and of `priors` in place of those they name."""

    def build_penalty(
        key: str, default: tuple, link: Link, labels: Any, period: float = 0
    ) -> _Penalty:
        if key in priors:
            low, high, log_density = _compile_prior(key, priors[key], link, labels)
        else:
            low, high, log_density = _DEFAULT_FAMILIES[default[0]](*default[1:])
        low, high = np.maximum(low, link.low), np.minimum(high, link.high)
        return _Penalty(1 if labels is None else len(labels), link, low, high, log_density, period)

    group = []
    sds: list[_Penalty] = []
    for name, free in prepared.specification.free.items():
        basis, defaults = free.design.group, free.defaults
        if basis.has_constant:
            period = defaults.period * (defaults.is_angle and free.link.name == "identity")
            group.append(build_penalty(name, defaults.prior, free.link, None, period))
        if labels := basis.names[basis.has_constant :]:
            default = "Normal", 0, defaults.effects_sd
            group.append(build_penalty(f"{name}_effects", default, LINKS["identity"], labels))
        if terms := list(dict.fromkeys(free.design.subject.column_terms)):
            sd_default = "HalfNormal", defaults.subject_sd
            sds.append(build_penalty(f"{name}_subject_sd", sd_default, LINKS["log"], terms))
    return Penalties(VectorPenalty(group), VectorPenalty(sds), prepared.layout.sd_index)


def _compile_prior(key: str, prior: Any, link: Link, labels: Any) -> tuple[Any, Any, Callable]:
    """Return the support and the log-density of a user's prior on one number or on `labels`.

    Raise ValueError if `fit` would, or if the prior is not a smooth density of each element.
    """
    with pm.Model(coords={"label": labels or []}, model=None) as model:
        variable = add_variable(key, prior, ["label"] if labels else [], link.range)
    op = getattr(prior.owner.op, "base_rv_op", prior.owner.op)  # That of a truncated prior.
    if op.ndim_supp or op.name in _NON_SMOOTH_FAMILIES:
        raise ValueError(
            f"fit_map cannot use the prior for {key}, which is "
            f"{'multivariate' if op.ndim_supp else 'not differentiable'}. Pass a smooth prior on "
            "each number, such as pm.Normal.dist or pm.StudentT.dist, or use fit."
        )
    transform = model.rvs_to_transforms[variable]
    values = pt.dmatrix()
    function = build_interpreted_function([values], pm.logp(prior, values))
    is_circular = transform is not None and transform.name == "circular"
    low, high = compute_support(variable, transform)
    return low, high, partial(_call_on_rows, function, is_circular)


def _call_on_rows(function: Callable, is_circular: bool, values: np.ndarray) -> np.ndarray:
    rows = np.atleast_2d(wrap_angles(values) if is_circular else values)
    return function(rows).reshape(values.shape)
