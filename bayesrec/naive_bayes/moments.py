"""Intervals without drawing whole vocabularies.

A class's score is a weighted sum of log Dirichlet shares, whose cumulants are closed form, and the classes
are independent. So a row's interval needs one number per class and draw, however long the row is.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesrec.posterior.intervals import Interval
from bayesrec.runtime.compiled import inline, kernel
from bayesrec.runtime.streams import generator
from bayesrec.runtime.workers import batches

_NORMAL_STREAM = 2001
_BATCH_CELLS = 2**20  # rows x draws at a time: 8 MB


class Cumulants(NamedTuple):
    """The mean, variance and third central moment of independent quantities, in arrays of one shape."""

    mean: np.ndarray
    variance: np.ndarray
    third: np.ndarray

    def plus(self, other: "Cumulants", weight: float | np.ndarray = 1.0) -> "Cumulants":
        """Return the cumulants of these quantities plus `weight` times independent `other` ones."""
        return Cumulants(*(self[order] + weight ** (order + 1) * other[order] for order in range(3)))

    def against_the_rest(self, column: int) -> "Cumulants":
        """Return the cumulants (rows,) of one column less the average of the other columns."""
        rest = Cumulants(*(np.delete(part, column, axis=1).sum(axis=1) for part in self))
        return Cumulants(*(part[:, column] for part in self)).plus(rest, -1 / (self.mean.shape[1] - 1))


def log_gamma_cumulants(shape: np.ndarray, extra: float = 0.0) -> Cumulants:
    """Return the cumulants of the log of a Gamma(`shape`) number.

    With `extra`, they are those of a Gamma(`shape` + `extra`) number, moved so the mean is ``log(shape)``.
    """
    from scipy.special import digamma

    variance, third = np.empty(shape.shape), np.empty(shape.shape)
    _polygammas((shape + extra).ravel(), variance.ravel(), third.ravel())
    return Cumulants(np.log(shape) if extra else digamma(shape), variance, third)


@kernel
def _polygammas(shapes: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    """Four steps of the recurrence, then the asymptotic series: five digits, far quicker than SciPy's."""
    for cell in range(len(shapes)):
        squares = cubes = 0.0
        for step in range(4):
            inverse = 1.0 / (shapes[cell] + step)
            squares += inverse * inverse
            cubes += inverse * inverse * inverse
        inverse = 1.0 / (shapes[cell] + 4.0)
        square = inverse * inverse
        first[cell] = squares + inverse + square * (0.5 + inverse * (1 / 6 - square / 30))
        second[cell] = -2.0 * cubes - square * (1.0 + inverse + square * (0.5 - square / 6))


def stratified_normals(seed: int, n_streams: int, n_draws: int) -> np.ndarray:
    """Return independent rows (streams, draws), each the normal quantiles in a random order."""
    from scipy.special import ndtri

    quantiles = ndtri((np.arange(n_draws) + 0.5) / n_draws)
    return generator(seed, _NORMAL_STREAM).permuted(np.tile(quantiles, (n_streams, 1)), axis=1)


@inline
def wilson_hilferty(normal: float, skew: float) -> float:
    """Map a normal number to a standardised gamma one with this skew (Wilson and Hilferty, 1931)."""
    shifted = normal - skew / 6.0
    return shifted * (1.0 + skew * shifted * (1.0 / 6.0 + skew * shifted * (1.0 / 108.0)))


def _shape_of(scores: Cumulants) -> tuple[np.ndarray, np.ndarray]:
    sd = np.sqrt(np.maximum(scores.variance, 1e-30))
    return sd, np.clip(scores.third / sd**3, -3.0, 3.0)  # the map is poor beyond that


def interval_of(values: Cumulants, interval: Interval, n_draws: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper ends (rows,) of the intervals of `values` (rows,)."""
    sd, skew = _shape_of(values)
    normals = stratified_normals(0, 1, n_draws)
    parts = batches(len(sd), _BATCH_CELLS // n_draws)
    ends = np.hstack([interval.of(wilson_hilferty.py_func(normals, skew[rows, None])) for rows in parts])
    return values.mean + sd * ends[0], values.mean + sd * ends[1]


def probability_draws(
    scores: Cumulants, chosen: np.ndarray, normals: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield rows, and draws (rows, draws) of the softmax of `scores` at each one's `chosen` class."""
    mean, (sd, skew) = np.ascontiguousarray(scores.mean), map(np.ascontiguousarray, _shape_of(scores))
    for rows in batches(len(chosen), _BATCH_CELLS // normals.shape[1]):
        yield rows, _probabilities(mean[rows], sd[rows], skew[rows], chosen[rows], normals)


@kernel
def _probabilities(
    mean: np.ndarray, sd: np.ndarray, skew: np.ndarray, chosen: np.ndarray, normals: np.ndarray
) -> np.ndarray:
    n_classes, n_draws = normals.shape
    result, own = np.ones((len(chosen), n_draws)), np.empty(n_draws)
    for row in range(len(chosen)):
        best = chosen[row]
        for draw in range(n_draws):
            own[draw] = mean[row, best] + sd[row, best] * wilson_hilferty(
                normals[best, draw], skew[row, best]
            )
        for rival in range(n_classes):
            if rival != best:
                for draw in range(n_draws):
                    deviation = sd[row, rival] * wilson_hilferty(normals[rival, draw], skew[row, rival])
                    lead = mean[row, rival] + deviation - own[draw]
                    if lead > -37.0:  # a smaller term is lost in rounding
                        result[row, draw] += np.exp(lead)
        for draw in range(n_draws):
            result[row, draw] = 1.0 / result[row, draw]
    return result


def log_share_cumulants(cells: np.ndarray, total: float, extra: float = 0.0) -> Cumulants:
    """Return the cumulants of the log shares of some `cells` of a Dirichlet whose cells sum to `total`."""
    own, whole = (log_gamma_cumulants(shape, extra) for shape in (cells, np.array([total], np.float64)))
    return Cumulants(*(own[order] - whole[order] for order in range(3)))
