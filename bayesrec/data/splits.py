"""Training and test sets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesrec.data.partitions import SPLITS, dealt, require_both
from bayesrec.data.ratings import Ratings, as_ratings
from bayesrec.errors import InputError
from bayesrec.runtime.limits import require_choice, require_count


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
    ratings = as_ratings(ratings)
    if k > len(ratings):
        raise InputError(f"k={k} is more than the {len(ratings):,} ratings. Use fewer folds.")
    fold_of_row = dealt(ratings, k, by, random_seed)
    result = Folds(ratings, fold_of_row.astype(np.int32), k, past_only=by == "time")
    for fold in range(k):
        require_both(*result.masks(fold), f"k={k} with by={by!r}")
    return result
