"""Any scalar log-density of a vector, such as a user's prior, as a native density."""

from collections.abc import Callable, Hashable
from contextlib import suppress

import numpy as np
import pytensor.tensor as pt
from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key
from pytensor.tensor import TensorVariable

from pymc_cdm.kernels.sampler.native import NativeDensity, link_density
from pymc_cdm.ops.compiling import optimize_vector_graph
from pymc_cdm.ops.linking import format_arguments
from pymc_cdm.ops.native.assembler import Assembler
from pymc_cdm.ops.native.callees import (
    compile_native_function,
    format_guarded_call,
    format_unpacking,
    pack_arrays,
)
from pymc_cdm.ops.native.lowering import GraphTranslator

# Entries are never removed, because densities hold only the addresses of these functions.
_FUNCTIONS: dict[Hashable, Callable] = {}


def compile_density(point: TensorVariable, logp: TensorVariable) -> NativeDensity:
    """Return the scalar `logp` as a function of the vector `point`. The index is ignored.

    If `point` has a static length and the graph has only Ops that `GraphTranslator` supports, the
    result is a program, which needs no compilation. Otherwise PyTensor compiles the graph.
    """
    if (size := point.type.shape[0]) is not None:
        with suppress(NotImplementedError):
            return _assemble_density(point, logp, size)
    return _compile_graph(point, logp)


def _assemble_density(point: TensorVariable, logp: TensorVariable, size: int) -> NativeDensity:
    chunk_index, indices = np.zeros(1, np.int64), np.arange(size)[:, None]
    assembler = Assembler(chunk_index)
    values = assembler.add_linear_map(chunk_index.repeat(size), indices, np.ones(indices.shape))
    assembler.add_to_total(GraphTranslator(assembler, {point: values}).translate(logp), chunk_index)
    return assembler.link_program(1)


def _compile_graph(point: TensorVariable, logp: TensorVariable) -> NativeDensity:
    gradient = pt.grad(logp, point, disconnected_inputs="ignore")
    graph, data = optimize_vector_graph(point, [logp, gradient])
    function, key = numba_funcify_and_cache_key(graph)
    lines = (
        *format_unpacking(graph.inputs[1:]),
        *format_guarded_call(f"function(point, {format_arguments('array_{}', len(data))})"),
        "for i in range(len(gradient)): gradient[i] = rows[1][i]",
        "return np.float64(rows[0].item())",
    )
    if (identity := (key or function, lines)) not in _FUNCTIONS:
        _FUNCTIONS[identity] = compile_native_function(lines, function, key)
    return link_density(_FUNCTIONS[identity], *pack_arrays(data))
