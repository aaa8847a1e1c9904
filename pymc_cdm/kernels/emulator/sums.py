"""An emulator's sums of features at a set of responses, and their derivatives.

At each response, linear combinations of features give the response's unnormalised log-density,
followed by each element of the shape of the time distribution. The network's outputs are the
coefficients: sum h uses the first `counts[h]` features. Feature 0 and function 0 are constant.
"""

from typing import NamedTuple

import numpy as np

from pymc_cdm.kernels.core.jit import jit_helper, jit_inline, jit_without_refcount
from pymc_cdm.kernels.core.row_loop import GROUP_SIZE, apply_formula
from pymc_cdm.kernels.core.simd import Pointer, get_row_pointer
from pymc_cdm.kernels.emulator.features import BUFFER_ROW_COUNT, evaluate_basis_functions
from pymc_cdm.kernels.emulator.products import TILE_HEIGHT, multiply_matrices, multiply_transposed
from pymc_cdm.kernels.emulator.time import SHAPE_SIZE

SUM_COUNT = 1 + SHAPE_SIZE


class Basis(NamedTuple):
    """The tables that define an emulator's features. The array fields are keys in saved emulators.

    `atoms` lists the basis functions, `pairs` the two that form each feature, `breaks` the edges of
    the quadrature panels, and `counts` the number of features in each sum.
    """

    atoms: np.ndarray
    pairs: np.ndarray
    breaks: np.ndarray
    counts: np.ndarray
    periodic: bool


class Points(NamedTuple):
    """Working matrices with a column for each response. The prefix `d_` means a partial in it."""

    table: np.ndarray  # Rows for the caller's use.
    buffer: np.ndarray
    functions: np.ndarray
    features: np.ndarray
    sums: np.ndarray
    d_sums: np.ndarray
    d_features: np.ndarray
    d_geometry: np.ndarray  # A last row holds the negative partial in the response.


@jit_inline
def pad_count(count: int) -> int:
    """Return the number of columns that are evaluated for `count` responses."""
    return (count + GROUP_SIZE - 1) & -GROUP_SIZE


@jit_helper
def allocate_points(basis: Basis, geometry_size: int, table_size: int, count: int) -> Points:
    """Allocate the matrices for up to `count` responses, with `table_size` rows in `table`."""
    length, feature_count = pad_count(count), len(basis.pairs)
    return Points(
        np.zeros((table_size, length)),
        np.empty((BUFFER_ROW_COUNT, length)),
        np.empty((3 * len(basis.atoms), length)),
        np.empty((feature_count, length)),
        np.empty((SUM_COUNT, length)),
        np.zeros((SUM_COUNT, length)),
        np.empty((feature_count, length)),
        np.empty((geometry_size + 1, length)),
    )


@jit_inline
def fill_row(row: Pointer, value: float, count: int) -> None:
    """Set the first `count` elements of `row`."""
    for j in range(count):
        row[j] = value


@jit_inline
def multiply(first: float, second: float) -> float:
    """Return the product, as a formula for `apply_formula`."""
    return first * second


@jit_without_refcount
def unpack_coefficients(counts: np.ndarray, outputs: np.ndarray, out: np.ndarray) -> None:
    """Write a row of the network's `outputs` to the matrix `out[sum, feature]`, padded with 0."""
    offset = 0
    for h in range(SUM_COUNT):
        for m in range(out.shape[1]):
            out[h, m] = outputs[offset + m] if m < counts[h] else 0.0
        offset += counts[h]


@jit_without_refcount
def pack_coefficients(counts: np.ndarray, matrix: np.ndarray, out: np.ndarray, column: int) -> None:
    """Write `matrix[sum, feature]` to a `column` of `out`, in the order of the outputs."""
    offset = 0
    for h in range(SUM_COUNT):
        for m in range(counts[h]):
            out[offset + m, column] = matrix[h, m]
        offset += counts[h]


