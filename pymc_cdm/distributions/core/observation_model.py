"""The observation model between a process and the data: lapses, a deadline and RT truncation.

A lapse has a uniform response and a log-logistic RT. A trial slower than `deadline` is recorded as
(inf, 0). Trimming excludes RTs outside `rt_low` and `rt_high`, but no timed-out trial.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant
from pytensor.tensor import TensorVariable

from pymc_cdm.distributions.core.process import (
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    Arrays,
    Process,
    Role,
    Tensors,
    select_trials,
)
from pymc_cdm.distributions.core.rt_probability import evaluate_rt_probability
from pymc_cdm.kernels.core.mixture import log_mix
from pymc_cdm.ops.kernel_op import apply_kernel

DOMAINS = {
    "lapse": PROBABILITY,
    "lapse_rt": POSITIVE,
    "deadline": POSITIVE,
    "rt_low": NON_NEGATIVE,
    "rt_high": POSITIVE,
}
ROLES = {"deadline": Role.LIMIT, "rt_low": Role.LIMIT, "rt_high": Role.LIMIT}
_LAPSE_SHAPE = 3.0
# Rejection sampling fails after _MAX_ATTEMPTS draws plus _MAX_MEAN_ATTEMPTS per trial.
_MAX_ATTEMPTS = 2**20
_MAX_MEAN_ATTEMPTS = 1000


def to_parameters(lapse: Any, lapse_rt: Any, rt_bounds: Any, deadline: Any) -> dict[str, Any]:
    """Convert the arguments that all distributions accept to parameters."""
    parameters = {"deadline": deadline}
    if not is_zero(lapse):
        parameters |= {"lapse": lapse, "lapse_rt": lapse_rt}
    if rt_bounds is not None:
        if not isinstance(rt_bounds, tuple | list) or len(rt_bounds) != 2:
            raise ValueError("rt_bounds must be a pair (low, high) in seconds; either may be None.")
        low, high = rt_bounds
        parameters["rt_low"] = 0.0 if low is None else low
        parameters["rt_high"] = math.inf if high is None else high
    return parameters


def get_role(process: Process, name: str) -> Role | None:
    """Return the role of the parameter `name` of the observation model or of `process`."""
    return ROLES.get(name) or process.get_role(name)


def is_zero(option: Any) -> bool:
    """Return whether `option` is None or a Python number equal to 0."""
    return option is None or (isinstance(option, int | float) and option == 0)


def generate_constraints(
    process: Process, parameters: Tensors | Arrays
) -> Iterator[tuple[Any, str]]:
    """Yield (is_valid, error message) for `process` and for the observation model."""
    yield from process.generate_constraints(parameters)
    for name, domain in DOMAINS.items():
        if name in parameters:
            yield domain.contains(parameters[name]), f"{name} must be {domain.description}"
    if "rt_low" in parameters:
        yield parameters["rt_low"] < parameters["rt_high"], "rt_bounds must have low below high"


def compute_log_likelihood(
    process: Process, value: TensorVariable, parameters: Tensors
) -> TensorVariable:
    """Return the log-density of recorded trials, or the log-probability of timed-out ones."""
    rt = value[..., 0]
    response = value[..., 1] if len(process.columns) == 2 else value[..., 1:]
    total = process.log_density(rt, response, parameters)
    if "lapse" in parameters:
        log_lapse = compute_log_lapse_density(process, rt, response, parameters)
        total = apply_kernel(log_mix, total, log_lapse, parameters["lapse"])
    if "rt_low" in parameters:
        is_in_bounds = (rt >= parameters["rt_low"]) & (rt <= parameters["rt_high"])
        total = pt.switch(is_in_bounds, total, -np.inf)
    if "deadline" in parameters:
        mask = value.data[..., 0] == np.inf if isinstance(value, Constant) else None
        log_timeout = evaluate_rt_probability(process, _compute_log_timeout, parameters, mask)
        log_response = pt.switch(rt <= parameters["deadline"], total, -np.inf)
        total = pt.switch(pt.eq(rt, np.inf), log_timeout, log_response)
    if "rt_low" in parameters:
        total = _normalize_for_trimming(process, total, parameters)
    return total


def log_survival(process: Process, rt: TensorVariable, parameters: Tensors) -> TensorVariable:
    """Return log P(recorded RT > rt), where a timed-out trial's RT is infinite."""
    if "rt_low" in parameters:
        return _normalize_for_trimming(
            process, _compute_log_retention(process, parameters, after=rt), parameters
        )
    if "deadline" in parameters:
        rt = pt.minimum(rt, parameters["deadline"])
    return _compute_log_untrimmed_survival(process, rt, parameters)


def compute_log_lapse_density(
    process: Process, rt: TensorVariable, response: TensorVariable, parameters: Tensors
) -> TensorVariable:
    """Return the joint log-density of a lapse's `rt` and `response`."""
    is_in_support = (rt > 0) & (rt < np.inf)
    log_rt = pt.log(pt.switch(is_in_support, rt, 1.0))
    log_odds = _LAPSE_SHAPE * (log_rt - pt.log(parameters["lapse_rt"]))
    density = math.log(_LAPSE_SHAPE) - log_rt + log_odds - 2 * pt.softplus(log_odds)
    return pt.switch(is_in_support, density, -np.inf) + process.compute_log_uniform(response)


