"""Operations on small matrices, for which a call to BLAS would cost more than the arithmetic.

A triangular matrix is the lower triangle of the leading square of its array, as large as the vector
that it is applied to. No function allocates.
"""

import math

import numpy as np

from pymc_cdm.kernels.core.jit import jit_without_refcount


def jit_loop[F](function: F) -> F:
    """Compile a loop that is too short to repay a call."""
    return jit_without_refcount(function, forceinline=True)  # type: ignore[type-var]


@jit_loop
def copy_vector(source: np.ndarray, target: np.ndarray) -> None:
    """Fill `target` from the start of `source`."""
    for i in range(len(target)):
        target[i] = source[i]


@jit_loop
def add_scaled(source: np.ndarray, scale: float, target: np.ndarray) -> None:
    """Add `scale` times the start of `source` to `target`."""
    for i in range(len(target)):
        target[i] += scale * source[i]


@jit_loop
def fill_zeros(target: np.ndarray) -> None:
    for i in range(len(target)):
        target[i] = 0.0


@jit_loop
def compute_dot(left: np.ndarray, right: np.ndarray) -> float:
    """Return the dot product of `left` with the start of `right`."""
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@jit_without_refcount
def factorize_matrix(matrix: np.ndarray, size: int) -> float:
    """Overwrite the first `size` columns with their Cholesky factor's. Return its log-determinant.

    The result is NaN unless the leading square of that size is positive definite.
    """
    log_determinant, product = 0.0, 1.0
    for j in range(size):
        pivot = math.sqrt(matrix[j, j] - compute_dot(matrix[j, :j], matrix[j]))
        matrix[j, j], reciprocal = pivot, 1 / pivot
        for i in range(j + 1, len(matrix)):
            matrix[i, j] = (matrix[i, j] - compute_dot(matrix[j, :j], matrix[i])) * reciprocal
        product *= pivot
        if not 1e-100 < product < 1e100:
            log_determinant, product = log_determinant + math.log(product), 1.0
    return log_determinant + math.log(product)


@jit_without_refcount
def invert_transposed(factor: np.ndarray, result: np.ndarray) -> None:
    """Write column k of the inverse of the triangular `factor` to row k of `result`."""
    size = len(result)
    for i in range(size):
        result[i, i] = reciprocal = 1 / factor[i, i]
        for k in range(i):
            result[k, i] = -reciprocal * compute_dot(factor[i, k:i], result[k, k:])


@jit_without_refcount
def solve_lower(factor: np.ndarray, vector: np.ndarray) -> None:
    """Replace `vector` by `inv(factor) @ vector`."""
    for i in range(len(vector)):
        vector[i] = (vector[i] - compute_dot(vector[:i], factor[i])) * (1 / factor[i, i])


@jit_without_refcount
def solve_upper(factor: np.ndarray, vector: np.ndarray) -> None:
    """Replace `vector` by `inv(factor.T) @ vector`."""
    for i in range(len(vector) - 1, -1, -1):
        vector[i] *= 1 / factor[i, i]
        add_scaled(factor[i], -vector[i], vector[:i])


@jit_without_refcount
def multiply_lower(factor: np.ndarray, vector: np.ndarray) -> None:
    """Replace `vector` by `factor @ vector`."""
    for i in range(len(vector) - 1, -1, -1):
        vector[i] = compute_dot(vector[: i + 1], factor[i])


@jit_without_refcount
def multiply_upper(factor: np.ndarray, vector: np.ndarray) -> None:
    """Replace `vector` by `factor.T @ vector`."""
    for i in range(len(vector)):
        add_scaled(factor[i], vector[i], vector[:i])
        vector[i] *= factor[i, i]


@jit_without_refcount
def multiply_matrix(matrix: np.ndarray, vector: np.ndarray, result: np.ndarray) -> None:
    """Write the product of the full `matrix` with `vector`."""
    for i in range(len(result)):
        result[i] = compute_dot(vector, matrix[i])
