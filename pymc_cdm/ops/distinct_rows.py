"""Evaluation of an expensive function once per distinct row of parameters, not per trial."""

from collections.abc import Callable, Container, Mapping

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import Elemwise

from pymc_cdm.ops.equal_elements import combine_labels, is_lookup, label_equal_elements
from pymc_cdm.ops.kernel_op import KernelOp


def evaluate_per_distinct_row(
    function: Callable[[Mapping[str, TensorVariable]], TensorVariable],
    parameters: Mapping[str, TensorVariable],
    vectors: Container[str] = (),
) -> TensorVariable:
    """Return `function(parameters)`, for a `function` that is elementwise over trials.

    Trials share one evaluation where the graph shows that they are equal in every parameter that
    `function` uses, as with `drift[subject, condition]` under constant indices. The parameters
    named in `vectors` have an additional last axis, such as one for peaks.
    """
    # Placeholders are needed because `function` may read a constant and omit it from its graph.
    placeholders = {name: x.type() for name, x in parameters.items()}
    used_variables = set(ancestors([function(placeholders)]))
    unused = {
        name: x[0]
        for name, x in parameters.items()
        if placeholders[name] not in used_variables and x.ndim == 1 + (name in vectors)
    }
    rows, row_index = find_distinct_rows(
        {k: x for k, x in parameters.items() if k not in unused}, vectors
    )
    if row_index is None:
        return function(parameters)
    row_values = function({name: rows.get(name, unused.get(name)) for name in parameters})
    return row_values if all(row_values.broadcastable) else row_values[pt.constant(row_index)]


def find_distinct_rows(
    parameters: Mapping[str, TensorVariable], vectors: Container[str] = ()
) -> tuple[Mapping[str, TensorVariable], np.ndarray | None]:
    """Return the parameters of each distinct row, and the row index of each trial.

    Return `(parameters, None)` if the graph does not determine the rows, or if there are more than
    half as many rows as trials.
    """
    varying, label_columns = {}, []
    for name, tensor in parameters.items():
        batch_ndim = tensor.ndim - (name in vectors)
        if batch_ndim == 0 or (batch_ndim == 1 and tensor.broadcastable[0]):
            continue
        if batch_ndim > 1 or (labels := label_equal_elements([tensor])) is None or not labels.size:
            return parameters, None
        varying[name] = tensor
        label_columns += list(labels.reshape(len(labels), -1).T)
    if not label_columns:
        return parameters, None
    _, first_indices, row_index = np.unique(
        combine_labels(label_columns), return_index=True, return_inverse=True
    )
    if 2 * len(first_indices) > len(row_index):
        return parameters, None
    return {
        **parameters,
        **{name: select_elements(tensor, first_indices) for name, tensor in varying.items()},
    }, row_index


def select_elements(tensor: TensorVariable, trial_indices: np.ndarray) -> TensorVariable:
    """Return `tensor[trial_indices]`, with the indexing moved towards the graph's inputs."""
    if not tensor.ndim or tensor.broadcastable[0]:
        return tensor
    if isinstance(tensor, Constant):
        return pt.constant(tensor.data[trial_indices])
    if is_lookup(tensor):
        table, *indices = tensor.owner.inputs
        return table[tuple(select_elements(index, trial_indices) for index in indices)]
    if tensor.owner is None or not isinstance(tensor.owner.op, Elemwise | KernelOp):
        return tensor[pt.constant(trial_indices)]
    sources = (select_elements(source, trial_indices) for source in tensor.owner.inputs)
    return tensor.owner.op.make_node(*sources).outputs[tensor.index]
