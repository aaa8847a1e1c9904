"""The map by `Shears` between coefficients and their *straightened* values.

`values` holds the group coefficients, and optionally one subject's effects after them.
"""

import numpy as np

from pymc_cdm.kernels.core.jit import jit_without_refcount
from pymc_cdm.kernels.sampler.linear_algebra import add_scaled, compute_dot
from pymc_cdm.kernels.sampler.structures import Shears


@jit_without_refcount
def straighten_values(shears: Shears, values: np.ndarray, gradient: np.ndarray) -> None:
    """Straighten `values`, and convert `gradient`, unless it is empty, to one by the result."""
    size = shears.group_curvature.shape[1]
    for k, axis in enumerate(shears.group_axis):
        offset, effect = _apply_shear(shears, k, -1.0, values)
        if len(gradient):
            gradient[axis] += 2 * offset * compute_dot(shears.group_curvature[k], gradient)
        if len(gradient) > size:
            slope = 2 * compute_dot(gradient[size:], shears.effect_curvature[k])
            gradient[axis] += slope * effect
            gradient[size + shears.effect_axis[k]] += slope * (offset + effect)


@jit_without_refcount
def restore_values(shears: Shears, values: np.ndarray) -> None:
    """Invert `straighten_values`."""
    for k in range(len(shears.center) - 1, -1, -1):
        _apply_shear(shears, k, 1.0, values)


@jit_without_refcount
def _apply_shear(shears: Shears, k: int, sign: float, values: np.ndarray) -> tuple[float, float]:
    """Add `sign` times shear k. Return the group's offset and the subject's effect on its axis."""
    size = shears.group_curvature.shape[1]
    offset = values[shears.group_axis[k]] - shears.center[k]
    effect = values[size + shears.effect_axis[k]] if len(values) > size else 0.0
    add_scaled(shears.group_curvature[k], sign * offset * offset, values[:size])
    add_scaled(shears.effect_curvature[k], sign * effect * (2 * offset + effect), values[size:])
    return offset, effect
