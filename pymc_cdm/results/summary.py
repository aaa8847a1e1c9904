"""Tables of a posterior in natural units: values, slopes and contrasts.

No table has a row for a condition in which the parameter has no effect, or a value outside the
parameter's support.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, compress
from typing import Any

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from pymc_cdm.formula.conditions import OVERALL, build_conditions, format_labels, is_same_condition
from pymc_cdm.geometry.angles import compute_mean_direction, wrap_angles
from pymc_cdm.hierarchy.applicability import (
    ConditionGrid,
    build_grid,
    can_leave_support,
    describe_support_error,
)
from pymc_cdm.hierarchy.prepared_model import PreparedModel
from pymc_cdm.kernels.mixing import compute_mixing
from pymc_cdm.utils.messages import format_unknown_name, warn_at_caller

HDI_PROBABILITY = 0.95
SLOPE = "slope of "
_MAX_LEVELS_IN_PAIRS = 5
_DELTA_STEP = 1e-3  # The step of the delta method's central differences, in standard errors.


@dataclass(frozen=True)
class _Estimates:
    """The posterior of the parameter `name` in each condition, for the group or per subject."""

    prepared: PreparedModel
    coefficients: np.ndarray
    name: str
    by: str = "group"
    at: Mapping[str, Any] | None = None
    summarize_draws: Callable[[np.ndarray], pd.DataFrame] | None = None  # Or `compute_statistics`.

    @cached_property
    def grid(self) -> ConditionGrid:
        return build_grid(self.prepared, self.name, self.by, self.at)

    @cached_property
    def draws(self) -> np.ndarray:
        return self.compute_draws(self.grid.conditions.rows)

    @cached_property
    def is_at_requested_values(self) -> bool:
        return any(covariate in (self.at or ()) for covariate in self.grid.conditions.covariates)

    @cached_property
    def support_errors(self) -> dict[int, float]:
        """A mean or an HDI bound that is outside the support, by index of an applicable row."""
        if not (
            self.is_at_requested_values or can_leave_support(self.prepared.specification, self.name)
        ):
            return {}
        support = self.prepared.specification.free[self.name].defaults.support
        with np.errstate(all="ignore"):
            hdi = array_stats.hdi(self.draws, HDI_PROBABILITY, axis=(0, 1))
            values = np.column_stack([self.draws.mean(axis=(0, 1)), hdi])
        is_outside = ~np.isfinite(values) | (values != values.clip(*support))
        rows = np.flatnonzero(is_outside.any(axis=1) & self.grid.is_applicable)
        return {int(row): values[row, is_outside[row].argmax()] for row in rows}

    @cached_property
    def is_reported(self) -> np.ndarray:
        """Whether each row has an estimate. Raises if `at` requests one outside the support."""
        if self.support_errors and self.is_at_requested_values:
            raise ValueError(self.describe_support_errors())
        is_reported = self.grid.is_applicable.copy()
        is_reported[list(self.support_errors)] = False
        return is_reported

    def describe_support_errors(self) -> str:
        locations = self.format_rows(list(self.support_errors))
        value = next(iter(self.support_errors.values()))
        return describe_support_error(
            self.prepared.specification, self.name, f"in {locations}", value
        )

    def describe_inapplicable_rows(self) -> str:
        locations = self.format_rows(np.flatnonzero(~self.grid.is_applicable))
        return f"{self.name} has no effect in {locations}, where {self.grid.cause}."

    def format_rows(self, rows: Any) -> str:
        """Return the conditions of these row indices, with their subjects, as text."""
        all_labels = self.grid.conditions.labels
        labels = ["all trials" if all_labels[row] == OVERALL else all_labels[row] for row in rows]
        if self.grid.subject is not None:
            subjects = [self.prepared.layout.subjects[index] for index in self.grid.subject[rows]]
            labels = [f"{x} of subject {y}" for x, y in zip(labels, subjects, strict=True)]
        return format_labels(labels)

    def compute_draws(self, rows: pd.DataFrame) -> np.ndarray:
        """Return draws in the natural unit, as (chain, draw, row)."""
        linear_map = self.prepared.build_predictor(self.name, rows, self.grid.subject)
        with np.errstate(over="ignore"):  # `support_errors` reports an overflow.
            return self.prepared.specification.free[self.name].link.inverse(
                linear_map(self.coefficients)
            )

    def tabulate_values(self) -> pd.DataFrame:
        """Return statistics of the parameter in each reported row of the grid."""
        is_reported = self.is_reported
        labels = list(compress(self.grid.conditions.labels, is_reported))
        return self.tabulate_draws(self.draws[..., is_reported], labels, is_reported)

    def tabulate_slopes(self, covariate: str) -> pd.DataFrame:
        """Return the change in the natural unit per unit of `covariate`, by central difference."""
        step = 1e-4 * self.prepared.data.covariates[covariate].std()
        rows, factors = (
            self.grid.conditions.rows,
            self.prepared.specification.free[self.name].design.factors,
        )
        above, below = (rows.assign(**{covariate: rows[covariate] + h}) for h in (step, -step))
        # On the edge of a condition, as at 0 in `x + I(x == 0)`, there is a jump and no slope.
        is_smooth = is_same_condition(factors, rows, above) & is_same_condition(
            factors, rows, below
        )
        has_slope = is_smooth & self.is_reported
        draws = (self.compute_draws(above) - self.compute_draws(below))[..., has_slope] / (2 * step)
        prefix = SLOPE + covariate
        labels = [prefix if x == OVERALL else f"{prefix}, {x}" for x in self.grid.conditions.labels]
        return self.tabulate_draws(draws, list(compress(labels, has_slope)), has_slope, covariate)

    def tabulate_draws(
        self, draws: np.ndarray, labels: list[str], rows: Any, slope_covariate: str = ""
    ) -> pd.DataFrame:
        """Return statistics of `draws`, whose columns belong to these `rows` of the grid."""
        defaults = self.prepared.specification.free[self.name].defaults
        if defaults.is_angle and not slope_covariate:
            draws = wrap_angles(draws, compute_mean_direction(draws, axis=(0, 1)))
        index = {"parameter": [self.name] * len(labels), "condition": labels}
        if self.grid.subject is not None:
            index["subject"] = [self.prepared.layout.subjects[s] for s in self.grid.subject[rows]]
        table = (self.summarize_draws or compute_statistics)(draws)
        table = table.set_axis(pd.MultiIndex.from_frame(pd.DataFrame(index)))
        return table.assign(
            unit=f"{defaults.unit} per {slope_covariate}".strip()
            if slope_covariate
            else defaults.unit
        )


def compute_statistics(draws: np.ndarray) -> pd.DataFrame:
    """Return one row for each element of the last axis of (chain, draw, element)."""
    hdi = array_stats.hdi(draws, HDI_PROBABILITY, axis=(0, 1))
    r_hat, ess, _ = compute_mixing(draws)
    return pd.DataFrame(
        {
            "mean": draws.mean(axis=(0, 1)),
            "median": np.median(draws, axis=(0, 1)),
            "sd": draws.std(axis=(0, 1), ddof=1),
            "hdi_low": hdi[:, 0],
            "hdi_high": hdi[:, 1],
            "ess_bulk": ess,
            "r_hat": r_hat,
        }
    )


def _check_covariates(prepared: PreparedModel, at: Mapping[str, Any] | None) -> None:
    """Raise ValueError if a key of `at` is not a continuous covariate of any formula."""
    designs = [free.design for free in prepared.specification.free.values()]
    for name in at or {}:
        covariate_names = {
            c for d in designs for c in build_conditions(d, prepared.data.covariates).covariates
        }
        if name not in covariate_names:
            raise ValueError(
                format_unknown_name(
                    "continuous covariate", name, sorted(covariate_names) or ["none"]
                )
            )


def _concatenate_tables(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate `tables`. Empty ones are skipped, as they would change the index's dtypes."""
    return pd.concat([table for table in tables if len(table)] or tables[:1] or [pd.DataFrame()])


