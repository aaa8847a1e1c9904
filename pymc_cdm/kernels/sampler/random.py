"""Random numbers from SplitMix64 streams, whose state is the element 0 of a uint64 array.

Each subject of each chain has a stream, so draws do not depend on which thread updates a subject.
"""

import math

import numpy as np

from pymc_cdm.kernels.core.jit import jit_without_refcount

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


@jit_without_refcount
def draw_uniform(stream: np.ndarray) -> float:
    """Return a number from the open interval (0, 1)."""
    stream[0] += _INCREMENT
    bits = stream[0]
    bits = (bits ^ (bits >> np.uint64(30))) * _MULTIPLIERS[0]
    bits = (bits ^ (bits >> np.uint64(27))) * _MULTIPLIERS[1]
    return (((bits ^ (bits >> np.uint64(31))) >> np.uint64(12)) + 0.5) * 2.0**-52


@jit_without_refcount
def draw_normal_pair(stream: np.ndarray) -> tuple[float, float]:
    """Return two independent standard normal numbers, by the polar method."""
    x = y = square = 1.0
    while square >= 1:
        x, y = 2 * draw_uniform(stream) - 1, 2 * draw_uniform(stream) - 1
        square = x * x + y * y
    scale = math.sqrt(-2 * math.log(square) / square)
    return scale * x, scale * y


@jit_without_refcount
def fill_normal(stream: np.ndarray, values: np.ndarray) -> None:
    for index in range(0, len(values), 2):
        values[min(index + 1, len(values) - 1)], values[index] = draw_normal_pair(stream)


@jit_without_refcount
def draw_chi_square(stream: np.ndarray, degrees: float) -> float:
    """Return a chi-square number, by the gamma method of Marsaglia and Tsang (2000)."""
    scale = 2.0
    if degrees < 2:
        scale *= draw_uniform(stream) ** (2 / degrees)
        degrees += 2
    mode, cube, log_ratio = degrees / 2 - 1 / 3, 0.0, -math.inf
    while not draw_acceptance(stream, log_ratio):
        x = draw_normal_pair(stream)[0]
        cube = (1 + x / math.sqrt(9 * mode)) ** 3
        log_ratio = x * x / 2 + mode * (1 - cube + math.log(cube))  # NaN if cube is negative.
    return scale * mode * cube


@jit_without_refcount
def draw_acceptance(stream: np.ndarray, log_ratio: float) -> bool:
    """Return True with probability `min(1, exp(log_ratio))`, and False if it is NaN."""
    return math.log(draw_uniform(stream)) < log_ratio


@jit_without_refcount
def draw_count(stream: np.ndarray, mean: float) -> int:
    """Round `mean` up or down at random, without bias."""
    return int(mean + draw_uniform(stream))
