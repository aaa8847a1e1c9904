"""Log-densities that the sampler calls by address, so that one compiled sampler serves every model.

The callee is a numba function `(floats, integers, index, point, gradient) -> log-density`. The
first two arguments hold its data, `index` selects a subject, and it overwrites `gradient` with the
derivative by `point`. It must be thread-safe, and returns -inf or NaN outside its support.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core.cgutils import if_unlikely
from numba.extending import intrinsic

from pymc_cdm.kernels.core.jit import jit_kernel

_VECTOR = types.float64[::1]
_ARGUMENT_TYPES = _VECTOR, types.int64[::1], types.int64, _VECTOR, _VECTOR


class NativeDensity(NamedTuple):
    """A compiled log-density and its data. `address` is valid only in the current process."""

    address: int
    floats: np.ndarray
    integers: np.ndarray


def link_density(function: Any, floats: np.ndarray, integers: np.ndarray) -> NativeDensity:
    """Compile the numba `function`, which the caller must keep alive, and bind it to its data."""
    function.compile(_ARGUMENT_TYPES)
    overload = function.overloads[_ARGUMENT_TYPES]
    assert overload.signature.return_type == types.float64
    return NativeDensity(
        overload.library.get_pointer_to_function(overload.fndesc.llvm_func_name),
        np.array(floats, np.float64).ravel(),
        np.array(integers, np.int64).ravel(),
    )


@intrinsic
def call_address(
    typing_context: Any,
    address: Any,
    floats: Any,
    integers: Any,
    index: Any,
    point: Any,
    gradient: Any,
) -> Any:
    """Call the function at `address`. An exception that it raises propagates to the caller."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        convention = context.call_conv
        function_type = convention.get_function_type(types.float64, _ARGUMENT_TYPES)
        function = builder.inttoptr(arguments[0], function_type.as_pointer())
        values = list(arguments[1:])
        for position, argument_type in enumerate(_ARGUMENT_TYPES):
            if isinstance(argument_type, types.Array):
                # Without an owner, slices update no reference count that threads share.
                array = context.make_array(argument_type)(context, builder, values[position])
                array.meminfo = array.meminfo.type(None)
                values[position] = array._getvalue()
        status, value = convention.call_function(
            builder, function, types.float64, _ARGUMENT_TYPES, values
        )
        with if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return value

    return types.float64(types.int64, *_ARGUMENT_TYPES), codegen


@jit_kernel
def evaluate_density(
    density: NativeDensity, index: int, point: np.ndarray, gradient: np.ndarray
) -> float:
    """Return the log-density at `point`, and write its derivative to `gradient`."""
    return call_address(density.address, density.floats, density.integers, index, point, gradient)
