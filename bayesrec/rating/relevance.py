"""Who picks what: a linear model of the pattern of ratings.

Each item's column of the pattern is regressed on the other items' columns, as in EASE (Steck, 2019). Only
the most rated items serve as predictors, so that memory grows with the catalogue and not with its square.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bayesrec.data.ratings import Ratings
from bayesrec.runtime.compiled import kernel
from bayesrec.runtime.streams import generator
from bayesrec.runtime.workers import batches, parallel_map, single_threaded_blas

MAX_PREDICTORS = 3072
PENALTIES = (150.0, 50.0, 450.0, 15.0, 1350.0, 4000.0)  # a tie goes to the earlier
_MAX_WEIGHTS = 2**28
PENALTY_PER_PICK = 2.0  # as if inputs were dropped at random, which keeps popular items from dominating
RARITY_BOOST = 0.1  # the penalty shrinks rare items' scores most
UNLIKED_PICK = 0.75  # what a pick counts for if the user did not like the item
SHARPNESS = 4 / 3  # the penalty flattens scores, and this power restores their weight against P(like)
_TRIAL_ITEMS, _TRIAL_USERS, _HIDDEN_SHARE, _TRIAL_LENGTH = 1000, 2000, 0.2, 20
_TIEBREAK = 1e-5


@dataclass(frozen=True, eq=False)
class PickModel:
    """Scores that grow with the chance that a user will rate an item.

    Attributes
    ----------
    picks : scipy.sparse.csr_array of shape (users, predictors)
        Who rated which predictor item.
    weights : float32 array of shape (predictors, items)
    popularity : float32 array of shape (items,)
        The smoothed share of users who rated each item.
    penalty : float
        The ridge penalty, chosen on hidden training ratings.
    """

    picks: Any
    weights: np.ndarray
    popularity: np.ndarray
    penalty: float

    @classmethod
    def learnt(cls, ratings: Ratings, max_predictors: int = MAX_PREDICTORS) -> Self:
        """Learn from who rated what in `ratings`."""
        pattern = _graded_pattern(ratings)
        counts = np.bincount(ratings.item_codes, minlength=ratings.n_items)
        size = max(1, min(max_predictors, _MAX_WEIGHTS // ratings.n_items))
        predictors = np.argsort(-counts, kind="stable")[:size]
        picks = pattern[:, predictors]

        # A busy user's items say less about one another than a choosy user's.
        activity = np.maximum(np.diff(pattern.indptr), 1)
        voices = (activity.sum() / np.sqrt(activity).sum() / np.sqrt(activity)).astype(np.float32)
        shared = _shared_picks(picks, pattern, voices)
        among_predictors = shared[:, predictors]
        with single_threaded_blas():
            penalty = _best_penalty(picks, voices, among_predictors)
            inverse = _penalised_inverse(among_predictors, penalty)

        # The counts become the weights in place, since they may take a gigabyte.
        def regress(_: None, columns: np.ndarray) -> None:
            shared[:, columns] = inverse @ shared[:, columns]

        others = np.setdiff1d(np.arange(ratings.n_items), predictors)
        parallel_map(regress, None, [others[part] for part in batches(len(others), 1024)])
        shared[:, predictors] = _weights_from(inverse)
        popularity = ((counts + 0.5) / (ratings.n_users + 1)).astype(np.float32)
        shared *= popularity**-RARITY_BOOST
        return cls(picks, shared, popularity, penalty)

    def scores(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return positive scores of shape (users, items), given codes that are negative for unknown ids.

        A user who rated none of the predictors gets the items' popularity.
        """
        picks, columns = self.picks[np.maximum(users, 0)], np.maximum(items, 0)
        learnt = np.maximum((picks @ self.weights)[:, columns], 0) * (items >= 0)
        popularity = np.where(items >= 0, self.popularity[columns], 0.5 / (self.picks.shape[0] + 1))
        has_picks = (users >= 0) & (np.diff(picks.indptr) > 0)
        return np.where(has_picks[:, None], learnt**SHARPNESS + _TIEBREAK * popularity, popularity)


