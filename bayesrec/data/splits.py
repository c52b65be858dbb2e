"""Training and test sets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from bayesrec.data.ratings import Ratings, as_ratings, group_rows
from bayesrec.errors import InputError
from bayesrec.runtime.limits import require_choice, require_count

SPLITS = ("rating", "per_user", "time", "user", "item")


def split(ratings: Ratings, test_size: float, by: str, random_seed: int | None) -> tuple[Ratings, Ratings]:
    """Return training and test ratings; see `Ratings.split`."""
    require_choice("by", by, SPLITS)
    if not isinstance(test_size, Real) or not 0 < test_size < 1:
        raise InputError(f"test_size must be a share between 0 and 1, such as 0.2, not {test_size!r}.")
    rng = _generator(random_seed)
    if by == "rating":
        held_out = rng.random(len(ratings)) < test_size
    elif by == "per_user":
        counts = np.diff(ratings.by_user.starts)
        quota = np.minimum(np.floor(counts * test_size + 0.5), counts - 1)  # everyone keeps a rating
        held_out = _shuffled_by_user(ratings, rng) < (ratings.by_user.starts[:-1] + quota)[ratings.user_codes]
    elif by == "time":
        held_out = _times(ratings) >= _time_cuts(ratings, [1 - test_size])[0]
    else:
        places, n_ids = _shuffled_ids(ratings, by, rng)
        held_out = places < max(1, round(n_ids * test_size))
    _require_both(~held_out, held_out, f"test_size={test_size!r} with by={by!r}")
    return ratings.take(~held_out), ratings.take(held_out)


@dataclass(frozen=True, eq=False)
class Folds(Sequence):
    """The ``(train, test)`` pairs of a cross-validation, each made when it is asked for."""

    ratings: Ratings
    fold_of_row: np.ndarray
    k: int
    past_only: bool

    def __len__(self) -> int:
        return self.k

    def __getitem__(self, index: Any) -> Any:
        fold = range(self.k)[index]
        if isinstance(fold, range):
            return [self[one] for one in fold]
        return tuple(self.ratings.take(rows) for rows in self.masks(fold))

    def __iter__(self) -> Iterator[tuple[Ratings, Ratings]]:
        return (self[fold] for fold in range(self.k))

    def masks(self, fold: int) -> tuple[np.ndarray, np.ndarray]:
        """Return which rows train and which test in `fold`."""
        test = self.fold_of_row == fold
        return (self.fold_of_row < fold if self.past_only else ~test), test


def folds(ratings: Any, k: int = 5, by: str = "rating", random_seed: int | None = 0) -> Folds:
    """Return a sequence of `k` pairs ``(train, test)`` whose test sets do not overlap.

    Parameters
    ----------
    ratings : Ratings or DataFrame
    k : int
    by : {"rating", "per_user", "time", "user", "item"}
        As in `Ratings.split`. Every rating is tested once, except by "time": that cuts the ratings into
        ``k + 1`` periods, and tests each but the first on a fit to those before it.
    random_seed : int, optional
    """
    require_choice("by", by, SPLITS)
    require_count("k", k, 2)
    ratings, rng = as_ratings(ratings), _generator(random_seed)
    if k > len(ratings):
        raise InputError(f"k={k} is more than the {len(ratings):,} ratings. Use fewer folds.")
    if by == "rating":
        fold_of_row = rng.permutation(len(ratings)) % k
    elif by == "per_user":
        fold_of_row = _shuffled_by_user(ratings, rng) % k
    elif by == "time":
        cuts = _time_cuts(ratings, np.arange(1, k + 1) / (k + 1))
        fold_of_row = np.searchsorted(cuts, _times(ratings), side="right") - 1
    else:
        fold_of_row = _shuffled_ids(ratings, by, rng)[0] % k
    result = Folds(ratings, fold_of_row.astype(np.int32), k, past_only=by == "time")
    for fold in range(k):
        _require_both(*result.masks(fold), f"k={k} with by={by!r}")
    return result


def _generator(random_seed: int | None) -> np.random.Generator:
    return np.random.default_rng(
        None if random_seed is None else require_count("random_seed", random_seed, 0)
    )


def _require_both(train: np.ndarray, test: np.ndarray, setting: str) -> None:
    if not (train.any() and test.any()):
        raise InputError(
            f"{setting} leaves no {'test' if train.any() else 'training'} ratings out of {len(test):,}. "
            "Change the setting or use more ratings."
        )


def _shuffled_by_user(ratings: Ratings, rng: np.random.Generator) -> np.ndarray:
    """Return each row's place when rows are grouped by user, in random order within a user."""
    shuffled = rng.permutation(len(ratings))
    places = np.empty(len(ratings), np.int64)
    places[shuffled[group_rows(ratings.user_codes[shuffled], ratings.n_users).order]] = np.arange(
        len(ratings)
    )
    return places


def _shuffled_ids(ratings: Ratings, side: str, rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """Return each row's user's or item's place in a random order of those with ratings, and their count."""
    codes = ratings.user_codes if side == "user" else ratings.item_codes
    has_ratings = np.bincount(codes) > 0
    n_ids = int(has_ratings.sum())
    return rng.permutation(n_ids)[np.cumsum(has_ratings) - 1][codes], n_ids


def _times(ratings: Ratings) -> np.ndarray:
    if ratings.times is None:
        raise InputError("by='time' needs times, and these ratings have none. Name their column with time=.")
    return ratings.times


def _time_cuts(ratings: Ratings, shares: Any) -> np.ndarray:
    """Return the first time after each of `shares` of the ratings. Equal times stay on one side of a cut."""
    times = _times(ratings)
    if unknown := int(np.isnan(times).sum()):
        raise InputError(f"by='time' needs every rating's time, and {unknown:,} have none. Drop those first.")
    places = np.minimum(np.round(np.asarray(shares) * len(times)).astype(int), len(times) - 1)
    return np.partition(times, places)[places]
