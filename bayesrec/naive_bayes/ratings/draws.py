"""Draws of the untempered formula from its tables' posteriors, made on demand from keyed streams.

Drawing every table would cost items^2 x levels^2 Gamma numbers a draw, so only a small catalogue does that.
Otherwise a pair's log likelihood, a sum of independent log-Beta numbers, is drawn as one number with the
same mean, variance and skewness. Each user's and item's level shares are drawn once and shared by all their
pairs.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np

from bayesrec.naive_bayes.dirichlet import draw_log_shares
from bayesrec.naive_bayes.moments import wilson_hilferty
from bayesrec.naive_bayes.ratings.scores import LevelScorer
from bayesrec.naive_bayes.tempering import softmax
from bayesrec.posterior.model import Run
from bayesrec.ranking.pairs import Pairs
from bayesrec.runtime import normal
from bayesrec.runtime.compiled import inline, kernel
from bayesrec.runtime.simd import LANES, Lanes, load, splat, store
from bayesrec.runtime.streams import branch, generator, stream_key

MOST_EXACT_CELLS = 5_000  # in all the tables of one side
_PAIR_STREAM, _SHARE_STREAM, _TABLE_STREAM = range(3)
_POOL_SIZE = 2**14
_SHARE_CELLS = 2**21  # draws of level shares held at a time
_LEAST_SKEW = -2.5  # beyond it the cubic no longer has the moments asked of it


@dataclass(frozen=True, eq=False)
class TableDraws:
    """Draws for an untempered fit: exact where the tables are small, and moment-matched otherwise."""

    scorer: LevelScorer
    run: Run
    levels: np.ndarray

    @cached_property
    def exact(self) -> "ExactDraws | None":
        """The draws of whole tables, if they suit."""
        return ExactDraws(self.scorer, self.run) if ExactDraws.suit(self.scorer) else None

    def expected(self, pairs: Pairs, draws: slice) -> np.ndarray:
        """Return the expected ratings in the chosen draws, of shape (pairs, draws)."""
        chosen = np.arange(self.run.total)[draws]
        if draws.step is not None or not len(chosen):
            return self.expected(pairs, slice(None))[:, chosen]
        heights = self._taker(pairs)(chosen[0], chosen[-1] + 1, self._heights)
        ratings = np.multiply(heights, np.ptp(self.levels), dtype=np.float64) + self.levels[0]
        return np.clip(ratings, self.levels[0], self.levels[-1], out=ratings)

    def grid(self, users: np.ndarray, items: np.ndarray) -> Callable[[slice], np.ndarray]:
        """Count once for the whole grid, and return a function from draws to its scores."""
        take = self._taker(Pairs.crossing(users, items))

        @lru_cache(maxsize=4)  # draws come eight at a time, and may be asked for one by one
        def vector(number: int) -> np.ndarray:
            stop = min((number + 1) * LANES, self.run.total)
            return np.ascontiguousarray(take(number * LANES, stop, self._heights).T)

        def scores(draws: slice) -> np.ndarray:
            rows = [vector(draw // LANES)[draw % LANES] for draw in range(self.run.total)[draws]]
            return np.stack(rows).reshape(-1, len(users), len(items))

        return scores

    def probabilities(self, pairs: Pairs) -> np.ndarray:
        """Return the levels' probabilities in each draw, of shape (pairs, draws, levels)."""
        take = self._taker(pairs)
        shares = np.stack([take(0, self.run.total, row) for row in np.eye(len(self.levels))], 2, dtype=float)
        return shares / shares.sum(axis=2, keepdims=True)

    @cached_property
    def _heights(self) -> np.ndarray:
        """The levels from 0 to 1, where float32 is precise whatever the scale."""
        return (self.levels - self.levels[0]) / np.ptp(self.levels)

    def _taker(self, pairs: Pairs) -> Callable[[int, int, np.ndarray], np.ndarray]:
        if self.exact is not None:
            return partial(self.exact.take, pairs)
        return MatchedDraws(self.scorer, self.run, pairs).take


class _Shares(NamedTuple):
    """A side's stream, its distinct targets and their moments, and each pair's row."""

    key: np.uint64
    codes: np.ndarray
    moments: np.ndarray
    rows: np.ndarray


