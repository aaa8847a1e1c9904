"""The call of an emulator in two passes, where runs of trials share their parameters."""

from collections.abc import Sequence

import numpy as np

from pymc_cdm.kernels.emulator.two_pass import compute_state_size, run_forward, run_reverse
from pymc_cdm.ops.native.assembler import Assembler, Operand, References
from pymc_cdm.ops.native.callees import link_pass

_MIN_MEAN_RUN_LENGTH = 3  # With shorter runs, `evaluate_emulator` is as fast and needs no state.


def call_emulator(
    assembler: Assembler, columns: Sequence[Operand], tables: Sequence[np.ndarray]
) -> References | None:
    """Return the values of `evaluate_emulator`, or None if two passes would not be faster."""
    if tables[0][1]:  # The scores of a survival function do not factorise.
        return None
    operands = list(map(assembler.to_references, columns))
    references = np.array(np.broadcast_arrays(*(x.array for x in operands)))
    chunk_index = References(references.max(axis=0)).chunk_index
    is_first = np.diff([chunk_index, *references[3:]], prepend=-1).any(axis=0)
    is_first[0] = True
    if chunk_index.min() < 0 or _MIN_MEAN_RUN_LENGTH * is_first.sum() > len(is_first):
        return None
    operand_count = len(operands) + 1
    forward = link_pass(run_forward, operand_count, operand_count, tables)
    result = assembler.call_function(forward, *operands, np.cumsum(is_first))
    trial_counts, run_counts = (
        np.bincount(x, minlength=assembler.chunk_count)
        for x in (chunk_index, chunk_index[is_first])
    )
    assembler.add_reverse_function(
        link_pass(run_reverse, 1, operand_count, tables).address,
        compute_state_size(tuple(tables), trial_counts, run_counts),
    )
    return result