@jit_without_refcount
def evaluate_features(
    basis: Basis, geometry: np.ndarray, x: Pointer, count: int, points: Points
) -> None:
    """Evaluate the functions and features at `count` responses `x`, and pad `x` with zeros."""
    functions, length = points.functions, pad_count(count)
    for j in range(count, length):
        x[j] = 0.0
    evaluate_basis_functions(
        basis.atoms, geometry, basis.periodic, x, length, points.buffer, functions
    )
    for m in range(len(basis.pairs)):
        first = get_row_pointer(functions, 3 * basis.pairs[m, 0])
        second = get_row_pointer(functions, 3 * basis.pairs[m, 1])
        apply_formula(multiply, length, (first, second), (get_row_pointer(points.features, m),))


@jit_inline
def _count_features(counts: np.ndarray, start: int, stop: int) -> int:
    """Return the largest number of features in the sums from `start` to before `stop`."""
    feature_count = 0
    for h in range(start, stop):
        feature_count = max(feature_count, counts[h])
    return feature_count


@jit_without_refcount
def evaluate_sums(counts: np.ndarray, coefficients: np.ndarray, count: int, points: Points) -> None:
    """Evaluate a sum of the features for each row of `coefficients`."""
    for start in range(0, len(coefficients), TILE_HEIGHT):
        stop = min(start + TILE_HEIGHT, len(coefficients))
        left = coefficients[start:stop, : _count_features(counts, start, stop)]
        multiply_matrices(left, points.features, points.sums[start:], pad_count(count))


@jit_without_refcount
def differentiate_coefficients(
    counts: np.ndarray,
    d_sums: np.ndarray,
    features: np.ndarray,
    start: int,
    stop: int,
    out: np.ndarray,
) -> None:
    """Write to `out[sum, feature]` the partials in the coefficients, summed over these columns."""
    for first in range(0, len(d_sums), TILE_HEIGHT):
        last = min(first + TILE_HEIGHT, len(d_sums))
        right = features[: _count_features(counts, first, last)]
        multiply_transposed(d_sums[first:last], right, out[first:], start, stop)


@jit_inline
def _add_chain_terms(d_feature: float, cofactor: float, partials: tuple, totals: tuple) -> tuple:
    """Add a function's terms to the partials in its centre, in its scale and in all centres."""
    d_function = d_feature * cofactor
    d_centre = d_function * partials[0]
    return totals[0] + d_centre, totals[1] + d_function * partials[1], totals[2] + d_centre


@jit_without_refcount
def differentiate_geometry(
    basis: Basis, coefficients: np.ndarray, count: int, points: Points
) -> None:
    """Chain `d_sums`, for the sums that have a row in `coefficients`, to `d_geometry`."""
    functions, d_geometry, length = points.functions, points.d_geometry, pad_count(count)
    for start in range(1, len(basis.pairs), TILE_HEIGHT):
        sum_count = len(coefficients)
        while sum_count and basis.counts[sum_count - 1] <= start:
            sum_count -= 1
        left = coefficients.T[start : start + TILE_HEIGHT, :sum_count]
        multiply_matrices(left, points.d_sums, points.d_features[start:], length)
    fill_row(get_row_pointer(d_geometry, 0), 0.0, d_geometry.size)
    for m in range(1, len(basis.pairs)):
        for side in range(2 if basis.pairs[m, 1] else 1):
            a, d_feature = basis.pairs[m, side], get_row_pointer(points.d_features, m)
            cofactor = get_row_pointer(functions, 3 * basis.pairs[m, 1 - side])
            partials = get_row_pointer(functions, 3 * a + 1), get_row_pointer(functions, 3 * a + 2)
            totals = (
                get_row_pointer(d_geometry, int(basis.atoms[a, 1])),
                get_row_pointer(d_geometry, int(basis.atoms[a, 2])),
                get_row_pointer(d_geometry, len(d_geometry) - 1),
            )
            apply_formula(_add_chain_terms, length, (d_feature, cofactor, partials, totals), totals)
