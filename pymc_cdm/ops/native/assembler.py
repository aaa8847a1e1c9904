"""Assembly of a program for `kernels.program` from operations on arrays of all subjects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from pymc_cdm.kernels.program import interpreter
from pymc_cdm.kernels.program.arithmetic import evaluate_operation
from pymc_cdm.kernels.sampler.native import NativeDensity, evaluate_density, link_density

_CHUNK_SHIFT = 32  # Below 2**21 chunks, a float64 represents a reference exactly.
_ADDRESS_MASK = (1 << _CHUNK_SHIFT) - 1


@dataclass(frozen=True, eq=False)
class References:
    """An array whose values are known only at run time, as the location of each element.

    An element of `array` is `chunk << _CHUNK_SHIFT | address`, or negative for a constant.
    """

    array: np.ndarray

    @property
    def chunk_index(self) -> np.ndarray:
        """The chunk that computes each element, or -1 for a constant."""
        return self.array >> _CHUNK_SHIFT


type Operand = References | np.ndarray


class _Instruction(NamedTuple):
    """An instruction of every chunk. `runs` holds a result of `encode_runs` for each operand."""

    opcode: int
    addresses: np.ndarray
    lengths: np.ndarray
    runs: list[np.ndarray]


def get_array(operand: Operand) -> np.ndarray:
    """Return the constant values or the references of `operand`."""
    return operand.array if isinstance(operand, References) else np.asarray(operand)


def _find_changes(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Return a mask of the rows to keep: the first of each run of equal rows.

    If that would keep more than half of them, it keeps all, so that operands stay contiguous.
    """
    is_change = np.ones(len(columns[0]), bool)
    is_change[1:] = reduce(np.logical_or, (column[1:] != column[:-1] for column in columns))
    return is_change | (2 * np.count_nonzero(is_change) > len(is_change))


