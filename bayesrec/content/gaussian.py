"""The Gaussian posterior of a regression on item features, its keyed draws, and its textbook form."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bayesrec.data.ratings import Ratings
from bayesrec.posterior.model import Run
from bayesrec.ranking.pairs import Pairs
from bayesrec.runtime import normal
from bayesrec.runtime.compiled import kernel
from bayesrec.runtime.simd import LANES, padded, store
from bayesrec.runtime.streams import branch, stream_key

_USER_STREAM, _ITEM_STREAM, _SHARED_STREAM, _POPULATION_STREAM = range(4)


@dataclass(frozen=True, eq=False)
class Gaussian:
    """The posterior of each pair's score, ``design[item] @ (shared + own[user]) + effect[item]``.

    Arrays by user and by item end with a row that stands for every unknown id. A covariance is held as a
    root R, with R @ R.T the covariance.

    Attributes
    ----------
    design : ndarray (items, weights)
    shared_mean, shared_root : ndarray (weights,) and (weights, weights)
        The weights of the average user, given the users' own.
    population_root : ndarray (weights, weights)
        What those gain in covariance because the users are a sample. A known user's own weights make up for
        it, and an unknown user's covariance holds it already.
    own_means, own_roots : ndarray (users, weights) and (users, weights, weights)
        How each user's weights differ from those.
    noise_sds : ndarray (users,)
    effect_means, effect_sds : ndarray (items,)
        Each item's own effect, given the shared weights.
    effect_slack : ndarray (items,)
        How much of a change in the shared weights reaches the item's score. The effect of a much rated
        item makes up for nearly all of it.
    """

    design: np.ndarray
    shared_mean: np.ndarray
    shared_root: np.ndarray
    population_root: np.ndarray
    own_means: np.ndarray
    own_roots: np.ndarray
    noise_sds: np.ndarray
    effect_means: np.ndarray
    effect_sds: np.ndarray
    effect_slack: np.ndarray

    def means(self, pairs: Pairs) -> np.ndarray:
        """Return the scores' means, of shape (pairs,)."""
        users, items = rows_of(pairs.users), rows_of(pairs.items)
        return ((self.own_means[users] + self.shared_mean) * self.design[items]).sum(
            axis=1
        ) + self.effect_means[items]

    def variances(self, pairs: Pairs) -> np.ndarray:
        """Return the scores' variances, of shape (pairs,)."""
        users, items = rows_of(pairs.users), rows_of(pairs.items)
        own = _projected_variances(self.own_roots, users, self.design, items)
        shared = _projected_variances(self.shared_root[None], np.zeros_like(users), self.design, items)
        return own + self.effect_slack[items] ** 2 * shared + self.effect_sds[items] ** 2

    def of(self, users: np.ndarray, items: np.ndarray) -> "Gaussian":
        """Return a copy with these rows of users and of items, each of which should end with the last."""
        by_user, by_item = ("own_means", "own_roots", "noise_sds"), ("design", "effect_means", "effect_sds")
        return replace(
            self,
            effect_slack=self.effect_slack[items],
            **{name: getattr(self, name)[users] for name in by_user},
            **{name: getattr(self, name)[items] for name in by_item},
        )

    def grown(self, ratings: Ratings, design: np.ndarray) -> "Gaussian":
        """Return a copy with this `design`, in which the ids that `ratings` adds are like unknown ones."""
        sizes = (ratings.n_users, len(self.own_means)), (ratings.n_items, len(self.design))
        return replace(
            self.of(*(np.minimum(np.arange(new + 1), old - 1) for new, old in sizes)), design=design
        )

    def solve(self, ratings: Ratings, users: np.ndarray, prior_precision: np.ndarray) -> None:
        """Fill in the own weights of `users`, given their noise and the items' side."""
        roots = user_roots(ratings, self.design, users, self.noise_sds**2, lambda _: prior_precision)
        self.own_means[users], self.own_roots[users] = 0.0, roots
        residuals = (ratings.values - self.means(Pairs.of(ratings))) / self.noise_sds[ratings.user_codes] ** 2
        moments = np.zeros(self.own_means.shape)
        np.add.at(moments, ratings.user_codes, residuals[:, None] * self.design[ratings.item_codes])
        self.own_means[users] = (roots @ (roots.mT @ moments[users, :, None]))[:, :, 0]

    def own_draws(self, run: Run, users: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Return the chosen draws of how users' weights differ from the shared: (users, weights, draws)."""
        rows = rows_of(users)
        normals = _normals(run, _USER_STREAM, users, self.design.shape[1], draws)
        return self.own_means[rows, :, None] + _products(self.own_roots[rows], normals)

    def shared_draws(self, run: Run, draws: np.ndarray) -> np.ndarray:
        """Return the chosen draws of the shared weights, of shape (weights, draws)."""
        given_users = self._deviations(run, _SHARED_STREAM, self.shared_root, draws)
        population = self._deviations(run, _POPULATION_STREAM, self.population_root, draws)
        return self.shared_mean[:, None] + given_users + population

    def _deviations(self, run: Run, stream: int, root: np.ndarray, draws: np.ndarray) -> np.ndarray:
        return _products(root[None], _normals(run, stream, np.zeros(1, np.int64), len(root), draws))[0]

    def item_draws(self, run: Run, items: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Return the chosen draws of the average user's score of each item, of shape (items, draws)."""
        rows = rows_of(items)
        design, changes = self.design[rows], self._deviations(run, _SHARED_STREAM, self.shared_root, draws)
        means = (design * self.shared_mean).sum(axis=1) + self.effect_means[rows]
        shared = _products((self.effect_slack[rows, None] * design)[None], changes[None])[0]
        own = self.effect_sds[rows, None] * _normals(run, _ITEM_STREAM, items, 1, draws)[:, 0]
        return means[:, None] + shared + own

    def score_draws(self, run: Run, pairs: Pairs, draws: np.ndarray) -> np.ndarray:
        """Return the chosen draws of the scores, of shape (pairs, draws)."""
        items, item_of = np.unique(pairs.items, return_inverse=True)
        scores = self.item_draws(run, items, draws)[item_of]
        users, user_of = np.unique(pairs.users, return_inverse=True)
        step = max(1, 2**22 // max(1, self.design.shape[1] * (len(draws) + self.design.shape[1])))
        for first in range(0, len(users), step):
            own = self.own_draws(run, users[first : first + step], draws)
            _add_tastes(own, user_of - first, self.design, rows_of(pairs.items), scores)
        return scores


def rows_of(codes: np.ndarray) -> np.ndarray:
    """Return the row of each code; the last for unknown ids."""
    return np.maximum(codes, -1, dtype=np.int64)


def user_roots(
    ratings: Ratings,
    design: np.ndarray,
    users: np.ndarray,
    noise: np.ndarray,
    prior_precision: Callable[[int], np.ndarray],
) -> np.ndarray:
    """Return roots of the posterior covariances of `users`, given everyone's `noise` variance."""
    from scipy.linalg.lapack import dtrtri

    starts, order = np.append(ratings.by_user.starts, len(ratings)), ratings.by_user.order
    roots = np.empty((len(users), design.shape[1], design.shape[1]))
    for row, user in enumerate(users.tolist()):
        rated = design[ratings.item_codes[order[starts[user] : starts[user + 1]]]]
        roots[row] = dtrtri(np.linalg.cholesky(rated.T @ rated / noise[user] + prior_precision(user)).T)[0]
    return roots


def roots_of(precisions: np.ndarray) -> np.ndarray:
    """Return a root of the inverse of each of `precisions` (..., weights, weights)."""
    return np.ascontiguousarray(np.linalg.inv(np.linalg.cholesky(precisions)).mT)


def feature_spread(design: np.ndarray, second_moment: np.ndarray) -> float:
    """Return the variance that not knowing an item's features adds to a score, for weights of that moment."""
    centered = design - design.mean(axis=0)
    return max(float(np.sum(centered.T @ centered * second_moment)), 0.0) / len(design)


def textbook_prior(
    ratings: Ratings, n_weights: int, penalty: float, intercept: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the prior means and precisions of each user's weights, both of shape (users + 1, weights).

    The intercept's prior is flat. That leaves a user without ratings no posterior at all, so theirs has
    the mean and variance of all the ratings, plus the unit noise.
    """
    means = np.zeros((ratings.n_users + 1, n_weights))
    precisions = np.full(means.shape, penalty)
    if intercept:
        unrated = np.bincount(ratings.user_codes, minlength=len(means)) == 0
        means[unrated, 0] = ratings.values.mean()
        precisions[:, 0] = unrated / (1.0 + ratings.values.var())
    return means, precisions


def textbook_posterior(
    ratings: Ratings, design: np.ndarray, featureless: np.ndarray, penalty: float, intercept: bool
) -> Gaussian:
    """Return each user's ridge regression with unit noise. The `featureless` items' features are guesses."""
    from scipy.sparse import csr_array

    n_items, n_weights = design.shape
    prior_means, prior_precisions = textbook_prior(ratings, n_weights, penalty, intercept)
    matrix = csr_array(
        (ratings.values, (ratings.user_codes, ratings.item_codes)), (len(prior_means), n_items)
    )
    everyone, noise = np.arange(len(prior_means)), np.ones(len(prior_means))
    roots = user_roots(ratings, design, everyone, noise, lambda user: np.diag(prior_precisions[user]))
    means = (roots @ (roots.mT @ (matrix @ design + prior_precisions * prior_means)[:, :, None]))[:, :, 0]
    rated_users, rated_items = np.unique(ratings.user_codes), np.unique(ratings.item_codes)
    moment = sum(np.outer(means[user], means[user]) + roots[user] @ roots[user].T for user in rated_users)
    effect_sds = featureless * np.sqrt(
        feature_spread(design[rated_items], np.divide(moment, len(rated_users)))
    )
    return Gaussian(
        design=design,
        shared_mean=np.zeros(n_weights),
        shared_root=np.zeros((n_weights, n_weights)),
        population_root=np.zeros((n_weights, n_weights)),
        own_means=means,
        own_roots=roots,
        noise_sds=noise,
        effect_means=np.zeros(n_items),
        effect_sds=effect_sds,
        effect_slack=np.ones(n_items),
    )


def _normals(run: Run, stream: int, codes: np.ndarray, width: int, draws: np.ndarray) -> np.ndarray:
    """Return standard normal numbers (codes, width, draws), keyed by all three."""
    first = draws.min(initial=run.total) // LANES * LANES
    out = np.empty((len(codes), width, padded(draws.max(initial=first) + 1) - first), np.float32)
    _fill_normals(stream_key(run.seed, stream), codes.astype(np.int64), first // LANES, out)
    return np.ascontiguousarray(out.take(draws - first, axis=2), np.float64)


@kernel
def _fill_normals(key: np.uint64, codes: np.ndarray, first: int, out: np.ndarray) -> None:
    for row in range(len(codes)):
        for column in range(out.shape[1]):
            own = branch(branch(key, codes[row]), column)
            for at in range(0, out.shape[2], LANES):
                store(
                    out,
                    (row * out.shape[1] + column) * out.shape[2] + at,
                    normal.normals(own, first + at // LANES),
                )


@kernel
def _products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return ``left @ right`` for stacks. BLAS would round differently from one batch size to another."""
    out = np.zeros((left.shape[0], left.shape[1], right.shape[2]))
    for stack in range(left.shape[0]):
        for row in range(left.shape[1]):
            for inner in range(left.shape[2]):
                factor = left[stack, row, inner]
                if factor != 0.0:
                    for draw in range(right.shape[2]):
                        out[stack, row, draw] += factor * right[stack, inner, draw]
    return out


@kernel
def _add_tastes(
    own: np.ndarray, users: np.ndarray, design: np.ndarray, items: np.ndarray, scores: np.ndarray
) -> None:
    """Add to the scores of those pairs whose user is a row of `own` (users, weights, draws)."""
    for pair in range(len(users)):
        if 0 <= users[pair] < len(own):
            weights, row = own[users[pair]], scores[pair]
            for weight in range(design.shape[1]):
                feature = design[items[pair], weight]
                if feature != 0.0:
                    for draw in range(len(row)):
                        row[draw] += feature * weights[weight, draw]


@kernel
def _projected_variances(
    roots: np.ndarray, users: np.ndarray, design: np.ndarray, items: np.ndarray
) -> np.ndarray:
    variances, projected = np.zeros(len(users)), np.empty(design.shape[1])
    for pair in range(len(users)):
        root = roots[users[pair]]
        projected[:] = 0.0
        for weight in range(len(projected)):
            feature = design[items[pair], weight]
            if feature != 0.0:
                for column in range(len(projected)):
                    projected[column] += feature * root[weight, column]
        for column in range(len(projected)):
            variances[pair] += projected[column] ** 2
    return variances
