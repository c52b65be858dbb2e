"""Checks of a fit and its test ratings, and what the fit makes of each rating."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from bayesrec.data.context import aligned
from bayesrec.data.ratings import Ratings, pair_keys, ratings_like
from bayesrec.errors import InputError
from bayesrec.ranking.pairs import Pairs
from bayesrec.rating.fit import RatingFit
from bayesrec.rating.predictive import Predictive
from bayesrec.runtime.workers import Columns


def require_rating_fit(fit: Any, what: str) -> None:
    """Refuse anything but the fit of a model of ratings."""
    if not isinstance(fit, RatingFit):
        raise InputError(
            f"{what} needs the fit of a model of ratings, such as MatrixFactorization().fit(train), "
            f"not {type(fit).__name__}."
        )


def has_mixed(fit: RatingFit) -> bool:
    """Say whether the fit's draws of predictions can be trusted to cover its posterior."""
    return not fit.has_chains or bool(fit.diagnose().loc["predictions", "converged"])


def score_kind(fit: RatingFit) -> str:
    """Say whether the fit's log scores are of a "probability" or of a "density"."""
    return "density" if fit.ratings.scale.levels is None else "probability"


def are_liked(ratings: Ratings, like_threshold: float) -> np.ndarray:
    """Return which ratings reach `like_threshold`, forgiving rounding."""
    return ratings.scale.reaches(ratings.values, like_threshold)


def checked_test(fit: RatingFit, test: Any) -> Ratings:
    """Return `test` on the fit's scale, with a warning if the fit has seen some of it."""
    test = ratings_like(fit.ratings, test)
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
    return Pairs(
        users[test.user_codes], items[test.item_codes], test.times, aligned(test.context, fit.ratings.context)
    )


def seen_in_training(fit: RatingFit, test: Ratings) -> np.ndarray:
    """Return which rows of `test` are of a pair that has a training rating."""
    pairs = coded_pairs(fit, test)
    trained = pair_keys(fit.ratings.user_codes, fit.ratings.item_codes)
    trained.sort()
    keys = np.where((pairs.users >= 0) & (pairs.items >= 0), pair_keys(pairs.users, pairs.items), -1)
    return trained[np.minimum(np.searchsorted(trained, keys), len(trained) - 1)] == keys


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


def like_chances(predictive: Predictive, like_threshold: float) -> Columns:
    """Return the column ``like``, the probability of reaching `like_threshold`."""
    return {"like": 1 - predictive.below_and_up_to(like_threshold)[0]}


def outcomes(fit: RatingFit, test: Ratings, like_threshold: float | None = None) -> Columns:
    """Return the columns of `judged`, and given a threshold of `like_chances`, for each of `test`."""

    def score(pairs: Pairs, rows: np.ndarray) -> Columns:
        expected, predictive, _ = fit.forecast(pairs)
        columns = judged(expected, predictive, test.values[rows])
        columns["rating_sd"] = fit.rating_sds(pairs, predictive)
        return columns if like_threshold is None else columns | like_chances(predictive, like_threshold)

    return fit.by_pair(score, coded_pairs(fit, test))


def covered(outcome: Columns, prob: float) -> np.ndarray:
    """Return the chance that each rating's randomised PIT value lies in the central `prob`.

    That value is uniform between P(next < rating) and P(next <= rating), so no draw is needed.
    """
    below, up_to, low, high = outcome["below"], outcome["up_to"], (1 - prob) / 2, (1 + prob) / 2
    overlap = np.clip(up_to, low, high) - np.clip(below, low, high)
    at_a_point = ((low <= below) & (below <= high)).astype(np.float64)
    return np.divide(overlap, up_to - below, out=at_a_point, where=up_to > below)
