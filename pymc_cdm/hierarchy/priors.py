"""Default priors as PyMC variables, for `build_model` and for models built by hand."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import Interval, _default_transform, circular
from pymc.logprob.transforms import LogOddsTransform, LogTransform, Transform
from pymc.util import check_dist_not_registered
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RNGConsumerOp

from pymc_cdm.model_config.links import LINKS, find_link
from pymc_cdm.model_config.parameters import PARAMETERS, Parameter
from pymc_cdm.ops.compiling import build_interpreted_function
from pymc_cdm.utils.messages import format_unknown_name


def list_prior_keys(name: str) -> list[str]:
    """Return the keys of the priors on a parameter's group value, effects and subject SDs."""
    return [name, f"{name}_effects", f"{name}_subject_sd"]


def build_default_priors(name: str, parameter: Parameter, centre: float = 0.0) -> dict[str, Any]:
    """Return a parameter's priors on its group value, its effects and its subject SDs.

    The keys are those that `fit(priors=...)` takes. A prior on a circle is uniform over one period
    around `centre`.
    """
    match parameter.prior:
        case ("LogNormal", median, log_sd):
            value_prior = pm.LogNormal.dist(math.log(median), log_sd)
        case ("Circle", period):
            value_prior = pm.Uniform.dist(*(centre + np.array([-period, period]) / 2))
        case (family, *arguments):
            value_prior = getattr(pm, family).dist(*arguments)
    effects_prior = pm.Normal.dist(0.0, parameter.effects_sd)
    priors = value_prior, effects_prior, pm.HalfNormal.dist(parameter.subject_sd)
    return dict(zip(list_prior_keys(name), priors, strict=True))


def add_variable(
    name: str,
    prior: Any,
    dims: Sequence[str] = (),
    bounds: tuple[float, float] = (-math.inf, math.inf),
) -> TensorVariable:
    """Add independent copies of `prior`, truncated to `bounds`, to the open model.

    `dims` gives the variable's shape. Raise TypeError unless `prior` is a continuous `.dist()`, and
    ValueError if its shape or its support does not fit.
    """
    op = getattr(getattr(prior, "owner", None), "op", None)
    if not isinstance(op, RNGConsumerOp) or prior.dtype != "float64":
        raise TypeError(
            f"The prior for {name} must be a continuous PyMC distribution made with .dist(), such "
            f"as pm.Gamma.dist(2, 1), but it is {prior!r}."
        )
    check_dist_not_registered(prior)
    model = pm.modelcontext(None)
    size = tuple(len(model.coords[dim]) for dim in dims)
    if prior.ndim and prior.type.shape != size[-prior.ndim :]:
        labels = [label for dim in dims for label in model.coords[dim]]
        alternative = f", or one for each of {labels}" if labels else ""
        raise ValueError(f"The prior for {name} must be for one number{alternative}.")
    if not op.ndim_supp:
        prior = change_dist_size(prior, size)
    (prior_low, prior_high), options = compute_support(prior), {}
    low, high = np.maximum(prior_low, bounds[0]), np.minimum(prior_high, bounds[1])
    if np.any(low >= high):
        raise ValueError(f"The prior for {name} lies outside {bounds}, where its values must be.")
    if np.any(low > prior_low) or np.any(high < prior_high):
        limits = [None if np.isinf(end).all() else end for end in (low, high)]
        try:
            pm.logcdf(prior, 0.0)
            prior = pm.Truncated.dist(prior, *limits)
        except NotImplementedError:  # Samplers then obey the bounds, but prior draws do not.
            options["default_transform"] = Interval(*limits)
    return model.register_rv(prior, name, dims=tuple(dims) or None, **options)


def compute_support(prior: TensorVariable, transform: Transform | None = None) -> np.ndarray:
    """Return the lower and upper bound of `prior` under `transform`, by default its own."""
    transform = transform or _default_transform(prior.owner.op, prior)
    if transform is None or transform.name == "circular":
        return np.array([-math.inf, math.inf])
    if isinstance(transform, LogTransform | LogOddsTransform):  # These need no evaluation.
        return np.array([0, math.inf if isinstance(transform, LogTransform) else 1.0])
    extremes = (pt.full(prior.shape, x, "float64") for x in (-1000.0, 1000.0))
    bounds = [transform.backward(x, *prior.owner.inputs) for x in extremes]
    return np.sort(build_interpreted_function([], bounds)(), axis=0)


