"""An interpreter of vector programs with reverse-mode differentiation, as a native density.

A program is data, so no model, formula or data set needs code to be compiled for it. A subject has
one or more *chunks*, whose results add up. A chunk has a workspace, which starts with a sparse
matrix times the point. Each instruction then appends a row of values and its rows of partials.
The interpreter addresses memory by pointer, because creating a view costs more than an instruction
on a few elements.

An operand is a list of *runs*, each of which is a start, a stride and a length. A start of 0 or
more is an address in the workspace, and a negative start `s` is the constant `floats[-1 - s]`. A
stride of 0 repeats one value, such as a condition's drift over its trials.

`integers` begins with the offset of each of its `SECTIONS`:

    subjects      the first chunk of each subject, and the number of chunks
    chunks        rows of `CHUNK_FIELDS`
    entries       rows of (workspace address, index in the point). `floats` begins with the weights.
    instructions  rows of `INSTRUCTION_FIELDS`
    operands      the first run of each operand, and the number of runs
    runs          rows of (start, stride, length)
    callees       rows of `CALLEE_FIELDS`

A callee has the signature of a native density. It receives the length of its operands as `index`,
the operands as the rows of `point`, and writes rows of values and partials to `gradient`. It
returns 0, or NaN on failure. A callee with a reverse function also stores its state after those
rows. That function receives the adjoints of the values as `point`, and completes the partials.
"""

import math
from functools import partial

import numpy as np
from numba import carray

from pymc_cdm.kernels.core.jit import jit_inline, jit_kernel, jit_without_refcount
from pymc_cdm.kernels.core.simd import Pointer, advance_pointer, get_row_pointer
from pymc_cdm.kernels.program.arithmetic import (
    ADD,
    DETACH,
    OPERATION_COUNT,
    SUBTRACT,
    apply_operation,
)
from pymc_cdm.kernels.sampler.native import call_address

SECTIONS = ("subjects", "chunks", "entries", "instructions", "operands", "runs", "callees")
CHUNK_FIELDS = (
    *("row_count", "workspace_size", "scratch_size"),
    *("first_entry", "entry_stop", "first_instruction", "instruction_stop"),
)
INSTRUCTION_FIELDS = (
    *("opcode", "address", "length"),
    *("first_operand", "operand_count", "partial_count"),
)
# A reverse address of 0 means that the callee has no reverse function.
CALLEE_FIELDS = (
    *("forward_address", "reverse_address"),
    *("float_offset", "float_count", "integer_offset", "integer_count"),
)
# REQUIRE makes the result -inf unless its operand is true, and ACCUMULATE adds its operand to the
# result. The opcode FIRST_CALL + k calls callee k.
REQUIRE, ACCUMULATE, FIRST_CALL = range(OPERATION_COUNT, OPERATION_COUNT + 3)
_SUBJECTS, _CHUNKS, _ENTRIES, _INSTRUCTIONS, _OPERANDS, _RUNS, _CALLEES = range(len(SECTIONS))
_CHUNK_WIDTH, _INSTRUCTION_WIDTH, _CALLEE_WIDTH = map(
    len, (CHUNK_FIELDS, INSTRUCTION_FIELDS, CALLEE_FIELDS)
)
_FORWARD, _REVERSE = range(2)
_SUM_FLAGS = {"contract", "reassoc"}  # The order of a sum is fixed by its length.


def count_partials(opcode: int, operand_count: int) -> int:
    """Return the number of leading operands in which an instruction is differentiable."""
    if opcode >= FIRST_CALL:
        return operand_count
    return min(operand_count, 2) if opcode < DETACH else 0


def count_rows(opcode: int, operand_count: int) -> int:
    """Return the number of rows of values and partials that an instruction stores."""
    if opcode in (REQUIRE, ACCUMULATE):
        return 0
    return 1 if opcode in (ADD, SUBTRACT) else 1 + count_partials(opcode, operand_count)


@jit_kernel
def encode_runs(addresses: np.ndarray, chunk_index: np.ndarray) -> np.ndarray:
    """Return rows of (chunk, start, stride, length) that enumerate `addresses` in order."""
    runs, run_count = np.empty((len(addresses), 4), np.int64), 0
    for i in range(len(addresses)):
        last = run_count - 1
        if i and chunk_index[i] == runs[last, 0] and (addresses[i] < 0) == (runs[last, 1] < 0):
            step = abs(addresses[i]) - abs(addresses[i - 1])
            is_repeated = i + 1 < len(addresses) and addresses[i + 1] == addresses[i]
            if step == runs[last, 2] or (runs[last, 3] == 1 and not is_repeated):
                runs[last, 2] = step
                runs[last, 3] += 1
                continue
        runs[run_count, 0], runs[run_count, 1] = chunk_index[i], addresses[i]
        runs[run_count, 2], runs[run_count, 3] = 0, 1
        run_count += 1
    return runs[:run_count].copy()


