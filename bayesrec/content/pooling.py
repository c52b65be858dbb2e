"""The default regression, whose priors are learnt from all users by variational EM.

    rating ~ Normal(design[item] @ (shared + own[user]) + effect[item], noise[user])
    own[user] ~ Normal(0, taste covariance),  effect[item] ~ Normal(0, effect variance)

The users' side and the items' side each have a closed-form posterior given the other. Taking turns
between them converges to the exact posterior means; their covariance with each other is left out.
Ratings are standardised here and features before, so the priors suit any scale of either.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesrec.content.gaussian import Gaussian, feature_spread, gram_matrices, roots_of
from bayesrec.data.ratings import Ratings

_ROUNDS = 30
# What the variances are taken to be before any data, as shares of the ratings' own variance.
_LEVEL_SHARE, _TASTE_SHARE, _EFFECT_SHARE, _NOISE_SHARE = 0.2, 0.2, 0.2, 0.6
_PRIOR_CASES = 4.0  # how many users, items or ratings each of those guesses counts for
_POOLED_RATINGS = 12.0  # how many of a user's own ratings the common noise counts for


@dataclass(frozen=True, eq=False)
class Variances:
    """What is learnt from all users, in the units of the ratings.

    Attributes
    ----------
    shared_mean, shared_covariance : ndarray (weights,) and (weights, weights)
        The prior of the shared weights, which is fixed.
    taste_covariance : ndarray (weights, weights)
    effect_variance : float
    noise_variances : ndarray (users,)
    """

    shared_mean: np.ndarray
    shared_covariance: np.ndarray
    taste_covariance: np.ndarray
    effect_variance: float
    noise_variances: np.ndarray


class _Items(NamedTuple):
    shared_mean: np.ndarray
    shared_root: np.ndarray
    effects: np.ndarray
    slack: np.ndarray
    shared_variances: np.ndarray


class _Problem:
    """The sums that both sides need. Rows of users and of items end with one for unknown ids."""

    def __init__(self, ratings: Ratings, design: np.ndarray) -> None:
        from scipy.sparse import csr_array

        self.center = ratings.values.mean()
        self.unit = ratings.values.std() or ratings.scale.high - ratings.scale.low
        cells, shape = (ratings.user_codes, ratings.item_codes), (ratings.n_users + 1, len(design))
        self.values = csr_array(((ratings.values - self.center) / self.unit, cells), shape)
        self.rated = csr_array((np.ones(len(ratings)), self.values.indices, self.values.indptr), shape)
        self.counts, self.is_rated = self.rated.sum(axis=1), self.rated.sum(axis=0) > 0
        self.design, self.grams = design, gram_matrices(ratings, design)
        self.moments, self.squares = self.values @ self.design, self.values.power(2).sum(axis=1)
        features = max(self.design[self.is_rated].var(axis=0).sum(), 0.25)
        self.taste_guess = np.diag(np.r_[_LEVEL_SHARE, np.full(design.shape[1] - 1, _TASTE_SHARE / features)])
        self.shared_precision = np.linalg.inv(2.0 * self.taste_guess)

    def items_given(self, own: np.ndarray, noise: np.ndarray, effect_variance: float) -> _Items:
        """Return the joint posterior of the shared weights and the items' effects."""
        precisions = self.rated.T @ (1 / noise)
        tastes = ((self.rated.T @ (own / noise[:, None])) * self.design).sum(axis=1)
        residuals = self.values.T @ (1 / noise) - tastes
        slack = 1 / (1 + effect_variance * precisions)
        root = roots_of((self.design.T * (precisions * slack)) @ self.design + self.shared_precision)
        shared = root @ (root.T @ (self.design.T @ (slack * residuals)))
        effects = effect_variance * slack * (residuals - precisions * (self.design @ shared))
        return _Items(shared, root, effects, slack, ((self.design @ root) ** 2).sum(axis=1))

    def users_given(
        self, items: _Items, noise: np.ndarray, taste_precision: np.ndarray, effect_variance: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the means and covariances of users' own weights, and each user's expected squared error."""
        scores = self.design @ items.shared_mean + items.effects
        moments = self.moments - self.rated @ (scores[:, None] * self.design)
        covariances = np.linalg.inv(self.grams / noise[:, None, None] + taste_precision)
        own = np.einsum("uab,ub->ua", covariances, moments) / noise[:, None]
        item_variances = items.slack * (effect_variance + items.slack * items.shared_variances)
        errors = self.squares - 2 * self.values @ scores + self.rated @ (scores**2 + item_variances)
        errors += (own * (np.einsum("uab,ub->ua", self.grams, own) - 2 * moments)).sum(axis=1)
        return own, covariances, errors + np.einsum("uab,uab->u", self.grams, covariances)


def pooled_posterior(
    ratings: Ratings, design: np.ndarray, featureless: np.ndarray
) -> tuple[Gaussian, Variances]:
    """Learn the priors and return the posterior. The arguments are those of `textbook_posterior`."""
    problem = _Problem(ratings, design)
    active, n_active = problem.counts > 0, np.count_nonzero(problem.counts)
    own, noise = np.zeros(problem.moments.shape), np.full(len(active), _NOISE_SHARE)
    taste, effect_variance = problem.taste_guess, _EFFECT_SHARE
    strength = _PRIOR_CASES + design.shape[1]  # a larger covariance matrix takes more users to learn
    for _ in range(_ROUNDS):
        items, taste_precision = problem.items_given(own, noise, effect_variance), np.linalg.inv(taste)
        own, covariances, errors = problem.users_given(items, noise, taste_precision, effect_variance)
        # Moving what all users have in common into the shared weights changes no score, and saves rounds.
        gradient = taste_precision @ own.sum(axis=0) - problem.shared_precision @ items.shared_mean
        own[active] -= np.linalg.solve(n_active * taste_precision + problem.shared_precision, gradient)

        scatter = own.T @ own + covariances.sum(axis=0, where=active[:, None, None])
        taste = (scatter + strength * problem.taste_guess) / (n_active + strength)
        squares = (
            items.effects**2 + effect_variance * items.slack + (1 - items.slack) ** 2 * items.shared_variances
        )
        effect_variance = _shrunk(squares[problem.is_rated].sum(), problem.is_rated.sum(), _EFFECT_SHARE)
        common = _shrunk(errors.sum(), len(ratings), _NOISE_SHARE)
        noise = (errors + _POOLED_RATINGS * common) / (problem.counts + _POOLED_RATINGS)

    items = problem.items_given(own, noise, effect_variance)
    roots = roots_of(problem.grams / noise[:, None, None] + np.linalg.inv(taste))
    roots[~active] *= np.sqrt(1 + 1 / n_active)  # the users seen pin down the average user only so well
    effect_variances = effect_variance * items.slack
    effect_variances[featureless] += feature_spread(
        problem.design[problem.is_rated], items.shared_mean + own[active], roots[active]
    )

    unit = problem.unit
    center = problem.center * np.eye(design.shape[1])[0]
    posterior = Gaussian(
        design=design,
        shared_mean=center + unit * items.shared_mean,
        shared_root=unit * items.shared_root,
        own_means=unit * own,
        own_roots=unit * roots,
        noise_sds=unit * np.sqrt(noise),
        effect_means=unit * items.effects,
        effect_sds=unit * np.sqrt(effect_variances),
        effect_slack=items.slack,
    )
    shared_covariance = unit**2 * np.linalg.inv(problem.shared_precision)
    return posterior, Variances(
        center, shared_covariance, unit**2 * taste, unit**2 * effect_variance, unit**2 * noise[:-1]
    )


def _shrunk(squares: float, count: float, guess: float) -> float:
    return float((squares + _PRIOR_CASES * guess) / (count + _PRIOR_CASES))