def summarize_parameters(
    prepared: PreparedModel,
    coefficients: np.ndarray,
    by: str,
    at: Mapping[str, Any] | None,
    summarize_draws: Callable[[np.ndarray], pd.DataFrame] = compute_statistics,
) -> pd.DataFrame:
    """Return each free parameter per condition, and its slope in each covariate not in `at`."""
    _check_covariates(prepared, at)
    tables = []
    for name in prepared.specification.free:
        estimates = _Estimates(prepared, coefficients, name, by, at, summarize_draws)
        tables.append(estimates.tabulate_values())
        covariates = [x for x in estimates.grid.slope_covariates if x not in (at or {})]
        tables += map(estimates.tabulate_slopes, covariates)
        if estimates.support_errors:
            warn_at_caller(
                f"The summary omits impossible values. {estimates.describe_support_errors()}"
            )
    return _concatenate_tables(tables)


def summarize_point_estimate(
    prepared: PreparedModel, coefficients: np.ndarray, deviations: np.ndarray
) -> pd.DataFrame:
    """Return the subjects' rows of `summarize_parameters`, with delta-method standard errors.

    The arguments are those of a `MapEstimate`. The rows are evaluated at `coefficients` and a short
    step to each side along each of `deviations`, which take the place of chains and draws.
    """

    def apply_delta_method(values: np.ndarray) -> pd.DataFrame:
        below, centre, above = values
        error = np.linalg.norm(above - below, axis=0) / (2 * _DELTA_STEP)
        return pd.DataFrame({"estimate": centre[0], "standard_error": error})

    points = coefficients + np.multiply.outer([-_DELTA_STEP, 0, _DELTA_STEP], deviations)
    return summarize_parameters(prepared, points, "subject", None, apply_delta_method)


def describe_omissions(
    prepared: PreparedModel, coefficients: np.ndarray, by: str = "group"
) -> list[str]:
    """Return a sentence for each set of rows that `summarize_parameters` omits."""
    sentences = []
    for name in prepared.specification.free:
        estimates = _Estimates(prepared, coefficients, name, by)
        if not estimates.grid.is_applicable.all():
            sentences.append(estimates.describe_inapplicable_rows())
        if estimates.support_errors:
            sentences.append(estimates.describe_support_errors())
    return [f"Not shown: {sentence}" for sentence in sentences]


