"""Dispersed initial points around the pilot estimate, and the tuning with which warm-up starts."""

from dataclasses import replace

import numpy as np

from pymc_cdm.hierarchy.initial_values import PilotEstimate
from pymc_cdm.inference.blocked.coordinates import invert_softplus
from pymc_cdm.inference.blocked.mixtures import Components, build_mixtures
from pymc_cdm.inference.blocked.sites import fit_sites
from pymc_cdm.kernels.sampler.batches import evaluate_points
from pymc_cdm.kernels.sampler.structures import (
    CONDITIONAL_UNIT,
    COUNTER_COUNT,
    JOINT_UNIT,
    GroupCoordinates,
    Mixtures,
    Point,
    Schedule,
    Sites,
    State,
    Target,
    Tuning,
)
from pymc_cdm.kernels.sampler.trajectories import GROUP_LENGTH, SUBJECT_LENGTH

_DISPERSION = 1.5  # Of initial points, in posterior SDs.
_SITE_DISPERSION = 0.3
_MAX_SD = 0.5  # Of a coefficient's initial values, on the link scale.
_LOG_SD_JITTER = 0.3
_ATTEMPT_COUNT = 200
JOINT_STEP_RATIO = 0.7


def evaluate_point(target: Target, group: np.ndarray, effects: np.ndarray) -> Point:
    """Return the point with these coefficients and SDs, and these effects."""
    coefficients = np.tile(group[: len(group) - len(target.centering_gram)], (len(effects), 1))
    points, subjects = np.hstack([coefficients, effects]), np.arange(len(effects))
    return Point(group, effects, *evaluate_points(target.likelihood, subjects, points))


def draw_initial_points(
    target: Target,
    pilot: PilotEstimate,
    start: np.ndarray,
    rng: np.random.Generator,
    count: int,
    dispersion: float = _DISPERSION,
) -> list[Point]:
    """Return points of positive density around the coefficients and SDs `start`.

    Raise ValueError if there is none.
    """
    size = len(pilot.group)
    pilot = replace(pilot, group=start[:size], sd=start[size:][target.sd_index])
    center = pilot.coefficients

    def draw_point(deviation: np.ndarray) -> Point:
        sd_deviation = _LOG_SD_JITTER * dispersion * rng.standard_normal(len(start) - size)
        for attempt in range(_ATTEMPT_COUNT):
            # First approach the center, and if that fails, try anywhere around it.
            scale = 0.5**attempt if attempt < 8 else 1.0
            if attempt >= 8:
                deviation = np.append(rng.uniform(-1, 1, size), np.zeros(len(center) - size))
            values = center + scale * deviation
            group = np.append(values[:size], start[size:] * np.exp(scale * sd_deviation))
            point = evaluate_point(target, group, values[size:].reshape(pilot.linear_term.shape))
            log_prior = evaluate_points(target.prior, np.zeros(1, np.int64), group[None])[0]
            if np.isfinite(log_prior + point.log_likelihood.sum()):
                return point
        raise ValueError(
            "No starting point makes every trial possible. Check that the priors allow ndt below "
            "the fastest RT if lapse=0, and that each link keeps its parameter within its range."
        )

    draws = pilot.draw_coefficients(rng, count, dispersion, _MAX_SD)
    return list(map(draw_point, draws - center))


def build_initial_tuning(
    target: Target, pilot: PilotEstimate, start: np.ndarray, rng: np.random.Generator
) -> Tuning:
    """Return tuning whose sites have the curvature near the estimate."""
    count = 2 * (len(pilot.group) - len(target.centered_indices) + len(pilot.sd)) + 8
    points = draw_initial_points(target, pilot, start, rng, count, _SITE_DISPERSION)
    group, effects, _, gradient = map(np.array, zip(*points, strict=True))
    return create_tuning(fit_sites(target, group, effects, gradient), start[len(pilot.group) :])


def create_tuning(sites: Sites, sds: np.ndarray) -> Tuning:
    """Return tuning with these sites and no jumps, for between-subject SDs of about `sds`."""
    subject_count, effect_count, _ = sites.coupling.shape
    zeros = np.zeros(len(sites.prior_shift))
    coordinates = GroupCoordinates(
        np.append(zeros, invert_softplus(sds, sds)),
        np.diag(np.append(zeros + 1, np.full(len(sds), 2 / np.sqrt(subject_count)))),
        sds.copy(),
    )
    rate = np.ones(subject_count + 2)
    rate[JOINT_UNIT if effect_count else CONDITIONAL_UNIT] = 0
    return Tuning(
        sites,
        sites,
        np.full(subject_count, JOINT_STEP_RATIO),
        coordinates,
        _create_unit_mixtures(subject_count, effect_count),
        _create_unit_mixtures(1, len(coordinates.center)),
        Schedule(rate, np.zeros_like(rate), np.ones(2)),
    )


def create_state(subject_count: int, rng: np.random.Generator) -> State:
    """Return the state of a new chain."""
    unit_count = subject_count + 2
    return State(
        rng.integers(2**64, size=(unit_count, 8), dtype=np.uint64),
        np.full(unit_count, 0.6),
        np.repeat([SUBJECT_LENGTH, GROUP_LENGTH], [subject_count, 2]),
        np.zeros((unit_count, COUNTER_COUNT)),
    )


def _create_unit_mixtures(count: int, size: int) -> Mixtures:
    covariance = np.tile(np.eye(size), (count, 1, 1, 1))
    return build_mixtures(Components(np.ones((count, 1)), np.zeros((count, 1, size)), covariance))
