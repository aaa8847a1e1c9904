"""The two-stage model of a cue, which drives the process before the stimulus does."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_cdm.distributions.core.base import DecisionDistribution, to_float_tensor
from pymc_cdm.distributions.core.process import (
    POSITIVE,
    Arrays,
    Domain,
    Process,
    Role,
    Tensors,
    select_trials,
)
from pymc_cdm.distributions.processes.disc import CircularProcess
from pymc_cdm.kernels.circular import survival
from pymc_cdm.kernels.circular.draws import draw_circular
from pymc_cdm.kernels.circular.start_draws import draw_from_start
from pymc_cdm.kernels.two_stage import density
from pymc_cdm.kernels.two_stage import early as two_stage_early
from pymc_cdm.kernels.two_stage import survival as two_stage_survival
from pymc_cdm.kernels.two_stage.transform import draw_starts
from pymc_cdm.ops.kernel_op import apply_kernel

_UNCUED = CircularProcess()


@dataclass(frozen=True)
class TwoStageProcess(Process):
    """The circular process, whose drift is the cue's until the stimulus appears."""

    name: ClassVar[str] = "CueTwoStage"
    domains: ClassVar[Mapping[str, Domain]] = {
        "threshold": POSITIVE,
        "ndt": POSITIVE,
        "cue_duration": POSITIVE,
        "early_spread": POSITIVE,
        "cued": Domain("0 or 1", lambda x: abs(x * (x - 1)) <= 0),
    }
    # `ndt` is not a delay, because it also scales the RTs of early trials.
    roles: ClassVar[Mapping[str, Role]] = {"direction": Role.ANGLE, "cue_direction": Role.ANGLE}

    def log_density(
        self, rt: TensorVariable, response: TensorVariable, parameters: Tensors
    ) -> TensorVariable:
        return _merge_cued_trials(
            lambda: _UNCUED.log_density(rt, response, _add_unit_sigma(parameters)),
            _compute_cued_log_density,
            {**parameters, "rt": rt, "response": response},
        )

    def log_survival(self, rt: TensorVariable, parameters: Tensors) -> TensorVariable:
        return _merge_cued_trials(
            lambda: _UNCUED.log_survival(rt, _add_unit_sigma(parameters)),
            _compute_cued_log_survival,
            {**parameters, "rt": rt},
        )

    def draw(self, rng: np.random.Generator, parameters: Arrays) -> np.ndarray:
        if "cued" not in parameters:
            return _draw_cued(rng, parameters)
        cued = parameters["cued"] == 1
        values = np.empty((len(cued), 2))
        values[cued] = _draw_cued(rng, select_trials(parameters, cued))
        values[~cued] = _UNCUED.draw(rng, _add_unit_sigma(select_trials(parameters, ~cued)))
        return values

    def compute_support_point(self, parameters: Tensors) -> tuple[TensorVariable, ...]:
        return _UNCUED.compute_support_point(_add_unit_sigma(parameters))


def _add_unit_sigma(parameters: Tensors | Arrays) -> dict[str, Any]:
    return {**parameters, "sigma": 1.0}


def _merge_cued_trials(
    uncued: Callable[[], TensorVariable],
    cued: Callable[[Tensors], TensorVariable],
    columns: Tensors,
) -> TensorVariable:
    """Return `uncued()`, replaced on cued trials by `cued`, which is evaluated only on those."""
    if "cued" not in columns:
        return cued(columns)
    uncued_values, *arrays = pt.broadcast_arrays(uncued(), *columns.values())
    full = dict(zip(columns, arrays, strict=True))
    [rows] = full["cued"].ravel().nonzero()
    cued_columns = {
        name: tensor.squeeze() if all(tensor.broadcastable) else full[name].ravel()[rows]
        for name, tensor in columns.items()
    }
    merged = (
        uncued_values.ravel()[rows]
        .set(cued(cued_columns))
        .reshape(uncued_values.shape, ndim=uncued_values.ndim)
    )
    return pt.specify_shape(merged, uncued_values.type.shape)


def _compute_first_stage(columns: Tensors | Arrays) -> tuple[Any, Any, Any]:
    """Return the cue's angle from `direction`, and the first stage's τ and κ."""
    return (
        columns["cue_direction"] - columns["direction"],
        columns["cue_duration"] / columns["threshold"] ** 2,
        columns["cue_drift"] * columns["threshold"],
    )


def _mix_stages(later: TensorVariable, early: TensorVariable, columns: Tensors) -> TensorVariable:
    """Mix the log-values `later` and `early` by the probability of surviving the first stage."""
    stage = (columns[name] for name in ("cue_duration", "cue_drift", "threshold"))
    unfinished = apply_kernel(survival.log_survival, *stage)
    return apply_kernel(two_stage_early.log_stage_mixture, later, early, unfinished)


