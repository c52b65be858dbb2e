"""The default's draws: an ordered probit around the tempered formula.

The formula's probabilities for a pair are read as thresholds on a normal score,

    score = user's effect + item's effect + sqrt(share) * missed taste + sqrt(1 - share) * noise

where each effect stands for how far the formula is off, with mean zero and a variance from
`RandomEffects`. A draw fixes all but the noise. So draws average to the formula, and vary less than a rating.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesrec.data.ratings import Ratings
from bayesrec.naive_bayes.ratings.random_effects import RandomEffects, level_moments, thresholds_of
from bayesrec.posterior.model import Run
from bayesrec.ranking.pairs import Pairs
from bayesrec.rating.missed_taste import MEAN_SHARE, MissedTaste
from bayesrec.runtime import normal
from bayesrec.runtime.compiled import kernel
from bayesrec.runtime.simd import store
from bayesrec.runtime.stacks import STACK, load_stack, splat_stack

_EFFECT_STREAM = 2008


@dataclass(frozen=True, eq=False)
class ProbitDraws:
    """Keyed draws for a fit of `ratings`. Variances are in units of taste plus noise."""

    ratings: Ratings
    run: Run
    inflation: tuple[float, ...]

    def given_rating(self, pairs: Pairs, probabilities: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return the next rating's probabilities (pairs, levels) once each pair's first has these `levels`.

        The two share all but their noise. The first's score is taken as normal, with its exact moments.
        """
        from scipy.special import ndtr

        thresholds, effects = thresholds_of(probabilities), self._variances(pairs)
        mean, variance = (moment[np.arange(len(levels)), levels] for moment in level_moments(probabilities))
        shared = (effects + MEAN_SHARE) / (effects + 1)
        sds = np.sqrt(1 - shared**2 * (1 - variance))
        up_to = ndtr((thresholds - (shared * mean)[:, None]) / sds[:, None])
        return np.diff(up_to, axis=1, prepend=0.0, append=1.0)

    def expected(
        self, pairs: Pairs, probabilities: np.ndarray, rated: np.ndarray, draws: slice
    ) -> np.ndarray:
        """Return expected ratings (pairs, draws), given the formula's `probabilities` and what is `rated`."""
        chosen, rows = self._draws[draws], _in_stacks(len(pairs))
        pairs, taste_sds = pairs[rows], _taste_sds(rated[rows])
        taste = np.ascontiguousarray(self._taste.normals(pairs, chosen).T)[:, None]
        effects = self._effects(0, pairs.users, chosen) + self._effects(1, pairs.items, chosen)
        thresholds = self._stretched(pairs, probabilities[rows], taste_sds)
        no_user = np.zeros((len(chosen), 1), np.float32)
        _shortfalls(thresholds, self._steps, no_user, effects, taste_sds, self._taste.shares[chosen], taste)
        scale = self.ratings.scale
        ratings = np.multiply(
            taste[:, 0, : len(rated)].T, scale.high - scale.low, dtype=np.float64, order="C"
        )
        return np.maximum(ratings + scale.high, scale.low)

    def grid(
        self, users: np.ndarray, items: np.ndarray, probabilities: np.ndarray, rated: np.ndarray
    ) -> Callable[[slice], np.ndarray]:
        """Return a function from draws to scores (draws, users, items) in the order of `expected`."""
        n_items, columns = len(items), _in_stacks(len(items))
        items, taste_sds = items[columns], _taste_sds(rated[:, columns]).ravel()
        probabilities = probabilities[:, columns].reshape(len(taste_sds), -1)
        thresholds = self._stretched(Pairs.crossing(users, items), probabilities, taste_sds)
        by_user, by_item = self._effects(0, users, self._draws), self._effects(1, items, self._draws)

        def scores(draws: slice) -> np.ndarray:
            chosen = self._draws[draws]
            grid = np.zeros((len(chosen), len(users), len(items)), np.float32)
            self._taste.add_to_grid(users, items, chosen, np.ones(grid.shape[:2]), grid)
            shares = self._taste.shares[chosen]
            _shortfalls(thresholds, self._steps, by_user[chosen], by_item[chosen], taste_sds, shares, grid)
            return grid[:, :, :n_items]

        return scores

    def probabilities(self, pairs: Pairs, probabilities: np.ndarray, rated: np.ndarray) -> np.ndarray:
        """Return the levels' probabilities in each draw, of shape (pairs, draws, levels)."""
        from scipy.special import ndtr

        shares, taste_sds = self._taste.shares, _taste_sds(rated)
        lasting = taste_sds[:, None] * np.sqrt(shares) * self._taste.normals(pairs, self._draws)
        lasting += (self._effects(0, pairs.users, self._draws) + self._effects(1, pairs.items, self._draws)).T
        distances = self._stretched(pairs, probabilities, taste_sds).T[:, None] - lasting[:, :, None]
        up_to = ndtr(distances / np.sqrt(1.0 - shares[:, None], dtype=np.float64))
        return np.diff(up_to, axis=2, prepend=0.0, append=1.0)

    def _stretched(self, pairs: Pairs, probabilities: np.ndarray, taste_sds: np.ndarray) -> np.ndarray:
        """Return thresholds (levels - 1, pairs) for a score with the variance of all its parts."""
        sds = np.sqrt(self._variances(pairs) + MEAN_SHARE * taste_sds**2 + 1 - MEAN_SHARE)
        return np.ascontiguousarray(thresholds_of(probabilities).T * sds, np.float32)

    def _variances(self, pairs: Pairs) -> np.ndarray:
        users, items = self._effect_variances
        return users[np.maximum(pairs.users, -1)] + items[np.maximum(pairs.items, -1)]

    def _effects(self, side: int, codes: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Return the effects (draws, codes) of users, on side 0, or of items."""
        distinct, columns = np.unique(codes, return_inverse=True)
        normals = self._taste.normals(Pairs(distinct, np.zeros_like(distinct)), draws, _EFFECT_STREAM + side)
        sds = np.sqrt(self._effect_variances[side][np.maximum(distinct, -1)]).astype(np.float32)
        return (normals.T * sds).take(columns, axis=1)

    @cached_property
    def _effect_variances(self) -> list[np.ndarray]:
        """The variance of each user's effect and of each item's; last, an unknown one's."""
        return RandomEffects.of(self.ratings).variances(self.inflation)

    @cached_property
    def _steps(self) -> np.ndarray:
        """The gaps between levels, as shares of the scale, where float32 is precise whatever the unit."""
        levels = np.asarray(self.ratings.scale.levels, np.float64)
        return (np.diff(levels) / np.ptp(levels)).astype(np.float32)

    @cached_property
    def _taste(self) -> MissedTaste:
        return MissedTaste(self.run)

    @cached_property
    def _draws(self) -> np.ndarray:
        return np.arange(self.run.total)


def _taste_sds(rated: np.ndarray) -> np.ndarray:
    """Return how much of its prior sd each pair's taste keeps: a rating tells a part of it."""
    return np.where(rated, np.sqrt(1 - MEAN_SHARE), 1.0).astype(np.float32)


def _in_stacks(count: int) -> np.ndarray:
    """Return ``range(count)``, with its last number repeated to fill whole stacks."""
    return np.minimum(np.arange(-(-count // STACK) * STACK), count - 1)


@kernel
def _shortfalls(
    thresholds: np.ndarray,
    steps: np.ndarray,
    user_effects: np.ndarray,
    item_effects: np.ndarray,
    taste_sds: np.ndarray,
    shares: np.ndarray,
    grid: np.ndarray,
) -> None:
    """Turn a `grid` (draws, users, items) of tastes into expected ratings, from -1 to 0 at the top level."""
    n_draws, n_users, n_items = grid.shape
    for draw in range(n_draws):
        taste_sd, sharpness = splat_stack(np.sqrt(shares[draw])), splat_stack(1 / np.sqrt(1 - shares[draw]))
        for user in range(n_users):
            for item in range(0, n_items, STACK):
                cell = user * n_items + item
                at = draw * n_users * n_items + cell
                effects = load_stack(item_effects, draw * n_items + item) + user_effects[draw, user]
                lasting, total = (
                    effects + taste_sd * load_stack(taste_sds, cell) * load_stack(grid, at),
                    splat_stack(0.0),
                )
                for level in range(len(steps)):
                    distance = (load_stack(thresholds, level * len(taste_sds) + cell) - lasting) * sharpness
                    total -= steps[level] * normal.below(distance, normal.tail_and_density(distance)[0])
                store(grid, at, total)
