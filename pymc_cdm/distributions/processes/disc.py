"""The two-dimensional ball, with off-centre starts, swaps and anisotropic drift variability."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import and_
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_cdm.distributions.core.process import (
    NON_NEGATIVE,
    PROBABILITY,
    Arrays,
    Domain,
    Role,
    Tensors,
)
from pymc_cdm.distributions.core.variability import Quantity, integrate_log_tail
from pymc_cdm.distributions.processes.ball import BallProcess, Boundary, Geometry, get_safe_time
from pymc_cdm.distributions.processes.centred_spread import (
    START_TOLERANCE,
    compute_log_spread_density,
)
from pymc_cdm.distributions.processes.memory import MAX_ITEMS, draw_swaps, list_items, mix_swaps
from pymc_cdm.geometry.angles import wrap_angles
from pymc_cdm.geometry.spaces import Circle, Space
from pymc_cdm.kernels.circular import density, start_survival, start_variability, survival
from pymc_cdm.kernels.circular import start as circular_start
from pymc_cdm.kernels.circular.angular_mean import log_angular_mean
from pymc_cdm.kernels.circular.draws import draw_circular
from pymc_cdm.kernels.circular.girsanov import log_bessel, log_girsanov_factor, log_von_mises_factor
from pymc_cdm.kernels.circular.start_draws import draw_from_start
from pymc_cdm.kernels.core.cosine import cosine
from pymc_cdm.ops.kernel_op import apply_kernel
from pymc_cdm.ops.quadrature import compute_log_mean

_ITEM_ROLES = {f"item_{index}.direction": Role.ANGLE for index in range(MAX_ITEMS)}
_LOG_TAU = math.log(math.tau)


def _compute_cos_sin(angle: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
    return apply_kernel(cosine, angle), apply_kernel(cosine, angle - math.pi / 2)


@dataclass(frozen=True)
class Disc(Geometry):
    """The two-dimensional geometry, whose response is the exit point's angle."""

    dimensions: ClassVar[int] = 2

    @property
    def space(self) -> Space:
        return Circle()

    def compute_log_exit(self, time: TensorVariable, threshold: TensorVariable) -> TensorVariable:
        return apply_kernel(density.log_density, time, 0.0, 0.0, threshold) + _LOG_TAU

    def compute_log_partition(self, k: TensorVariable) -> TensorVariable:
        return apply_kernel(log_bessel, k)

    def compute_log_response(
        self, response: TensorVariable, k: TensorVariable, parameters: Tensors
    ) -> TensorVariable:
        return k * apply_kernel(cosine, response - parameters["direction"]) - _LOG_TAU

    def compute_drift_direction(self, parameters: Arrays) -> np.ndarray:
        return np.column_stack([np.cos(parameters["direction"]), np.sin(parameters["direction"])])

    def draw_time(
        self, rng: np.random.Generator, speed: np.ndarray, threshold: np.ndarray
    ) -> np.ndarray:
        return draw_circular(rng, speed, threshold, np.zeros_like(speed))[:, 0]

    def draw_response(
        self, rng: np.random.Generator, scaled_drift: np.ndarray, parameters: Arrays
    ) -> np.ndarray:
        x, y = scaled_drift.T
        return draw_circular(rng, np.hypot(x, y), np.ones_like(x), np.arctan2(y, x))[:, 1]


