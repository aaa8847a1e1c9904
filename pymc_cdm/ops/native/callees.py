"""Wrappers that give an Op's numba code the signature of a program's callee.

A wrapper depends on the Op alone, so all models and data sets share it, in memory and on disk.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numba import njit, types
from pytensor import config
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import (
    numba_funcify_and_cache_key,
    register_funcify_and_cache_key,
)
from pytensor.scalar import ScalarOp
from pytensor.tensor.elemwise import Elemwise

from pymc_cdm.kernels.sampler.native import NativeDensity, link_density
from pymc_cdm.ops.caching import compute_cache_key
from pymc_cdm.ops.graph_op import GraphOp, MatrixFunction, compile_graph_op
from pymc_cdm.ops.kernel_op import ColumnOp, KernelOp
from pymc_cdm.ops.linking import format_arguments, get_array_type, link_kernel

# Entries are never removed, because programs hold only the addresses of these functions.
_WRAPPERS: dict[Hashable, Callable] = {}


class _InnerGraph(GraphOp):
    """Evaluates the inner graph at its inputs."""

    def build_outer_function(self, inner_function: MatrixFunction) -> MatrixFunction:
        return inner_function


@register_funcify_and_cache_key(_InnerGraph)
def _compile_inner_graph(op: _InnerGraph, node: Apply, **kwargs: Any) -> tuple[Callable, Any]:
    return compile_graph_op(op, node, lambda inner: lambda matrix: inner(matrix))


def link_scalar_op(op: ScalarOp, operand_count: int) -> NativeDensity:
    """Return a callee for a scalar Op that the interpreter lacks."""
    variables = [pt.dvector() for _ in range(operand_count)]
    value = Elemwise(op)(*variables).astype("float64")
    return link_column_op(_InnerGraph(variables, value), operand_count, [])


def link_column_op(op: ColumnOp, column_count: int, tables: Sequence[np.ndarray]) -> NativeDensity:
    """Return a callee that computes `op` from `column_count` operands and the constant `tables`."""
    table_types = tuple(pt.TensorType(x.dtype, (None,) * x.ndim) for x in tables)
    key = describe_op(op), column_count, table_types
    if key not in _WRAPPERS:
        columns = [pt.dvector() for _ in range(column_count)]
        _WRAPPERS[key] = _compile_wrapper(op.make_node(*columns, *(x() for x in table_types)))
    return link_density(_WRAPPERS[key], *pack_arrays(tables))


def _compile_wrapper(node: Apply) -> Callable:
    column_count = len(node.outputs) - 1
    table_lines = format_unpacking(node.inputs[column_count:])
    columns = format_arguments("point[{0} * index : ({0} + 1) * index]", column_count)
    function, key = numba_funcify_and_cache_key(node.op, node=node)
    if isinstance(node.op, KernelOp) and node.op.kernel.formula:
        out = f"gradient[: {column_count + 1} * index].reshape(({column_count + 1}, index))"
        lines = [f"function(({columns}), {out})", "return 0.0"]
        return compile_native_function(lines, node.op.link_kernel(), key)
    call = f"function({columns}{format_arguments('array_{}', len(table_lines))})"
    # The exception of an Op in object mode belongs to Python, and numba cannot catch it.
    call_lines = format_guarded_call(call) if isinstance(node.op, GraphOp) else [f"rows = {call}"]
    copy_lines = [
        line
        for k in range(column_count + 1)
        for line in (
            f"source, target = rows[{k}], gradient[{k} * index :]",
            "for i in range(index): target[i] = source[i]",
        )
    ]
    return compile_native_function(
        [*table_lines, *call_lines, *copy_lines, "return 0.0"], function, key
    )


def link_pass(
    kernel: Any, input_count: int, column_count: int, tables: Sequence[np.ndarray]
) -> NativeDensity:
    """Return the forward or the reverse function of a callee with `column_count` operands.

    It calls `kernel(inputs, results, state, tables)`, where `inputs` has `input_count` rows.
    """
    table_types = tuple(get_array_type(x.ndim, x.dtype.name) for x in tables)
    if (key := (kernel, input_count, column_count, table_types)) not in _WRAPPERS:
        matrix, vector = (get_array_type(ndim, readonly=False) for ndim in (2, 1))
        function = link_kernel(kernel, matrix, matrix, vector, types.Tuple(table_types))
        lines = [
            *format_unpacking(tables),
            f"inputs = point[: {input_count} * index].reshape((-1, index))",
            f"stop = {column_count + 1} * index",
            f"tables = {format_arguments('array_{}', len(tables))}",
            "function(inputs, gradient[:stop].reshape((-1, index)), gradient[stop:], tables)",
            "return 0.0",
        ]
        # The qualified name of a kernel includes the digest of its source.
        _WRAPPERS[key] = compile_native_function(lines, function, kernel.py_func.__qualname__)
    return link_density(_WRAPPERS[key], *pack_arrays(tables))


def format_guarded_call(call: str) -> list[str]:
    """Return statements that assign `call` to `rows`, or return NaN if it raises.

    PyTensor's code raises ZeroDivisionError where a divisor underflows.
    """
    return ["try:", f"    rows = {call}", "except Exception:", "    return np.nan"]


def compile_native_function(lines: Sequence[str], function: Callable, key: str | None) -> Callable:
    """Return a numba function with the arguments of a native density, and the body `lines`.

    The body can use `np` and `function`. It is cached on disk if `function` has a cache `key`.
    """
    source = "def run_native(floats, integers, index, point, gradient):\n"
    source += "".join(f"    {line}\n" for line in lines)
    scope = {"__name__": __name__, "np": np, "function": function}
    cache_key = key and compute_cache_key(key, source, config.numba__fastmath)
    return njit(
        compile_numba_function_src(source, "run_native", scope, cache_key=cache_key),
        cache=key is not None and config.numba__cache,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
    )


def pack_arrays(arrays: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return `floats` with the bytes of `arrays`, and `integers` with their offsets and shapes."""
    content, integers = b"", []
    for array in arrays:
        integers += [len(content) // 8, array.size, *array.shape]
        content += array.tobytes() + bytes(-array.nbytes % 8)
    return np.frombuffer(content, np.float64), np.array(integers, np.int64)


def format_unpacking(variables: Sequence[Any]) -> list[str]:
    """Return the statements that define `array_k`, a view of array `k` of `pack_arrays`."""
    lines, position = [], 0
    for k, variable in enumerate(variables):
        view = f"floats[integers[{position}] :]"
        if variable.dtype != "float64":
            view += f".view(np.{'bool_' if variable.dtype == 'bool' else variable.dtype})"
        shape = format_arguments("integers[{}]", position + 2 + variable.ndim, position + 2)
        lines.append(f"array_{k} = {view}[: integers[{position + 1}]].reshape(({shape}))")
        position += 2 + variable.ndim
    return lines


def describe_op(op: Op) -> Hashable:
    """Return a key that is equal for Ops with equal settings and equal inner graphs."""
    if not isinstance(op, GraphOp):
        return op
    state = op.__getstate__()
    graph = describe_graph(state.pop("variables"), state.pop("results")[0])
    return type(op).__qualname__, graph, tuple(state.items())


def describe_graph(inputs: Sequence[Variable], output: Variable) -> Hashable:
    """Return a key that is equal for graphs with the same Ops, constants and edges."""
    keys: dict[Variable, Hashable] = {x: index for index, x in enumerate(inputs)}

    def describe_variable(variable: Variable) -> Hashable:
        return variable.signature() if isinstance(variable, Constant) else keys[variable]

    nodes = []
    for node in toposort([output], blockers=inputs):
        nodes.append((describe_op(node.op), *map(describe_variable, node.inputs)))
        keys |= {x: (len(nodes), x.index) for x in node.outputs}
    return tuple(x.type for x in inputs), tuple(nodes), describe_variable(output)
