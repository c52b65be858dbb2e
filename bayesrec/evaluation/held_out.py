"""Checks of a fit and its test ratings, and what the fit makes of each rating."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bayesrec.data.ratings import Ratings, as_ratings, pair_keys
from bayesrec.errors import InputError
from bayesrec.factor.fit import FactorFit
from bayesrec.posterior.pairs import Pairs
from bayesrec.posterior.prediction import Columns, joined
from bayesrec.posterior.predictive import Predictive
from bayesrec.posterior.rating_fit import RatingFit


def require_rating_fit(fit: Any, what: str) -> None:
    """Refuse anything but the fit of a model of ratings."""
    if not isinstance(fit, RatingFit):
        raise InputError(
            f"{what} needs the fit of a model of ratings, such as MatrixFactorization().fit(train), "
            f"not {type(fit).__name__}."
        )


def has_chains(fit: RatingFit) -> bool:
    """Say whether the fit's draws come from Markov chains, rather than being independent."""
    return isinstance(fit, FactorFit)


def has_mixed(fit: RatingFit) -> bool:
    """Say whether the fit's draws of predictions can be trusted to cover its posterior."""
    return not has_chains(fit) or bool(fit.diagnose().loc["predictions", "converged"])


def score_kind(fit: RatingFit) -> str:
    """Say whether the fit's log scores are of a "probability" or of a "density"."""
    return "density" if fit.ratings.scale.levels is None else "probability"


def are_liked(ratings: Ratings, like_threshold: float) -> np.ndarray:
    """Return which ratings reach `like_threshold`, forgiving rounding."""
    return ratings.values >= like_threshold - 1e-9 * (ratings.scale.high - ratings.scale.low)


def checked_test(fit: RatingFit, test: Any) -> Ratings:
    """Return `test` on the fit's scale, with a warning if the fit has seen some of it."""
    test = as_ratings(test, scale=fit.ratings.scale)
    if len(test) == 0:
        raise InputError("There are no test ratings. Hold some out with ratings.split().")
    if seen := int(seen_in_training(fit, test).sum()):
        warnings.warn(
            f"{seen:,} of the {len(test):,} test ratings are of pairs that the fit was trained on, which "
            "flatters it. Hold ratings out with ratings.split() before fitting.",
            skip_file_prefixes=(str(Path(__file__).parents[1]),),
        )
    return test


def coded_pairs(fit: RatingFit, test: Ratings) -> Pairs:
    """Return the pairs of `test` in the fit's codes."""
    users, items = fit.ratings.users.codes(test.users.labels), fit.ratings.items.codes(test.items.labels)
    return Pairs(users[test.user_codes], items[test.item_codes], test.times)


def seen_in_training(fit: RatingFit, test: Ratings) -> np.ndarray:
    """Return which rows of `test` are of a pair that has a training rating."""
    pairs = coded_pairs(fit, test)
    trained = pair_keys(fit.ratings.user_codes, fit.ratings.item_codes)
    trained.sort()
    keys = np.where((pairs.users >= 0) & (pairs.items >= 0), pair_keys(pairs.users, pairs.items), -1)
    return trained[np.minimum(np.searchsorted(trained, keys), len(trained) - 1)] == keys


def per_rating(fit: RatingFit, test: Ratings, score: Callable[[Pairs, np.ndarray], Columns]) -> Columns:
    """Return the columns of ``score(pairs, ratings)`` for every row of `test`, in bounded memory."""
    order = test.by_user.order  # a batch that holds few distinct users reads far less of the posterior
    values, original = test.values[order], np.empty_like(order)
    original[order] = np.arange(len(order))
    parts = fit.in_batches(lambda batch, rows: score(batch, values[rows]), coded_pairs(fit, test)[order])
    return {name: column[original] for name, column in joined(parts).items()}


def judged(expected: np.ndarray, predictive: Predictive, ratings: np.ndarray) -> Columns:
    """Return each rating's error and scores, its predictive sd, and P(next < it) and P(next <= it)."""
    below, up_to = predictive.below_and_up_to(ratings)
    return {
        "error": expected - ratings,
        "log_loss": -predictive.log_score(ratings),
        "crps": predictive.crps(ratings),
        "rating_sd": predictive.sd(),
        "below": below,
        "up_to": up_to,
    }


def outcomes(fit: RatingFit, test: Ratings) -> Columns:
    """Return the columns of `judged` for the fit's predictions of `test`."""
    return per_rating(
        fit, test, lambda pairs, ratings: judged(fit.expected(pairs), fit.predictive(pairs), ratings)
    )


def covered(outcome: Columns, prob: float) -> np.ndarray:
    """Return the chance that each rating's randomised PIT value lies in the central `prob`.

    That value is uniform between P(next < rating) and P(next <= rating), so no draw is needed.
    """
    below, up_to, low, high = outcome["below"], outcome["up_to"], (1 - prob) / 2, (1 + prob) / 2
    overlap = np.clip(up_to, low, high) - np.clip(below, low, high)
    at_a_point = ((low <= below) & (below <= high)).astype(np.float64)
    return np.divide(overlap, up_to - below, out=at_a_point, where=up_to > below)
