"""The Op that wraps a vectorized kernel, with its analytic gradient, for a PyTensor graph."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented, grad_undefined
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.tensor import TensorVariable

from pymc_cdm.kernels.core.digests import compute_source_digest
from pymc_cdm.kernels.core.vectorization import Kernel, cast_read_only, get_common_length
from pymc_cdm.ops.caching import compute_cache_key
from pymc_cdm.ops.linking import (
    format_arguments,
    generate_function,
    get_array_type,
    get_columns_type,
    link_kernel,
)


class ColumnOp(Op):
    """Maps vectors, of a common length or of length 1, to a kernel's value and all its partials.

    The gradient reuses those outputs, so a log-density and its gradient take one kernel call. The
    last `tables` inputs are constants of any shape.
    """

    tables = 0

    def make_node(self, *inputs: TensorVariable) -> Apply:
        columns = inputs[: len(inputs) - self.tables]
        lengths = {column.type.shape[0] for column in columns} - {1} or {1}
        length = max(lengths - {None}, default=None)
        outputs = [pt.tensor(dtype="float64", shape=(length,)) for _ in range(len(columns) + 1)]
        return Apply(self, inputs, outputs)

    def infer_shape(self, node: Apply, shapes: Sequence[tuple]) -> list[tuple]:
        pairs = zip(node.inputs[: len(node.outputs) - 1], shapes, strict=False)
        shape = next((shape for column, shape in pairs if not column.broadcastable[0]), (1,))
        return [shape] * len(node.outputs)

    def pullback(
        self,
        inputs: Sequence[TensorVariable],
        outputs: Sequence[TensorVariable],
        cotangents: Sequence[TensorVariable],
    ) -> list[TensorVariable]:
        if any(not isinstance(cotangent.type, DisconnectedType) for cotangent in cotangents[1:]):
            reason = "Second derivatives are not available."
            return [grad_not_implemented(self, i, x, reason) for i, x in enumerate(inputs)]
        terms = [cotangents[0] * partial for partial in outputs[1:]]
        gradients = [
            term.sum(keepdims=True) if column.broadcastable[0] else term
            for column, term in zip(inputs, terms, strict=False)
        ]
        return gradients + [grad_undefined(self, i, x) for i, x in enumerate(inputs)][len(terms) :]

    def apply(self, arguments: Sequence[Any], tables: Sequence[np.ndarray] = ()) -> TensorVariable:
        """Return the graph of the kernel's value for `arguments` that broadcast together."""
        tensors = [pt.as_tensor(argument).astype("float64") for argument in arguments]
        constants = list(map(pt.constant, tables))
        if all(tensor.ndim <= 1 for tensor in tensors):
            value = self(*map(pt.atleast_1d, tensors), *constants)[0]
            return value if any(tensor.ndim for tensor in tensors) else value[0]
        varying = [tensor for tensor in tensors if not all(tensor.broadcastable)]
        broadcast = pt.broadcast_arrays(pt.zeros([1] * max(x.ndim for x in tensors)), *varying)
        broadcast_by_tensor = dict(zip(varying, broadcast[1:], strict=True))
        columns = [
            broadcast_by_tensor[x].ravel() if x in broadcast_by_tensor else x.reshape((1,))
            for x in tensors
        ]
        value = self(*columns, *constants)[0].reshape(broadcast[-1].shape, ndim=broadcast[-1].ndim)
        return pt.specify_shape(value, broadcast[-1].type.shape)


class KernelOp(ColumnOp):
    """The Op of an elementwise `Kernel`."""

    __props__ = ("kernel",)

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def __str__(self) -> str:
        return f"{self.kernel.module.removeprefix('pymc_cdm.kernels.')}.{self.kernel.name}"

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: Sequence[list]) -> None:
        for storage, row in zip(outputs, self.kernel(*inputs), strict=True):
            storage[0] = row

    def link_kernel(self) -> Callable:
        """Return an intrinsic that calls `kernel.compiled`, with `out` if it has a formula."""
        out_types = [get_array_type(2, readonly=False)] if self.kernel.formula else []
        columns_type = get_columns_type(len(self.kernel.arguments))
        return link_kernel(self.kernel.compiled, columns_type, *out_types)


def apply_kernel(kernel: Kernel, *arguments: Any) -> TensorVariable:
    """Return the graph of `kernel`'s value for `arguments` that broadcast against each other."""
    return KernelOp(kernel).apply(arguments)


@register_funcify_and_cache_key(KernelOp)
def _compile_kernel_op(op: KernelOp, node: Apply, **kwargs: Any) -> tuple[Callable, str]:
    kernel, column_count = op.kernel, len(node.inputs)
    out = f"empty(({column_count + 1}, get_length(columns)))" if kernel.formula else ""
    function = generate_function(
        kernel.name,
        format_arguments("x{}", column_count),
        f"columns = {format_arguments('read_only(contiguous(x{}))', column_count)}",
        f"results = kernel(columns, {out})",
        f"return {format_arguments('results[{}]', column_count + 1)}",
        kernel=op.link_kernel(),
        read_only=cast_read_only,
        empty=np.empty,
        get_length=get_common_length,
    )
    return function, compute_cache_key(
        kernel.module, kernel.name, compute_source_digest(kernel.module)
    )
