"""The default regression's two closed forms: the items' side given the users', and the reverse."""

from typing import NamedTuple

import numpy as np

from bayesrec.content.gaussian import roots_of
from bayesrec.data.ratings import Ratings
from bayesrec.runtime.workers import parallel_map

# What users' weights vary by before any data, as shares of the ratings' variance.
_LEVEL_SHARE, _TASTE_SHARE = 0.2, 0.2
_LEAST_FEATURE_VARIANCE = 0.25  # that of an indicator which half of the items have
_STACK_CELLS = 2**20  # rated items x weights solved at a time: 8 MB
_STACK_GROWTH = 1.1  # a stack's longest history over its shortest, which bounds the padding


class Variances(NamedTuple):
    """The covariance (weights, weights) of users' own weights, and the effects' and noises' variances."""

    taste: np.ndarray
    effect: float
    noise: np.ndarray


class Items(NamedTuple):
    """The posterior of the shared weights, less their prior mean, and of the effects; see `Gaussian`."""

    shared_mean: np.ndarray
    shared_root: np.ndarray
    effects: np.ndarray
    slack: np.ndarray
    shared_variances: np.ndarray


class Conditionals:
    """The data and the fixed priors. Rows of users and of items end with one for unknown ids."""

    def __init__(self, ratings: Ratings, design: np.ndarray, cores: int | None) -> None:
        from scipy.sparse import csr_array

        center, width = ratings.values.mean(), design.shape[1]
        self.spread = ratings.values.var() or (ratings.scale.high - ratings.scale.low) ** 2
        cells, shape = (ratings.user_codes, ratings.item_codes), (ratings.n_users + 1, len(design))
        self.values = csr_array((ratings.values - center, cells), shape)
        self.rated = csr_array((np.ones(len(ratings)), self.values.indices, self.values.indptr), shape)
        self.counts, self.is_rated = np.diff(self.rated.indptr), self.rated.sum(axis=0) > 0
        self.design, self.cores = design, cores
        features = max(design[self.is_rated].var(axis=0).sum(), _LEAST_FEATURE_VARIANCE)
        guess = self.spread * np.r_[_LEVEL_SHARE, np.full(width - 1, _TASTE_SHARE / features)]
        self.taste_guess, self.shared_precision = np.diag(guess), np.diag(0.5 / guess)
        self.prior_mean = center * np.eye(width)[0]

    def items_given(self, own: np.ndarray, variances: Variances) -> Items:
        """Return the joint posterior of the shared weights and the items' effects."""
        design, noise = self.design, variances.noise
        precisions = self.rated.T @ (1 / noise)
        tastes = ((self.rated.T @ (own / noise[:, None])) * design).sum(axis=1)
        residuals = self.values.T @ (1 / noise) - tastes
        slack = 1 / (1 + variances.effect * precisions)
        root = roots_of((design.T * (precisions * slack)) @ design + self.shared_precision)
        shared = root @ (root.T @ (design.T @ (slack * residuals)))
        effects = variances.effect * slack * (residuals - precisions * (design @ shared))
        return Items(shared, root, effects, slack, ((design @ root) ** 2).sum(axis=1))

    def moments(self, items: Items) -> np.ndarray:
        """Return each user's sum of features times what the items' side leaves of their ratings."""
        return self.values @ self.design - self.rated @ (self._scores(items)[:, None] * self.design)

    def users_given(
        self, items: Items, variances: Variances, users: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the own weights and expected squared errors of `users`, and how much their ratings settle.

        The last is the sum of the prior covariance less the posterior's, where the prior's is the identity.
        """
        root, scores = np.linalg.cholesky(variances.taste), self._scores(items)
        whitened, counts = self.design @ root, self.counts[users]
        item_variances = items.slack * (variances.effect + items.slack * items.shared_variances)
        own, errors = np.zeros((len(users), len(root))), self.rated[users] @ item_variances

        def solve(_: None, stack: np.ndarray) -> np.ndarray:
            steps, sds = np.arange(counts[stack].max()), np.sqrt(variances.noise[users[stack], None])
            weights = (steps < counts[stack, None]) / sds  # zero for the padding
            at = np.minimum(self.values.indptr[users[stack], None] + steps, self.values.nnz - 1)
            rated = self.values.indices[at]
            design = whitened[rated]
            design *= weights[:, :, None]
            means, squares, settled = _ridges(design, (self.values.data[at] - scores[rated]) * weights)
            own[stack] = means @ root.T
            errors[stack] += squares * sds[:, 0] ** 2
            return settled

        parts = parallel_map(solve, None, _stacks(counts, len(root)), cores=self.cores)
        return own, errors, sum(parts, np.zeros(root.shape))

    def recentred(self, own: np.ndarray, items: Items, variances: Variances) -> np.ndarray:
        """Take out of `own` what users have in common. The shared weights take it up, which saves rounds."""
        active, precision = self.counts > 0, np.linalg.inv(variances.taste)
        gradient = precision @ own.sum(axis=0) - self.shared_precision @ items.shared_mean
        common = np.linalg.solve(active.sum() * precision + self.shared_precision, gradient)
        return own - active[:, None] * common

    def _scores(self, items: Items) -> np.ndarray:
        return self.design @ items.shared_mean + items.effects


def _stacks(counts: np.ndarray, width: int) -> list[np.ndarray]:
    """Group the positions of the positive `counts` into stacks of nearly equal counts."""
    order = np.argsort(counts, kind="stable")
    ordered, stacks = counts[order], []
    start = int(np.searchsorted(ordered, 1))
    while start < len(order):
        room = max(1, _STACK_CELLS // (int(ordered[start]) * width))
        stop = min(int(np.searchsorted(ordered, _STACK_GROWTH * ordered[start], "right")), start + room)
        stacks.append(order[start:stop])
        start = stop
    return stacks


def _ridges(design: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Solve a stack of regressions (users, ratings, weights) with unit noise and standard normal priors.

    Return the means, each user's expected squared error, and the sum of identity less covariance. With fewer
    ratings than weights, Woodbury's identity makes the matrices to invert as small as the ratings.
    """
    n_users, n_ratings, width = design.shape
    if n_ratings < width:
        gains = np.linalg.inv(design @ design.mT + np.eye(n_ratings)) @ design
        means, traces = (targets[:, None] @ gains)[:, 0], np.einsum("urw,urw->u", gains, design)
        settled = design.reshape(-1, width).T @ gains.reshape(-1, width)
    else:
        covariances = np.linalg.inv(design.mT @ design + np.eye(width))
        means, traces = (
            (targets[:, None] @ design @ covariances)[:, 0],
            width - np.einsum("uww->u", covariances),
        )
        settled = n_users * np.eye(width) - covariances.sum(axis=0)
    residuals = targets - (design @ means[:, :, None])[:, :, 0]
    return means, (residuals**2).sum(axis=1) + traces, settled
