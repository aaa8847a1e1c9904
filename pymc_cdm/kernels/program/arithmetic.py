"""The elementwise operations of a program, each with its partial derivatives."""

import math

import numpy as np

from pymc_cdm.kernels.core.jit import jit_inline, jit_kernel, jit_without_refcount
from pymc_cdm.kernels.core.simd import Pointer, advance_pointer, get_row_pointer
from pymc_cdm.kernels.core.vector_math import build_polynomial, exp, log, log1p, sincos

ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, MAXIMUM, MINIMUM, ARCTAN2, SELECT = range(9)
EXP, LOG, LOG1P, LOG1MEXP, SQRT, SIGMOID, SOFTPLUS, SINE, COSINE, ARCCOS = range(9, 19)
# The operations from DETACH on have no partial derivatives.
DETACH, LESS, LESS_EQUAL, EQUAL, NOT_EQUAL, AND, OR = range(19, 26)
OPERATION_COUNT = 26
_MIN_NORMAL = float(np.finfo(np.float64).smallest_normal)
# The relative error is below 1e-17 for arguments up to tan(π/8).
_arctan_series = build_polynomial([(-1) ** k / (2 * k + 1) for k in range(21)])


@jit_inline
def _arctan2(y: float, x: float) -> float:
    """Return the angle of (x, y) without a call to libm, if |x| + |y| is positive and finite."""
    is_steep = abs(y) > abs(x)
    smaller, larger = (abs(x) if is_steep else abs(y)), (abs(y) if is_steep else abs(x))
    is_reduced = smaller > (math.sqrt(2.0) - 1.0) * larger
    numerator = smaller - larger if is_reduced else smaller
    ratio = numerator / (smaller + larger if is_reduced else larger)
    angle = ratio * _arctan_series(ratio * ratio) + (math.pi / 4 if is_reduced else 0.0)
    angle = math.pi / 2 - angle if is_steep else angle
    return math.copysign(math.pi - angle if x < 0.0 else angle, y)


@jit_without_refcount
def _apply_unary(opcode: int, count: int, x: Pointer, value: Pointer, d_x: Pointer) -> None:
    """Write `value` and `d_x`. A scalar loop corrects the arguments that SIMD functions exclude."""
    if opcode == EXP:
        for i in range(count):
            value[i] = d_x[i] = math.inf if x[i] > 709.0 else exp(x[i])
    elif opcode == LOG:
        for i in range(count):
            value[i], d_x[i] = log(x[i]), 1.0 / x[i]
        for i in range(count):
            if not _MIN_NORMAL <= x[i] < math.inf:
                value[i] = np.log(x[i])
    elif opcode == LOG1P:
        for i in range(count):
            value[i], d_x[i] = np.log1p(x[i]), 1.0 / (1.0 + x[i])
    elif opcode == LOG1MEXP:
        for i in range(count):
            complement = -np.expm1(x[i])
            value[i] = np.log1p(-np.exp(x[i])) if complement > 0.5 else np.log(complement)
            d_x[i] = -np.exp(x[i]) / complement
    elif opcode == SQRT:
        for i in range(count):
            root = np.sqrt(x[i])
            value[i], d_x[i] = root, 0.5 / root
    elif opcode == SIGMOID:
        for i in range(count):
            odds = exp(-abs(x[i]))
            larger = 1.0 / (1.0 + odds)
            value[i], d_x[i] = larger if x[i] > 0.0 else odds * larger, odds * larger * larger
    elif opcode == SOFTPLUS:
        for i in range(count):
            odds = exp(-abs(x[i]))
            value[i] = (0.0 if x[i] < 0.0 else x[i]) + log1p(odds)
            d_x[i] = (odds if x[i] < 0.0 else 1.0) / (1.0 + odds)
    elif opcode == SINE:
        for i in range(count):
            value[i], d_x[i] = sincos(x[i])
    elif opcode == COSINE:
        for i in range(count):
            sine, cosine = sincos(x[i])
            value[i], d_x[i] = cosine, -sine
    else:
        for i in range(count):
            value[i], d_x[i] = np.arccos(x[i]), -1.0 / np.sqrt(1.0 - x[i] * x[i])


