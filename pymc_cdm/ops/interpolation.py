"""Evaluation of an expensive function that varies over trials through one smooth variable."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numba import types
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.traversal import ancestors
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.tensor import TensorVariable

from pymc_cdm.kernels.core import interpolation
from pymc_cdm.kernels.core.digests import compute_source_digest
from pymc_cdm.ops.equal_elements import combine_labels, label_equal_elements
from pymc_cdm.ops.graph_op import GraphOp, MatrixFunction, compile_graph_op
from pymc_cdm.ops.linking import get_array_type, link_kernel

type Columns = Mapping[str, TensorVariable]


class Interpolated(GraphOp):
    """Computes the inner graph by interpolation in its first variable, within groups of trials.

    The second variable is the group index, which the inner graph does not use.
    """

    def build_outer_function(self, inner_function: MatrixFunction) -> MatrixFunction:
        return interpolation.build_interpolator(inner_function)


def create_placeholders(columns: Columns) -> dict[str, TensorVariable]:
    """Return a symbolic vector for each of `columns`, but a scalar for a constant 0, 1 or inf.

    Other constants are inputs, so that an inner graph's compiled code serves all their values.
    """
    return {
        name: pt.constant(x.data.reshape(()))
        if isinstance(x, Constant) and x.data.size == 1 and x.data.item() in (0, 1, np.inf)
        else pt.dvector(name)
        for name, x in columns.items()
    }


def find_groups(columns: Columns, name: str) -> np.ndarray | None:
    """Return each trial's group index, such that only the column `name` varies within a group.

    Return None if the graph does not determine the groups, or if the mean group has no more
    distinct values than an interpolation has nodes.
    """
    labels = label_equal_elements([x for key, x in columns.items() if key != name])
    if labels is None or all(columns[name].broadcastable):
        return None
    distinct_labels, group_index = np.unique(labels, return_inverse=True)
    if (value_labels := label_equal_elements([columns[name]])) is None:
        value_count = labels.size if labels.size > 1 else np.inf
    elif value_labels.ndim > 1:  # `find_distinct_rows` would not merge equal values.
        value_count = np.broadcast(labels, value_labels).size
    else:
        value_count = len(np.unique(combine_labels([labels, value_labels])))
    is_faster = value_count > interpolation.NODE_COUNTS[0] * len(distinct_labels)
    return group_index if is_faster else None


def interpolate_in_groups(
    function: Callable[[Columns], TensorVariable],
    columns: Columns,
    name: str,
    group_index: np.ndarray,
) -> TensorVariable:
    """Return `function(columns)` to 1e-8, from a few values of the column `name` per group.

    `function` must work elementwise on vectors, use no tensors other than `columns` and constants,
    and be analytic in `name`. `group_index` is the result of `find_groups`.
    """
    placeholders = create_placeholders(columns)
    value = function(placeholders)
    used_variables = {x for x in ancestors([value]) if not isinstance(x, Constant)}
    names = [key for key, x in placeholders.items() if x in used_variables and key != name]
    variables = [placeholders[name], pt.dvector("group"), *(placeholders[key] for key in names)]
    inputs = [columns[name], group_index.astype(float), *(columns[key] for key in names)]
    return Interpolated(variables, value).apply(inputs)


@register_funcify_and_cache_key(Interpolated)
def _compile_interpolated(
    op: Interpolated, node: Apply, **kwargs: Any
) -> tuple[Callable, str | None]:
    """Compile the inner graph, and link it with the interpolation kernels."""
    matrix = get_array_type(2, readonly=False)
    order, groups = (types.Array(types.intp, ndim, "C") for ndim in (1, 2))
    steps = (
        link_kernel(interpolation.sort_groups, matrix),
        link_kernel(interpolation.compute_nodes, matrix, order, groups, types.intp),
        link_kernel(
            interpolation.interpolate_groups, matrix, matrix, order, groups, types.intp, matrix
        ),
    )
    build = partial(interpolation.build_interpolator, steps=steps)
    return compile_graph_op(op, node, build, compute_source_digest(interpolation.__name__))
