"""The windows of warm-up, after each of which the tuning is estimated again."""

import numpy as np

from pymc_cdm.inference.blocked.adaptation import adapt_geometry
from pymc_cdm.inference.blocked.ensemble import Ensemble
from pymc_cdm.inference.blocked.scheduling import adapt_schedule
from pymc_cdm.inference.blocked.segments import create_chain
from pymc_cdm.kernels.sampler.structures import Records

# The sweeps of each window for four chains. The first few only locate the posterior.
_WINDOWS, _EARLY_WINDOW_COUNT, _REFERENCE_CHAIN_COUNT = (8, 10, 14, 30, 70), 3, 4
_EXTRA_WINDOWS = (100, 150, 200)
_FINAL_WINDOW = 20  # It adapts only the step sizes.
_MAX_AUTOCORRELATION_TIME = 8  # In sweeps. Above this, the default warm-up has an extra window.
# The same for the mass of unvisited modes: before any extra window, and after one.
_MAX_MISSED_MASS = 0.01, 0.05
_DRAWS_PER_COORDINATE = 3  # The minimum for the regression of a site.
_EARLY_LEARNING_RATE, _LATE_LEARNING_RATE = 0.6, 0.25  # Of the log step size, per trajectory.


def warm_up(ensemble: Ensemble, sweep_count: int | None) -> None:
    """Tune `ensemble` in `sweep_count` sweeps, or by default in as many as it needs."""
    target, chain_count = ensemble.source.target, len(ensemble.starts)
    site_size = ensemble.starts[0][0].gradient.shape[1] - len(target.centered_indices)
    min_window = -(-_DRAWS_PER_COORDINATE * site_size // chain_count)
    scale = max(_REFERENCE_CHAIN_COUNT / chain_count, 1) ** 0.7
    windows = np.maximum(scale * np.array([*_WINDOWS, _FINAL_WINDOW]), min_window)
    total = sweep_count or int(windows.sum())
    *windows, final_window = np.diff(np.round(windows.cumsum() * total / windows.sum()), prepend=0)
    ensemble.pool.plan_iterations(total, "warm-up")
    is_settled, pending_count = True, 0
    for index, window in enumerate(windows):
        pending_count += int(window)
        if pending_count >= max(min_window - 1, 4):  # A shorter window joins the next.
            rate = _EARLY_LEARNING_RATE if index < _EARLY_WINDOW_COUNT else _LATE_LEARNING_RATE
            is_settled = _adapt_tuning(ensemble, ensemble.run_sweeps(pending_count, rate), index)
            pending_count = 0
    for window in () if sweep_count else _EXTRA_WINDOWS:
        if not is_settled:
            ensemble.pool.plan_iterations(int(scale * window + final_window), "warm-up")
            records = ensemble.run_sweeps(int(scale * window), _LATE_LEARNING_RATE)
            is_settled = _adapt_tuning(ensemble, records, len(_WINDOWS))
    ensemble.run_sweeps(pending_count + int(final_window), _LATE_LEARNING_RATE)


def resume_warm_up(ensemble: Ensemble, records: list[Records]) -> None:
    """Make `records`, the latest draws of `ensemble`, one more window of warm-up."""
    _adapt_tuning(ensemble, records, len(_WINDOWS))
    ensemble.pool.plan_iterations(2 * _FINAL_WINDOW, "warm-up")
    ensemble.run_sweeps(2 * _FINAL_WINDOW, _LATE_LEARNING_RATE)


def _adapt_tuning(ensemble: Ensemble, records: list[Records], window_index: int) -> bool:
    """Replace the tuning. Return whether `records` mixed well, and lack no sizeable mode."""
    target, (point, state) = ensemble.source.target, ensemble.starts[0]
    is_late, is_extra = window_index >= _EARLY_WINDOW_COUNT, window_index >= len(_WINDOWS)
    ensemble.tuning, draws = adapt_geometry(target, ensemble.tuning, point, state, records, is_late)
    if not is_late:
        return False
    rng = np.random.default_rng(state.streams[-1]) if window_index >= len(_WINDOWS) - 1 else None
    chain = create_chain(target, ensemble.tuning, point, state)
    ensemble.tuning, missed_mass = adapt_schedule(chain, draws, rng)
    autocorrelation_time = max(draws.group_times.max(), draws.effect_times.max(initial=1))
    return (
        autocorrelation_time < _MAX_AUTOCORRELATION_TIME
        and missed_mass < _MAX_MISSED_MASS[is_extra]
    )
