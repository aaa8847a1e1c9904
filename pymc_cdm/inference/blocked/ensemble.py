"""All chains of a run, which advance together in segments and share their tuning."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import partial
from threading import Event
from typing import Protocol

import numpy as np

from pymc_cdm.inference.blocked.segments import Segment, SegmentResult, create_chain, run_segment
from pymc_cdm.inference.chain_pool import Arrays, ChainPool
from pymc_cdm.kernels.sampler.batches import evaluate_points
from pymc_cdm.kernels.sampler.structures import Point, Records, State, Target, Tuning
from pymc_cdm.utils.execution import compute_digest


class TargetProvider(Protocol):
    """A picklable object that builds the target in whichever process reads it."""

    @property
    def target(self) -> Target: ...


class Ensemble:
    """The chains' current points and states, and the tuning for their next segment."""

    def __init__(
        self,
        source: TargetProvider,
        tuning: Tuning,
        starts: list[tuple[Point, State]],
        target_accept: float,
        pool: ChainPool,
    ) -> None:
        self.source, self.tuning, self.starts, self.pool = source, tuning, starts, pool
        self.target_accept, self.sweep_count = target_accept, 0

    def run_sweeps(self, count: int, learning_rate: float = 0.0) -> list[Records]:
        """Advance every chain. Afterwards all have the geometric mean of the adapted steps."""
        segment = Segment(count, learning_rate, self.target_accept)
        function = partial(
            _run_task, self.source, self.tuning, segment, self.pool.threads_per_chain
        )
        arrays = self.pool.run_chains(
            function, self.starts, partial(self._compute_key, segment), count
        )
        points, states, records = zip(*map(SegmentResult.from_arrays, arrays), strict=True)
        if learning_rate:
            step_size = np.exp(np.mean([np.log(state.step_size) for state in states], axis=0))
            length = np.exp(np.mean([np.log(state.length) for state in states], axis=0))
            states = tuple(state._replace(step_size=step_size, length=length) for state in states)
        self.starts = list(zip(points, states, strict=True))
        self.sweep_count += count
        return list(records)

    def _compute_key(self, segment: Segment, point: Point, state: State) -> str:
        """Identify a task. The densities at `point` stand for the priors and the likelihood."""
        prior = evaluate_points(self.source.target.prior, np.zeros(1, np.int64), point.group[None])
        tuning = self.tuning.sites.group_precision, *self.tuning.coordinates, *self.tuning.schedule
        return compute_digest(segment, *point, *state, *prior, *tuning)


def _run_task(
    source: TargetProvider,
    tuning: Tuning,
    segment: Segment,
    thread_count: int,
    point: Point,
    state: State,
    report_progress: Callable[[int], None] = lambda sweep_count: None,
    cancelled: Event | None = None,
) -> Arrays:
    def report_or_cancel(sweep_count: int) -> None:
        if cancelled and cancelled.is_set():
            raise CancelledError
        report_progress(sweep_count)

    chain = create_chain(source.target, tuning, point, state)
    return run_segment(chain, segment, thread_count, report_or_cancel).to_arrays()
