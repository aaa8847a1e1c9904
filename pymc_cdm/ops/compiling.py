"""Two ways to convert a graph to a function with less compile time than the default mode."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import njit
from pymc.pytensorf import compile as compile_graph
from pytensor import config
from pytensor.compile import Mode
from pytensor.graph import FunctionGraph
from pytensor.graph.rewriting.basic import in2out
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS
from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key
from pytensor.tensor import TensorConstant, TensorVariable

from pymc_cdm.ops.caching import compute_cache_key
from pymc_cdm.ops.operand_limit import split_long_operation

_INTERPRETED_MODE = Mode(linker="py", optimizer="fast_compile").including("constant_folding")
_INTERPRETED_MODE = _INTERPRETED_MODE.excluding("local_add_canonizer")  # It is slow on long sums.
# This position in PyTensor's sequence of rewrites follows every one that joins operands.
_INTERPRETED_MODE = _INTERPRETED_MODE.register((in2out(split_long_operation), 49.2))


def build_interpreted_function(
    inputs: Sequence[TensorVariable], outputs: Any, **kwargs: Any
) -> Callable:
    """Return a function that runs the precompiled kernels, and the rest of the graph in NumPy."""
    with np.errstate(all="ignore"):
        function = compile_graph(inputs, outputs, mode=_INTERPRETED_MODE, **kwargs)
    return np.errstate(all="ignore")(function)


def optimize_vector_graph(
    vector: TensorVariable, outputs: Sequence[TensorVariable]
) -> tuple[FunctionGraph, list[np.ndarray]]:
    """Return the graph that numba compiles, and the data that are its inputs after `vector`."""
    graph = compile_graph([vector], outputs, mode="NUMBA").maker.fgraph
    inputs = dict.fromkeys(source for node in graph.toposort() for source in node.inputs)
    constants = [x for x in inputs if isinstance(x, TensorConstant) and x.data.size > 4]
    data = [shared.get_value() for shared in graph.inputs[1:]]
    for constant in constants:
        graph.add_input(argument := constant.type())
        graph.replace(constant, argument)
        data.append(np.array(constant.data, order="C"))
    return graph, data


def compile_vector_function(vector: TensorVariable, outputs: Sequence[TensorVariable]) -> Callable:
    """Compile `outputs` to a disk-cached numba function of `vector` that releases the GIL.

    nutpie's wrapper is recompiled in every run, which takes longer than most fits. Data are passed
    as arguments, not as constants, so the same model on other data also reuses the code.
    """
    graph, data = optimize_vector_graph(vector, outputs)
    dispatcher, key = numba_funcify_and_cache_key(graph)
    python_function = dispatcher.py_func
    if key is not None:
        # Numba names a cache after the source file, for which PyTensor takes a random name.
        python_function.__code__ = python_function.__code__.replace(co_filename="<pymc_cdm>")
        CACHED_SRC_FUNCTIONS[python_function] = compute_cache_key(key, config.numba__fastmath)
    function = njit(python_function, nogil=True, cache=key is not None, no_cfunc_wrapper=True)
    return lambda point: function(point, *data)
