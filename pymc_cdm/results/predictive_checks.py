"""The posterior predictive check: one table, from which every statement about misfit follows.

In each group of trials it compares the rate of timeouts, and the fractions of responses below five
quantiles of the observed RTs and errors. A row is `missed` if the difference is both large and
statistically significant. Further rows hold estimated lapse rates.
"""

from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from pymc_cdm.data import coordinates
from pymc_cdm.data.trials import Trials
from pymc_cdm.hierarchy.applicability import build_grid
from pymc_cdm.hierarchy.prepared_model import PreparedModel
from pymc_cdm.kernels import counting
from pymc_cdm.results.predictions import Predictions

TIMEOUTS, LAPSES = "timeouts", "lapse rate"
MIN_DIFFERENCE = 0.08
MIN_SUBJECT_DIFFERENCE = 0.12
MIN_Z = 4.0
MAX_LAPSE_RATE = 0.15
_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
_FALSE_ALARM_RATE = 0.005  # Bonferroni's bound for the rows of one grouping.
# Timeout rates with a ratio above this need only a quarter of the minimum difference.
_MIN_RATE_RATIO = 1.5
_LAPSE_QUANTILE = 0.1  # A subject's lapse rate is high if this posterior quantile is.
_TARGET_BIN_COUNT = 16  # Resolves the four cycles of a bias to or from the cardinal directions.
_TIE_TOLERANCE = 1e-9  # Rounding error of the conversion to radians and back.
_COLUMNS = ["condition", "measure", "cut", "observed", "predicted", "z", "missed"]

type Groups = Mapping[str, np.ndarray]
type Measures = Mapping[str, tuple[np.ndarray, np.ndarray]]  # Observed and (draw, trial) values.


def check_predictions(predictions: Predictions) -> pd.DataFrame:
    """Compare the data with `predictions` overall and by condition, cue, target and subject.

    The column `by` names the grouping of each row.
    """
    trials, measures = predictions.trials, _compute_measure_pairs(predictions)
    signed = {name: measures[name] for name in _list_signed_errors(trials)}
    cue_groups = predictions.groups("cue") if trials.cued.any() else {}
    groupings = [
        ("condition", predictions.groups("condition"), measures, MIN_DIFFERENCE),
        ("cue", cue_groups, measures, MIN_DIFFERENCE),
        ("target", _group_by_target(trials), signed, MIN_DIFFERENCE),
        ("subject", predictions.groups("subject"), measures, MIN_SUBJECT_DIFFERENCE),
    ]
    tables = [_compare_groups(predictions.groups(None), measures, MIN_DIFFERENCE).assign(by="all")]
    tables += [
        _compare_groups(groups, compared, min_difference).assign(by=by)
        for by, groups, compared, min_difference in groupings
        if len(groups) > 1
    ]
    return pd.concat(tables, ignore_index=True)


def check_lapse_rates(
    prepared: PreparedModel, coefficients: np.ndarray, subject_labels: Iterable[str]
) -> pd.DataFrame:
    """Return a row for the group's lapse rate in each condition, and for each subject's.

    `observed` is the posterior mean over the rows of `coefficients`, and `cut` its limit.
    """
    free, grid = prepared.specification.free["lapse"], build_grid(prepared, "lapse")
    linear_map = prepared.build_predictor("lapse", grid.conditions.rows, None)
    rates = free.link.inverse(linear_map(coefficients)).mean(axis=0)
    by = "condition" if len(rates) > 1 else "all"
    rows = [
        (label, rate, rate > MAX_LAPSE_RATE, by)
        for label, rate in zip(grid.conditions.labels, rates, strict=True)
    ]
    if len(prepared.layout.subjects) > 1:
        subject = prepared.data.subject_index
        linear_map, row_index = prepared.data.predictors["lapse"].find_distinct_rows()
        row_rates = (free.link.inverse(linear_map(x)) for x in coefficients)
        totals = [np.bincount(subject, x[row_index]) for x in row_rates]
        draws = np.array(totals) / np.bincount(subject)
        is_high = np.quantile(draws, _LAPSE_QUANTILE, axis=0) > MAX_LAPSE_RATE
        if free.design.subject or np.ptp(draws, axis=1).max() > _TIE_TOLERANCE:
            rows += [
                (label, rate, missed, "subject")
                for label, rate, missed in zip(subject_labels, draws.mean(0), is_high, strict=True)
            ]
    table = pd.DataFrame(rows, columns=["condition", "observed", "missed", "by"])
    return table.assign(measure=LAPSES, cut=MAX_LAPSE_RATE)


def has_target_bias(table: pd.DataFrame) -> bool:
    """Return whether errors are shifted up in some missed bins of the target and down in others.

    A shift gives the z of the inner quantiles one sign, whereas a wrong variance gives both.
    """
    keys = ["measure", "condition"]
    rows = table[table["by"] == "target"]
    inner_rows = rows[rows.groupby(keys)["missed"].transform("any")].groupby(keys).nth(slice(1, -1))
    z = inner_rows.groupby(keys)["z"]
    is_up, is_down = (mask.groupby("measure").any() for mask in (z.max() < 0, z.min() > 0))
    return bool((is_up & is_down).any())


def _list_signed_errors(trials: Trials) -> list[str]:
    names = coordinates.get_axis_names(trials)
    return [f"{name} error" for name in names] if names[1:] else ["error"]