class Assembler:
    """Records elementwise operations, and assigns each element to the chunk of its operands.

    Consecutive elements with equal operands are computed once, and those with only constant
    operands are computed here.

    Parameters
    ----------
    subject_by_chunk
        The subject index of each chunk, in ascending order.
    """

    def __init__(self, subject_by_chunk: np.ndarray) -> None:
        self._subject_by_chunk, self.chunk_count = subject_by_chunk, len(subject_by_chunk)
        self._sizes = np.zeros(self.chunk_count, np.int64)
        self._row_counts = self._sizes
        self._entries: list[np.ndarray] = []
        self._weights: list[np.ndarray] = []
        self._constants: list[np.ndarray] = []
        self._constant_count = 0
        self._instructions: list[_Instruction] = []
        self._callees: list[NativeDensity] = []
        self._reverse_addresses: list[int] = []

    def add_linear_map(
        self, chunk_index: np.ndarray, indices: np.ndarray, weights: np.ndarray
    ) -> References:
        """Return `(point[indices] * weights).sum(axis=1)`, with rows in the chunks `chunk_index`.

        `chunk_index` must be sorted, and every call must precede the first operation.
        """
        assert not self._instructions
        rows = self._allocate_rows(chunk_index, 1)
        self._row_counts = self._sizes
        row, entry = np.nonzero(weights)
        self._entries.append(np.column_stack([rows[row], indices[row, entry]]))
        self._weights.append(weights[row, entry])
        return References(rows)

    def apply_operation(self, opcode: int, *operands: Operand) -> References:
        """Return the result of an operation of `kernels.program.arithmetic`."""
        return self._apply_opcode(opcode, operands, partial(evaluate_operation, opcode))

    def call_function(self, callee: NativeDensity, *operands: Operand) -> References:
        """Return the values of `callee`, whose protocol `kernels.program.interpreter` describes."""

        def evaluate_constants(matrix: np.ndarray) -> np.ndarray:
            results = np.full((len(matrix) + 1, matrix.shape[1]), np.nan)
            evaluate_density(callee, matrix.shape[1], matrix.ravel(), results.ravel())
            return results[0]

        self._callees.append(callee)
        self._reverse_addresses.append(0)
        opcode = interpreter.FIRST_CALL + len(self._callees) - 1
        return self._apply_opcode(opcode, operands, evaluate_constants)

    def add_reverse_function(self, reverse_address: int, state_sizes: np.ndarray) -> None:
        """Give the preceding call a reverse function, and `state_sizes[chunk]` floats of state."""
        self._reverse_addresses[-1] = reverse_address
        self._sizes = self._sizes + state_sizes

    def add_constraint(self, condition: Operand) -> None:
        """Make the result -inf where `condition` is false: in every chunk, for a false constant."""
        references = self.to_references(condition).array.ravel()
        if len(constants := references[references < 0]) and not self._get_values(constants).all():
            chunk_index = np.arange(self.chunk_count)
            false = self.to_references(np.zeros(self.chunk_count)).array
            self._add_instruction(interpreter.REQUIRE, chunk_index, [false])
        if len(references := np.unique(references[references >= 0])):
            self._add_instruction(interpreter.REQUIRE, references >> _CHUNK_SHIFT, [references])

    def add_to_total(self, terms: Operand, chunk_index: np.ndarray) -> None:
        """Add each of `terms` to the result of the chunk in the sorted vector `chunk_index`."""
        references = np.broadcast_to(self.to_references(terms).array, chunk_index.shape)
        self._add_instruction(interpreter.ACCUMULATE, chunk_index, [references])

    def to_references(self, operand: Operand) -> References:
        """Return `operand`, after storing its values in the program if it is constant."""
        if isinstance(operand, References):
            return operand
        operand = np.asarray(operand, np.float64)
        axis = int(np.argmax(operand.shape or [0]))
        transposed = np.atleast_1d(operand).swapaxes(axis, -1)
        is_change = _find_changes([values := transposed.ravel()])
        references = -self._constant_count - np.cumsum(is_change)
        self._constants.append(values[is_change])
        self._constant_count += len(self._constants[-1])
        references = references.reshape(transposed.shape).swapaxes(axis, -1)
        return References(references.reshape(operand.shape))

    def link_program(self, subject_count: int) -> NativeDensity:
        """Return the interpreter, bound to the recorded program."""
        chunks = np.arange(self.chunk_count + 1)
        entries, weights = np.vstack(self._entries), np.concatenate(self._weights)
        order = np.argsort(entries[:, 0], kind="stable")
        entries, weights = entries[order], weights[order]
        entry_starts = np.searchsorted(entries[:, 0] >> _CHUNK_SHIFT, chunks)
        entries[:, 0] &= _ADDRESS_MASK

        instructions, run_starts, runs = self._encode_instructions()
        runs[runs[:, 0] < 0, 0] -= len(weights)
        instruction_starts = chunks * len(self._instructions)
        scratch_sizes = np.max([x.lengths * len(x.runs) for x in self._instructions], axis=0)
        chunk_fields = [self._row_counts, self._sizes, scratch_sizes]
        chunk_fields += [entry_starts[:-1], entry_starts[1:]]
        chunk_fields += [instruction_starts[:-1], instruction_starts[1:]]
        callees = np.zeros((len(self._callees), len(interpreter.CALLEE_FIELDS)), np.int64)
        sections = [
            np.searchsorted(self._subject_by_chunk, np.arange(subject_count + 1)),
            *(np.column_stack(chunk_fields), entries, instructions, run_starts, runs, callees),
            *(callee.integers for callee in self._callees),
        ]
        floats = [np.concatenate([weights, *self._constants]), *(x.floats for x in self._callees)]
        offsets = np.cumsum(
            [section_count := len(interpreter.SECTIONS), *(x.size for x in sections)]
        )
        callees[:, 0] = [callee.address for callee in self._callees]
        callees[:, 1] = self._reverse_addresses
        callees[:, 2] = np.cumsum([len(x) for x in floats[:-1]])
        callees[:, 3] = [len(callee.floats) for callee in self._callees]
        callees[:, 4] = offsets[section_count:-1]
        callees[:, 5] = [len(callee.integers) for callee in self._callees]
        integers = np.concatenate([offsets[:section_count], *(x.ravel() for x in sections)])
        return link_density(interpreter.run_program, np.concatenate(floats), integers)

    def _encode_instructions(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the sections "instructions", "operands" and "runs", each in order of chunk."""
        operands = [runs for instruction in self._instructions for runs in instruction.runs]
        first_operand = np.arange(self.chunk_count) * len(operands)
        records = []
        for opcode, addresses, lengths, runs in self._instructions:
            counts = len(runs), interpreter.count_partials(opcode, len(runs))
            records.append(np.broadcast_arrays(opcode, addresses, lengths, first_operand, *counts))
            first_operand = first_operand + len(runs)
        keys = np.concatenate([x[:, 0] * len(operands) + k for k, x in enumerate(operands)])
        order = np.argsort(keys, kind="stable")
        run_starts = np.searchsorted(keys[order], np.arange(self.chunk_count * len(operands) + 1))
        return np.transpose(records, (2, 0, 1)), run_starts, np.vstack(operands)[order, 1:]

    def _apply_opcode(
        self,
        opcode: int,
        operands: Sequence[Operand],
        evaluate_constants: Callable[[np.ndarray], np.ndarray],
    ) -> References:
        arrays = list(np.broadcast_arrays(*(self.to_references(x).array for x in operands)))
        shape = arrays[0].shape
        axis = int(np.argmax(shape or [0]))  # Runs are longest along the axis of trials.
        arrays = [np.atleast_1d(x).swapaxes(axis, -1) for x in arrays]
        is_change = _find_changes(columns := [x.ravel() for x in arrays])
        if not is_change.all():
            columns = [column[is_change] for column in columns]
        chunk_index = reduce(np.maximum, columns) >> _CHUNK_SHIFT
        if any(((x >= 0) & (x >> _CHUNK_SHIFT != chunk_index)).any() for x in columns):
            raise NotImplementedError("The log-likelihood of a trial depends on other trials.")
        order = np.argsort(chunk_index, kind="stable")
        constant, variable = np.split(order, [np.count_nonzero(chunk_index < 0)])
        result = np.empty(len(order), np.int64)
        if len(constant):
            values = evaluate_constants(self._get_values(np.array([x[constant] for x in columns])))
            result[constant] = self.to_references(values).array
        if len(variable):
            columns = [column[variable] for column in columns]
            result[variable] = self._add_instruction(opcode, chunk_index[variable], columns)
        result = result[np.cumsum(is_change) - 1].reshape(arrays[0].shape)
        return References(result.swapaxes(axis, -1).reshape(shape))

    def _get_values(self, references: np.ndarray) -> np.ndarray:
        """Return the values of references to constants."""
        self._constants = [np.concatenate(self._constants)]
        return self._constants[0][-1 - references]

    def _add_instruction(
        self, opcode: int, chunk_index: np.ndarray, columns: Sequence[np.ndarray]
    ) -> np.ndarray:
        """Append an instruction on elements in order of chunk, and return their references."""
        runs = [
            interpreter.encode_runs(np.where(x < 0, x, x & _ADDRESS_MASK), chunk_index)
            for x in columns
        ]
        lengths = np.bincount(chunk_index, minlength=self.chunk_count)
        self._instructions.append(_Instruction(opcode, self._sizes, lengths, runs))
        return self._allocate_rows(chunk_index, interpreter.count_rows(opcode, len(runs)))

    def _allocate_rows(self, chunk_index: np.ndarray, row_count: int) -> np.ndarray:
        """Reserve `row_count` rows in each workspace, and return references to the first row."""
        lengths = np.bincount(chunk_index, minlength=self.chunk_count)
        offsets = self._sizes - (np.cumsum(lengths) - lengths)
        self._sizes = self._sizes + row_count * lengths
        return (chunk_index << _CHUNK_SHIFT) + offsets[chunk_index] + np.arange(len(chunk_index))
