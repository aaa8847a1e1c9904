"""Detection of two modes in the marginal posterior of an element.

A histogram has two modes if some window holds far fewer draws than a window of equal width on each
side. Each side is tested with the ESS of its own draws. The result therefore does not depend on
whether the chains cross between the modes, and one slow excursion into a tail is not a mode.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pymc_cdm.kernels.mixing import compute_mixing

_BIN_COUNT = 96
_WINDOW_WIDTHS = (2, 4, 8, 16, 32)  # In bins.
_TRIMMED_FRACTION = 0.005  # Of the draws at each end, which would stretch the histogram.
# A peak must be significantly above this multiple of the valley. With a ratio of 1, the extremes of
# a flat histogram would often differ significantly.
_NULL_RATIO = 1.5
_MIN_Z_SCORE = 4.5
_MIN_SHARE = 0.02
_BLOCK_SIZE = 128  # In elements.


@dataclass(frozen=True)
class ModePair:
    """The two modes of the element with index `element`.

    `locations` are the medians of the draws on each side of the valley, and `shares` their
    fractions of all draws. `z_score` is that of the less significant peak against the valley.
    """

    element: int
    locations: tuple[float, float]
    shares: tuple[float, float]
    z_score: float


def find_mode_pairs(draws: np.ndarray) -> Iterator[ModePair]:
    """Yield a pair for each element of the (chain, draw, element) `draws` that has two modes."""
    for start in range(0, draws.shape[2], _BLOCK_SIZE):
        block = draws[..., start : start + _BLOCK_SIZE]
        rows = np.ascontiguousarray(block.reshape(-1, block.shape[2]).T)
        for index, valley, z_scores in _find_valleys(np.sort(rows)):
            sides = rows[index][rows[index] <= valley], rows[index][rows[index] > valley]
            low_share = len(sides[0]) / rows.shape[1]
            if not _MIN_SHARE <= low_share <= 1 - _MIN_SHARE:
                continue
            z_score = np.min(z_scores * np.sqrt([_compute_efficiency(side) for side in sides]))
            if z_score >= _MIN_Z_SCORE:
                locations = float(np.median(sides[0])), float(np.median(sides[1]))
                yield ModePair(start + index, locations, (low_share, 1 - low_share), float(z_score))


def compute_duplicate_ess(draws: np.ndarray) -> float:
    """Return `sum(m)**2 / sum(m**2)`, where `m` counts the copies of each distinct draw."""
    copy_counts = np.unique(draws, axis=0, return_counts=True)[1]
    return float(copy_counts.sum() ** 2 / np.square(copy_counts).sum())


def _compute_efficiency(draws: np.ndarray) -> float:
    """Return the ESS per draw of a sequence, which is at most 1."""
    ess = compute_mixing(draws[None, :, None]).ess_bulk[0]
    return float(np.minimum(ess, compute_duplicate_ess(draws))) / len(draws)


def _find_valleys(sorted_rows: np.ndarray) -> Iterator[tuple[int, float, np.ndarray]]:
    """Yield the index, the deepest valley and its two z-scores, for each row that has one.

    The z-scores compare each peak's count with the valley's, as if the draws were independent.
    """
    trimmed_count = int(_TRIMMED_FRACTION * sorted_rows.shape[1])
    low, high = sorted_rows[:, trimmed_count], sorted_rows[:, -1 - trimmed_count]
    with np.errstate(invalid="ignore"):  # An infinite bound gives empty bins.
        edges = low[:, None] + (high - low)[:, None] * np.linspace(0, 1, _BIN_COUNT + 1)
    cumulative = np.array(list(map(np.searchsorted, sorted_rows, edges)))
    centres, z_scores = [], []
    for width in _WINDOW_WIDTHS:
        counts = cumulative[:, width:] - cumulative[:, :-width]
        left = np.maximum.accumulate(counts, axis=1)[:, : -2 * width]
        right = np.maximum.accumulate(counts[:, ::-1], axis=1)[:, ::-1][:, 2 * width :]
        peaks, valleys = np.array([left, right]), counts[:, width:-width]
        variances = _NULL_RATIO * np.maximum(peaks + valleys, 1)  # Binomial, given the sum.
        z_scores.append((peaks - _NULL_RATIO * valleys) / np.sqrt(variances))
        centres.append(np.arange(valleys.shape[1]) + width + width // 2)
    all_centres, all_z_scores = np.concatenate(centres), np.concatenate(z_scores, axis=2)
    smaller = all_z_scores.min(axis=0)
    for index in np.flatnonzero(smaller.max(axis=1) >= _MIN_Z_SCORE):
        best = smaller[index].argmax()
        yield int(index), edges[index, all_centres[best]], all_z_scores[:, index, best]