class MatchedDraws:
    """Draws for some pairs, from the first three moments of their scores."""

    def __init__(self, scorer: LevelScorer, run: Run, pairs: Pairs) -> None:
        self._key = stream_key(run.seed, _PAIR_STREAM)
        self._users, self._items = (np.array(codes, np.int64) for codes in (pairs.users, pairs.items))
        self._shares = []
        cumulants = np.zeros((len(pairs), scorer.sides[0].counts.n_levels, 3))
        for number, side in enumerate(scorer.sides):
            cases, targets = side.codes(pairs)
            source, own = side.counts.evidence_and_cumulants(cases, targets)
            codes, rows = np.unique(targets.astype(np.int64), return_inverse=True)
            moments = _moments(side.counts.share_cumulants(codes))
            key = stream_key(run.seed, _SHARE_STREAM, number)
            self._shares.append(_Shares(key, codes, moments, rows))
            cumulants += own
            cumulants[:, :, 0] += source.log_prior
        cumulants[:, :, 0] -= cumulants[:, :, 0].max(axis=1, keepdims=True)
        self._moments = _moments(cumulants)
        offsets = np.cumsum([0, *(len(shares.codes) for shares in self._shares[:-1])])
        self._rows = np.column_stack([shares.rows for shares in self._shares]) + offsets

    def take(self, start: int, stop: int, heights: np.ndarray) -> np.ndarray:
        """Return the expectation of the levels' `heights` in draws `start` to `stop`: (pairs, draws)."""
        first, last = start // LANES, -(-stop // LANES)
        step = max(
            1,
            _SHARE_CELLS // max(1, LANES * len(heights) * sum(len(shares.codes) for shares in self._shares)),
        )
        parts = [self._vectors(at, min(step, last - at), heights) for at in range(first, last, step)]
        return np.hstack(parts)[:, start - first * LANES : stop - first * LANES]

    def _vectors(self, first: int, count: int, heights: np.ndarray) -> np.ndarray:
        shares = np.concatenate(
            [
                _share_draws(shares.key, _pool(), shares.codes, shares.moments, first, count)
                for shares in self._shares
            ]
        )
        out = np.empty((len(self._users), count * LANES), np.float32)
        arguments = self._moments, shares, self._rows, heights.astype(np.float32)
        _expected_heights(self._key, _pool(), self._users, self._items, *arguments, first, out)
        return out


@dataclass(frozen=True, eq=False)
class ExactDraws:
    """Draws of the textbook formula from whole Dirichlet tables, which are kept once drawn."""

    scorer: LevelScorer
    run: Run
    _drawn: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    @staticmethod
    def suit(scorer: LevelScorer) -> bool:
        """Tell whether `scorer` has tables that are small enough."""
        cells = max((side.counts.n_items * side.counts.n_levels) ** 2 for side in scorer.sides)
        return cells <= MOST_EXACT_CELLS

    def take(self, pairs: Pairs, start: int, stop: int, heights: np.ndarray) -> np.ndarray:
        """Return the expectation of the levels' `heights` in draws `start` to `stop`: (pairs, draws)."""
        scores = np.zeros((len(pairs), stop - start, len(heights)))
        for number, side in enumerate(self.scorer.sides):
            cases, targets = side.codes(pairs)
            given = self._given[number][side.counts.by_user.rows(cases)]
            for target in np.unique(targets).tolist():
                log_shares, log_tables = self._tables(number, target)
                rows = np.flatnonzero(targets == target)
                factors = (
                    table[levels, start:stop] for table, levels in zip(log_tables, given[rows].T, strict=True)
                )
                scores[rows] += sum(factors, log_shares[start:stop])
        return (softmax(scores) * heights).sum(axis=2)

    @cached_property
    def _given(self) -> list[np.ndarray]:
        """Each side's level codes as a matrix, with -1 for unrated."""
        matrices = []
        for _, counts in self.scorer.sides:
            lists = counts.by_user
            matrices.append(np.full((len(lists.starts) - 1, counts.n_items), -1, np.int8))
            matrices[-1][lists.owners(), lists.members] = lists.levels
        return matrices

    def _tables(self, number: int, target: int) -> tuple[np.ndarray, np.ndarray]:
        """Return log shares (draws, levels) and log factors (other, its level or unrated, draws, levels)."""
        if (drawn := self._drawn.get((number, target))) is None:
            shares, tables = (
                draw_log_shares(
                    stream_key(self.run.seed, _TABLE_STREAM, number, target, part), table, self.run.total
                )
                for part, table in enumerate(self.scorer.sides[number].counts.concentrations(target))
            )
            drawn = shares, np.pad(tables.transpose(2, 3, 0, 1), ((0, 0), (0, 1), (0, 0), (0, 0)))
            if target >= 0:  # unknown ids are countless, so theirs are not kept
                drawn[1][target] = 0.0  # an item is no evidence for itself
                self._drawn[number, target] = drawn
        return drawn


