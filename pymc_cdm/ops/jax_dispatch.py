"""JAX implementations of the Ops. The first graph that is rewritten for JAX imports this module."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue, local_check_parameter_to_ninf_switch
from pytensor.compile.mode import JAX
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.link.jax.dispatch import jax_funcify

from pymc_cdm.kernels.circular import spread, start_survival, start_variability
from pymc_cdm.kernels.circular import start as circular_start
from pymc_cdm.kernels.core.vectorization import Kernel
from pymc_cdm.kernels.emulator.evaluation import evaluate_emulator
from pymc_cdm.kernels.jax import emulator, start, subject_effects
from pymc_cdm.kernels.jax.formulas import JaxFunction, translate_kernel
from pymc_cdm.kernels.jax.gradients import attach_custom_jvp
from pymc_cdm.kernels.jax.quadrature import log_integral
from pymc_cdm.kernels.two_stage import density, survival
from pymc_cdm.ops.equal_elements import label_equal_elements
from pymc_cdm.ops.interpolation import Interpolated
from pymc_cdm.ops.kernel_op import ColumnOp, KernelOp
from pymc_cdm.ops.python_call import PythonCall
from pymc_cdm.ops.quadrature import LogMean
from pymc_cdm.ops.subject_effects import CompiledOp
from pymc_cdm.ops.table_op import TableOp

# Kernels with explicit loops, which `translate_kernel` cannot convert.
_JAX_IMPLEMENTATIONS: dict[Kernel, JaxFunction] = {
    spread.log_density: start.log_spread_density,
    start_survival.log_survival: start.log_survival,
    start_variability.log_survival: start.defer_to_quadrature,
    density.log_density: start.build_start_mixture(translate_kernel(circular_start.log_density)),
    survival.log_survival: start.build_start_mixture(start.log_survival),
}


def prepare_graph(fgraph: FunctionGraph) -> None:
    """Preserve the parameter checks, which PyMC's JAX samplers drop, and tag unused partials."""
    for node in fgraph.toposort():
        if isinstance(node.op, ColumnOp):
            node.tag.is_value_only = not any(fgraph.clients[output] for output in node.outputs[1:])
        elif isinstance(node.op, CheckParameterValue):
            ops = (x.owner.op for x in ancestors(node.inputs[:1]) if x.owner)
            has_column_op = any(isinstance(op, ColumnOp) for op in ops)
            if has_column_op and (
                switch := local_check_parameter_to_ninf_switch.transform(fgraph, node)
            ):
                fgraph.replace(node.outputs[0], switch[0], reason="cdm_prepare_for_jax")


@jax_funcify.register(ColumnOp)
def _build_host_callback(op: ColumnOp, node: Apply, **kwargs: Any) -> Callable:
    """Return a JAX function that calls the numba kernel of an Op with no JAX implementation."""
    warnings.warn(f"{op} has no form in JAX, so it runs on the CPU by a callback.", stacklevel=1)
    column_count = len(node.outputs) - 1
    tables = [table.data for table in node.inputs[column_count:]]

    def run_op(*columns: jax.Array) -> list[np.ndarray]:
        outputs: list[list] = [[None] for _ in node.outputs]
        op.perform(node, [*map(np.asarray, columns), *tables], outputs)
        return [storage[0] for storage in outputs]

    def call_host(*columns: jax.Array) -> Any:
        output_type = jax.ShapeDtypeStruct(jnp.broadcast_shapes(*(x.shape for x in columns)), float)
        return jax.pure_callback(
            run_op, [output_type] * (column_count + 1), *columns, vmap_method="sequential"
        )

    function = attach_custom_jvp(call_host)
    return lambda *inputs: function(*inputs[:column_count])


@cache
def _get_jax_function(kernel: Kernel) -> JaxFunction:
    """Return one function for all nodes of `kernel`, so that JAX traces it once per shape."""
    return attach_custom_jvp(_JAX_IMPLEMENTATIONS.get(kernel) or translate_kernel(kernel))


