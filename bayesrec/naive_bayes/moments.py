"""Intervals without drawing whole vocabularies.

A class's score is a weighted sum of log Dirichlet shares, whose cumulants are closed form, and the classes
are independent. So a row's interval needs one number per class and draw, however long the row is.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesrec.posterior.intervals import Interval
from bayesrec.runtime.compiled import inline, kernel
from bayesrec.runtime.normal import at_most, exp
from bayesrec.runtime.simd import LANES, load, padded, store
from bayesrec.runtime.streams import generator
from bayesrec.runtime.workers import batches

_NORMAL_STREAM = 2001
_FAR_LEAD = 70.0  # odds beyond this are as good as infinite, and their sum still fits float32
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


def log_gamma_cumulants(shape: np.ndarray, center: np.ndarray | None = None) -> Cumulants:
    """Return the cumulants of the log of a Gamma(`shape`) number, or of that moved to ``log(center)``."""
    from scipy.special import digamma

    variance, third = np.empty(shape.shape), np.empty(shape.shape)
    _polygammas(np.ravel(shape), variance.ravel(), third.ravel())
    return Cumulants(digamma(shape) if center is None else np.log(center), variance, third)


def sampling_shapes(cells: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the shapes of Gamma numbers whose logs vary as those of smoothed counts do between samples.

    A count's variance is its rate, whose posterior mean under Jeffreys' prior is the count plus a half. The
    smoothing in `cells` is fixed, so it only divides. The 1 bounds the spread of a nearly empty cell.
    """
    return 1.0 + cells**2 / (counts + 0.5)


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
    scores: Cumulants, chosen: np.ndarray, normals: np.ndarray, sharpness: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield rows, and draws (rows, draws) of softmax(`sharpness` x `scores`) at the `chosen` classes."""
    leads = scores.mean - np.take_along_axis(scores.mean, chosen[:, None], axis=1)
    leads, sd, skew = (np.ascontiguousarray(part, np.float32) for part in (leads, *_shape_of(scores)))
    n_draws = len(sharpness)
    draws = np.arange(padded(n_draws)) % n_draws
    normals, sharpness = (np.ascontiguousarray(part[..., draws], np.float32) for part in (normals, sharpness))
    for rows in batches(len(chosen), _BATCH_CELLS // n_draws):
        odds = _odds_against(leads[rows], sd[rows], skew[rows], chosen[rows], normals, sharpness)
        yield rows, 1.0 / (1.0 + odds[:, :n_draws].astype(np.float64))


@kernel
def _odds_against(
    leads: np.ndarray,
    sd: np.ndarray,
    skew: np.ndarray,
    chosen: np.ndarray,
    normals: np.ndarray,
    sharpness: np.ndarray,
) -> np.ndarray:
    n_classes, n_draws = normals.shape
    odds, own = np.zeros((len(chosen), n_draws), np.float32), np.empty(n_draws, np.float32)
    for row in range(len(chosen)):
        best = chosen[row]
        for at in range(0, n_draws, LANES):
            store(
                own, at, sd[row, best] * wilson_hilferty(load(normals, best * n_draws + at), skew[row, best])
            )
        for rival in range(n_classes):
            if rival != best:
                for at in range(0, n_draws, LANES):
                    deviation = wilson_hilferty(load(normals, rival * n_draws + at), skew[row, rival])
                    lead = (leads[row, rival] + sd[row, rival] * deviation - load(own, at)) * load(
                        sharpness, at
                    )
                    store(
                        odds,
                        row * n_draws + at,
                        load(odds, row * n_draws + at) + exp(at_most(lead, _FAR_LEAD)),
                    )
    return odds


def log_share_cumulants(cells: np.ndarray, total: float) -> Cumulants:
    """Return the cumulants of the log shares of some `cells` of a Dirichlet whose cells sum to `total`."""
    own, whole = (log_gamma_cumulants(shape) for shape in (cells, np.array([total], np.float64)))
    return Cumulants(*(own[order] - whole[order] for order in range(3)))
