"""Products of matrices with few rows, for which BLAS spends most of its time on packing.

Each product accumulates a tile of `TILE_HEIGHT` rows in registers.
"""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pymc_cdm.kernels.core.jit import jit_without_refcount
from pymc_cdm.kernels.core.simd import get_row_pointer

TILE_HEIGHT, _TILE_WIDTH = 3, 16  # These take 12 of the 16 registers of AVX2.
_VECTOR = ir.VectorType(ir.DoubleType(), _TILE_WIDTH)


@intrinsic(prefer_literal=True)
def _multiply_tile(
    typing_context: Any, left: Any, right: Any, out: Any, row: Any, column: Any, height: Any
) -> Any:
    """Write the tile of `left @ right` at `row` and `column`. `height` must be a literal."""
    if not isinstance(height, types.IntegerLiteral):
        return None

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        matrix_types = left, right, out
        matrices = [
            context.make_array(x)(context, builder, value)
            for x, value in zip(matrix_types, arguments, strict=False)
        ]
        first_row, first_column = arguments[3:5]

        def emit_address(k: int, *indices: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, matrix_types[k], matrices[k], indices)

        def emit_vector_address(k: int, index: Any) -> Any:
            return builder.bitcast(emit_address(k, index, first_column), _VECTOR.as_pointer())

        rows = [builder.add(first_row, first_row.type(i)) for i in range(height.literal_value)]
        totals = [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in rows]
        with cgutils.for_range(builder, builder.extract_value(matrices[0].shape, 1)) as loop:
            vector = builder.load(emit_vector_address(1, loop.index), align=8, typ=_VECTOR)
            for index, total in zip(rows, totals, strict=True):
                scalar = builder.load(emit_address(0, index, loop.index))
                first = builder.insert_element(_VECTOR(None), scalar, ir.IntType(32)(0))
                lanes = ir.VectorType(ir.IntType(32), _TILE_WIDTH)(None)
                factor = builder.shuffle_vector(first, first, lanes)
                product = builder.fmul(factor, vector, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for index, total in zip(rows, totals, strict=True):
            builder.store(builder.load(total), emit_vector_address(2, index), align=8)
        return context.get_dummy_value()

    return types.none(left, right, out, types.intp, types.intp, height), codegen


@jit_without_refcount
def multiply_matrices(left: np.ndarray, right: np.ndarray, out: np.ndarray, width: int) -> None:
    """Write `left @ right[: left.shape[1], :width]` to `out`. Only `left` may be strided."""
    if width < _TILE_WIDTH:
        for row in range(len(left)):
            for column in range(width):
                total = 0.0
                for k in range(left.shape[1]):
                    total += left[row, k] * right[k, column]
                out[row, column] = total
        return
    for start in range(0, width, _TILE_WIDTH):
        column = min(start, width - _TILE_WIDTH)
        for row in range(0, len(left), TILE_HEIGHT):
            if len(left) - row >= TILE_HEIGHT:
                _multiply_tile(left, right, out, row, column, TILE_HEIGHT)
            elif len(left) - row == 2:
                _multiply_tile(left, right, out, row, column, 2)
            else:
                _multiply_tile(left, right, out, row, column, 1)


@partial(jit_without_refcount, fastmath={"contract", "reassoc"})
def multiply_transposed(
    left: np.ndarray, right: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    """Write `left[:, start:stop] @ right[:, start:stop].T` to `out`. All are contiguous.

    A tile at an edge repeats the last row.
    """
    for i0 in range(0, len(left), 3):
        i1, i2 = min(i0 + 1, len(left) - 1), min(i0 + 2, len(left) - 1)
        a0, a1, a2 = get_row_pointer(left, i0), get_row_pointer(left, i1), get_row_pointer(left, i2)
        for k0 in range(0, len(right), 3):
            k1, k2 = min(k0 + 1, len(right) - 1), min(k0 + 2, len(right) - 1)
            b0, b1 = get_row_pointer(right, k0), get_row_pointer(right, k1)
            b2 = get_row_pointer(right, k2)
            t00 = t01 = t02 = t10 = t11 = t12 = t20 = t21 = t22 = 0.0
            for j in range(start, stop):
                t00, t01, t02 = t00 + a0[j] * b0[j], t01 + a0[j] * b1[j], t02 + a0[j] * b2[j]
                t10, t11, t12 = t10 + a1[j] * b0[j], t11 + a1[j] * b1[j], t12 + a1[j] * b2[j]
                t20, t21, t22 = t20 + a2[j] * b0[j], t21 + a2[j] * b1[j], t22 + a2[j] * b2[j]
            row = get_row_pointer(out, i0)
            row[k0], row[k1], row[k2] = t00, t01, t02
            row = get_row_pointer(out, i1)
            row[k0], row[k1], row[k2] = t10, t11, t12
            row = get_row_pointer(out, i2)
            row[k0], row[k1], row[k2] = t20, t21, t22