def _compute_cued_log_density(columns: Tensors) -> TensorVariable:
    rt, response, ndt = columns["rt"], columns["response"], columns["ndt"]
    cue = _compute_first_stage(columns)
    second = (rt - ndt, response - columns["direction"], columns["drift"], columns["threshold"])
    first = (rt, response - columns["cue_direction"], cue[2], ndt, columns["early_spread"])
    later = apply_kernel(density.log_density, *second, *cue)
    return _mix_stages(later, apply_kernel(two_stage_early.log_density, *first), columns)


def _compute_cued_log_survival(columns: Tensors) -> TensorVariable:
    rt, ndt = columns["rt"], columns["ndt"]
    second = (rt - ndt, columns["drift"], columns["threshold"])
    later = apply_kernel(two_stage_survival.log_survival, *second, *_compute_first_stage(columns))
    early = apply_kernel(two_stage_early.log_survival, rt, ndt, columns["early_spread"])
    return _mix_stages(later, early, columns)


def _draw_cued(rng: np.random.Generator, columns: Arrays) -> np.ndarray:
    """Draw rows of RT and response for cued trials."""
    values = draw_circular(
        rng, columns["cue_drift"], columns["threshold"], columns["cue_direction"]
    )
    is_early = values[:, 0] <= columns["cue_duration"]
    early, later = select_trials(columns, is_early), select_trials(columns, ~is_early)
    values[is_early, 0] = two_stage_early.draw_rt(rng, early["ndt"], early["early_spread"])
    start = draw_starts(rng, *_compute_first_stage(later))
    motion = (later[name] for name in ("drift", "threshold", "direction"))
    values[~is_early] = draw_from_start(rng, *motion, *start)
    values[~is_early, 0] += later["ndt"]
    return values


class CueTwoStage(DecisionDistribution):
    r"""The circular diffusion model in which a cue drives the process before the stimulus does.

    For ``cue_duration`` seconds before the RT clock starts, the process drifts towards the cue. If
    it reaches the threshold in that time, the response is the exit point and the RT is close to
    ``ndt``. Otherwise the stimulus's drift applies from the process's current position. On a cued
    trial, with :math:`S` the probability that the first stage does not reach the threshold,

    .. math::

        p(\text{rt}, x) = (1 - S)\, p_\text{early}(\text{rt}, x) + S\, p_\text{later}(\text{rt}, x)

    The probability of early trials and their responses are exact. Sixteen weighted points
    approximate the distribution of the second stage's start, in both the density and the draws.
    The diffusion coefficient is 1, and every parameter broadcasts over trials.

    ========  ===========================================================================
    Value     ``(rt, response)`` on the last axis, in seconds and radians
    Support   ``rt > 0`` if cued or with lapses, and otherwise ``rt > ndt``; any angle
    ========  ===========================================================================

    Parameters
    ----------
    drift, threshold, ndt : tensor_like
        As in :class:`CircularDiffusion`, but ``ndt`` must be positive. Both stages have the same
        threshold.
    cue_direction : tensor_like
        Direction of the cue, in radians.
    cue_drift : tensor_like
        Length of the first stage's drift. If negative, it points away from the cue.
    direction : tensor_like, default 0
        Direction of the stimulus, in radians.
    cue_duration : tensor_like, default 1
        Duration of the first stage, in seconds (positive).
    early_spread : tensor_like, default 0.1
        SD of the log RT of early trials, which is logistic and centred on the log of ``ndt``.
    cued : tensor_like, optional
        1 on cued trials and 0 on the others, which follow :class:`CircularDiffusion` and may have
        NaN as ``cue_direction``. By default, every trial is cued.
    lapse, lapse_rt, rt_bounds, deadline : optional
        As in :class:`CircularDiffusion`.

    Raises
    ------
    ValueError
        If ``observed`` holds invalid trials.

    Examples
    --------
    >>> dist = cdm.CueTwoStage.dist(drift=2, threshold=1.5, ndt=0.3, cue_direction=1, cue_drift=0.5)
    >>> log_density = pm.logp(dist, [0.8, 0.1]).eval()
    """

    @classmethod
    def dist(
        cls,
        *,
        drift: Any,
        threshold: Any,
        ndt: Any,
        cue_direction: Any,
        cue_drift: Any,
        direction: Any = 0,
        cue_duration: Any = 1,
        early_spread: Any = 0.1,
        cued: Any = None,
        **kwargs: Any,
    ) -> TensorVariable:
        """Return an unregistered random variable. The class documents the parameters."""
        if cued is not None:  # An uncued trial's direction may be NaN.
            cue_direction = pt.switch(to_float_tensor(cued), to_float_tensor(cue_direction), 0.0)
        stimulus = {"drift": drift, "threshold": threshold, "ndt": ndt, "direction": direction}
        cue = {
            "cue_direction": cue_direction,
            "cue_drift": cue_drift,
            "cue_duration": cue_duration,
            "early_spread": early_spread,
            "cued": cued,
        }
        return cls.from_process(TwoStageProcess(), stimulus | cue, **kwargs)
