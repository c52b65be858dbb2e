"""What a compact fit adds to the product of a user's draws and an item's mean."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayesrec.factor.draws import CELLS, PopulationDraws
from bayesrec.posterior.model import Run
from bayesrec.posterior.storage import Variable
from bayesrec.ranking.pairs import Pairs
from bayesrec.rating.missed_taste import MissedTaste
from bayesrec.runtime.compiled import kernel
from bayesrec.runtime.simd import LANES, load, splat, total
from bayesrec.runtime.workers import batches

_ITEM_STREAM = 3004

type Sides = dict[str, PopulationDraws]


@dataclass(frozen=True)
class Spread:
    """The score's remainder, and its spread from not knowing the item.

    The mean of a product of factors is not the product of their means, and ``users @ items.T`` is the
    remainder at a low rank. An item's error enters a score as one normal number, with the variance that its
    covariance gives for that user. That is far quicker than drawing its embedding.
    """

    users: np.ndarray
    items: np.ndarray
    run: Run

    def add_scores(self, sides: Sides, pairs: Pairs, draws: np.ndarray, scores: np.ndarray) -> None:
        """Add both to `scores` (pairs, padded draws)."""
        at = np.flatnonzero(sides["items"].rows.sources(pairs.items, draws[:0], at_means=True)[0].chosen)
        (users, user_of), (items, item_of) = (
            np.unique(codes[at], return_inverse=True) for codes in (pairs.users, pairs.items)
        )
        left, right = self._factors(sides, users, items)
        variances, remainders = (_paired_sums(left[part], right[part], user_of, item_of) for part in range(2))
        errors = self._normals(items, draws).T
        scores[at, : len(draws)] += (
            remainders[:, None] + np.sqrt(variances.clip(0))[:, None] * np.ascontiguousarray(errors)[item_of]
        )

    def grid(self, sides: Sides, users: np.ndarray, items: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function from draws to whole scores (draws, users, items), less the users' biases."""
        own, others, normals = sides["users"], sides["items"], sides["items"].rows.normals
        assert normals is not None
        fitted = others.rows.sources(items, np.empty(0, np.int64), at_means=True)[0].chosen
        rest, known = np.flatnonzero(~fitted), np.where(fitted, items, 0)
        columns = slice(None) if np.array_equal(known, np.arange(len(normals.means))) else known
        (moments, left), (covariances, right) = self._factors(sides, users, columns)
        sds, means = (
            np.sqrt((moments @ covariances.T).clip(0)),
            np.ascontiguousarray(normals.means[columns].T),
        )
        remainders = left @ right.T

        def grid(draws: np.ndarray) -> np.ndarray:
            rows = own.take(users, draws)
            rows[:, :, -1] = 1
            scores = (rows.reshape(-1, own.size) @ means).reshape(len(draws), len(users), -1)
            _add_spread(remainders, sds, self._normals(items, draws), scores)
            if len(rest):
                scores[:, :, rest] = rows @ others.take(items[rest], draws).transpose(0, 2, 1)
            return scores

        return grid

    def _factors(self, sides: Sides, users: np.ndarray, items: np.ndarray | slice) -> tuple[tuple, tuple]:
        """Return the users' and the items' factors of the variance, and of the remainder."""
        own, normals, draws = sides["users"], sides["items"].rows.normals, np.arange(self.run.total)
        assert normals is not None
        (lines, columns), moments = np.tril_indices(own.size), []
        for part in batches(len(users), CELLS // (len(draws) * own.size)):
            rows = own.take(users[part], draws).transpose(1, 0, 2).copy()
            rows[:, :, -1] = 1
            moments.append(
                (rows.mT @ rows)[:, lines, columns] * np.float32((2 - (lines == columns)) / len(draws))
            )
        fitted = own.rows.sources(users, draws[:0], at_means=True)[0].chosen
        left = np.zeros((len(users), self.users.shape[1]), np.float32)
        left[fitted] = self.users[users[fitted]]
        return (np.ascontiguousarray(np.concatenate(moments)), left), (
            normals.covariances[items],
            self.items[items].astype(np.float32),
        )

    def _normals(self, items: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Return the items' standardised errors (draws, items). Successive draws mirror each other."""
        normals, signs = np.zeros((len(draws), 1, len(items)), np.float32), 1.0 - 2 * (draws[:, None] % 2)
        MissedTaste(self.run).add_to_grid(np.zeros(1), items, draws // 2, signs, normals, _ITEM_STREAM)
        return normals[:, 0]

    def of_users(self, kept: np.ndarray) -> Self:
        """Keep only some users."""
        return replace(self, users=self.users[kept[kept < len(self.users)]])

    def variables(self) -> dict[str, Variable]:
        """Return the arrays to save."""
        return {"users": (("user", "entry"), self.users), "items": (("item", "entry"), self.items)}

    @classmethod
    def restored(cls, arrays: dict[str, np.ndarray], run: Run) -> Self:
        """Undo `variables`."""
        return cls(arrays["users"], arrays["items"], run)


@kernel
def _paired_sums(
    left: np.ndarray, right: np.ndarray, left_of: np.ndarray, right_of: np.ndarray
) -> np.ndarray:
    sums, width = np.empty(len(left_of), np.float32), left.shape[1]
    whole = width & -LANES
    for pair in range(len(sums)):
        products, one, other = splat(0.0), left_of[pair], right_of[pair]
        for at in range(0, whole, LANES):
            products += load(left, one * width + at) * load(right, other * width + at)
        sums[pair] = total(products)
        for at in range(whole, width):
            sums[pair] += left[one, at] * right[other, at]
    return sums


@kernel
def _add_spread(remainders: np.ndarray, sds: np.ndarray, normals: np.ndarray, scores: np.ndarray) -> None:
    for draw in range(len(scores)):
        for user in range(len(sds)):
            for item in range(sds.shape[1]):
                scores[draw, user, item] += remainders[user, item] + sds[user, item] * normals[draw, item]