def _compute_measures(trials: Trials, observations: np.ndarray) -> dict[str, np.ndarray]:
    """Return each measure in the task's units. It is NaN on trials that do not have it."""
    error, measures = (
        coordinates.compute_errors(trials, observations),
        {"rt": coordinates.convert_rts(trials, observations)},
    )
    if trials.space.ndim > 1:
        offsets = np.moveaxis(coordinates.compute_offsets(trials, observations), -1, 0)
        measures["distance"] = error
        measures |= dict(zip(_list_signed_errors(trials), offsets, strict=True))
    else:
        measures |= {"absolute error": np.abs(error), "error": error}
        if not trials.space.periodic:  # A line's ends have point masses, whatever the target.
            measures["response"] = coordinates.convert_responses(trials, observations)[..., 0]
    if trials.layout.non_targets:  # Swaps look like guesses in every other measure.
        distances = np.abs(coordinates.compute_non_target_errors(trials, observations))
        measures["nearest non-target distance"] = np.fmin.reduce(distances, axis=-1)
    if trials.deadline is not None:
        measures[TIMEOUTS] = np.where(
            np.isfinite(trials.deadline), observations[..., 0] == np.inf, np.nan
        )
    return measures


def _compute_measure_pairs(predictions: Predictions) -> Measures:
    """Return the observed and the predicted values of each measure, by name."""
    trials = predictions.trials
    observed, predicted = (
        _compute_measures(trials, values) for values in (trials.observed, predictions.values)
    )
    # The kernel is compiled for one type of array.
    convert = partial(np.require, dtype=float, requirements=["C_CONTIGUOUS", "WRITEABLE"])
    return {name: (convert(observed[name]), convert(predicted[name])) for name in observed}


def _group_by_target(trials: Trials) -> Groups:
    """Return the trial indices in equal bins of the first target's position, along each axis."""
    groups: dict[str, np.ndarray] = {}
    names, targets = coordinates.get_axis_names(trials), coordinates.convert_targets(trials).T
    for name, positions, (low, high) in zip(
        names, targets, coordinates.get_scale_bounds(trials), strict=True
    ):
        edges = np.linspace(low, high, _TARGET_BIN_COUNT + 1)
        bins = np.searchsorted(edges[1:-1], positions + _TIE_TOLERANCE)
        prefix = f"target {name}" if names[1:] else "target"
        ends = edges.round(2 - int(np.floor(np.log10(edges[1] - low)))) + 0
        if np.ptp(bins):
            groups |= {
                f"{prefix} {ends[i]:.10g} to {ends[i + 1]:.10g}": np.flatnonzero(bins == i)
                for i in np.unique(bins)
            }
    return groups


def _compare_groups(groups: Groups, measures: Measures, min_difference: float) -> pd.DataFrame:
    """Return a row for each group, measure and cut. A miss must exceed `min_difference`."""
    rows = []
    for label, indices in groups.items():
        for name, (observed, predicted) in measures.items():
            data = observed[indices]
            if not len(data := data[~np.isnan(data)]):
                continue
            if name == TIMEOUTS:
                cuts, counts, draws = (
                    np.array([np.nan]),
                    data.sum(keepdims=True),
                    predicted[:, indices],
                )
                predicted_counts = np.nansum(draws, axis=-1)[None]
                predicted_trial_counts = np.count_nonzero(~np.isnan(draws), axis=-1)
            else:
                cuts = np.quantile(data, _QUANTILES, method="nearest")
                counts = _count_below(observed[None], indices, cuts)[0][:, 0]
                predicted_counts, predicted_trial_counts = _count_below(predicted, indices, cuts)
            rates = _compare_rates(
                counts / len(data), len(data), predicted_counts, predicted_trial_counts
            )
            rows += [(label, name, *values) for values in zip(cuts, *rates, strict=True)]
    table = pd.DataFrame(rows, columns=_COLUMNS[:-1])
    smaller, larger = np.sort(table[["observed", "predicted"]].to_numpy(float), axis=1).T
    is_rate_multiple = (table["measure"] == TIMEOUTS) & (larger > _MIN_RATE_RATIO * smaller)
    is_large = larger - smaller > np.where(is_rate_multiple, min_difference / 4, min_difference)
    min_z = max(MIN_Z, -special.ndtri(_FALSE_ALARM_RATE / (2 * max(len(table), 1))))
    return table.assign(missed=is_large & (table["z"].abs() > min_z))


def _count_below(
    values: np.ndarray, indices: np.ndarray, cuts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Count the trials `indices` in each draw. Ties count half, which suits rounded responses."""
    return counting.count_below(values, np.array(indices, np.int64), cuts, _TIE_TOLERANCE)


def _compare_rates(
    observed: np.ndarray,
    trial_count: int,
    predicted_counts: np.ndarray,
    predicted_trial_counts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the observed rates, the predicted rates and their quasi-binomial z statistics.

    z is the signed root of the deviance. Unlike a difference over an SD, it stays close to normal
    for rates near 0 or 1 and for a small `trial_count`. `predicted_counts` is (rate, draw), and
    `predicted_trial_counts` holds its denominator in each draw.
    """
    if not (predicted_total := predicted_trial_counts.sum()):
        return observed, np.full_like(observed, np.nan), np.full_like(observed, np.nan)
    predicted = predicted_counts.sum(axis=1) / predicted_total
    rate = predicted.clip(0.25 / predicted_total, 1 - 0.25 / predicted_total)
    # Posterior uncertainty adds to the binomial variance, as does the finite number of draws.
    residuals = predicted_counts - predicted[:, None] * predicted_trial_counts
    dispersion = np.maximum((residuals**2).sum(axis=1) / (predicted_total * rate * (1 - rate)), 1)
    dispersion *= 1 + trial_count / predicted_total
    divergence = special.kl_div(observed, rate) + special.kl_div(1 - observed, 1 - rate)
    z = np.sign(observed - predicted) * np.sqrt(2 * trial_count * divergence.clip(0) / dispersion)
    return observed, predicted, z