def compute_group_draws(
    prepared: PreparedModel, coefficients: np.ndarray
) -> dict[tuple, np.ndarray]:
    """Return the group's draws in each applicable condition, by (parameter, condition)."""
    draws_by_key: dict[tuple, np.ndarray] = {}
    for name in prepared.specification.free:
        estimates = _Estimates(prepared, coefficients, name)
        labels = estimates.grid.conditions.labels
        rows = np.flatnonzero(estimates.grid.is_applicable)
        draws_by_key |= {(name, labels[row]): estimates.draws[..., row] for row in rows}
    return draws_by_key


def _collect_covariate_values(
    prepared: PreparedModel, name: str, sides: Any
) -> dict[str, list[Any]]:
    """Return the values of continuous covariates that the sides of a contrast request."""
    covariates = build_conditions(
        prepared.specification.free[name].design, prepared.data.covariates
    ).covariates
    mappings = [side for side in sides if isinstance(side, Mapping)]
    values = {x: [side[x] for side in mappings if x in side] for x in covariates}
    return {covariate: requested for covariate, requested in values.items() if requested}


def compute_contrast(
    prepared: PreparedModel,
    coefficients: np.ndarray,
    name: str,
    pair: tuple[Any, Any] | None,
    by: str,
    at: Mapping[str, Any] | None,
) -> pd.DataFrame:
    """Return the difference between two selections of conditions, or between every two."""
    if name not in prepared.specification.free:
        raise ValueError(format_unknown_name("free parameter", name, prepared.specification.free))
    at = _collect_covariate_values(prepared, name, pair or ()) | dict(at or {})
    _check_covariates(prepared, at)
    estimates = _Estimates(prepared, coefficients, name, by, at)
    grid = estimates.grid
    if len(set(grid.conditions.labels)) < 2:
        hint = "".join(f" For {x}, list two values in at=." for x in grid.conditions.covariates)
        raise ValueError(f"{name} has one condition, so there is nothing to contrast.{hint}")
    labels = dict.fromkeys(compress(grid.conditions.labels, estimates.is_reported))
    pairs = [(b, a) for a, b in combinations(labels, 2)] if pair is None else [pair]
    if pairs and len(table := _tabulate_differences(estimates, pairs)):
        return table
    cause = (
        estimates.describe_support_errors()
        if estimates.support_errors
        else estimates.describe_inapplicable_rows()
    )
    raise ValueError(f"This contrast has no estimate: {cause}")


def compute_simple_contrasts(prepared: PreparedModel, coefficients: np.ndarray) -> pd.DataFrame:
    """Contrast conditions that differ in one variable; among many levels, each with the first."""
    tables = []
    for name in prepared.specification.free:
        estimates = _Estimates(prepared, coefficients, name)
        labels = list(compress(estimates.grid.conditions.labels, estimates.is_reported))
        if len(labels) < 2:
            continue
        levels = estimates.grid.conditions.levels[estimates.is_reported]
        has_many_levels = levels.nunique().to_numpy() > _MAX_LEVELS_IN_PAIRS
        codes = levels.apply(lambda column: pd.factorize(column)[0]).to_numpy()
        pairs = [
            (labels[second], labels[first])
            for first, second in combinations(range(len(labels)), 2)
            if (differs := codes[first] != codes[second]).sum() == 1
            and not codes[first][differs & has_many_levels].any()
        ]
        if pairs:
            tables.append(_tabulate_differences(estimates, pairs))
    return _concatenate_tables(tables)


def _tabulate_differences(estimates: _Estimates, pairs: list[tuple[Any, Any]]) -> pd.DataFrame:
    """Return the contrasts of the group, or of each subject who has estimates on both sides."""
    grid = estimates.grid
    condition_count = len(set(grid.conditions.labels))
    subject_draws = estimates.draws.reshape(*estimates.draws.shape[:2], -1, condition_count)
    is_applicable = grid.is_applicable.reshape(-1, condition_count).any(axis=0)
    is_reported = estimates.is_reported.reshape(-1, condition_count)
    differences, labels, rows = [np.empty((*subject_draws.shape[:2], 0))], [], []
    for sides in pairs:
        (first, first_label), (second, second_label) = (
            grid.conditions.select_rows(side, condition_count) for side in sides
        )
        first, second = first & is_applicable, second & is_applicable
        if first.any() and second.any():
            subjects = np.flatnonzero(is_reported[:, first | second].all(axis=1))
            difference = subject_draws[..., first].mean(-1) - subject_draws[..., second].mean(-1)
            differences.append(difference[..., subjects])
            labels += [f"({first_label}) - ({second_label})"] * len(subjects)
            rows += list(subjects * condition_count)
    draws = np.concatenate(differences, axis=-1)
    table = estimates.tabulate_draws(draws, labels, rows)
    return table.assign(p_positive=(draws > 0).mean(axis=(0, 1)))
