"""Simulation of an emulator's training data, at random points of its ranges."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pymc_cdm.approximate.emulator.features import build_feature_tables
from pymc_cdm.approximate.emulator.sources import Range, Source, SpatialSource, standardize_position
from pymc_cdm.kernels.emulator.density import MAX_RUN_LENGTH
from pymc_cdm.kernels.emulator.learning import compute_divergences
from pymc_cdm.kernels.emulator.network import LAYERS, MARGIN, compute_network_inputs
from pymc_cdm.kernels.emulator.sums import Basis

_RUNS_PER_POINT = 4
_BATCH_SIZE, _BATCHES_PER_CHUNK = (
    128,
    32,
)  # Rows per step, and steps prepared together.
# A hard point is drawn from this many candidates, with probability proportional to this power of
# the divergence between the two pilot networks.
_CANDIDATES_PER_POINT, _DIVERGENCE_EXPONENT = 16, 1.5

type Arrays = dict[str, np.ndarray]


def draw_parameter_points(
    source: Source,
    ranges: Mapping[str, Range],
    point_count: int,
    rng: np.random.Generator,
    max_position: float,
) -> tuple[Arrays, Arrays]:
    """Draw `point_count` parameter sets by rejection, and return them with their columns.

    Every column lies within `max_position` of the middle of its range, where 1 is the range's
    bound.
    """
    batch_size, parts, accepted_count = max(point_count, 100), [], 0
    for _ in range(1000):
        ranged_columns = {
            name: column_range.interpolate_value(
                rng.uniform(-max_position, max_position, batch_size)
            )
            for name, column_range in ranges.items()
        }
        parameters = source.draw_parameters(ranged_columns, rng)
        columns = {
            k: np.broadcast_to(x, batch_size)
            for k, x in source.compute_columns(parameters)[0].items()
        }
        is_inside = np.full(batch_size, True)
        for name, column_range in ranges.items():  # A derived ratio may be out of range.
            low, high = map(column_range.interpolate_value, (-max_position, max_position))
            is_inside &= (low - 1e-9 <= columns[name]) & (columns[name] <= high + 1e-9)
        parts.append(
            [{k: x[is_inside] for k, x in mappings.items()} for mappings in (parameters, columns)]
        )
        if (accepted_count := accepted_count + is_inside.sum()) >= point_count:
            parameters, columns = (
                {
                    k: np.concatenate([part[k] for part in mappings])[:point_count]
                    for k in mappings[0]
                }
                for mappings in zip(*parts, strict=True)
            )
            return parameters, columns
    raise ValueError(
        "ranges is inconsistent: almost no parameters lie within all of its bounds. Widen the "
        "range of a ratio or product, such as lengthscale/width."
    )


def simulate_standardized_trials(
    source: Source, row: Mapping, rng: Any, trial_count: int
) -> np.ndarray:
    """Return a (2, trial) array of responses and times. A line's endpoints are exactly +-pi."""
    time, response = source.simulate(row, rng, trial_count).T
    is_at_end = [response <= source.space.bounds[0][0], response >= source.space.bounds[0][1]]
    x = np.select(is_at_end, [-math.pi, math.pi], standardize_position(source.space, response))
    return np.stack([x, time])


@dataclass(frozen=True)
class TrainingDataGenerator:
    """Generates training rows. A row is a vector of `columns` and `MAX_RUN_LENGTH` trials."""

    source: Source
    columns: list[str]
    tables: Arrays

    @classmethod
    def from_ranges(cls, source: Source, ranges: Mapping[str, Range]) -> "TrainingDataGenerator":
        return cls(source, *build_feature_tables(source, ranges))

    @cached_property
    def basis(self) -> Basis:
        basis_tables = {name: self.tables[name] for name in ("atoms", "pairs", "breaks", "counts")}
        return Basis(**basis_tables, periodic=self.source.space.periodic)

    def simulate(
        self,
        ranges: Mapping[str, Range],
        row_count: int,
        pilot_networks: Sequence[Arrays],
        rng: Any,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `row_count` rows of columns, and their (row, 2, trial) responses and times.

        `_RUNS_PER_POINT` consecutive rows share a point. Given the weights of two `pilot_networks`,
        points are concentrated where their densities differ.
        """
        point_count = math.ceil(row_count / _RUNS_PER_POINT)
        candidate_count = point_count * _CANDIDATES_PER_POINT if pilot_networks else point_count
        parameters, named_columns = draw_parameter_points(
            self.source, ranges, candidate_count, rng, 1 + MARGIN
        )
        columns, selected_indices = self._stack_columns(named_columns), np.arange(point_count)
        if pilot_networks:
            networks = [
                tuple(pilot[name].astype(float) for name in LAYERS) for pilot in pilot_networks
            ]
            divergences = compute_divergences(
                self.basis, *self._compute_geometry_and_inputs(columns), *networks
            )
            selection_weights = np.fmax(divergences, 1e-12) ** _DIVERGENCE_EXPONENT
            selected_indices = rng.choice(
                candidate_count,
                point_count,
                replace=False,
                p=selection_weights / selection_weights.sum(),
            )
        # In float32, π rounds away from zero.
        outcomes = np.empty((row_count, 2, MAX_RUN_LENGTH), np.float32)
        for start, point in zip(
            range(0, row_count, _RUNS_PER_POINT), selected_indices, strict=True
        ):
            point_outcomes = outcomes[start : start + _RUNS_PER_POINT]
            row = {name: x[point] for name, x in parameters.items()}
            trials = simulate_standardized_trials(
                self.source, row, rng, MAX_RUN_LENGTH * len(point_outcomes)
            )
            point_outcomes[:] = trials.reshape(2, -1, MAX_RUN_LENGTH).swapaxes(0, 1)
        return columns[selected_indices].repeat(_RUNS_PER_POINT, axis=0)[:row_count], outcomes

    def generate_batches(
        self, columns: np.ndarray, outcomes: np.ndarray, symmetries: bool, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield shuffled batches of network inputs, kernel geometry and trials, indefinitely."""
        chunk_size = _BATCH_SIZE * _BATCHES_PER_CHUNK
        while True:
            order = np.resize(
                rng.permutation(len(outcomes)), (math.ceil(len(outcomes) / chunk_size), chunk_size)
            )
            for row_indices in order:
                chunk_columns, trials = columns[row_indices], outcomes[row_indices]
                if symmetries and isinstance(self.source, SpatialSource):
                    named_columns = dict(zip(self.columns, chunk_columns.T, strict=True))
                    transformed, sign, rotation = self.source.apply_random_symmetries(
                        named_columns, rng
                    )
                    chunk_columns = self._stack_columns(transformed)
                    trials[:, 0] = sign[:, None] * trials[:, 0] - rotation[:, None]
                geometry, inputs = self._compute_geometry_and_inputs(chunk_columns)
                parts = inputs[:-1].T.astype(np.float32), geometry, trials
                yield from zip(*(np.split(x, _BATCHES_PER_CHUNK) for x in parts), strict=True)

    def _stack_columns(self, named_columns: Arrays) -> np.ndarray:
        return np.column_stack([named_columns[name] for name in self.columns])

    def _compute_geometry_and_inputs(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `columns` with the constants appended, and the network inputs of each row."""
        geometry = np.hstack([columns, np.tile(self.tables["constants"], (len(columns), 1))])
        return geometry, compute_network_inputs(
            self.tables["ranges"], self.tables["turns"], geometry
        )[0]
