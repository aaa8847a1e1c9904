"""A cubic spline on the unit cube, evaluated for a whole row of points in a work buffer.

A loop that vectorises over points must gather 64 coefficients one by one for each point. Here the
table's last axis is the vector instead, so that a point takes 16 contiguous loads. Each axis has
its own rows of B-splines, which the caller rewrites only when that coordinate changes.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pymc_cdm.kernels.core.jit import jit_inline, jit_without_refcount
from pymc_cdm.kernels.core.rows import ROW_LENGTH, write_rows
from pymc_cdm.kernels.core.spline import evaluate_basis

# The buffer starts with nine rows for each axis: four B-splines, their derivatives, and the flat
# offset of the first one's coefficients. The value and its three partials follow.
_AXIS_ROW_COUNT = 9
RESULT_ROW = 3 * _AXIS_ROW_COUNT
SPLINE_ROW_COUNT = RESULT_ROW + 4
_LINE = ir.VectorType(ir.DoubleType(), 4)


def _emit_shuffle(builder: Any, left: Any, right: Any, *indices: int) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(ir.IntType(32), 4)(indices))


def _emit_dot(builder: Any, weights: Iterable[Any], lines: Iterable[Any]) -> Any:
    """Emit the sum of the elementwise products of `weights` and `lines`."""
    terms = map(partial(builder.fmul, flags=("contract",)), weights, lines)
    return reduce(partial(builder.fadd, flags=("contract",)), terms)


def _emit_transpose(builder: Any, lines: Sequence[Any]) -> list[Any]:
    """Emit the transpose of four vectors."""
    pairs = [
        [_emit_shuffle(builder, *lines[i : i + 2], k, k + 4, k + 2, k + 6) for i in (0, 2)]
        for k in (0, 1)
    ]
    return [_emit_shuffle(builder, *pair, k, k + 1, k + 4, k + 5) for k in (0, 2) for pair in pairs]


@intrinsic
def _evaluate_four(typing_context: Any, table: Any, strides: Any, buffer: Any, point: Any) -> Any:
    """Write the results of four points from `point` on. `strides` are those of the first axes."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        coefficients = context.make_array(table)(context, builder, arguments[0]).data
        steps = [builder.extract_value(arguments[1], axis) for axis in range(2)]
        rows = context.make_array(buffer)(context, builder, arguments[2]).data
        index_type = arguments[3].type

        def emit_address(row: int, lane: int = 0) -> Any:
            first = builder.gep(rows, [arguments[3]])
            return builder.gep(first, [index_type(row * ROW_LENGTH + lane)])

        def emit_line(pointer: Any) -> Any:
            return builder.load(builder.bitcast(pointer, _LINE.as_pointer()), align=8, typ=_LINE)

        def emit_weights(first_row: int, lane: int) -> list[Any]:
            scalars = (builder.load(emit_address(first_row + k, lane)) for k in range(4))
            lines = (builder.insert_element(_LINE(None), x, index_type(0)) for x in scalars)
            return [_emit_shuffle(builder, line, line, 0, 0, 0, 0) for line in lines]

        def emit_plane_sums(lane: int, offset: Any) -> list[Any]:
            """Emit a point's sum over the first two axes, and its partial along each."""

            def emit_coefficients(*indices: int) -> Any:
                shifts = map(builder.mul, steps, map(index_type, indices))
                return emit_line(builder.gep(coefficients, [reduce(builder.add, shifts, offset)]))

            y, dy = (emit_weights(_AXIS_ROW_COUNT + row, lane) for row in (0, 4))
            values, slopes = [], []
            for i in range(4):
                plane = [emit_coefficients(i, j) for j in range(4)]
                values.append(_emit_dot(builder, y, plane))
                slopes.append(_emit_dot(builder, dy, plane))
            x, dx = (emit_weights(row, lane) for row in (0, 4))
            return [_emit_dot(builder, *pair) for pair in ((x, values), (dx, values), (x, slopes))]

        axis_offsets = (emit_line(emit_address(axis * _AXIS_ROW_COUNT + 8)) for axis in range(3))
        offsets = builder.fptosi(
            reduce(builder.fadd, axis_offsets), ir.VectorType(ir.IntType(32), 4)
        )
        lane_offsets = (builder.extract_element(offsets, index_type(lane)) for lane in range(4))
        sums = [emit_plane_sums(k, builder.zext(x, index_type)) for k, x in enumerate(lane_offsets)]
        values, *slopes = (_emit_transpose(builder, lines) for lines in zip(*sums, strict=True))
        basis = [emit_line(emit_address(2 * _AXIS_ROW_COUNT + k)) for k in range(8)]
        results = [_emit_dot(builder, basis[:4], lines) for lines in (values, *slopes)]
        for k, line in enumerate([*results, _emit_dot(builder, basis[4:], values)]):
            pointer = builder.bitcast(emit_address(RESULT_ROW + k), _LINE.as_pointer())
            builder.store(line, pointer, align=8)
        return context.get_dummy_value()

    return types.none(table, types.UniTuple(types.intp, 2), buffer, types.intp), codegen


def build_row_spline(coefficients: np.ndarray) -> tuple[Callable[..., None], Callable[..., None]]:
    """Build the equivalent of `build_cube_spline` for the first rows of a work buffer.

    Return `set_coordinate(buffer, axis, point, coordinate)`, and `evaluate_rows(buffer)`, which
    writes the value and its partials from `RESULT_ROW` on.
    """
    table = np.ascontiguousarray(coefficients, dtype=np.float64).ravel()
    shape = coefficients.shape
    strides = shape[1] * shape[2], shape[2], 1

    @jit_inline
    def set_coordinate(buffer: np.ndarray, axis: int, point: int, coordinate: float) -> None:
        index, values, derivatives = evaluate_basis(coordinate, shape[axis])
        offset = np.float64(np.int32(index)) * strides[axis]
        write_rows(buffer, axis * _AXIS_ROW_COUNT, point, (*values, *derivatives, offset))

    @jit_without_refcount
    def evaluate_rows(buffer: np.ndarray) -> None:
        for point in range(0, ROW_LENGTH, 4):
            _evaluate_four(table, (strides[0], strides[1]), buffer, point)

    return set_coordinate, evaluate_rows
