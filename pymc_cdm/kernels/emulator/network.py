"""An emulator's network, which maps rows of parameters to the coefficients of their densities.

Arrays are (unit, row). A layer is a matrix whose last column is its bias. The activation is SiLU.
"""

import math

import numpy as np

from pymc_cdm.kernels.core.jit import jit_helper, jit_inline, jit_kernel, jit_without_refcount
from pymc_cdm.kernels.core.row_loop import apply_formula
from pymc_cdm.kernels.core.simd import get_row_pointer
from pymc_cdm.kernels.core.vector_math import exp
from pymc_cdm.kernels.emulator.products import multiply_matrices, multiply_transposed

LAYERS = ("first", "middle", "last")  # The middle ones are stacked.
# A parameter's range maps to [−1, 1], linearly in log(parameter + offset). Training extends this
# far beyond it.
MARGIN = 0.08
# Outside a range, the log-density is reduced by this times the squared excess.
PENALTY_WEIGHT = 3.0
_MIN_BLAS_ROW_COUNT = 13  # With fewer rows, packing a layer for BLAS costs more than it saves.


@jit_kernel
def compute_network_inputs(
    ranges: np.ndarray, phase_table: np.ndarray, geometry: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the network's inputs, their derivatives, the out-of-range penalty and its gradient.

    `geometry` is (row, parameter). The columns of `ranges` are the parameter's index, its offset,
    the two ends of its range, and the two ends of its training range, to which it is clipped. Each
    row of `phase_table` indexes three parameters (a, b, c), and adds the cosine and sine of c·(a −
    b).
    """
    input_count, row_count = len(ranges) + 2 * len(phase_table), len(geometry)
    inputs, derivatives = np.ones((input_count + 1, row_count)), np.empty((input_count, row_count))
    penalty, d_penalty = np.zeros(row_count), np.zeros(geometry.shape)
    for i in range(len(ranges)):
        index, offset = int(ranges[i, 0]), ranges[i, 1]
        scale = 2 / math.log((ranges[i, 3] + offset) / (ranges[i, 2] + offset))
        for row in range(row_count):
            value = geometry[row, index]
            clipped = min(max(value, ranges[i, 4]), ranges[i, 5])
            inputs[i, row] = scale * math.log((clipped + offset) / (ranges[i, 2] + offset)) - 1
            derivative = scale / (clipped + offset)
            derivatives[i, row] = derivative if clipped == value else 0.0
            extrapolated = inputs[i, row] + derivative * (value - clipped)
            excess = extrapolated - min(max(extrapolated, -1.0), 1.0)
            penalty[row] += PENALTY_WEIGHT * excess * excess
            d_penalty[row, index] += 2 * PENALTY_WEIGHT * excess * derivative
    for k in range(len(phase_table)):
        i = len(ranges) + 2 * k
        for row in range(row_count):
            frequency = geometry[row, phase_table[k, 2]]
            angle = frequency * (
                geometry[row, phase_table[k, 0]] - geometry[row, phase_table[k, 1]]
            )
            inputs[i, row], inputs[i + 1, row] = math.cos(angle), math.sin(angle)
            derivatives[i, row] = -frequency * inputs[i + 1, row]
            derivatives[i + 1, row] = frequency * inputs[i, row]
    return inputs, derivatives, penalty, d_penalty


@jit_helper
def _transpose(matrix: np.ndarray) -> np.ndarray:
    out = np.empty((matrix.shape[1], len(matrix)))
    for k in range(len(out)):
        for i in range(len(matrix)):
            out[k, i] = matrix[i, k]
    return out


@jit_helper
def _apply_layer(layer: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return `layer @ values`."""
    if values.shape[1] >= _MIN_BLAS_ROW_COUNT:
        return np.dot(layer, values)
    out = np.empty((len(layer), values.shape[1]))
    multiply_transposed(layer, _transpose(values), out, 0, len(values))
    return out


@jit_helper
def _apply_transposed_layer(layer: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return `layer.T @ values[: len(layer)]`."""
    if values.shape[1] >= _MIN_BLAS_ROW_COUNT:
        return np.dot(layer.T, values[: len(layer)])
    out = np.empty((values.shape[1], layer.shape[1]))
    multiply_matrices(values.T[:, : len(layer)], layer, out, layer.shape[1])
    return _transpose(out)


@jit_inline
def _compute_silu(x: float) -> tuple[float, float]:
    gate = 1.0 / (1.0 + exp(-x))
    return x * gate, gate * (1.0 + x * (1.0 - gate))


@jit_without_refcount
def _activate_units(sums: np.ndarray, outputs: tuple) -> None:
    """Write the activations and their derivatives. The argument keeps `sums` allocated."""
    apply_formula(_compute_silu, sums.size, (get_row_pointer(sums, 0),), outputs)


@jit_helper
def evaluate_network(layers: tuple, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the outputs as (row, output) and the activation derivatives as (layer, unit, row)."""
    first, middle, last = layers
    width, row_count = len(first), inputs.shape[1]
    derivatives = np.zeros((len(middle) + 1, width + 1, row_count))
    hidden = np.ones((width + 1, row_count))
    for layer in range(len(derivatives)):
        sums = _apply_layer(middle[layer - 1], hidden) if layer else _apply_layer(first, inputs)
        rows = get_row_pointer(hidden, 0), get_row_pointer(derivatives, layer)
        _activate_units(sums, rows)
    return _transpose(_apply_layer(last, hidden)), derivatives


@jit_without_refcount
def _multiply_by_derivatives(values: np.ndarray, derivatives: np.ndarray, row: np.ndarray) -> None:
    """Multiply column j of `values` in place by column `row[j]` of `derivatives`."""
    for unit in range(len(values)):
        for j in range(len(row)):
            values[unit, j] *= derivatives[unit, row[j]]


@jit_helper
def find_input_links(
    ranges: np.ndarray, phase_table: np.ndarray, parameter_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the active parameters, which affect an input, and their links to the inputs.

    Only the first `parameter_count` parameters are considered. Each link is a row of the input's
    index, an index into the active parameters, and the sign of the dependence.
    """
    active_index, active_parameters = (
        np.full(parameter_count, -1, np.intp),
        np.empty(parameter_count, np.intp),
    )
    links, link_count, active_count = (
        np.empty((len(ranges) + 4 * len(phase_table), 3), np.intp),
        0,
        0,
    )
    for i in range(len(ranges) + 2 * len(phase_table)):
        phase_row = (i - len(ranges)) // 2
        positive_parameter = int(ranges[i, 0]) if phase_row < 0 else phase_table[phase_row, 0]
        for g, sign in (
            (positive_parameter, 1),
            (parameter_count if phase_row < 0 else phase_table[phase_row, 1], -1),
        ):
            if g < parameter_count:
                if active_index[g] < 0:
                    active_index[g], active_parameters[active_count], active_count = (
                        active_count,
                        g,
                        active_count + 1,
                    )
                links[link_count, 0], links[link_count, 1], links[link_count, 2] = (
                    i,
                    active_index[g],
                    sign,
                )
                link_count += 1
    return active_parameters[:active_count], links[:link_count]


@jit_without_refcount
def _apply_jacobian(
    jacobian: np.ndarray,
    d_outputs: np.ndarray,
    starts: np.ndarray,
    active_parameters: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the product of each row's `jacobian` with its trials' `d_outputs` to `out`.

    Four outputs are processed at a time, which saves three of every four loads and stores.
    """
    parameter_count, last = len(active_parameters), len(d_outputs) - 1
    for row in range(len(starts) - 1):
        trial_slice = slice(starts[row], starts[row + 1])
        for k in range(0, last + 1, 4):
            a, b = d_outputs[k, trial_slice], d_outputs[min(k + 1, last), trial_slice]
            c, d = (
                d_outputs[min(k + 2, last), trial_slice],
                d_outputs[min(k + 3, last), trial_slice],
            )
            for i in range(parameter_count):
                jacobian_row, target = (
                    jacobian[row * parameter_count + i],
                    out[active_parameters[i], trial_slice],
                )
                p, q = jacobian_row[k], jacobian_row[k + 1] if k + 1 <= last else 0.0
                r, s = (
                    jacobian_row[k + 2] if k + 2 <= last else 0.0,
                    jacobian_row[k + 3] if k + 3 <= last else 0.0,
                )
                for j in range(len(target)):
                    target[j] += p * a[j] + q * b[j] + r * c[j] + s * d[j]


@jit_helper
def propagate_gradient(
    layers: tuple,
    derivatives: np.ndarray,
    input_derivatives: np.ndarray,
    active_parameters: np.ndarray,
    links: np.ndarray,
    starts: np.ndarray,
    d_outputs: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the gradient through the network to `out[parameter, trial]`, given `d_outputs`.

    The trials of row r begin at `starts[r]`. If rows have few trials, reverse-mode differentiation
    runs once per trial. Otherwise forward mode runs once per parameter, which gives each row's
    Jacobian.
    """
    first, middle, last = layers
    width, parameter_count = len(first), len(active_parameters)
    row_count, trial_count = len(starts) - 1, d_outputs.shape[1]
    if trial_count <= parameter_count * row_count:
        row = np.empty(trial_count, np.uintp)
        for r in range(row_count):
            for j in range(starts[r], starts[r + 1]):
                row[j] = r
        d_hidden = _apply_transposed_layer(last, d_outputs)
        for layer in range(len(middle), 0, -1):
            _multiply_by_derivatives(d_hidden, derivatives[layer], row)
            d_hidden = _apply_transposed_layer(middle[layer - 1], d_hidden)
        _multiply_by_derivatives(d_hidden, derivatives[0], row)
        d_inputs = _apply_transposed_layer(first, d_hidden)
        for k in range(len(links)):
            i, g, sign = links[k, 0], active_parameters[links[k, 1]], links[k, 2]
            for j in range(trial_count):
                out[g, j] += sign * input_derivatives[i, row[j]] * d_inputs[i, j]
        return

    row, input_tangents = (
        np.empty(row_count * parameter_count, np.uintp),
        np.zeros((first.shape[1], row_count * parameter_count)),
    )
    for r in range(row_count):
        for j in range(parameter_count):
            row[r * parameter_count + j] = r
        for k in range(len(links)):
            input_tangents[links[k, 0], r * parameter_count + links[k, 1]] += (
                links[k, 2] * input_derivatives[links[k, 0], r]
            )
    tangent, buffer = (
        np.zeros((width + 1, row_count * parameter_count)),
        np.zeros((width + 1, row_count * parameter_count)),
    )
    np.dot(first, input_tangents, tangent[:width])
    for layer in range(len(derivatives)):
        if layer:
            np.dot(middle[layer - 1], tangent, buffer[:width])
            tangent, buffer = buffer, tangent
        _multiply_by_derivatives(tangent, derivatives[layer], row)
    _apply_jacobian(np.dot(tangent.T, last.T), d_outputs, starts, active_parameters, out)