@dataclass(frozen=True)
class CircularProcess(BallProcess):
    """Brownian motion with drift in a disc.

    A swap goes to item i in proportion to `item_i.weight`. Its direction is `item_i.direction`, and
    its drift is the first of `item_i.drift`, `swap_drift` and `drift` that is a parameter.
    """

    name: ClassVar[str] = "CircularDiffusion"
    domains: ClassVar[Mapping[str, Domain]] = {
        **BallProcess.domains,
        "drift_sd_tangential": NON_NEGATIVE,
        "direction_kappa": NON_NEGATIVE,
        "start_radius": Domain("at least 0 and below 1", lambda x: (x >= 0) & (x < 1)),
        "start_spread": NON_NEGATIVE,
        "swap": PROBABILITY,
        "bias_kappa": NON_NEGATIVE,
    }
    roles: ClassVar[Mapping[str, Role]] = {
        **BallProcess.roles,
        "direction": Role.ANGLE,
        "start_direction": Role.ANGLE,
    }
    geometry: Geometry = field(default_factory=Disc)

    def get_role(self, name: str) -> Role | None:
        return _ITEM_ROLES.get(name) or super().get_role(name)

    def generate_constraints(self, parameters: Tensors | Arrays) -> Iterator[tuple[Any, str]]:
        yield from super().generate_constraints(parameters)
        if weights := list_items(parameters, "weight"):
            is_valid = reduce(and_, (weight >= 0 for weight in weights))
            yield is_valid, "non_target_weights must be zero or more"
        if "start_spread" in parameters:
            max_distance = parameters["start_spread"] + parameters.get("start_radius", 0.0)
            yield max_distance < 1, "start_radius + start_spread must be below 1"

    def average_over_variability(self, quantity: Quantity) -> Quantity:
        return partial(
            mix_swaps, super().average_over_variability(partial(_average_over_starts, quantity))
        )

    def average_over_items(self, quantity: Quantity, parameters: Tensors) -> TensorVariable:
        if parameters.keys() & {"item_0.drift", "start_radius"}:
            return mix_swaps(quantity, parameters)
        return quantity(parameters)

    def draw_component(self, rng: np.random.Generator, parameters: Arrays) -> dict[str, np.ndarray]:
        return super().draw_component(rng, draw_swaps(rng, parameters))

    def compute_component_log_density(
        self, response: TensorVariable, columns: Tensors
    ) -> TensorVariable:
        time, threshold = columns["time"], columns["threshold"]
        angle, start = response - columns["direction"], _get_start(columns)
        kernel = (circular_start if start else density).log_density
        if self._has_basic_kernel(columns) and "direction_kappa" not in columns:
            return apply_kernel(kernel, time, angle, columns["drift"], threshold, *start)
        if start:
            driftless = apply_kernel(kernel, time, angle, 0.0, threshold, *start)
        else:
            driftless = self.boundary.compute_log_exit(time, columns, self.geometry) - _LOG_TAU
        time = get_safe_time(columns)
        radius, (along, across) = (
            self.boundary.compute_radius(time, columns),
            _compute_cos_sin(angle),
        )
        if start:
            along, across = along - start[0], across - start[1]
        return driftless + _compute_log_drift_factor(time, radius * along, radius * across, columns)

    def compute_component_log_marginal(self, columns: Tensors) -> TensorVariable:
        if "start_x" not in columns:
            if "drift_sd_tangential" in columns:
                return self._compute_log_anisotropic_marginal(columns)
            return super().compute_component_log_marginal(columns)
        aligned_columns = {**columns, "direction": pt.constant(0.0, dtype="float64")}
        return (
            compute_log_mean(
                lambda u, node_columns: self.compute_component_log_density(
                    math.tau * u, node_columns
                ),
                aligned_columns,
                parts=2,
            )
            + _LOG_TAU
        )

    def compute_component_log_survival(self, columns: Tensors) -> TensorVariable:
        start = _get_start(columns)
        arguments = columns["time"], columns["drift"], columns["threshold"], *start
        if self._has_basic_kernel(columns) and not (start and "direction_kappa" in columns):
            return apply_kernel((start_survival if start else survival).log_survival, *arguments)
        if not start:
            return super().compute_component_log_survival(columns)
        if {"drift_sd_tangential", "direction_kappa"} <= columns.keys():
            return _average_over_rotations(self.compute_component_log_survival, columns, "start")
        sd = columns.get("drift_sd", 0.0)
        options = sd, columns.get("drift_sd_tangential", sd), columns.get("direction_kappa", np.inf)
        value = apply_kernel(start_variability.log_survival, *arguments, *options)
        is_inaccurate, time_scale = pt.isnan(value), self._compute_time_scale(columns)
        integral = integrate_log_tail(
            self.compute_component_log_marginal, columns, time_scale, mask=is_inaccurate
        )
        return pt.switch(is_inaccurate, integral, value)

    def draw_component_trials(self, rng: np.random.Generator, parameters: Arrays) -> np.ndarray:
        if self.boundary != Boundary():
            return super().draw_component_trials(rng, parameters)
        drift, direction = parameters["drift"], parameters["direction"]
        if parameters.keys() & {"drift_sd", "direction_kappa"}:
            x, y = self.draw_velocity(rng, parameters).T
            drift, direction = np.hypot(x, y), np.arctan2(y, x)
        motion = drift, parameters["threshold"], direction
        if not parameters.keys() & {"start_radius", "start_spread"}:
            return draw_circular(rng, *motion)
        start = self.draw_start(rng, parameters) * np.exp(-1j * direction)
        return draw_from_start(rng, *motion, start.real, start.imag)

    def draw_start(self, rng: np.random.Generator, parameters: Arrays) -> np.ndarray:
        """Draw each trial's start point, as a complex number in units of the threshold."""
        start = np.zeros(len(parameters["drift"]), complex)
        if "start_radius" in parameters:
            start += parameters["start_radius"] * np.exp(1j * parameters["start_direction"])
        if "start_spread" in parameters:
            area_fraction, angle_fraction = rng.random((2, len(start)))
            start += (
                parameters["start_spread"]
                * np.sqrt(area_fraction)
                * np.exp(1j * math.tau * angle_fraction)
            )
        return start

    def draw_velocity(self, rng: np.random.Generator, parameters: Arrays) -> np.ndarray:
        along, direction = parameters["drift"], parameters["direction"]
        if "direction_kappa" in parameters:
            kappa = parameters["direction_kappa"]
            direction = draw_circular(rng, kappa, np.ones_like(kappa), wrap_angles(direction))[:, 1]
        across = np.zeros_like(along)
        if (sd := parameters.get("drift_sd")) is not None:
            along = along + sd * rng.standard_normal(len(sd))
            across = parameters.get("drift_sd_tangential", sd) * rng.standard_normal(len(sd))
        x, y = np.cos(direction), np.sin(direction)
        return np.column_stack([along * x - across * y, along * y + across * x])

    def compute_support_point(self, parameters: Tensors) -> tuple[TensorVariable, ...]:
        direction = parameters["direction"] + np.pi * (parameters["drift"] < 0)
        return self.compute_support_rt(parameters), pt.arctan2(pt.sin(direction), pt.cos(direction))

    def _compute_log_anisotropic_marginal(self, columns: Tensors) -> TensorVariable:
        """Return the log-density of the decision time from the centre, for unequal drift SDs.

        The exponent of Girsanov's factor is quadratic in the cosine between response and drift.
        """
        time, drift = get_safe_time(columns), columns["drift"]
        sds = columns["drift_sd"], columns["drift_sd_tangential"]
        radius = self.boundary.compute_radius(time, columns)
        along, across = (radius / (1 + sd * sd * time) for sd in sds)
        quadratic = 0.5 * radius * (along * sds[0] * sds[0] - across * sds[1] * sds[1])
        return (
            self.boundary.compute_log_exit(columns["time"], columns, self.geometry)
            + apply_kernel(log_girsanov_factor, time, 0.0, radius, drift, *sds)
            + apply_kernel(log_angular_mean, along * drift, quadratic)
        )

    def _has_basic_kernel(self, columns: Tensors) -> bool:
        """Return whether the threshold is constant and there is no `drift_sd`."""
        return self.boundary == Boundary() and "drift_sd" not in columns


