"""Made-up ratings whose truth is known."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesrec.data.ids import Ids
from bayesrec.data.ratings import Ratings, pair_keys
from bayesrec.data.scale import Scale
from bayesrec.errors import InputError
from bayesrec.runtime.limits import require_count, require_memory
from bayesrec.runtime.workers import batches

_NOISE, _TASTE, _USER_BIAS, _ITEM_BIAS = 0.7, 0.6, 0.35, 0.4  # standard deviations of a score's parts
_START, _DAY = 1_577_836_800, 86_400  # 1 January 2020


@dataclass(frozen=True, eq=False)
class Truth:
    """What simulated ratings were drawn from. Users and items are numbered from 0.

    A pair's score is ``user_biases[u] + item_biases[i] + user_factors[u] @ item_factors[i]``. Its rating
    is the level between the two `cutpoints` that enclose the score plus Gaussian noise of standard deviation
    `noise`. Without levels it is 3 plus the score plus the noise.
    """

    user_factors: np.ndarray
    item_factors: np.ndarray
    user_biases: np.ndarray
    item_biases: np.ndarray
    noise: float
    levels: tuple[float, ...] | None
    cutpoints: np.ndarray

    def scores(self, users: Any, items: Any) -> np.ndarray:
        """Return the latent scores of pairs. `users` and `items` broadcast against each other."""
        users, items = np.asarray(users), np.asarray(items)
        taste = np.einsum("...k,...k->...", self.user_factors[users], self.item_factors[items])
        return taste + self.user_biases[users] + self.item_biases[items]

    def expected(self, users: Any, items: Any) -> np.ndarray:
        """Return the true expected ratings of pairs. `users` and `items` broadcast against each other."""
        from scipy.special import ndtr

        scores = self.scores(users, items)
        if self.levels is None:
            return 3.0 + scores
        steps = zip(np.diff(self.levels), self.cutpoints, strict=True)
        climbs = (step * ndtr((scores - cut) / self.noise) for step, cut in steps)
        return sum(climbs, np.full(np.shape(scores), self.levels[0]))

    def matrix(self) -> np.ndarray:
        """Return every true expected rating, shape (n_users, n_items)."""
        n_users, n_items = len(self.user_biases), len(self.item_biases)
        require_memory(
            32 * n_users * n_items, "The matrix of expected ratings", "Call expected on some pairs."
        )
        return self.expected(np.arange(n_users)[:, None], np.arange(n_items))


def simulate(
    n_users: int = 500,
    n_items: int = 300,
    n_ratings: int | None = None,
    rank: int = 4,
    levels: Any = (1, 2, 3, 4, 5),
    random_seed: int | None = 0,
    *,
    return_truth: bool = False,
) -> Any:
    """Simulate ratings from a factor model, with a few busy users and popular items and a long tail.

    Popular items are somewhat better liked, high ratings are commoner than low ones, and each user rates in
    a few sittings over four years.

    Parameters
    ----------
    n_users, n_items : int
        Ids count from 0. Some may end up without ratings.
    n_ratings : int, optional
        By default 40 for each user, and at most a quarter of all pairs.
    rank : int
        The number of taste factors.
    levels : sequence of float or None
        None gives continuous ratings.
    random_seed : int, optional
    return_truth : bool
        Return ``(ratings, truth)``, where ``truth.expected(users, items)`` gives true expected ratings.

    Returns
    -------
    Ratings, or (Ratings, Truth)
    """
    n_pairs = require_count("n_users", n_users) * require_count("n_items", n_items)
    require_count("rank", rank)
    if n_ratings is None:
        n_ratings = max(2, min(40 * n_users, n_pairs // 4))
    if require_count("n_ratings", n_ratings, 2) > n_pairs:
        raise InputError(f"n_ratings={n_ratings} is more than the {n_pairs:,} pairs of users and items.")
    require_memory(60 * n_ratings + 8 * (rank + 8) * (n_users + n_items), "The simulation", "Ask for less.")
    scale = None if levels is None else Scale.infer([], levels)
    rng = np.random.default_rng(random_seed)

    fame = rng.standard_normal(n_items)
    activity, popularity = np.exp(rng.standard_normal(n_users)), np.exp(1.4 * fame)
    users, items = _draw_pairs(activity, popularity, n_ratings, rng)
    spread = (_TASTE**2 / rank) ** 0.25
    truth = Truth(
        user_factors=spread * rng.standard_normal((n_users, rank)),
        item_factors=spread * rng.standard_normal((n_items, rank)),
        user_biases=_USER_BIAS * rng.standard_normal(n_users),
        item_biases=_ITEM_BIAS * (0.28 * fame + 0.96 * rng.standard_normal(n_items)),
        noise=_NOISE,
        levels=scale.levels if scale else None,
        cutpoints=np.linspace(-2.4, 2.0, len(scale.levels or ()) + 1)[1:-1] if scale else np.empty(0),
    )
    values, times = np.empty(n_ratings), np.empty(n_ratings)
    first_day, days_between = rng.integers(0, 3 * 365, n_users), rng.integers(1, 30, n_users)
    for rows in batches(n_ratings, 2**16):
        who = users[rows]
        noisy = truth.scores(who, items[rows]) + _NOISE * rng.standard_normal(len(who))
        values[rows] = (
            np.take(truth.levels, np.searchsorted(truth.cutpoints, noisy)) if truth.levels else 3 + noisy
        )
        day = first_day[who] + days_between[who] * (rng.geometric(0.35, len(who)) - 1)
        times[rows] = _START + _DAY * day + rng.integers(18 * 3600, 22 * 3600, len(who))
    ids = Ids(pd.Index(np.arange(n_users))), Ids(pd.Index(np.arange(n_items)))
    ratings = Ratings(
        *ids, users, items, values, times, scale or Scale(float(values.min()), float(values.max()), None)
    )
    return (ratings, truth) if return_truth else ratings


def _draw_pairs(
    activity: np.ndarray, popularity: np.ndarray, n: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw `n` distinct pairs, sorted by user, each in proportion to its activity times its popularity."""
    if 4 * n >= len(activity) * len(popularity):  # too dense to redraw repeats: let all pairs race
        arrival = rng.exponential(size=(len(activity), len(popularity))) / activity[:, None] / popularity
        users, items = np.divmod(np.sort(np.argpartition(arrival.ravel(), n - 1)[:n]), len(popularity))
        return users.astype(np.int32), items.astype(np.int32)

    def draw(weights: np.ndarray, size: int) -> np.ndarray:
        return np.repeat(
            np.arange(len(weights), dtype=np.int32), rng.multinomial(size, weights / weights.sum())
        )

    keys = np.empty(0, np.int64)
    while len(keys) < n:
        size = int(1.2 * (n - len(keys))) + n // 10 + 10
        keys = np.concatenate(
            [keys, pair_keys(draw(activity, size), rng.permutation(draw(popularity, size)))]
        )
        keys.sort()
        keys = keys[np.r_[True, keys[1:] != keys[:-1]]]
    keys = np.delete(keys, rng.choice(len(keys), len(keys) - n, replace=False))
    return (keys >> 32).astype(np.int32), (keys & 0xFFFFFFFF).astype(np.int32)
