"""The threads of one chain, which share each pass over the subjects, chunk by chunk.

A pass takes microseconds, so assistants spin instead of sleeping. The chain's own thread processes
every chunk that nobody has claimed, and so never waits for an assistant that is not scheduled.

`signals` is an int64 matrix with a cache line per row. Row 0 holds the columns below, row 1 counts
the finished chunks, and each later row is 1 while its chunk is unclaimed.
"""

import ctypes
import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pymc_cdm.kernels.core.jit import jit_kernel, jit_without_refcount
from pymc_cdm.kernels.sampler.standardization import (
    differentiate_by_sds,
    evaluate_subjects,
    factorize_subjects,
)
from pymc_cdm.kernels.sampler.structures import Chain, Integer
from pymc_cdm.kernels.sampler.subjects import update_subjects

UPDATE_SUBJECTS, FACTORIZE, START_MOVE, CONTINUE_MOVE, DIFFERENTIATE = range(5)
_PASS_KIND, _PASS_NUMBER, _IS_STOPPED, _YIELD_ADDRESS = range(4)
_SPIN_COUNT = 4000  # Before each offer of the core to another thread.


def create_signals(chunk_count: int) -> np.ndarray:
    """Return the `signals` of a chain that has not started."""
    if sys.platform == "win32":
        yield_core = ctypes.windll.kernel32.SwitchToThread
    else:
        yield_core = ctypes.CDLL(None).sched_yield
    signals = np.zeros((chunk_count + 2, 8), np.int64)
    signals[0, _YIELD_ADDRESS] = ctypes.cast(yield_core, ctypes.c_void_p).value or 0
    return signals


def stop_team(signals: np.ndarray) -> None:
    """Make the assistants return, and the chain's thread raise if it waits for one."""
    signals[0, _IS_STOPPED] = 1


def _define_atomic(operation: str) -> Any:
    """Return an intrinsic `(row, column, value) -> previous value`. "load" ignores the value."""

    @intrinsic
    def apply_atomic(typing_context: Any, row: Any, column: Any, value: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            data = context.make_array(row)(context, builder, arguments[0]).data
            pointer = builder.gep(data, [arguments[1]])
            if operation == "load":
                return builder.load_atomic(pointer, "acquire", 8, typ=ir.IntType(64))
            return builder.atomic_rmw(operation, pointer, arguments[2], "acq_rel")

        return types.int64(row, types.int64, types.int64), codegen

    return apply_atomic


_load_atomic, _add_atomic, _exchange_atomic = map(_define_atomic, ("load", "add", "xchg"))


@intrinsic
def _call_without_arguments(typing_context: Any, address: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.IntType(32), [])
        return builder.call(builder.inttoptr(arguments[0], function_type.as_pointer()), [])

    return types.int32(types.int64), codegen


@jit_without_refcount
def _wait_until_reached(signals: np.ndarray, row: Integer, column: Integer, minimum: int) -> bool:
    """Return True once a signal is at least `minimum`, or False if the team is stopped."""
    while True:
        for _ in range(_SPIN_COUNT):
            if _load_atomic(signals[row], column, 0) >= minimum:
                return True
        if _load_atomic(signals[0], _IS_STOPPED, 0):
            return False
        _call_without_arguments(signals[0, _YIELD_ADDRESS])


@jit_without_refcount
def _process_chunks(chain: Chain, first_chunk: Integer, direction: Integer) -> None:
    """Process the unclaimed chunks. A thread's own order keeps its subjects in its cache."""
    signals = chain.signals
    chunk_count = len(signals) - 2
    for offset in range(chunk_count):
        chunk = int(first_chunk + direction * offset) % chunk_count
        if _load_atomic(signals[2 + chunk], 0, 0) and _exchange_atomic(signals[2 + chunk], 0, 0):
            kind = _load_atomic(signals[0], _PASS_KIND, 0)
            if kind == UPDATE_SUBJECTS:
                update_subjects(chain, chunk)
            elif kind == FACTORIZE:
                factorize_subjects(chain, chunk)
            elif kind == DIFFERENTIATE:
                differentiate_by_sds(chain, chunk)
            else:
                evaluate_subjects(chain, chunk, kind == START_MOVE)
            _add_atomic(signals[1], 0, 1)


@jit_without_refcount
def run_pass(chain: Chain, kind: Integer) -> None:
    """Process every chunk, with the help of any assistants."""
    signals = chain.signals
    signals[0, _PASS_KIND], signals[1, 0] = kind, 0
    for row in range(2, len(signals)):
        _exchange_atomic(signals[row], 0, 1)
    _add_atomic(signals[0], _PASS_NUMBER, 1)
    _process_chunks(chain, np.int64(0), np.int64(1))
    if not _wait_until_reached(signals, np.int64(1), np.int64(0), len(signals) - 2):
        raise RuntimeError("An assistant thread of the chain failed.")


@jit_kernel
def assist_chain(chain: Chain, first_chunk: int, direction: int) -> None:
    """Take part in each pass until `stop_team`, from `first_chunk` in the `direction` 1 or -1."""
    signals, pass_number = chain.signals, 0
    while _wait_until_reached(signals, np.int64(0), np.int64(_PASS_NUMBER), pass_number + 1):
        pass_number = _load_atomic(signals[0], _PASS_NUMBER, 0)
        _process_chunks(chain, first_chunk, direction)
