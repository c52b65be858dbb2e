"""Taste that a model misses: the one term that every model of ratings shares.

With one rating a pair, taste beyond what a model captures looks exactly like noise. So a rating's normal
score, given the model's parameters, is split in two:

    score = sqrt(share) * taste + sqrt(1 - share) * noise,    taste, noise ~ Normal(0, 1)

Taste lasts, so it belongs to the expected rating, and noise passes. The next rating's distribution does not
change, and no sampler needs to know. The data can't settle the share, so it has a prior:

    share = unexplained * Beta(6, 18)

`unexplained` is 1 for a model without factors, and less where the fitted factors show that little is left.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from bayesrec.data.ratings import Ratings
from bayesrec.posterior.model import Run
from bayesrec.ranking.pairs import Pairs
from bayesrec.runtime.compiled import inline, kernel
from bayesrec.runtime.streams import branch, generator, stream_key

SHARE_PRIOR = (6.0, 18.0)  # a quarter of what looks like noise, and between 12% and 40% nine times in ten
MEAN_SHARE = SHARE_PRIOR[0] / sum(SHARE_PRIOR)
_SHARE_STREAM, _TASTE_STREAM, _SCORE_STREAM = range(3001, 3004)
_BLOCK_BITS = 12  # neighbouring items read one stretch of a table of normals, which beats computing them
_BLOCK, _POOL = 2**_BLOCK_BITS, 2**14


@dataclass(frozen=True, eq=False)
class MissedTaste:
    """Keyed draws of the term. A pair's taste in draw d is the same in every call."""

    run: Run
    unexplained: float = 1.0
    traced: np.ndarray | None = None  # draws from a twin, whose prior may have been edited

    @cached_property
    def shares(self) -> np.ndarray:
        """The lasting share of the noise's variance in each draw, of shape (draws,)."""
        shares = generator(self.run.seed, _SHARE_STREAM).beta(*SHARE_PRIOR, self.run.total)
        return (self.unexplained * (shares if self.traced is None else self.traced.ravel())).astype(
            np.float32
        )

    def normals(self, pairs: Pairs, draws: np.ndarray, stream: int = _TASTE_STREAM) -> np.ndarray:
        """Return the taste of unrated `pairs` in the chosen `draws`: standard normals (pairs, draws)."""
        users, items = (np.array(codes, np.int64) for codes in (pairs.users, pairs.items))
        return _pair_normals(stream_key(self.run.seed, stream), _pool(), users, items, draws)

    def add_to_grid(
        self,
        users: np.ndarray,
        items: np.ndarray,
        draws: np.ndarray,
        sds: np.ndarray,
        grid: np.ndarray,
        stream: int = _TASTE_STREAM,
    ) -> None:
        """Add `normals` times `sds` (draws, users) to a float32 `grid` (draws, users, items)."""
        users, items = np.array(users, np.int64), np.array(items, np.int64)
        breaks = (np.diff(items) != 1) | (items[1:] % _BLOCK == 0)
        runs = np.r_[0, np.flatnonzero(breaks) + 1, len(items)][: 1 + len(items)]
        key = stream_key(self.run.seed, stream)
        _add_normals(key, _pool(), users, items, runs, draws, np.ascontiguousarray(sds, np.float32), grid)

    def given_ratings(
        self, pairs: Pairs, draws: np.ndarray, below: np.ndarray, up_to: np.ndarray, shares: np.ndarray
    ) -> np.ndarray:
        """Return the taste (pairs, draws) of rated `pairs`, conditional on their ratings.

        `below` and `up_to` are P(next < rating) and P(next <= rating) in each draw. `shares` is taste's share
        of the variance behind those, which is less than `self.shares` where other effects count as noise.
        """
        from scipy.special import ndtr, ndtri

        position = ndtr(self.normals(pairs, draws, _SCORE_STREAM))
        scores = ndtri(np.clip(below + position * (up_to - below), 1e-12, 1 - 1e-12))
        return (np.sqrt(shares) * scores + np.sqrt(1 - shares) * self.normals(pairs, draws)).astype(
            np.float32
        )


def twin_share() -> Any:
    """Add the share's prior to the current PyMC model. No rating bears on it."""
    import pymc as pm

    return pm.Beta("missed_taste_share", *SHARE_PRIOR)


def rated_rows(ratings: Ratings, pairs: Pairs) -> np.ndarray:
    """Return each pair's row in `ratings`, or -1. It is quickest for pairs that are sorted by user."""
    users, items = (np.array(codes, np.int64) for codes in (pairs.users, pairs.items))
    item_codes = ratings.item_codes.view()
    item_codes.flags.writeable = False  # as a mapped file's are, so that the kernel compiles once
    return _rated_rows(*ratings.by_user, item_codes, np.full(ratings.n_items, -1, np.int32), users, items)


@cache
def _pool() -> np.ndarray:
    from scipy.special import ndtri

    quantiles = generator(0).permutation(ndtri((np.arange(_POOL) + 0.5) / _POOL))
    return np.resize(quantiles, _POOL + _BLOCK).astype(np.float32)


@inline
def _position(user_key: np.uint64, item: int, draw: int) -> np.uint64:
    start = branch(branch(user_key, item >> _BLOCK_BITS), draw) % np.uint64(_POOL)
    return start + np.uint64(item & (_BLOCK - 1))


@kernel
def _pair_normals(
    key: np.uint64, pool: np.ndarray, users: np.ndarray, items: np.ndarray, draws: np.ndarray
) -> np.ndarray:
    normals = np.empty((len(users), len(draws)), np.float32)
    for pair in range(len(users)):
        user_key, item = branch(key, users[pair]), items[pair]
        for column in range(len(draws)):
            normals[pair, column] = pool[_position(user_key, item, draws[column])]
    return normals


@kernel
def _add_normals(
    key: np.uint64,
    pool: np.ndarray,
    users: np.ndarray,
    items: np.ndarray,
    runs: np.ndarray,
    draws: np.ndarray,
    sds: np.ndarray,
    grid: np.ndarray,
) -> None:
    for draw in range(len(draws)):
        for user in range(len(users)):
            user_key, sd, row = branch(key, users[user]), sds[draw, user], grid[draw, user]
            for run in range(len(runs) - 1):
                start, first = _position(user_key, items[runs[run]], draws[draw]), np.uint64(runs[run])
                for step in range(np.uint64(runs[run + 1] - runs[run])):
                    row[first + step] += sd * pool[start + step]


@kernel
def _rated_rows(
    starts: np.ndarray,
    order: np.ndarray,
    item_codes: np.ndarray,
    row_of_item: np.ndarray,
    users: np.ndarray,
    items: np.ndarray,
) -> np.ndarray:
    rows, marked = np.empty(len(users), np.int64), -1
    for pair in range(len(users)):
        user, known = users[pair], users[pair] >= 0 and items[pair] >= 0
        if known and user != marked:
            for at in range(starts[max(marked, 0)], starts[marked + 1]):
                row_of_item[item_codes[order[at]]] = -1
            for at in range(starts[user], starts[user + 1]):
                row_of_item[item_codes[order[at]]] = order[at]
            marked = user
        rows[pair] = row_of_item[items[pair]] if known else -1
    return rows
