"""Run one chain for a number of sweeps under fixed tuning, on one thread or on a team."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from pymc_cdm.kernels.sampler.structures import (
    LEARNING_RATE,
    TARGET_ACCEPT,
    VECTOR_COUNT,
    Chain,
    Factors,
    Point,
    Records,
    State,
    Target,
    Tuning,
    Workspace,
)
from pymc_cdm.kernels.sampler.sweeps import run_sweeps
from pymc_cdm.kernels.sampler.team import assist_chain, create_signals, stop_team
from pymc_cdm.utils.execution import POLL_INTERVAL_SECONDS

_MAX_CHUNK_COUNT = 32
_MAX_GRADIENT_COUNT = 200  # More add little to the regression of sites.


class Segment(NamedTuple):
    """The settings of a run of sweeps. With a `learning_rate` of 0, step sizes are fixed."""

    sweep_count: int
    learning_rate: float
    target_accept: float


class SegmentResult(NamedTuple):
    """Where a chain ended, and its draws."""

    point: Point
    state: State
    records: Records

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            f"{part}_{name}": array
            for part, fields in self._asdict().items()
            for name, array in fields._asdict().items()
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "SegmentResult":
        return cls._make(
            kind._make(arrays[f"{part}_{name}"] for name in kind._fields)
            for part, kind in cls.__annotations__.items()
        )


def create_chain(target: Target, tuning: Tuning, point: Point, state: State) -> Chain:
    """Return a chain that starts from copies of `point` and `state`."""
    subject_count, effect_count, augmented_size = tuning.sites.coupling.shape
    chunk_count = min(subject_count, _MAX_CHUNK_COUNT)
    factors = Factors(
        np.zeros_like(tuning.sites.effect_precision),
        np.zeros_like(tuning.sites.effect_precision),
        np.zeros_like(tuning.sites.coupling),
        np.zeros((augmented_size, augmented_size)),
        np.zeros((augmented_size - 1, augmented_size - 1)),
    )
    workspace = Workspace(
        np.arange(chunk_count + 1) * subject_count // chunk_count,
        np.zeros((chunk_count, augmented_size, augmented_size)),
        np.zeros((chunk_count, len(point.group) + 2)),
        np.zeros((chunk_count + 1, VECTOR_COUNT, len(point.group) + effect_count)),
        position=np.zeros_like(point.effects),
        momentum=np.zeros_like(point.effects),
        force=np.zeros_like(point.effects),
        straightened_effects=np.zeros_like(point.effects),
        straightened=np.ones(augmented_size),
        settings=np.zeros(3),
    )
    point, proposal = (Point._make(x.copy() for x in point) for _ in range(2))
    state = State._make(x.copy() for x in state)
    return Chain(
        target, tuning, point, state, proposal, factors, workspace, create_signals(chunk_count)
    )


def run_segment(
    chain: Chain,
    segment: Segment,
    thread_count: int = 1,
    report_progress: Callable[[int], None] = lambda sweep_count: None,
) -> SegmentResult:
    """Advance `chain`. `report_progress` gets the number of finished sweeps, and may raise."""
    point, count = chain.point, segment.sweep_count
    stride = -(-count // max(_MAX_GRADIENT_COUNT, 3 * point.effects.shape[1]))
    chain.workspace.settings[[LEARNING_RATE, TARGET_ACCEPT]] = segment[1:]
    records = Records(
        np.empty((count, *point.group.shape)),
        np.empty((count, *point.effects.shape)),
        np.empty(count),
        np.empty((len(range(0, count, stride)), *point.gradient.shape)),
        np.empty((count, *chain.state.counts.shape), np.float32),
        stride,
    )
    start, batch_size = 0, 1
    with _start_assistants(chain, thread_count - 1):
        while start < count:
            stop, start_time = min(start + batch_size, count), time.perf_counter()
            run_sweeps(chain, records, start, stop)
            report_progress(stop)
            if time.perf_counter() - start_time < POLL_INTERVAL_SECONDS / 2:
                batch_size *= 2
            start = stop
    return SegmentResult(point, chain.state, records)


@contextmanager
def _start_assistants(chain: Chain, count: int) -> Iterator[None]:
    """Run up to `count` assistant threads during the block, and raise any error of theirs."""
    chunk_count = len(chain.workspace.vector_sums)
    if not (count := min(count, chunk_count - 1)):
        yield
        return
    with ThreadPoolExecutor(count) as pool:
        # Threads work in pairs, from opposite ends of the pair's range of chunks.
        futures = [
            pool.submit(
                assist_chain, chain, (k + k % 2) * chunk_count // (count + 1) - k % 2, (-1) ** k
            )
            for k in range(1, count + 1)
        ]
        for future in futures:
            future.add_done_callback(lambda _: stop_team(chain.signals))
        try:
            yield
        finally:
            stop_team(chain.signals)
            for future in futures:
                future.result()
