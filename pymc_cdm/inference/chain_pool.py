"""Run one task per chain on threads or on the user's executor, with progress bars."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from threading import Event
from typing import Any

import loky
import numba
import numpy as np
from rich.progress import Progress, TaskID
from threadpoolctl import threadpool_limits

from pymc_cdm.inference.settings import Settings
from pymc_cdm.utils.execution import Checkpoint, create_progress_display, run_tasks

type Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class ChainPool:
    """The workers of a run. `open_chain_pool` creates it.

    `threads_per_chain` is the number of cores that each chain may use.
    """

    executor: Any
    checkpoint: Checkpoint | None
    threads_per_chain: int
    progress: Progress
    bars: Sequence[TaskID]
    cancelled: Event

    def plan_iterations(self, count: int, phase: str) -> None:
        """Show that each chain has `count` more iterations to run."""
        for index, bar in enumerate(self.bars):
            total = self.progress.tasks[bar].completed + count
            self.progress.update(bar, total=total, description=f"Chain {index}, {phase}")

    def run_chains(
        self,
        function: Callable[..., Arrays],
        tasks: Sequence[tuple],
        key: Callable[..., str],
        iteration_count: int,
    ) -> list[Arrays]:
        """Return `function(*task)` for each chain, or what the checkpoint has under `key(*task)`.

        On a thread, `function` also receives `report_progress`, which takes the number of finished
        iterations, and the event `cancelled`, after which it should raise.
        """
        starts = [self.progress.tasks[bar].completed for bar in self.bars]

        def report_progress(index: int, finished_count: int) -> None:
            self.progress.update(self.bars[index], completed=starts[index] + finished_count)

        def run_on_thread(index: int, task: tuple) -> Arrays:
            reporter = partial(report_progress, index)
            return function(*task, report_progress=reporter, cancelled=self.cancelled)

        results = run_tasks(
            run_on_thread
            if isinstance(self.executor, ThreadPoolExecutor)
            else partial(_run_in_process, function),
            enumerate(tasks),
            self.executor,
            progressbar=False,
            checkpoint=self.checkpoint,
            key=lambda index, task: key(*task),
        )
        chains = []
        with closing(results):
            for index, result in enumerate(results):
                chains.append(result)
                report_progress(index, iteration_count)
        return chains


def _run_in_process(function: Callable[..., Arrays], index: int, task: tuple) -> Arrays:
    return function(*task)


@contextmanager
def open_chain_pool(settings: Settings, checkpoint: Checkpoint | None) -> Iterator[ChainPool]:
    """Yield a pool that uses threads, unless `settings.executor` is set. Exit cancels its tasks."""
    # Assistant threads spin, so they must stay within a container's CPU quota, which loky reads.
    core_count = settings.cores or min(numba.config.NUMBA_NUM_THREADS, loky.cpu_count())
    progress, cancelled = create_progress_display(settings.progressbar), Event()
    bars = [progress.add_task(f"Chain {index}") for index in range(settings.chains)]
    with progress, threadpool_limits(1), ExitStack() as stack:
        executor = settings.executor or stack.enter_context(ThreadPoolExecutor(core_count))
        stack.callback(cancelled.set)
        thread_count = 1 if settings.executor else max(core_count // settings.chains, 1)
        yield ChainPool(executor, checkpoint, thread_count, progress, bars, cancelled)