@jit_inline
def _get_record(integers: Pointer, section: int, width: int, index: int) -> Pointer:
    """Return row `index` of a section whose rows have `width` fields."""
    return advance_pointer(integers, integers[section] + width * index)


@jit_inline
def _get_runs(integers: Pointer, operand: int) -> tuple[Pointer, int]:
    """Return the first run of an operand, and its number of runs."""
    bounds = _get_record(integers, _OPERANDS, 1, operand)
    return _get_record(integers, _RUNS, 3, bounds[0]), bounds[1] - bounds[0]


@jit_inline
def _resolve_address(floats: Pointer, values: Pointer, start: int) -> Pointer:
    return advance_pointer(values, start) if start >= 0 else advance_pointer(floats, -1 - start)


@jit_without_refcount
def _gather_operand(
    floats: Pointer, integers: Pointer, operand: int, values: Pointer, out: Pointer
) -> None:
    run, run_count = _get_runs(integers, operand)
    for _ in range(run_count):
        source, stride, length = _resolve_address(floats, values, run[0]), run[1], run[2]
        if stride == 0:
            value = source[0]
            for i in range(length):
                out[i] = value
        elif stride == 1:
            for i in range(length):
                out[i] = source[i]
        else:
            for i in range(length):
                out[i] = source[i * stride]
        run, out = advance_pointer(run, 3), advance_pointer(out, length)


@jit_inline
def _load_operand(
    floats: Pointer, integers: Pointer, operand: int, values: Pointer, buffer: Pointer
) -> Pointer:
    """Return the operand itself if it is contiguous, and otherwise a copy in `buffer`."""
    run, run_count = _get_runs(integers, operand)
    if run_count == 1 and (run[1] == 1 or run[2] == 1):
        return _resolve_address(floats, values, run[0])
    _gather_operand(floats, integers, operand, values, buffer)
    return buffer


@jit_inline
def _multiply_adjoint(adjoints: Pointer, partials: Pointer | None, index: int) -> float:
    """Return the product, but 0 for an unused value whose partial is infinite or NaN."""
    adjoint = adjoints[index]
    if partials is None:
        return adjoint
    product = adjoint * partials[index]
    return product if adjoint != 0.0 else 0.0


@partial(jit_without_refcount, fastmath=_SUM_FLAGS, forceinline=True)
def _sum_products(adjoints: Pointer, partials: Pointer | None, start: int, stop: int) -> float:
    total = 0.0
    for i in range(start, stop):
        total += _multiply_adjoint(adjoints, partials, i)
    return total


@jit_without_refcount
def _scatter_adjoints(
    integers: Pointer,
    operand: int,
    result: Pointer,
    partials: Pointer | None,
    sign: float,
    out: Pointer,
) -> None:
    """Add the adjoints `result` times `sign` and any `partials` to the operand's in `out`."""
    run, run_count = _get_runs(integers, operand)
    offset = 0
    for _ in range(run_count):
        start, stride, length = run[0], run[1], run[2]
        if start >= 0:
            if stride == 0 or length == 1:
                out[start] += sign * _sum_products(result, partials, offset, offset + length)
            elif stride == 1:
                for i in range(length):
                    out[start + i] += sign * _multiply_adjoint(result, partials, offset + i)
            else:
                for i in range(length):
                    product = _multiply_adjoint(result, partials, offset + i)
                    out[start + i * stride] += sign * product
        run, offset = advance_pointer(run, 3), offset + length


@jit_inline
def _get_instruction(integers: Pointer, instruction: int) -> tuple[int, int, int, int, int, int]:
    fields = _get_record(integers, _INSTRUCTIONS, _INSTRUCTION_WIDTH, instruction)
    return fields[0], fields[1], fields[2], fields[3], fields[4], fields[5]


@jit_inline
def _run_callee(
    floats: Pointer,
    integers: Pointer,
    opcode: int,
    direction: int,
    length: int,
    inputs: np.ndarray,
    out: np.ndarray,
) -> float:
    callee = _get_record(integers, _CALLEES, _CALLEE_WIDTH, opcode - FIRST_CALL)
    if callee[direction] == 0:
        return 0.0
    own_floats = carray(advance_pointer(floats, callee[2]), callee[3])
    own_integers = carray(advance_pointer(integers, callee[4]), callee[5])
    return call_address(callee[direction], own_floats, own_integers, length, inputs, out)