@jax_funcify.register(KernelOp)
def _convert_kernel_op(op: KernelOp, node: Apply, **kwargs: Any) -> Callable:
    has_implementation = op.kernel.formula or op.kernel in _JAX_IMPLEMENTATIONS
    return _get_jax_function(op.kernel) if has_implementation else _build_host_callback(op, node)


@jax_funcify.register(TableOp)
def _convert_table_op(op: TableOp, node: Apply, **kwargs: Any) -> Callable:
    """Return the JAX implementation of the emulator, or a host callback for other kernels."""
    if op.kernel is not evaluate_emulator:
        return _build_host_callback(op, node)
    column_count = len(node.outputs) - 1
    tables = [table.data for table in node.inputs[column_count:]]
    row_labels = label_equal_elements(node.inputs[3:column_count])
    distinct_indices: Any = slice(None)
    inverse_indices: Any = slice(None)
    # Equal trials are evaluated once, and trials with equal parameters share a normalizer.
    if (
        row_labels is not None
        and (trial_labels := label_equal_elements(node.inputs[:column_count])) is not None
    ):
        _, distinct_indices, inverse_indices = np.unique(
            trial_labels, return_index=True, return_inverse=True
        )
        row_labels = np.broadcast_to(row_labels, trial_labels.shape)[distinct_indices]

    def compute_value(columns: Sequence[jax.Array]) -> jax.Array:
        distinct = [column[distinct_indices] for column in jnp.broadcast_arrays(*columns)]
        return emulator.evaluate_emulator(distinct, tables, row_labels)[inverse_indices]

    @jax.jit
    def compute_outputs(*inputs: jax.Array) -> tuple:
        columns = inputs[:column_count]
        value = compute_value(columns)
        if getattr(node.tag, "is_value_only", False):
            return value, *[None] * column_count

        def compute_shifted_value(shifts: jax.Array) -> jax.Array:
            return compute_value(list(map(jnp.add, columns, shifts)))

        return value, *jax.jacfwd(compute_shifted_value)(jnp.zeros(column_count)).T

    return compute_outputs


@jax_funcify.register(LogMean)
def _convert_log_mean(op: LogMean, node: Apply, **kwargs: Any) -> Callable:
    graph = FunctionGraph(op.variables, op.results, clone=True)
    JAX.optimizer.rewrite(graph)
    log_f = jax_funcify(graph)

    def integrate_columns(*columns: jax.Array) -> tuple[jax.Array, ...]:
        mask = columns[0] != 0 if op.is_masked else True
        return log_integral(log_f, columns, op.parts, op.tolerance, mask)

    return attach_custom_jvp(integrate_columns)


@jax_funcify.register(Interpolated)
def _convert_interpolated(op: Interpolated, node: Apply, **kwargs: Any) -> Callable:
    """Return a function that evaluates every trial, because JAX needs fixed numbers of nodes."""
    shape = node.outputs[0].type.shape
    variables = [pt.tensor(dtype="float64", shape=shape) for _ in op.variables]
    # Constants stay constants, so that a selection of trials by a mask has a fixed shape.
    columns = [
        x if isinstance(x, Constant) and x.type.shape == shape else variable
        for x, variable in zip(node.inputs, variables, strict=True)
    ]
    results = graph_replace(op.results, dict(zip(op.variables, columns, strict=True)), strict=False)
    graph = FunctionGraph(variables, results, clone=True)
    JAX.optimizer.rewrite(graph)
    function = jax_funcify(graph)
    return attach_custom_jvp(lambda *inputs: function(*jnp.broadcast_arrays(*inputs)))


@jax_funcify.register(CompiledOp)
def _convert_compiled_op(op: CompiledOp, **kwargs: Any) -> Callable:
    return jax.jit(getattr(subject_effects, op.function.__name__))


@jax_funcify.register(PythonCall)
def _reject_python_call(op: PythonCall, **kwargs: Any) -> Callable:
    raise NotImplementedError(
        "A simulated likelihood has no gradient and does not run under JAX. Use an exact "
        "likelihood or an emulator, or else cdm.fit."
    )