def _get_start(columns: Tensors) -> tuple[TensorVariable, ...]:
    """Return (start_x, start_y), or an empty tuple for a start at the centre."""
    return (columns["start_x"], columns["start_y"]) if "start_x" in columns else ()


def _average_over_starts(quantity: Quantity, columns: Tensors) -> TensorVariable:
    """Return `quantity` averaged over the start point.

    An off-centre start is passed as the columns `start_x` and `start_y`, along and across
    `direction`.
    """
    if "start_radius" in columns:
        radius, angle = columns["start_radius"], columns["start_direction"] - columns["direction"]
        columns = {**columns, "start_x": radius * pt.cos(angle), "start_y": radius * pt.sin(angle)}
    if "start_spread" not in columns:
        return quantity(columns)
    is_density = "response_0" in columns
    if is_density and not columns.keys() & {"start_radius", "drift_sd", "direction_kappa"}:
        return compute_log_spread_density(columns["response_0"] - columns["direction"], columns)

    def evaluate_at_angle(u: TensorVariable, node_columns: Tensors) -> TensorVariable:
        x, y = (node_columns["ring"] * part for part in _compute_cos_sin(math.tau * u))
        centre = _get_start(node_columns) or (0.0, 0.0)
        return quantity({**node_columns, "start_x": centre[0] + x, "start_y": centre[1] + y})

    def average_over_ring(u: TensorVariable, node_columns: Tensors) -> TensorVariable:
        ring = {**node_columns, "ring": u * node_columns["start_spread"]}
        return compute_log_mean(evaluate_at_angle, ring, 2, START_TOLERANCE) + pt.log(2 * u + 1e-30)

    return compute_log_mean(average_over_ring, columns, tolerance=START_TOLERANCE)


