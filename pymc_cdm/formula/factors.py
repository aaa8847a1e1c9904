"""The variables and calls of a formula, evaluated on trials."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_complex_dtype, is_numeric_dtype

from pymc_cdm.data import cell_parsing
from pymc_cdm.formula.expressions import Expression
from pymc_cdm.formula.levels import check_labels, format_level, match_levels, merge_levels
from pymc_cdm.formula.namespace import Bindings
from pymc_cdm.utils.messages import format_unknown_name, warn_at_caller


class Factor:
    """One variable or call in a formula: categorical, with `levels`, or else numeric.

    A factor that calls a user's function stores its values on the fitted trials, because the
    function may read state that no snapshot covers, such as a file.
    """

    def __init__(self, expression: Expression, table: pd.DataFrame, bindings: Bindings) -> None:
        self.expression, self.name = expression, expression.name
        self.variables = [name for name in expression.value_names if name not in bindings.constants]
        self._evaluator = expression.bind_names(bindings.functions, bindings.constants)
        values, self.levels = self._evaluate_table(table)
        if not expression.is_name:
            check_row_independence(self.name, self._evaluate_values, table[self.variables], values)
        elif cell_parsing.is_text(table[self.name]):
            _check_not_numeric_text(table[self.name])
        # A numeric column of two values, such as 0 and 1, names conditions as well as C() would.
        self.is_condition = self.levels is not None or len(np.unique(values)) <= 2
        if expression.merges_levels and self.levels is not None:
            self.levels = merge_levels(self.levels)
        if expression.merges_levels and self.is_condition:
            check_labels(self.label, self.levels or np.unique(values).tolist())
        _warn_of_similar_levels(self.label, self.levels or [])
        self.width = len(self.levels) if self.levels is not None else values[0].size
        self._fitted: tuple[pd.DataFrame, np.ndarray] | None = None
        if self.variables and bindings.objects.keys() & set(expression.function_names):
            is_first = ~table.duplicated(self.variables).to_numpy()
            inputs = table.loc[is_first, self.variables].reset_index(drop=True)
            self._fitted = inputs, values[is_first]

    @property
    def label(self) -> str:
        """The name, without the `C(...)` around a single column."""
        is_categorical_column = len(self.variables) == 1 and re.match(
            rf"C\({re.escape(self.variables[0])}[,)]", self.name
        )
        return self.variables[0] if is_categorical_column else self.name

    def compute_values(self, table: pd.DataFrame) -> np.ndarray:
        """Return the value on each row. A value that denotes a level is replaced by that level."""
        values = self._get_raw_values(table)
        if self.levels is None:
            return values
        codes = match_levels(self.label, values, self.levels)
        matched = pd.Series(self.levels or [None]).to_numpy()[codes]
        return (
            matched if (codes >= 0).all() else np.where(codes < 0, values, matched.astype(object))
        )

    def compute_columns(self, table: pd.DataFrame) -> np.ndarray:
        """Return one indicator column per level, or the numeric values."""
        values = self._get_raw_values(table)
        if self.levels is None:
            values = values.astype(float)
            if not np.isfinite(values).all():
                raise ValueError(f"{self.name} is missing or infinite on some trials.")
            return values.reshape(len(table), -1)
        codes = match_levels(self.label, values, self.levels)
        if (codes < 0).any():
            if pd.isna(value := values.astype(object)[codes.argmin()]):
                raise ValueError(f"{self.name} is missing on some trials.")
            raise ValueError(format_unknown_name(f"level of {self.label}", value, self.levels))
        return np.eye(self.width)[codes]

    def list_column_names(self) -> list[str]:
        """Return the name of each column of `compute_columns`."""
        if self.levels is None and self.width == 1:
            return [self.name]
        levels = self.levels or range(self.width)
        return [f"{self.label}[{format_level(level)}]" for level in levels]

    def _get_raw_values(self, table: pd.DataFrame) -> np.ndarray:
        """Return the values before level matching, from the stored ones where possible."""
        if self._fitted is None:
            return self._evaluate_values(table)
        inputs, values = self._fitted
        requested = pd.MultiIndex.from_frame(table[self.variables])
        indices = pd.MultiIndex.from_frame(inputs).get_indexer(requested)
        if (indices >= 0).all():
            return values[indices]
        if not _is_equal_array(self._evaluate_values(inputs), values):
            raise ValueError(
                f"{self.name} no longer gives the values that were fitted, so it cannot be "
                "evaluated at other values. It reads something that has changed since, such as a "
                "file. Restore that, or pass the value as an argument in the formula and fit again."
            )
        return self._evaluate_values(table)

    def _evaluate_values(self, table: pd.DataFrame) -> np.ndarray:
        return self._evaluate_table(table)[0]

    def _evaluate_table(self, table: pd.DataFrame) -> tuple[np.ndarray, list[Any] | None]:
        """Return the values, and their ordered levels if they are categorical."""
        values = self._evaluator(table)
        if np.shape(values)[:1] != (len(table),):
            raise ValueError(f"{self.name} must give one value per trial.")
        values = np.asarray(values) if isinstance(values, list | pd.DataFrame) else values
        if is_complex_dtype(values):
            raise ValueError(f"{self.name} gives complex numbers, but must give real ones.")
        if is_numeric_dtype(values) and not is_bool_dtype(values):
            return np.asarray(values, dtype=float), None
        levels = pd.Categorical(values).remove_unused_categories().categories
        return np.asarray(values), levels.tolist()


def check_row_independence(
    name: str, evaluate: Callable[[pd.DataFrame], Any], table: pd.DataFrame, values: np.ndarray
) -> None:
    """Raise ValueError unless `evaluate` gives the same `values` on subsets of `table`.

    Summaries, predictions and LOO evaluate a call on rows other than the fitted table.
    """
    for rows in _generate_subsets(table):
        try:
            with np.errstate(all="ignore"):
                subset_values = np.asarray(evaluate(table.iloc[rows].reset_index(drop=True)))
            is_equal = _is_equal_array(subset_values, values[rows])
        except (ValueError, IndexError, KeyError):
            is_equal = False
        if not is_equal:
            raise ValueError(
                f"The value of {name} on a trial depends on the other trials, so slopes "
                "and predictions would be wrong. Use center(x) or scale(x), which store "
                "their mean and SD, or compute it first as a column of trials.table."
            )


def _is_equal_array(actual: np.ndarray, expected: np.ndarray) -> bool:
    if actual.shape != expected.shape:
        return False
    if actual.dtype.kind in "biuf" and expected.dtype.kind in "biuf":
        return np.allclose(actual, expected, 1e-9, 1e-12, equal_nan=True)
    return pd.Series(actual, dtype=object).equals(pd.Series(expected, dtype=object))


def _generate_subsets(table: pd.DataFrame) -> Iterator[np.ndarray]:
    """Yield row indices whose mean, variance, extremes and order differ from the whole table's."""
    yield np.arange(len(table))[::-2]
    for name in table:
        order = np.argsort(pd.factorize(table[name], sort=is_numeric_dtype(table[name]))[0])
        yield from (order[:1], order[-1:], order[: len(order) // 3 + 1])


def _check_not_numeric_text(values: pd.Series) -> None:
    """Raise ValueError for a text column in which most cells are numbers."""
    distinct = values.drop_duplicates()
    non_numeric = values[~values.isin(distinct[cell_parsing.to_numbers(distinct)[0].notna()])]
    if 0 < len(non_numeric) < len(values) / 2:
        name, text = values.name, non_numeric.iloc[0]
        raise ValueError(
            f"Column {name!r} holds mostly numbers, but also {text!r}. If that marks a missing "
            f"value, declare missing={{{name!r}: {text!r}}}. For conditions, write C({name})."
        )


def _warn_of_similar_levels(name: str, levels: Sequence[Any]) -> None:
    by_key: dict[str, Any] = {}
    for level in levels:
        key = unicodedata.normalize("NFKC", str(level)).casefold().strip(" \t.")
        if (other := by_key.setdefault(key, level)) is not level:
            warn_at_caller(
                f"{name} holds both {other!r} and {level!r}, which count as two conditions."
            )
