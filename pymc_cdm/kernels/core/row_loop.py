"""A vectorised loop that applies a formula to rows of numbers in raw memory.

A short formula is one chain of dependent instructions, so its speed is limited by their latency.
The loop therefore interleaves several vectors, which LLVM does only on request.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# A loop over a multiple of this many elements has no scalar remainder, which rounds differently.
GROUP_SIZE = 16
# In LLVM instructions. Interleaving a longer formula only spills registers and compiles slowly.
_MAX_INTERLEAVED_SIZE = 600


@intrinsic
def allocate_on_stack(typing_context: Any, size: Any) -> Any:
    """Return a pointer to `size` floats, a literal number, that last until the caller returns."""
    if not isinstance(size, types.IntegerLiteral):
        return None

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = cgutils.alloca_once(builder, ir.DoubleType(), size.literal_value)
        pointer.align = 64
        return pointer

    return types.CPointer(types.float64)(size), codegen


@intrinsic(prefer_literal=True)
def get_rows(typing_context: Any, start: Any, row_length: Any, row_count: Any) -> Any:
    """Return a tuple of pointers to the rows of a matrix. `row_count` must be a literal."""
    if not isinstance(row_count, types.IntegerLiteral):
        return None
    count = row_count.literal_value

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, length, _ = arguments
        offsets = (builder.mul(length, length.type(row)) for row in range(count))
        rows = [builder.gep(first, [offset], inbounds=True) for offset in offsets]
        return context.make_tuple(builder, signature.return_type, rows)

    return types.UniTuple(start, count)(start, types.intp, row_count), codegen


def _choose_interleave_count(context: Any, overload: Any) -> int:
    """Return the number of vectors that an iteration evaluates, for a compiled formula."""
    function = overload.library.get_function(overload.fndesc.llvm_func_name)
    if sum(1 for block in function.blocks for _ in block.instructions) > _MAX_INTERLEAVED_SIZE:
        return 1
    return GROUP_SIZE // (8 if "+avx512f" in context.codegen().magic_tuple()[2] else 4)


def _create_loop_metadata(module: ir.Module, interleave_count: int) -> Any:
    """Return the identifier of a loop, which LLVM requires to be its own first operand."""
    name = ir.MetaDataString(module, "llvm.loop.interleave.count")
    hint = module.add_metadata([name, ir.IntType(32)(interleave_count)])
    identifier = ir.MDValue(module, [hint], name=str(len(module.metadata)))
    identifier.operands = identifier, hint
    return identifier


def _get_element_type(value_type: Any) -> Any:
    """Return the type that a formula receives for an input of `apply_formula`."""
    if isinstance(value_type, types.BaseTuple):
        return types.Tuple([_get_element_type(x) for x in value_type])
    return value_type.dtype if isinstance(value_type, types.CPointer) else types.float64


@intrinsic
def apply_formula(typing_context: Any, formula: Any, count: Any, inputs: Any, outputs: Any) -> Any:
    """Apply `formula`, a `jit_inline` function that returns a number or a tuple, `count` times.

    `inputs` is a tuple of its arguments, in which a pointer stands for a row of values, also inside
    a nested tuple. `outputs` has a pointer for each result. Rows must be identical or disjoint.
    """
    argument_types = tuple(_get_element_type(inputs))
    formula_signature = typing_context.resolve_function_type(formula, argument_types, {})

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        overload, accesses = formula.dispatcher.overloads[formula_signature.args], []

        def emit_element(value: Any, value_type: Any, index: Any) -> Any:
            if isinstance(value_type, types.BaseTuple):
                items = zip(cgutils.unpack_tuple(builder, value), value_type, strict=True)
                elements = [emit_element(*item, index) for item in items]
                return context.make_tuple(builder, _get_element_type(value_type), elements)
            if not isinstance(value_type, types.CPointer):
                return context.cast(builder, value, value_type, types.float64)
            accesses.append(builder.load(builder.gep(value, [index], inbounds=True)))
            return accesses[-1]

        with cgutils.for_range(builder, arguments[1]) as loop:
            elements = cgutils.unpack_tuple(builder, emit_element(arguments[2], inputs, loop.index))
            result = context.get_function(formula, formula_signature)(builder, elements)
            if isinstance(result_type := formula_signature.return_type, types.BaseTuple):
                results = list(zip(cgutils.unpack_tuple(builder, result), result_type, strict=True))
            else:
                results = [(result, result_type)]
            for item, row in zip(results, cgutils.unpack_tuple(builder, arguments[3]), strict=True):
                address = builder.gep(row, [loop.index], inbounds=True)
                accesses.append(builder.store(context.cast(builder, *item, types.float64), address))
            latch = builder.block
        interleave_count = _choose_interleave_count(context, overload)
        metadata = _create_loop_metadata(builder.module, interleave_count)
        latch.terminator.set_metadata("llvm.loop", metadata)
        for access in accesses:
            access.set_metadata("llvm.mem.parallel_loop_access", metadata)
        return context.get_dummy_value()

    return types.none(formula, types.intp, inputs, outputs), codegen
