"""Tails and quantiles of normal mixtures: exact for one component, and a kernel for a posterior's many."""

import numpy as np

from bayesrec.runtime import normal
from bayesrec.runtime.compiled import kernel
from bayesrec.runtime.simd import LANES, if_less, lane_numbers, load, splat, total

_TOLERANCE = 1e-5  # of a standard deviation
_MAX_STEPS = 40


def mixture_tails(means: np.ndarray, sds: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mass below and above `points`, which broadcast to (rows, points).

    Each tail is summed from its own side, so that tiny probabilities keep their digits.
    """
    if means.shape[1] == 1:
        from scipy.special import ndtr

        standardized = (points - means) / sds
        return ndtr(standardized), ndtr(-standardized)
    offsets, scales, center = _centered(means, sds)
    below, above, _ = _tails_and_densities(offsets, scales, (points - center).astype(np.float32))
    return below, above


def mixture_quantiles(means: np.ndarray, sds: np.ndarray, share: float | np.ndarray) -> np.ndarray:
    """Return each row's quantile, by Newton's method on the probit scale within a shrinking bracket."""
    from scipy.special import ndtri

    target = np.broadcast_to(ndtri(share), len(means))
    if means.shape[1] == 1:
        return means[:, 0] + sds[:, 0] * target
    offsets, scales, center = _centered(means, sds)
    spread = np.sqrt(np.mean(offsets**2 + scales**-2, axis=1), dtype=np.float64)
    reach = spread / np.sqrt(np.minimum(share, 1 - share))  # Chebyshev's inequality
    point, low, high = spread * target, -reach, reach.copy()
    rows = np.arange(len(means))
    for _ in range(_MAX_STEPS):
        at = point[rows]
        below, above, density = (
            values[:, 0] for values in _tails_and_densities(offsets, scales, at.astype(np.float32)[:, None])
        )
        probit = np.where(below < above, ndtri(below), -ndtri(above))
        short = probit < target[rows]
        low[rows[short]], high[rows[~short]] = at[short], at[~short]
        step = (target[rows] - probit) * np.exp(-0.5 * probit**2) / (np.sqrt(2 * np.pi) * density)
        inside = (at + step >= low[rows]) & (at + step <= high[rows])
        point[rows] = np.where(inside, at + step, (low[rows] + high[rows]) / 2)
        # Newton's next error is about the square of its step.
        unsettled = ~inside | ((step / spread[rows]) ** 2 > _TOLERANCE)
        if not unsettled.any():
            break
        rows, offsets, scales = rows[unsettled], offsets[unsettled], scales[unsettled]
    return center[:, 0] + point


def _centered(means: np.ndarray, sds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return float32 offsets from each row's mean, inverse sds, and those means (rows, 1)."""
    center = means.mean(axis=1, keepdims=True, dtype=np.float64)
    offsets, scales = np.empty((2, *means.shape), np.float32)
    np.subtract(means, center, out=offsets, casting="same_kind")
    np.divide(1, sds, out=scales, casting="same_kind")
    return offsets, scales, center


@kernel
def _tails_and_densities(offsets: np.ndarray, scales: np.ndarray, points: np.ndarray) -> np.ndarray:
    count = offsets.shape[1]
    result = np.empty((3, points.shape[0], points.shape[1]))
    row_offsets, row_scales = np.zeros(count + LANES, np.float32), np.ones(count + LANES, np.float32)
    for row in range(points.shape[0]):
        for component in range(count):
            row_offsets[component], row_scales[component] = offsets[row, component], scales[row, component]
        for column in range(points.shape[1]):
            below = above = height = splat(0.0)
            for at in range(0, count, LANES):
                weight, scale = if_less(lane_numbers(), count - at, 1.0, 0.0), load(row_scales, at)
                distance = (points[row, column] - load(row_offsets, at)) * scale
                tail, density = normal.tail_and_density(distance)
                below += weight * normal.below(distance, tail)
                above += weight * normal.above(distance, tail)
                height += weight * density * scale
            result[0, row, column] = total(below) / count
            result[1, row, column] = total(above) / count
            result[2, row, column] = total(height) / count
    return result