def _graded_pattern(ratings: Ratings) -> Any:
    from scipy.sparse import csr_array

    grades = np.where(ratings.values >= ratings.scale.like_threshold, np.float32(1), np.float32(UNLIKED_PICK))
    return csr_array((grades, (ratings.user_codes, ratings.item_codes)), (ratings.n_users, ratings.n_items))


def _shared_picks(picks: Any, pattern: Any, voices: np.ndarray) -> np.ndarray:
    """Return ``picks.T @ diag(voices) @ pattern``, dense, of shape (predictors, items)."""
    shared = np.zeros((picks.shape[1], pattern.shape[1]), np.float32)
    by_item = picks.tocsc()
    starts, users = by_item.indptr.astype(np.int64), by_item.indices.astype(np.uint32)
    loudness = by_item.data * voices[by_item.indices]
    by_user = pattern.indptr.astype(np.int64), pattern.indices.astype(np.uint32), pattern.data

    def count(_: None, rows: slice) -> None:
        _add_products(starts[rows.start :], users, loudness, *by_user, shared[rows])

    parallel_map(count, None, batches(len(shared), 64))
    return shared


@kernel
def _add_products(
    starts: np.ndarray,
    users: np.ndarray,
    loudness: np.ndarray,
    user_starts: np.ndarray,
    items: np.ndarray,
    grades: np.ndarray,
    shared: np.ndarray,
) -> None:
    for predictor in range(len(shared)):
        row = shared[predictor]
        for pick in range(starts[predictor], starts[predictor + 1]):
            user, weight = users[pick], loudness[pick]
            for other in range(np.uint64(user_starts[user]), np.uint64(user_starts[user + 1])):
                row[items[other]] += weight * grades[other]


def _penalised_inverse(shared: np.ndarray, penalty: float) -> np.ndarray:
    from scipy.linalg import lapack

    penalised = np.array(shared, order="F")
    np.fill_diagonal(penalised, (1 + PENALTY_PER_PICK) * shared.diagonal() + penalty)
    upper = lapack.spotri(lapack.spotrf(penalised, overwrite_a=True)[0], overwrite_c=True)[0]
    return upper + np.triu(upper, 1).T


def _weights_from(inverse: np.ndarray) -> np.ndarray:
    """Return, in column j, the weights of the ridge regression of item j on all the others."""
    weights = inverse / -inverse.diagonal()
    np.fill_diagonal(weights, 0)
    return weights


def _best_penalty(picks: Any, voices: np.ndarray, shared: np.ndarray) -> float:
    """Hide some picks of some users, and return the penalty that lists them highest."""
    rng = generator(0)
    users = rng.permutation(picks.shape[0])[:_TRIAL_USERS]
    whole = picks[users][:, :_TRIAL_ITEMS].toarray()
    kept = whole * (rng.random(whole.shape, np.float32) >= _HIDDEN_SHARE)
    hidden, voice = whole - kept, voices[users, None]
    shared = shared[:_TRIAL_ITEMS, :_TRIAL_ITEMS] - whole.T @ (voice * whole) + kept.T @ (voice * kept)
    length = min(_TRIAL_LENGTH, whole.shape[1])
    discounts = 1 / np.log2(np.arange(length) + 2)
    ideal = np.cumsum(discounts)[np.clip(np.count_nonzero(hidden, axis=1), 1, length) - 1]

    def gain(penalty: float) -> float:
        losses = np.where(kept, np.inf, -(kept @ _weights_from(_penalised_inverse(shared, penalty))))
        best = np.argpartition(losses, length - 1, axis=1)[:, :length]
        best = np.take_along_axis(best, np.take_along_axis(losses, best, 1).argsort(axis=1), 1)
        return np.sum(np.take_along_axis(hidden, best, 1) @ discounts / ideal)

    return PENALTIES[int(np.argmax(parallel_map(lambda _, penalty: gain(penalty), None, PENALTIES)))]