@jit_inline
def _apply_binary(
    opcode: int, count: int, x: Pointer, y: Pointer, value: Pointer, d_x: Pointer, d_y: Pointer
) -> None:
    if opcode == ADD:
        for i in range(count):
            value[i] = x[i] + y[i]
    elif opcode == SUBTRACT:
        for i in range(count):
            value[i] = x[i] - y[i]
    elif opcode == MULTIPLY:
        for i in range(count):
            value[i], d_x[i], d_y[i] = x[i] * y[i], y[i], x[i]
    elif opcode == DIVIDE:
        for i in range(count):
            ratio, inverse = x[i] / y[i], 1.0 / y[i]
            value[i], d_x[i], d_y[i] = ratio, inverse, -ratio * inverse
    elif opcode == POWER:
        for i in range(count):
            power = x[i] ** y[i]
            value[i], d_x[i] = power, y[i] * x[i] ** (y[i] - 1.0)
            d_y[i] = power * np.log(x[i]) if x[i] else 0.0
    elif opcode == MAXIMUM:
        for i in range(count):
            is_first = (x[i] >= y[i]) | math.isnan(x[i])
            value[i], d_x[i], d_y[i] = x[i] if is_first else y[i], is_first, not is_first
    elif opcode == MINIMUM:
        for i in range(count):
            is_first = (x[i] <= y[i]) | math.isnan(x[i])
            value[i], d_x[i], d_y[i] = x[i] if is_first else y[i], is_first, not is_first
    else:
        for i in range(count):
            inverse = 1.0 / (x[i] * x[i] + y[i] * y[i])
            value[i], d_x[i], d_y[i] = _arctan2(x[i], y[i]), y[i] * inverse, -x[i] * inverse
        for i in range(count):
            if not 0.0 < abs(x[i]) + abs(y[i]) < math.inf:
                value[i] = np.arctan2(x[i], y[i])


@jit_inline
def _apply_logical(opcode: int, count: int, x: Pointer, y: Pointer, value: Pointer) -> None:
    if opcode == DETACH:
        for i in range(count):
            value[i] = x[i]
    elif opcode == LESS:
        for i in range(count):
            value[i] = x[i] < y[i]
    elif opcode == LESS_EQUAL:
        for i in range(count):
            value[i] = x[i] <= y[i]
    elif opcode == EQUAL:
        for i in range(count):
            value[i] = x[i] == y[i]
    elif opcode == NOT_EQUAL:
        for i in range(count):
            value[i] = x[i] != y[i]
    elif opcode == AND:
        for i in range(count):
            value[i] = (x[i] != 0.0) & (y[i] != 0.0)
    else:
        for i in range(count):
            value[i] = (x[i] != 0.0) | (y[i] != 0.0)


@jit_without_refcount
def apply_operation(
    opcode: int, count: int, x: Pointer, y: Pointer, z: Pointer, out: Pointer
) -> None:
    """Write to the flat matrix `out` a row of values, and a row of partials for each operand.

    `SELECT` gives `x` where `z` is nonzero, and otherwise `y`. It has no partial in `z`. Other
    operations ignore `z`, and unary ones also `y`. `ADD` and `SUBTRACT` store no partials.
    """
    value, d_x, d_y = out, advance_pointer(out, count), advance_pointer(out, 2 * count)
    if opcode < SELECT:
        _apply_binary(opcode, count, x, y, value, d_x, d_y)
    elif opcode == SELECT:
        for i in range(count):
            is_first, first, second = z[i] != 0.0, x[i], y[i]
            value[i], d_x[i], d_y[i] = first if is_first else second, is_first, not is_first
    elif opcode < DETACH:
        _apply_unary(opcode, count, x, value, d_x)
    else:
        _apply_logical(opcode, count, x, y, value)


@jit_kernel
def evaluate_operation(opcode: int, operands: np.ndarray) -> np.ndarray:
    """Return the values of an operation, for an (operand, element) matrix."""
    count, last = operands.shape[1], len(operands) - 1
    out = np.empty((3, count))
    x, y = get_row_pointer(operands, 0), get_row_pointer(operands, min(1, last))
    apply_operation(opcode, count, x, y, get_row_pointer(operands, last), get_row_pointer(out, 0))
    return out[0]
