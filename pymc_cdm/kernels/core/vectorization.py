"""Conversion of a per-trial formula into a vectorised kernel over arrays.

A formula takes floats and returns its value, followed by its partial derivative with respect to
each argument. The kernel copies trials into a small block with one row per argument and per
result. The rows lie at constant offsets, so LLVM needs no aliasing checks, and one compiled loop
handles both shared and per-trial arguments.
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np
from numba.extending import intrinsic
from numpy.typing import ArrayLike

from pymc_cdm.kernels.core.jit import jit_inline, jit_kernel
from pymc_cdm.kernels.core.row_loop import GROUP_SIZE, allocate_on_stack, apply_formula, get_rows
from pymc_cdm.kernels.core.simd import Pointer, advance_pointer, get_row_pointer

BLOCK_SIZE = 128  # Nine rows of this many trials occupy 9 kB, which fits in the L1 cache.


@dataclass(frozen=True)
class Kernel:
    """A compiled function of per-trial arguments that returns a value and its partial derivatives.

    `compiled(columns)` returns a matrix with one row for the value and one per partial derivative.
    `columns` is a tuple of read-only contiguous float64 vectors, each of a common length or length
    1. `formula`, `special_formula` and `is_special` come from `vectorize_formula`, and the
    JAX back end translates them. With a `formula`, `compiled(columns, out)` fills and returns the
    matrix `out`. Prefer that call, since each form is compiled separately.

    A kernel pickles by reference, as attribute `name` of `module`.
    """

    module: str
    name: str
    arguments: tuple[str, ...]
    compiled: Callable[..., np.ndarray]
    formula: Callable[..., Any] | None = None
    special_formula: Callable[..., Any] | None = None
    is_special: Callable[..., bool] | None = None

    def __call__(self, *values: ArrayLike) -> np.ndarray:
        """Broadcast `values`, and return the value and its partials stacked on a new first axis."""
        arrays = [np.asarray(value, dtype=np.float64) for value in values]
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        columns = tuple(
            (array if array.size == 1 else np.broadcast_to(array, shape)).ravel()
            for array in arrays
        )
        for column in columns:
            column.flags.writeable = False
        out = [np.empty((len(columns) + 1, math.prod(shape)))] if self.formula else []
        return self.compiled(columns, *out).reshape(len(columns) + 1, *shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return _import_kernel, (self.module, self.name)


def _import_kernel(module: str, name: str) -> Kernel:
    return getattr(__import__(module, fromlist=[name]), name)


@intrinsic
def cast_read_only(typing_context: Any, array: Any) -> Any:
    """Retype a contiguous array as read-only, so that all callers share one compiled kernel."""
    read_only_type = array.copy(readonly=True)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        context.nrt.incref(builder, read_only_type, arguments[0])
        return arguments[0]

    return (read_only_type(array), codegen) if array.layout == "C" else None


@jit_inline
def _copy_range(source: Pointer, start: int, target: Pointer, offset: int, count: int) -> None:
    for i in range(count):
        target[offset + i] = source[start + i]


@jit_inline
def get_common_length(columns: tuple[np.ndarray, ...]) -> int:
    """Return the broadcast length of `columns`, or raise ValueError if they do not broadcast."""
    trial_count = 1
    for column in columns:
        if column.size != 1:
            if trial_count != 1 and column.size != trial_count:
                raise ValueError("The parameters and the data have different numbers of trials.")
            trial_count = column.size
    return trial_count


# `_run_blocks` is a template: `vectorize_formula` copies it with these globals bound.
_formula: Any = None
_is_special: Any = None
_special_formula: Any = None
_INPUT_COUNT = _OUTPUT_COUNT = _BLOCK_VOLUME = 0


def _run_blocks(columns: tuple[np.ndarray, ...], out: np.ndarray | None = None) -> np.ndarray:
    """Evaluate `_formula` block by block, and return the (1 + argument, trial) results."""
    input_count, trial_count = len(columns), get_common_length(columns)
    results = np.empty((input_count + 1, trial_count)) if out is None else out
    block, output_start = allocate_on_stack(_BLOCK_VOLUME), input_count * BLOCK_SIZE
    for start in range(0, trial_count, BLOCK_SIZE):
        block_length = min(BLOCK_SIZE, trial_count - start)
        padded_length = (block_length + GROUP_SIZE - 1) & -GROUP_SIZE
        for row in range(input_count):
            column, offset = get_row_pointer(columns[row], 0), row * BLOCK_SIZE
            if columns[row].size != 1:
                _copy_range(column, start, block, offset, block_length)
                for i in range(block_length, padded_length):
                    block[offset + i] = column[start]
            elif start == 0:
                for i in range(padded_length):
                    block[offset + i] = column[0]
        inputs = get_rows(block, BLOCK_SIZE, _INPUT_COUNT)
        outputs = get_rows(advance_pointer(block, output_start), BLOCK_SIZE, _OUTPUT_COUNT)
        apply_formula(_formula, padded_length, inputs, outputs)

        if _special_formula is not None:
            packed, special_count = allocate_on_stack(_BLOCK_VOLUME), 0
            special_indices = allocate_on_stack(BLOCK_SIZE)
            apply_formula(_is_special, padded_length, inputs, (packed,))
            for i in range(block_length):
                special_indices[special_count] = i
                special_count += packed[i] != 0.0
            padded_count = (special_count + GROUP_SIZE - 1) & -GROUP_SIZE
            for i in range(special_count, padded_count):
                special_indices[i] = special_indices[0]
            for i in range(padded_count):
                for offset in range(0, output_start, BLOCK_SIZE):
                    packed[offset + i] = block[offset + int(special_indices[i])]
            inputs = get_rows(packed, BLOCK_SIZE, _INPUT_COUNT)
            outputs = get_rows(advance_pointer(packed, output_start), BLOCK_SIZE, _OUTPUT_COUNT)
            apply_formula(_special_formula, padded_count, inputs, outputs)
            for i in range(special_count):
                for offset in range(output_start, _BLOCK_VOLUME, BLOCK_SIZE):
                    block[offset + int(special_indices[i])] = packed[offset + i]

        for row in range(input_count + 1):
            target = get_row_pointer(results, row)
            _copy_range(block, output_start + row * BLOCK_SIZE, target, start, block_length)
    return results


def vectorize_formula(
    *,
    special_formula: Callable[..., Any] | None = None,
    is_special: Callable[..., bool] | None = None,
) -> Callable[[Callable[..., Any]], Kernel]:
    """Return a decorator that compiles a per-trial formula into a `Kernel`.

    `special_formula` replaces the formula on trials for which `is_special` is true. Both are
    compiled functions of the formula's arguments. Those trials are packed together first, so that
    the other trials incur no extra cost.
    """

    def build_kernel(formula: Any) -> Kernel:
        arguments = tuple(inspect.signature(formula).parameters)
        template_globals = {
            "_INPUT_COUNT": len(arguments),
            "_OUTPUT_COUNT": len(arguments) + 1,
            "_BLOCK_VOLUME": (2 * len(arguments) + 1) * BLOCK_SIZE,
            "_formula": jit_inline(formula),
            "_is_special": is_special,
            "_special_formula": special_formula,
        }
        run_blocks = FunctionType(
            _run_blocks.__code__, globals() | template_globals, formula.__name__
        )
        run_blocks.__qualname__ = f"{formula.__module__}.{formula.__name__}"
        run_blocks.__defaults__ = _run_blocks.__defaults__
        module = formula.__module__
        compiled = jit_kernel(run_blocks, module)
        return Kernel(
            module, formula.__name__, arguments, compiled, formula, special_formula, is_special
        )

    return build_kernel