@cache
def _pool() -> np.ndarray:
    """Return the normal's quantiles, shuffled. Reading eight at a keyed place beats computing them."""
    from scipy.special import ndtri

    quantiles = generator(0).permutation(ndtri((np.arange(_POOL_SIZE) + 0.5) / _POOL_SIZE))
    return np.resize(quantiles, _POOL_SIZE + LANES).astype(np.float32)


def _moments(cumulants: np.ndarray) -> np.ndarray:
    """Turn three cumulants, along the last axis, into float32 mean, sd and skewness."""
    moments = np.empty(cumulants.shape, np.float32)
    variance = np.maximum(cumulants[..., 1], 1e-30)
    sd = np.sqrt(variance)
    moments[..., 0], moments[..., 1] = cumulants[..., 0], sd
    moments[..., 2] = np.clip(cumulants[..., 2] / (variance * sd), _LEAST_SKEW, 0.0)
    return moments


@inline
def _normals(key: np.uint64, pool: np.ndarray, index: int) -> Lanes:
    return load(pool, branch(key, index) % np.uint64(_POOL_SIZE))


@inline
def _skewed(normals: Lanes, moments: np.ndarray, row: int, level: int) -> Lanes:
    """Give normal numbers a mean, sd and skewness."""
    return moments[row, level, 0] + moments[row, level, 1] * wilson_hilferty(normals, moments[row, level, 2])


@kernel
def _share_draws(
    key: np.uint64, pool: np.ndarray, codes: np.ndarray, moments: np.ndarray, first: int, count: int
) -> np.ndarray:
    """Return `count` vectors of draws from vector `first` on, of shape (targets, vectors, levels, lanes)."""
    n_levels = moments.shape[1]
    out = np.empty((len(codes), count, n_levels, LANES), np.float32)
    for row in range(len(codes)):
        own = branch(key, codes[row])
        for vector in range(count):
            for level in range(n_levels):
                at = ((row * count + vector) * n_levels + level) * LANES
                normals = _normals(own, pool, (first + vector) * n_levels + level)
                store(out, at, _skewed(normals, moments, row, level))
    return out


@kernel
def _expected_heights(
    key: np.uint64,
    pool: np.ndarray,
    users: np.ndarray,
    items: np.ndarray,
    moments: np.ndarray,
    shares: np.ndarray,
    share_rows: np.ndarray,
    heights: np.ndarray,
    first: int,
    out: np.ndarray,
) -> None:
    count, n_levels = shares.shape[1], len(heights)
    scores = np.empty(n_levels * LANES, np.float32)
    for pair in range(len(users)):
        own = branch(branch(key, users[pair]), items[pair])
        for vector in range(count):
            index = (first + vector) * n_levels
            peak = splat(-np.inf)
            for level in range(n_levels):
                score = _skewed(_normals(own, pool, index + level), moments, pair, level)
                for side in range(share_rows.shape[1]):
                    at = ((share_rows[pair, side] * count + vector) * n_levels + level) * LANES
                    score += load(shares, at)
                store(scores, level * LANES, score)
                peak = normal.at_least(score, peak)
            mass = weighted = splat(0.0)
            for level in range(n_levels):
                share = normal.exp(normal.at_least(load(scores, level * LANES) - peak, -60.0))
                mass += share
                weighted += share * heights[level]
            store(out, (pair * count + vector) * LANES, weighted / mass)