@jit_inline
def _run_forward(
    floats: Pointer,
    integers: Pointer,
    chunk: Pointer,
    values: Pointer,
    adjoints: Pointer,
    scratch: Pointer,
) -> float:
    """Return a chunk's result, and initialize the `adjoints` for the reverse pass."""
    total = 0.0
    for instruction in range(chunk[5], chunk[6]):
        fields = _get_instruction(integers, instruction)
        opcode, address, length, operand, operand_count, _ = fields
        if length == 0:
            continue
        rows = advance_pointer(values, address)
        if opcode >= FIRST_CALL:
            for k in range(operand_count):
                buffer = advance_pointer(scratch, k * length)
                _gather_operand(floats, integers, operand + k, values, buffer)
            inputs, out = carray(scratch, operand_count * length), carray(rows, chunk[1] - address)
            if _run_callee(floats, integers, opcode, _FORWARD, length, inputs, out):
                return math.nan
        else:
            x = y = z = _load_operand(floats, integers, operand, values, scratch)
            if opcode == REQUIRE:
                for i in range(length):
                    if not x[i]:
                        return -math.inf
                continue
            if opcode == ACCUMULATE:
                total += _sum_products(x, None, 0, length)
                for i in range(length):
                    scratch[i] = 1.0
                _scatter_adjoints(integers, operand, scratch, None, 1.0, adjoints)
                continue
            if operand_count > 1:
                buffer = advance_pointer(scratch, length)
                y = _load_operand(floats, integers, operand + 1, values, buffer)
            if operand_count > 2:
                buffer = advance_pointer(scratch, 2 * length)
                z = _load_operand(floats, integers, operand + 2, values, buffer)
            apply_operation(opcode, length, x, y, z, rows)
        if length == 1:  # The loop compiles to a call of memset.
            adjoints[address] = 0.0
        else:
            for i in range(address, address + length):
                adjoints[i] = 0.0
    return total


@jit_inline
def _run_reverse(
    floats: Pointer, integers: Pointer, chunk: Pointer, values: Pointer, adjoints: Pointer
) -> None:
    """Propagate the `adjoints` of a chunk to the rows of its sparse matrix."""
    for instruction in range(chunk[6] - 1, chunk[5] - 1, -1):
        opcode, address, length, operand, _, partial_count = _get_instruction(integers, instruction)
        result, rows = advance_pointer(adjoints, address), advance_pointer(values, address)
        if opcode >= FIRST_CALL and length:
            inputs, out = carray(result, length), carray(rows, chunk[1] - address)
            _run_callee(floats, integers, opcode, _REVERSE, length, inputs, out)
        for k in range(partial_count):
            if opcode in (ADD, SUBTRACT):
                sign = -1.0 if k and opcode == SUBTRACT else 1.0
                _scatter_adjoints(integers, operand + k, result, None, sign, adjoints)
            else:
                partials = advance_pointer(rows, (k + 1) * length)
                _scatter_adjoints(integers, operand + k, result, partials, 1.0, adjoints)


@jit_inline
def _run_chunk(
    floats: Pointer,
    integers: Pointer,
    chunk: Pointer,
    memory: np.ndarray,
    point: Pointer,
    gradient: Pointer,
) -> float:
    """Return the result of a `chunk`, and add its derivative to `gradient`."""
    values, entries = get_row_pointer(memory, 0), _get_record(integers, _ENTRIES, 2, 0)
    adjoints, scratch = advance_pointer(values, chunk[1]), advance_pointer(values, 2 * chunk[1])
    for row in range(chunk[0]):
        values[row] = adjoints[row] = 0.0
    for entry in range(chunk[3], chunk[4]):
        values[entries[2 * entry]] += floats[entry] * point[entries[2 * entry + 1]]
    total = _run_forward(floats, integers, chunk, values, adjoints, scratch)
    if math.isfinite(total):
        _run_reverse(floats, integers, chunk, values, adjoints)
        for entry in range(chunk[3], chunk[4]):
            gradient[entries[2 * entry + 1]] += floats[entry] * adjoints[entries[2 * entry]]
    return total


@jit_kernel
def run_program(
    floats: np.ndarray, integers: np.ndarray, subject: int, point: np.ndarray, gradient: np.ndarray
) -> float:
    """Return the sum of the results of a subject's chunks, and write its derivative.

    A program with one subject, such as a prior, ignores `subject`.
    """
    if integers[_CHUNKS] - integers[_SUBJECTS] == 2:
        subject = 0
    for i in range(len(gradient)):
        gradient[i] = 0.0
    constants, code = get_row_pointer(floats, 0), get_row_pointer(integers, 0)
    source, target = get_row_pointer(point, 0), get_row_pointer(gradient, 0)
    total, bounds = 0.0, _get_record(code, _SUBJECTS, 1, subject)
    for index in range(bounds[0], bounds[1]):
        chunk = _get_record(code, _CHUNKS, _CHUNK_WIDTH, index)
        memory = np.empty(2 * chunk[1] + chunk[2])
        total += _run_chunk(constants, code, chunk, memory, source, target)
    return total
