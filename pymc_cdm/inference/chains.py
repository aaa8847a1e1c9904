"""Run chains of nutpie's NUTS, each from a specified initial point."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from threading import Event
from typing import Any

import numpy as np
import nutpie
import xarray as xr
from nutpie.compiled_pyfunc import from_pyfunc

from pymc_cdm.inference.chain_pool import open_chain_pool
from pymc_cdm.inference.settings import Settings
from pymc_cdm.utils.execution import (
    POLL_INTERVAL_SECONDS,
    Checkpoint,
    compute_digest,
)

type Target = Callable[[np.ndarray], tuple[float, np.ndarray]]  # A log-density and its gradient.


class _GuardedTarget:
    """A log-density that stores its exception, since one that reaches nutpie causes a Rust panic.

    After an exception or a cancellation it returns -inf, which ends each trajectory in one step.
    """

    def __init__(self, target: Target, cancelled: Event) -> None:
        self._target, self._cancelled = target, cancelled
        self._error: BaseException | None = None

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        if self._error is None and not self._cancelled.is_set():
            try:
                return self._target(point)
            except BaseException as error:
                self._error = error
        return -np.inf, np.zeros(len(point))

    def raise_if_stopped(self) -> None:
        """Raise the stored exception, or CancelledError after a cancellation."""
        if self._error is not None:
            raise self._error
        if self._cancelled.is_set():
            raise CancelledError


def _wait_for_trace(sampler: Any, target: _GuardedTarget) -> Any:
    """Return the complete trace. A blocking `nutpie.sample` returns a partial one on Ctrl-C."""
    while True:
        trace = None
        try:
            with suppress(TimeoutError):
                trace = sampler.wait(timeout=POLL_INTERVAL_SECONDS)
        except RuntimeError:  # nutpie reports -inf at the initial point as an error of its own.
            target.raise_if_stopped()
            raise
        target.raise_if_stopped()
        if trace is not None:
            return trace


def _run_chain(
    target: Target,
    start: np.ndarray,
    seed: int,
    report_progress: Callable[[int], None] = lambda draw_count: None,
    cancelled: Event | None = None,
    **options: Any,
) -> dict[str, np.ndarray]:
    """Run one chain from `start`, and return its statistics and `point`, indexed by draw.

    Each chain is a separate nutpie run, because nutpie takes no initial point per chain.
    """

    guarded_target = _GuardedTarget(target, cancelled or Event())
    model = from_pyfunc(
        len(start),
        lambda: guarded_target,
        lambda *seeds_and_chain: lambda point: {"point": point.copy()},
        [np.dtype(float)],
        [start.shape],
        ["point"],
        make_initial_point_fn=lambda seed: start.copy(),
    )
    sampler = nutpie.sample(
        model,
        **options,
        chains=1,
        seed=seed,
        save_warmup=False,
        progress_bar=False,
        progress_callback=lambda chains: report_progress(chains[0].finished_draws),
        blocking=False,
    )
    try:
        trace = _wait_for_trace(sampler, guarded_target)
    except BaseException:
        with suppress(RuntimeError):  # The sampler's own error would mask the one being raised.
            sampler.cancel()
        raise
    report_progress(options["tune"] + options["draws"])
    stats = trace["sample_stats"].data_vars
    scalars = {name: x.data[0] for name, x in stats.items() if x.ndim == 2 and x.dtype != object}
    return scalars | {"point": trace["posterior"]["point"].data[0]}


def run_chains(
    target: Target,
    starts: Sequence[np.ndarray],
    rng: np.random.Generator,
    settings: Settings,
    checkpoint: Checkpoint | None,
    **options: Any,
) -> xr.Dataset:
    """Return the sampler's statistics and the variable `point`, by chain and draw.

    `options` are nutpie's, with at least `draws` and `tune`. Chains run on threads, unless
    `settings.executor` is set. An exception that `target` raises propagates unchanged.
    """
    tasks = list(zip(starts, rng.integers(2**32, size=len(starts)).tolist(), strict=True))

    def compute_key(start: np.ndarray, seed: int) -> str:
        # Rounded, since two compilations of one model can differ in their last bits.
        return compute_digest(np.hstack([start, *target(start)]).astype(np.float32), seed, options)

    iteration_count = options["tune"] + options["draws"]
    with open_chain_pool(settings, checkpoint) as pool:
        pool.plan_iterations(iteration_count, "NUTS")
        run_chain = partial(_run_chain, target, **options)
        chains = pool.run_chains(run_chain, tasks, compute_key, iteration_count)
    stacked = {name: np.stack([chain[name] for chain in chains]) for name in chains[0]}
    dims = ("chain", "draw", "coordinate")
    variables = {name: (dims[: values.ndim], values) for name, values in stacked.items()}
    return xr.Dataset(variables, {"chain": range(len(chains))})