def _compute_log_untrimmed_survival(
    process: Process, rt: TensorVariable, parameters: Tensors
) -> TensorVariable:
    """Return log P(RT > rt) with lapses, before trimming and the deadline."""
    total = process.log_survival(rt, parameters)
    if "lapse" not in parameters:
        return total
    is_in_support = (rt > 0) & (rt < np.inf)
    log_odds = _LAPSE_SHAPE * pt.log(pt.switch(is_in_support, rt, 1.0) / parameters["lapse_rt"])
    log_lapse = pt.switch(is_in_support, -pt.softplus(log_odds), pt.switch(rt > 0, -np.inf, 0.0))
    return apply_kernel(log_mix, total, log_lapse, parameters["lapse"])


def _compute_log_timeout(process: Process, parameters: Tensors) -> TensorVariable:
    return _compute_log_untrimmed_survival(process, parameters["deadline"], parameters)


def _compute_log_retention(
    process: Process, parameters: Tensors, after: Any = 0.0
) -> TensorVariable:
    """Return log P(a trial is retained by trimming and its recorded RT exceeds `after`)."""
    high = parameters["rt_high"]
    if "deadline" in parameters:
        high = pt.minimum(high, parameters["deadline"])
    low = pt.minimum(pt.maximum(parameters["rt_low"], after), high)
    log_low = _compute_log_untrimmed_survival(process, low, parameters)
    log_high = _compute_log_untrimmed_survival(process, high, parameters)
    has_mass = log_low > log_high
    log_ratio = pt.switch(has_mass, log_high - log_low, -1.0)
    log_retention = pt.switch(has_mass, log_low + pt.log1mexp(log_ratio), -np.inf)
    if "deadline" in parameters:
        log_retention = apply_kernel(
            log_mix, log_retention, _compute_log_timeout(process, parameters), 0.5
        ) + math.log(2)
    return log_retention


def _normalize_for_trimming(
    process: Process, total: TensorVariable, parameters: Tensors
) -> TensorVariable:
    """Condition the log-density or log-probability `total` on the trial's being retained."""
    function = (
        _compute_log_retention if _can_exceed_rt_high(parameters) else _compute_log_above_rt_low
    )
    log_retention = evaluate_rt_probability(process, function, parameters)
    return pt.switch(log_retention > -np.inf, total - log_retention, -np.inf)


def _can_exceed_rt_high(parameters: Tensors) -> bool:
    """Return False if constants show that no response before the deadline exceeds `rt_high`."""
    limits = parameters["rt_high"], parameters.get("deadline", pt.constant(np.inf))
    # A distribution pads its scalar parameters with leading axes.
    high, deadline = (
        x.owner.inputs[0] if x.owner and getattr(x.owner.op, "is_left_expand_dims", False) else x
        for x in limits
    )
    if isinstance(high, Constant) and isinstance(deadline, Constant):
        return bool(np.any(high.data < deadline.data))
    return True


def _compute_log_above_rt_low(process: Process, parameters: Tensors) -> TensorVariable:
    """Return the result of `_compute_log_retention` if `rt_high` excludes no trial."""
    low = parameters["rt_low"]
    if "deadline" in parameters:
        low = pt.minimum(low, parameters["deadline"])
    return _compute_log_untrimmed_survival(process, low, parameters)


def draw_trials(process: Process, rng: np.random.Generator, parameters: Arrays) -> np.ndarray:
    """Draw one recorded trial per row of `parameters`, by rejection if RTs are trimmed."""
    values = _draw_untrimmed(process, rng, parameters)
    if "rt_low" not in parameters:
        return values
    pending = np.flatnonzero(~_is_retained(values, parameters))
    remaining_attempts = _MAX_ATTEMPTS + _MAX_MEAN_ATTEMPTS * len(values)
    attempt_count = 1
    while pending.size:
        # The fewer trials are pending, the more attempts each has in one batch.
        attempt_count = max(1, min(2 * attempt_count, max(len(values), 2**16) // pending.size))
        remaining_attempts -= attempt_count * pending.size
        if remaining_attempts < 0:
            raise ValueError(
                "rt_bounds keep almost none of the RTs that these parameters produce. "
                "Are the bounds in seconds, and above ndt?"
            )
        repeated = select_trials(parameters, np.repeat(pending, attempt_count))
        candidates = _draw_untrimmed(process, rng, repeated)
        is_retained = _is_retained(candidates, repeated).reshape(pending.size, attempt_count)
        values[pending] = candidates[
            np.arange(pending.size) * attempt_count + is_retained.argmax(axis=1)
        ]
        pending = pending[~is_retained.any(axis=1)]
    return values


def _is_retained(values: np.ndarray, parameters: Arrays) -> np.ndarray:
    """Return a mask of the trials that are within the RT bounds or timed out."""
    rt = values[:, 0]
    return ((rt >= parameters["rt_low"]) & (rt <= parameters["rt_high"])) | np.isinf(rt)


def _draw_untrimmed(process: Process, rng: np.random.Generator, parameters: Arrays) -> np.ndarray:
    """Draw trials with lapses and the deadline, but without trimming."""
    values = process.draw(rng, parameters)
    if "lapse" in parameters:
        lapse_indices = np.flatnonzero(rng.random(len(values)) < parameters["lapse"])
        values[lapse_indices] = draw_lapses(process, rng, parameters["lapse_rt"][lapse_indices])
    if "deadline" in parameters:
        timed_out = values[:, 0] > parameters["deadline"]
        values[timed_out, 0] = np.inf
        values[timed_out, 1:] = 0.0
    return values


def draw_lapses(process: Process, rng: np.random.Generator, lapse_rt: np.ndarray) -> np.ndarray:
    """Draw one row of RT and response for each median in `lapse_rt`."""
    rt = lapse_rt * np.exp(rng.logistic(scale=1 / _LAPSE_SHAPE, size=len(lapse_rt)))
    return np.column_stack([rt, process.draw_uniform(rng, len(rt))])