def move_inside_support(value: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return `value`, with each element that is not between `low` and `high` moved just inside."""
    margin = 0.05 * np.minimum(high - low, 1.0)
    clipped = np.clip(value, low + margin, high - margin)
    return np.where((low < value) & (value < high), value, clipped)


class _UpperBoundTransform(Transform):
    """Maps the real line to values below `limit`. An initial value above it moves 0.2 below it."""

    name = "below"
    ndim_supp = 0

    def __init__(self, limit: np.ndarray) -> None:
        self.limit = limit

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return pt.log(pt.switch(value < self.limit, self.limit - value, 0.2))

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return self.limit - pt.exp(value)

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return value


def hierarchical(
    name: str,
    dims: str | Sequence[str] = "subject",
    *,
    like: str | None = None,
    prior: Any = None,
    subject_sd: Any = None,
    link: str | None = None,
    below: ArrayLike | None = None,
    centred: bool = True,
) -> TensorVariable:
    """Add a parameter that varies between subjects to a model built by hand.

    The variables ``<name>_group``, ``<name>_subject_sd`` and ``<name>`` are added to the open
    ``pm.Model``, with the default priors of ``fit``. On the link scale, subjects are normal around
    the group's value. Directions are von Mises, so that chains can cross ±π.

    Parameters
    ----------
    name : str
        The name of the variable.
    dims : str or sequence of str, default "subject"
        The model's subject dimension, followed by any dimensions of conditions.
    like : str, optional
        The parameter whose link and priors to use. The default is ``name``.
    prior : distribution made with ``.dist()``, optional
        The prior on the group's value, in the natural unit.
    subject_sd : distribution made with ``.dist()``, optional
        The prior on the SD between subjects, on the link scale.
    link : str, optional
        "log", "logit", "logit2", "softplus" or "identity". The default is the parameter's.
    below : array_like, optional
        An upper bound for each subject, in the natural unit. In a model without lapses, pass
        ``trials.fastest_rt`` for ``ndt``, because the likelihood is zero above it.
    centred : bool, default True
        Whether to use the centred parameterisation, which suits hundreds of trials per subject.
        With a few dozen, pass False.

    Returns
    -------
    TensorVariable
        The subjects' values in the natural unit, with dimensions ``dims``.

    Raises
    ------
    ValueError
        If ``like`` or ``link`` is unknown, ``below`` is combined with ``centred=False``, or a prior
        has the wrong shape or lies outside the link's range.
    TypeError
        If a prior is not a continuous distribution made with ``.dist()``.

    Examples
    --------
    >>> with pm.Model(coords={"subject": trials.subjects}):
    ...     drift = cdm.hierarchical("drift")
    ...     ndt = cdm.hierarchical("ndt", below=trials.fastest_rt)
    """
    like = like or name
    if like not in PARAMETERS:
        raise ValueError(
            f"{format_unknown_name('parameter', like, PARAMETERS)} Name one with like=."
        )
    if below is not None and not centred:
        raise ValueError("below needs centred=True.")
    dims = (dims,) if isinstance(dims, str) else tuple(dims)
    link_function = find_link(link or PARAMETERS[like].link)
    default, _, default_sd = build_default_priors(like, PARAMETERS[like]).values()
    if is_free_angle := PARAMETERS[like].is_angle and prior is None:
        group = pm.Uniform(
            f"{name}_group", -np.pi, np.pi, dims=dims[1:], default_transform=circular
        )
    else:
        prior = default if prior is None else prior
        group = add_variable(f"{name}_group", prior, dims[1:], link_function.range)
    sd_prior = default_sd if subject_sd is None else subject_sd
    sd = add_variable(f"{name}_subject_sd", sd_prior, bounds=LINKS["log"].range)
    if is_free_angle and centred:
        return pm.VonMises(name, group, sd**-2, dims=dims)
    mean = link_function.forward(group)
    if centred:
        limit = None if below is None else np.reshape(below, (-1, *[1] * (len(dims) - 1)))
        transform = None if limit is None else _UpperBoundTransform(link_function.forward(limit))
        linear = pm.Normal(
            f"{name}_{link_function.name}", mean, sd, dims=dims, default_transform=transform
        )
    else:
        linear = mean + sd * pm.Normal(f"{name}_offset", dims=dims)
    return pm.Deterministic(name, link_function.inverse(linear), dims=dims)
