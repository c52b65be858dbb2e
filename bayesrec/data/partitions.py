"""Which rows are held out, for a split or for each fold."""

from numbers import Real
from typing import Any

import numpy as np

from bayesrec.errors import InputError, Keyword
from bayesrec.runtime.limits import require_choice, require_count

SPLITS = ("rating", "per_user", "time", "user", "item")
type Rows = Any  # `Ratings`, which are built on this module


def held_out(ratings: Rows, test_size: float, by: str, random_seed: int | None) -> np.ndarray:
    """Return which rows are for testing; see `Ratings.split`."""
    require_choice("by", by, SPLITS)
    if not isinstance(test_size, Real) or not 0 < test_size < 1:
        raise InputError(f"test_size must be a share between 0 and 1, such as 0.2, not {test_size!r}.")
    rng = _generator(random_seed)
    if by == "rating":
        test = rng.random(len(ratings)) < test_size
    elif by == "per_user":
        counts = np.bincount(ratings.user_codes)
        quota = np.minimum(np.floor(counts * test_size + 0.5), counts - 1)  # everyone keeps a rating
        test = _shuffled_by_user(ratings, rng) < (counts.cumsum() - counts + quota)[ratings.user_codes]
    elif by == "time":
        test = _times(ratings) >= _time_cuts(ratings, [1 - test_size])[0]
    else:
        places, n_ids = _shuffled_ids(ratings, by, rng)
        test = places < max(1, round(n_ids * test_size))
    require_both(~test, test, f"test_size={test_size!r} with by={by!r}")
    return test


def dealt(ratings: Rows, k: int, by: str, random_seed: int | None) -> np.ndarray:
    """Return each row's fold; see `folds`."""
    rng = _generator(random_seed)
    if by == "rating":
        fold_of_row = rng.permutation(len(ratings)) % k
    elif by == "per_user":
        fold_of_row = _shuffled_by_user(ratings, rng) % k
    elif by == "time":
        cuts = _time_cuts(ratings, np.arange(1, k + 1) / (k + 1))
        fold_of_row = np.searchsorted(cuts, _times(ratings), side="right") - 1
    else:
        fold_of_row = _shuffled_ids(ratings, by, rng)[0] % k
    return fold_of_row


def _generator(random_seed: int | None) -> np.random.Generator:
    return np.random.default_rng(
        None if random_seed is None else require_count("random_seed", random_seed, 0)
    )


def require_both(train: np.ndarray, test: np.ndarray, setting: str) -> None:
    """Refuse a `setting` that leaves either side empty."""
    if not (train.any() and test.any()):
        raise InputError(
            f"{setting} leaves no {'test' if train.any() else 'training'} ratings out of {len(test):,}. "
            "Change the setting or use more ratings."
        )


def _shuffled_by_user(ratings: Rows, rng: np.random.Generator) -> np.ndarray:
    """Return each row's place when rows are grouped by user, in random order within a user."""
    shuffled = rng.permutation(len(ratings))
    places = np.empty(len(ratings), np.int64)
    places[shuffled[ratings.user_codes[shuffled].argsort(kind="stable")]] = np.arange(len(ratings))
    return places


def _shuffled_ids(ratings: Rows, side: str, rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """Return each row's user's or item's place in a random order of those with ratings, and their count."""
    codes = ratings.user_codes if side == "user" else ratings.item_codes
    has_ratings = np.bincount(codes) > 0
    n_ids = int(has_ratings.sum())
    return rng.permutation(n_ids)[np.cumsum(has_ratings) - 1][codes], n_ids


def _times(ratings: Rows) -> np.ndarray:
    if ratings.times is None:
        raise InputError(
            "by='time' needs times, and these ratings have none. Name their column with ",
            Keyword("time"),
            ".",
        )
    return ratings.times


def _time_cuts(ratings: Rows, shares: Any) -> np.ndarray:
    """Return the first time after each of `shares` of the ratings. Equal times stay on one side of a cut."""
    times = _times(ratings)
    if unknown := int(np.isnan(times).sum()):
        raise InputError(f"by='time' needs every rating's time, and {unknown:,} have none. Drop those first.")
    places = np.minimum(np.round(np.asarray(shares) * len(times)).astype(int), len(times) - 1)
    return np.partition(times, places)[places]
