"""Across-trial variability that requires numerical integration, for any process.

A `Quantity` is a log-density or log-survival, as a function of per-trial columns that include
`time`. It is averaged over a parameter only if the columns include that parameter's range.
"""

from collections.abc import Callable

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.tensor import TensorVariable

from pymc_cdm.distributions.core.process import Arrays, Tensors
from pymc_cdm.ops.quadrature import compute_log_mean

type Quantity = Callable[[Tensors], TensorVariable]

# The distance of a tail integral's middle node from its start, in units of `time_scale`. With a
# variable drift, 2 needs about a fifth fewer nodes than 1.
_MIDDLE_NODE_RATIO = 2.0
_MAX_TIME_RATIO = 1e6  # The length of a tail integral, in units of that distance.


def average_over_range(quantity: Quantity, name: str, width_name: str) -> Quantity:
    """Return `quantity` averaged over a uniform column `name` of full width `width_name`."""

    def evaluate_integrand(u: TensorVariable, columns: Tensors) -> TensorVariable:
        # A threshold of exactly zero, at the end of the widest range, has no density.
        shift = (u - 0.5) * (1 - 1e-12) * columns[width_name]
        return quantity({**columns, name: columns[name] + shift})

    return lambda columns: (
        compute_log_mean(evaluate_integrand, columns)
        if width_name in columns
        else quantity(columns)
    )


def draw_from_range(rng: np.random.Generator, parameters: Arrays, name: str) -> np.ndarray:
    """Draw `name` uniformly from `<name>_range`, if present. An absent `name` is centred on 0."""
    values = parameters.get(name, 0.0)
    if (range_width := parameters.get(f"{name}_range")) is None:
        return np.asarray(values)
    return values + range_width * (rng.random(len(range_width)) - 0.5)


def integrate_log_tail(
    log_density: Quantity,
    columns: Tensors,
    time_scale: TensorVariable,
    mask: TensorVariable | None = None,
) -> TensorVariable:
    """Return log P(decision time > time) by integrating `log_density` over the upper tail.

    `time_scale` is the decision time's order of magnitude, which sets the spacing of the nodes.
    Trials with a false `mask` are not integrated, and their result is unspecified.
    """

    def evaluate_integrand(u: TensorVariable, node_columns: Tensors) -> TensorVariable:
        stretch = 1 / (1 + 1 / _MAX_TIME_RATIO - u)
        node_time = node_columns["time"] + node_columns["time_scale"] * u * stretch
        jacobian = node_columns["time_scale"] * (1 + 1 / _MAX_TIME_RATIO) * stretch**2
        return log_density({**node_columns, "time": node_time}) + pt.log(jacobian)

    is_running = columns["time"] > 0
    tail_columns = {**columns, "time_scale": disconnected_grad(_MIDDLE_NODE_RATIO * time_scale)}
    mask = is_running if mask is None else is_running & mask
    tail = compute_log_mean(evaluate_integrand, tail_columns, parts=4, mask=mask)
    return pt.switch(is_running, pt.minimum(tail, 0.0), 0.0)
