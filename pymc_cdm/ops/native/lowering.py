"""Translation of a PyTensor graph, whose data are constants, to calls of an `Assembler`.

Subgraphs of constants are evaluated. Indexing, reshaping and selection by a constant mask rearrange
references, so they take no instruction. Equal subgraphs are translated once.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.gradient import DisconnectedGrad, ZeroGrad
from pytensor.graph.basic import Apply, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, Join, MakeVector, ScalarFromTensor, Split
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import Repeat
from pytensor.tensor.math import All
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
)

from pymc_cdm.kernels.emulator.evaluation import evaluate_emulator
from pymc_cdm.kernels.program import arithmetic
from pymc_cdm.ops.interpolation import Interpolated
from pymc_cdm.ops.kernel_op import ColumnOp
from pymc_cdm.ops.native.assembler import Assembler, Operand, References, get_array
from pymc_cdm.ops.native.callees import link_column_op, link_scalar_op
from pymc_cdm.ops.native.emulator import call_emulator
from pymc_cdm.ops.table_op import TableOp

_REARRANGING_OPS = (
    *(AdvancedSubtensor, Alloc, DimShuffle, JoinDims, Repeat, Reshape, SpecifyShape, Split),
    *(SplitDims, Subtensor, ViewOp),
)
_UNARY_OPCODES = {
    ps.Exp: arithmetic.EXP,
    ps.Log: arithmetic.LOG,
    ps.Log1p: arithmetic.LOG1P,
    ps.Log1mexp: arithmetic.LOG1MEXP,
    ps.Sqrt: arithmetic.SQRT,
    ps.Sigmoid: arithmetic.SIGMOID,
    ps.Softplus: arithmetic.SOFTPLUS,
    ps.Sin: arithmetic.SINE,
    ps.Cos: arithmetic.COSINE,
    ps.ArcCos: arithmetic.ARCCOS,
}
_BINARY_OPCODES = {
    ps.Add: arithmetic.ADD,
    ps.Sub: arithmetic.SUBTRACT,
    ps.Mul: arithmetic.MULTIPLY,
    ps.TrueDiv: arithmetic.DIVIDE,
    ps.Pow: arithmetic.POWER,
    ps.Maximum: arithmetic.MAXIMUM,
    ps.Minimum: arithmetic.MINIMUM,
    ps.ArcTan2: arithmetic.ARCTAN2,
    ps.LT: arithmetic.LESS,
    ps.LE: arithmetic.LESS_EQUAL,
    ps.EQ: arithmetic.EQUAL,
    ps.NEQ: arithmetic.NOT_EQUAL,
    ps.AND: arithmetic.AND,
    ps.OR: arithmetic.OR,
}
_RIGHT_IDENTITIES = {ps.Add: 0, ps.Sub: 0, ps.Mul: 1, ps.TrueDiv: 1, ps.Pow: 1, ps.AND: 1}
# Each takes a function that applies a scalar Op, and then the operands.
_DEFINITIONS: dict[type, Callable[..., Operand]] = {
    ps.Abs: lambda apply, x: apply(ps.maximum, x, apply(ps.neg, x)),
    ps.Clip: lambda apply, x, low, high: apply(ps.minimum, apply(ps.maximum, x, low), high),
    ps.GE: lambda apply, x, y: apply(ps.le, y, x),
    ps.GT: lambda apply, x, y: apply(ps.lt, y, x),
    ps.Identity: lambda apply, x: x,
    ps.Invert: lambda apply, x: apply(ps.eq, x, 0.0),
    ps.IsInf: lambda apply, x: apply(ps.eq, apply(ps.abs, x), np.inf),
    ps.IsNan: lambda apply, x: apply(ps.neq, x, x),
    ps.Neg: lambda apply, x: apply(ps.mul, x, -1.0),
    ps.Reciprocal: lambda apply, x: apply(ps.true_div, 1.0, x),
    ps.Sqr: lambda apply, x: apply(ps.mul, x, x),
}


def _is_equal_to(operand: Operand, value: float | None) -> bool:
    return not isinstance(operand, References) and bool(np.all(operand == value))


def _broadcast_operand(operand: Operand, others: Sequence[Operand]) -> Operand:
    array = np.broadcast_arrays(*map(get_array, [operand, *others]))[0]
    return References(array) if isinstance(operand, References) else array


def _perform_node(node: Apply, inputs: Sequence[Any]) -> list[Any]:
    storage: list[list] = [[None] for _ in node.outputs]
    node.op.prepare_node(node, None, None, "py")  # Else the reciprocal of an integer is an integer.
    with np.errstate(all="ignore"):
        node.op.perform(node, list(inputs), storage)
    return [cell[0] for cell in storage]


def _list_operands(node: Apply) -> list[Variable]:
    """Return the inputs of `node`, with the conditions of a check before their reduction."""
    if not isinstance(node.op, CheckAndRaise):
        return node.inputs
    operands, conditions = node.inputs[:1], node.inputs[1:]
    while conditions:
        owner = (condition := conditions.pop()).owner
        if owner and isinstance(owner.op, All | MakeVector | ScalarFromTensor):
            conditions += owner.inputs
        else:
            operands.append(condition)
    return operands


def _number_within_chunks(groups: np.ndarray, chunk_index: np.ndarray) -> np.ndarray:
    """Return `groups` renumbered, so that each chunk has consecutive indices from 0."""
    group_count = int(groups.max()) + 1
    keys = chunk_index * group_count + groups.astype(np.int64)
    distinct_keys = np.unique(keys)
    chunk_starts = np.searchsorted(distinct_keys, chunk_index * group_count)
    return np.searchsorted(distinct_keys, keys) - chunk_starts


class GraphTranslator:
    """Translates variables of a graph whose inputs have the values `inputs`."""

    def __init__(self, assembler: Assembler, inputs: Mapping[Variable, Operand]) -> None:
        self._assembler = assembler
        self._values: dict[Variable, Any] = dict(inputs)
        self._constants: dict[Hashable, np.ndarray] = {}
        self._results: dict[Hashable, list[Any]] = {}

    def translate(self, variable: Variable) -> Operand:
        """Return the value of `variable`. Raise NotImplementedError for an unsupported Op."""
        stack = [variable]
        while stack:
            if (current := stack[-1]) in self._values:
                stack.pop()
            elif (node := current.owner) is None:
                self._values[current] = self._load_constant(current)
            elif pending := [x for x in _list_operands(node) if x not in self._values]:
                stack += reversed(pending)
            else:
                inputs = [self._values[x] for x in _list_operands(node)]
                if (key := (node.op, *map(id, inputs))) not in self._results:
                    self._results[key] = self._translate_node(node, inputs)
                self._values.update(zip(node.outputs, self._results[key], strict=False))
        return self._values[variable]

    def _load_constant(self, variable: Variable) -> Any:
        """Return the value of a constant or shared variable. Equal arrays give one object."""
        value = variable.get_value() if isinstance(variable, SharedVariable) else variable.data
        if not isinstance(value, np.ndarray):
            return value
        return self._constants.setdefault((value.dtype, value.shape, value.tobytes()), value)

    def _translate_node(self, node: Apply, inputs: list[Any]) -> list[Any]:
        op = node.op
        if isinstance(op, OpFromGraph):
            inner_inputs = dict(zip(op.inner_inputs, inputs, strict=True))
            return list(
                map(GraphTranslator(self._assembler, inner_inputs).translate, op.inner_outputs)
            )
        if isinstance(op, CheckAndRaise):
            for condition in inputs[1:]:
                self._assembler.add_constraint(condition)
            return inputs[:1]
        if isinstance(op, Shape | Shape_i) or not any(isinstance(x, References) for x in inputs):
            return _perform_node(
                node, [x.array if isinstance(x, References) else x for x in inputs]
            )
        if isinstance(op, DisconnectedGrad | ZeroGrad):
            return [self._assembler.apply_operation(arithmetic.DETACH, *inputs)]
        if isinstance(op, ColumnOp):
            return [self._call_column_op(op, inputs)]
        if isinstance(op, Elemwise):
            return [self._apply_scalar_op(op.scalar_op, *inputs)]
        if isinstance(op, CAReduce):
            return [self._reduce_references(op, inputs[0].array)]
        if isinstance(op, Join | MakeVector):
            return self._rearrange_references(node, inputs, len(inputs))
        if isinstance(op, IncSubtensor | AdvancedIncSubtensor) and op.set_instead_of_inc:
            return self._rearrange_references(node, inputs, 2)
        if isinstance(op, _REARRANGING_OPS):
            return self._rearrange_references(node, inputs, 1)
        raise NotImplementedError(f"The sampler does not support {op} in a log-likelihood.")

    def _rearrange_references(
        self, node: Apply, inputs: list[Any], source_count: int
    ) -> list[References]:
        """Apply an Op that only copies elements of its first `source_count` inputs."""
        if any(isinstance(x, References) for x in inputs[source_count:]):
            raise NotImplementedError(f"An index of {node.op} depends on a parameter.")
        sources = [self._assembler.to_references(x).array for x in inputs[:source_count]]
        if node.outputs[0].dtype != "float64":
            variables = [x.astype("float64") for x in node.inputs[:source_count]]
            op = MakeVector("float64") if isinstance(node.op, MakeVector) else node.op
            node = op.make_node(*variables, *node.inputs[source_count:])
        results = _perform_node(node, [*(x.astype(float) for x in sources), *inputs[source_count:]])
        return [References(np.asarray(x).astype(np.int64)) for x in results]

    def _reduce_references(self, op: CAReduce, references: np.ndarray) -> Operand:
        """Reduce pairwise. The reduced axes must not span chunks."""
        axes = range(references.ndim) if op.axis is None else op.axis
        references = np.moveaxis(references, axes, range(len(axes)))
        terms = references.reshape(-1, *references.shape[len(axes) :])
        if not len(terms):
            return np.full(terms.shape[1:], op.scalar_op.identity)
        while half := len(terms) // 2:
            halves = References(terms[:half]), References(terms[half : 2 * half])
            merged = get_array(self._apply_scalar_op(op.scalar_op, *halves))
            terms = np.concatenate([merged, terms[2 * half :]])
        return References(terms[0])

    def _call_column_op(self, op: ColumnOp, inputs: list[Any]) -> References:
        columns, tables = inputs[: len(inputs) - op.tables], inputs[len(inputs) - op.tables :]
        if isinstance(op, TableOp) and op.kernel is evaluate_emulator:
            if (result := call_emulator(self._assembler, columns, tables)) is not None:
                return result
        elif isinstance(op, Interpolated):
            chunk_indices = (x.chunk_index for x in columns if isinstance(x, References))
            columns[1] = _number_within_chunks(columns[1], reduce(np.maximum, chunk_indices))
        return self._assembler.call_function(link_column_op(op, len(columns), tables), *columns)

    def _apply_scalar_op(self, op: ps.ScalarOp, *operands: Any) -> Operand:
        apply, op_type = self._apply_scalar_op, type(op)
        if op_type in _DEFINITIONS:
            return _DEFINITIONS[op_type](apply, *operands)
        if op_type in _UNARY_OPCODES:
            return self._assembler.apply_operation(_UNARY_OPCODES[op_type], *operands)
        if op_type in _BINARY_OPCODES:
            return reduce(partial(self._apply_binary_op, op_type), operands)
        if isinstance(op, ps.Second) or (isinstance(op, ps.Cast) and op.o_type == ps.float64):
            return _broadcast_operand(operands[-1], operands)
        if not isinstance(op, ps.Switch):
            return self._assembler.call_function(link_scalar_op(op, len(operands)), *operands)
        condition, *branches = operands
        if isinstance(condition, References):
            return self._assembler.apply_operation(arithmetic.SELECT, *branches, condition)
        if np.all(condition) or not np.any(condition):
            return _broadcast_operand(branches[not np.any(condition)], operands)
        branches = [self._assembler.to_references(x).array for x in branches]
        return References(np.where(condition, *branches))

    def _apply_binary_op(self, op_type: type, x: Operand, y: Operand) -> Operand:
        identity = _RIGHT_IDENTITIES.get(op_type)
        if _is_equal_to(y, identity):
            return _broadcast_operand(x, [y])
        if op_type in (ps.Add, ps.Mul, ps.AND) and _is_equal_to(x, identity):
            return _broadcast_operand(y, [x])
        if op_type is ps.Pow and _is_equal_to(y, 2):
            return self._apply_scalar_op(ps.sqr, _broadcast_operand(x, [y]))
        if op_type is ps.Pow and _is_equal_to(y, 0.5):
            return self._apply_scalar_op(ps.sqrt, _broadcast_operand(x, [y]))
        return self._assembler.apply_operation(_BINARY_OPCODES[op_type], x, y)
