"""The ways to order eligible items that suit any recommender."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from bayesrec.posterior.intervals import Interval
from bayesrec.ranking.pairs import Pairs
from bayesrec.ranking.scorer import Block, Grid, Scorer
from bayesrec.runtime.streams import generator
from bayesrec.runtime.workers import batches


class Scores(NamedTuple):
    """Cells of a block, by row and column, with their scores and what breaks ties between those."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    tiebreak: np.ndarray | None = None


@dataclass(frozen=True)
class Request[Fit: Scorer]:
    """What a policy may use: the fit, and the checked arguments of ``recommend``.

    For ``history=``, `visit` holds the fit that was asked and the history. `prepared` is the policy's own.
    """

    fit: Fit
    n: int
    interval: Interval
    seed: int
    like_threshold: float | None = None
    visit: tuple[Fit, Any] | None = None
    prepared: Any = None

    def scored(self, block: Block, mask: np.ndarray, score: Callable[[Pairs], np.ndarray]) -> Scores:
        """Apply `score` to the cells of `block` in `mask`, in bounded memory."""
        rows, columns = np.nonzero(mask)
        pairs = Pairs(block.users[rows], block.items[columns])
        parts = batches(len(pairs), self.fit.batch_cells // self.fit.run.total)
        return Scores(
            rows, columns, np.concatenate([score(pairs[part]) for part in parts]), self.fit.tiebreak(pairs)
        )


def expected_grid(request: Request, block: Block) -> Grid:
    """Return draws of scores in the order of ``expected``."""
    return request.fit.block_grid(block)


class Policy(NamedTuple):
    """A value of ``by``.

    Attributes
    ----------
    scores : function
        Scores at least the cells that could be listed.
    grid : function
        Gives draws of the ordering that ``p_top`` and the position interval describe.
    prepare : function
        Adds to the request, once, whatever the threads will share.
    rivals : function
        Narrows a block's mask to the items that can outrank a listed one in a draw, where draws of all
        would cost too much; or returns None.
    """

    scores: Callable[[Request, Block], Scores]
    grid: Callable[[Request, Block], Grid] = expected_grid
    prepare: Callable[[Request], Request] | None = None
    rivals: Callable[[Request, Block], np.ndarray | None] = lambda request, block: None


def by_expected(request: Request, block: Block) -> Scores:
    """Score by the point prediction."""
    return request.scored(block, request.fit.shortlist(block, request.n, 0.0), request.fit.expected)


def _by_interval_end(request: Request, block: Block, end: int) -> Scores:
    fit, interval = request.fit, request.interval
    mask = fit.shortlist(block, request.n, NormalDist().inv_cdf(interval.tails[end]))
    return request.scored(block, mask, lambda pairs: interval.of(fit.expected_draws(pairs))[end])


def by_lower(request: Request, block: Block) -> Scores:
    """Score by the lower end of the interval."""
    return _by_interval_end(request, block, 0)


def by_upper(request: Request, block: Block) -> Scores:
    """Score by the upper end of the interval."""
    return _by_interval_end(request, block, 1)


def by_thompson(request: Request, block: Block) -> Scores:
    """Score by one posterior draw, chosen for each user by the seed."""
    rows, columns = np.nonzero(block.eligible)
    values = []
    for user, eligible in zip(block.users, block.eligible, strict=True):
        draw = int(generator(request.seed, user).integers(request.fit.run.total))
        pairs = Pairs.crossing(np.array([user]), block.items[eligible])
        values.append(request.fit.expected_draws(pairs, slice(draw, draw + 1))[:, 0])
    tiebreak = request.fit.tiebreak(Pairs(block.users[rows], block.items[columns]))
    return Scores(rows, columns, np.concatenate(values, dtype=np.float64), tiebreak)


def nth_largest(values: np.ndarray, n: int) -> np.ndarray:
    """Return each row's n-th largest value, or its smallest if it has fewer, of shape (rows, 1)."""
    column = max(values.shape[1] - n, 0)
    return np.partition(values, column, axis=1)[:, column, None]


POLICIES = {
    "expected": Policy(by_expected),
    "lower": Policy(by_lower),
    "upper": Policy(by_upper),
    "thompson": Policy(by_thompson),
}
