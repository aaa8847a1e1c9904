"""The functions of the response from which an emulator builds its density, and their quadrature.

A feature is a product of two basis functions. A basis function is a bump, a sinusoid or the
indicator of an end, whose centre and scale are elements of a `geometry` vector. Responses lie in
[−π, π], also on a line.
"""

import math

import numpy as np

from pymc_cdm.kernels.core.jit import jit_inline, jit_without_refcount
from pymc_cdm.kernels.core.row_loop import apply_formula, get_rows
from pymc_cdm.kernels.core.simd import Pointer, get_row_pointer
from pymc_cdm.kernels.core.vector_math import exp, sincos

# The types of basis function. Their table, saved as "atoms", has the columns type, index of the
# centre, index of the scale, and multiplier m. With d the distance from the centre, a bump is
# exp(−m d²/(2 scale²)), in its von Mises form on a circle; an odd bump is that times d/scale; and a
# sinusoid is the cosine or sine of m·scale·d.
ONE, BUMP, ODD_BUMP, COSINE, SINE, LOWER_END, UPPER_END = range(7)
NODES, WEIGHTS = np.polynomial.legendre.leggauss(5)
BUFFER_ROW_COUNT = 4


@jit_without_refcount
def fill_response_nodes(
    breaks: np.ndarray,
    geometry: np.ndarray,
    periodic: bool,
    x: np.ndarray,
    weight: np.ndarray,
    edges: np.ndarray,
) -> int:
    """Write quadrature nodes to `x` and their weights to `weight`, and return the node count.

    Each row of `breaks` is (index of a centre, index of a scale, m), for a panel edge at
    centre + m·scale. On a line, both ends are added with weight 1. `edges` is a buffer.
    """
    for i in range(len(breaks)):
        edge = geometry[int(breaks[i, 0])] + breaks[i, 2] * geometry[int(breaks[i, 1])]
        if periodic and abs(edge) > math.pi:
            edge -= math.tau * np.rint(edge / math.tau)
        edge, slot = min(max(edge, -math.pi), math.pi), i
        while slot and edges[slot - 1] > edge:
            edges[slot], slot = edges[slot - 1], slot - 1
        edges[slot] = edge
    node_count = 0
    for i in range(len(breaks) - 1):
        half_width = (edges[i + 1] - edges[i]) / 2
        if half_width > 1e-12:
            for k in range(len(NODES)):
                x[node_count], weight[node_count] = (
                    edges[i] + half_width * (1 + NODES[k]),
                    half_width * WEIGHTS[k],
                )
                node_count += 1
    if periodic:
        return node_count
    x[node_count], x[node_count + 1], weight[node_count], weight[node_count + 1] = (
        -math.pi,
        math.pi,
        1.0,
        1.0,
    )
    return node_count + 2


@jit_inline
def _compute_circle_offsets(x: float, centre: float) -> tuple[float, float, float]:
    """Return the periodic forms of d²/2, of d, and of the derivative of d in `x`."""
    sine, cosine = sincos(x - centre)
    return 1.0 - cosine, sine, cosine


@jit_inline
def _compute_line_offsets(x: float, centre: float) -> tuple[float, float, float]:
    return 0.5 * (x - centre) * (x - centre), x - centre, 1.0


@jit_inline
def _compute_gaussian(square: float, precision: float) -> float:
    return exp(-precision * square) if precision * square < 150.0 else 0.0


@jit_inline
def _square_gaussian(gaussian: float) -> float:
    return gaussian * gaussian if gaussian > 1e-40 else 0.0  # No subnormals.


@jit_inline
def _compute_bump(gaussian: float, offsets: tuple, precision: float, inv_scale: float) -> tuple:
    scaled = gaussian * precision
    return gaussian, scaled * offsets[1], scaled * offsets[0] * (2.0 * inv_scale)


@jit_inline
def _compute_odd_bump(gaussian: float, offsets: tuple, precision: float, inv_scale: float) -> tuple:
    square, distance, d_distance = offsets
    value = gaussian * distance * inv_scale
    d_centre = precision * distance * value - d_distance * gaussian * inv_scale
    return value, d_centre, (2.0 * precision * square - 1.0) * value * inv_scale


@jit_inline
def _compute_sinusoid(x: float, centre: float, frequency: float, phase: float) -> tuple:
    sine, cosine = sincos(frequency * (x - centre) - phase)
    return cosine, frequency * sine, 0.0  # Frequencies are fixed.


@jit_inline
def _compute_indicator(x: float, low: float, high: float) -> tuple:
    return 1.0 if (x >= low) & (x <= high) else 0.0, 0.0, 0.0


@jit_without_refcount
def evaluate_basis_functions(
    function_table: np.ndarray,
    geometry: np.ndarray,
    periodic: bool,
    x: Pointer,
    count: int,
    buffer: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write three rows of `out` per function: the value, and its partials in centre and scale."""
    offsets = get_rows(get_row_pointer(buffer, 0), buffer.shape[1], 3)
    gaussian = get_row_pointer(buffer, 3)
    last_centre = last_precision = math.nan
    for a in range(len(function_table)):
        function_type, m = int(function_table[a, 0]), function_table[a, 3]
        centre, scale = geometry[int(function_table[a, 1])], geometry[int(function_table[a, 2])]
        rows = get_rows(get_row_pointer(out, 3 * a), out.shape[1], 3)
        if function_type in (BUMP, ODD_BUMP):
            if centre != last_centre:
                if periodic:
                    apply_formula(_compute_circle_offsets, count, (x, centre), offsets)
                else:
                    apply_formula(_compute_line_offsets, count, (x, centre), offsets)
                last_centre, last_precision = centre, math.nan
            precision = m / (scale * scale)
            if precision == 2 * last_precision:
                apply_formula(_square_gaussian, count, (gaussian,), (gaussian,))
            elif precision != last_precision:
                apply_formula(_compute_gaussian, count, (offsets[0], precision), (gaussian,))
            last_precision, inputs = precision, (gaussian, offsets, precision, 1 / scale)
            if function_type == BUMP:
                apply_formula(_compute_bump, count, inputs, rows)
            else:
                apply_formula(_compute_odd_bump, count, inputs, rows)
        elif function_type in (COSINE, SINE):
            phase = math.pi / 2 if function_type == SINE else 0.0
            apply_formula(_compute_sinusoid, count, (x, centre, m * scale, phase), rows)
        else:
            low = math.pi if function_type == UPPER_END else -math.inf
            high = -math.pi if function_type == LOWER_END else math.inf
            apply_formula(_compute_indicator, count, (x, low, high), rows)