def _compute_log_drift_factor(
    time: TensorVariable, along: TensorVariable, across: TensorVariable, columns: Tensors
) -> TensorVariable:
    """Return the log Girsanov factor for a displacement `along` and `across` the mean drift."""
    drift, sd = columns["drift"], columns.get("drift_sd", 0.0)
    sd_across, kappa = columns.get("drift_sd_tangential"), columns.get("direction_kappa")
    if kappa is None:
        sd_across = sd if sd_across is None else sd_across
        return apply_kernel(log_girsanov_factor, time, along, across, drift, sd, sd_across)
    if sd_across is None:  # Only the term that is linear in the drift depends on its direction.
        effective_drift = drift / (1 + sd * sd * time)
        log_rotation_factor = apply_kernel(
            log_von_mises_factor, effective_drift * along, effective_drift * across, kappa
        )
        return (
            apply_kernel(log_girsanov_factor, time, along, across, drift, sd, sd)
            - effective_drift * along
            + log_rotation_factor
        )

    def evaluate_factor(rotated: Tensors) -> TensorVariable:
        displacement = rotated["displacement_x"], rotated["displacement_y"]
        return _compute_log_drift_factor(rotated["time"], *displacement, rotated)

    all_columns = {**columns, "time": time, "displacement_x": along, "displacement_y": across}
    return _average_over_rotations(evaluate_factor, all_columns, "displacement")


def _average_over_rotations(quantity: Quantity, columns: Tensors, name: str) -> TensorVariable:
    """Return `quantity`, for a fixed direction of the drift, averaged over `direction_kappa`.

    The direction acts only through the vector in the columns `<name>_x` and `<name>_y`.
    """

    def evaluate_at_rotation(u: TensorVariable, node_columns: Tensors) -> TensorVariable:
        cos, sin = _compute_cos_sin(math.tau * (u - 0.5))
        x, y = node_columns[f"{name}_x"], node_columns[f"{name}_y"]
        rotated = {**node_columns, f"{name}_x": x * cos + y * sin, f"{name}_y": y * cos - x * sin}
        kappa = rotated.pop("direction_kappa")
        return quantity(rotated) + kappa * cos

    log_normalizer = apply_kernel(log_bessel, columns["direction_kappa"])
    return compute_log_mean(evaluate_at_rotation, columns, parts=4) - log_normalizer
