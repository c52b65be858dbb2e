"""User-item pairs as integer codes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayesrec.data.ratings import Ratings


@dataclass(frozen=True)
class Pairs:
    """What a fit is asked about.

    Attributes
    ----------
    users, items : int64 arrays of shape (pairs,)
        Codes in the fit's ids. An unknown id has a negative code, which keys its random stream.
    times : float64 array of shape (pairs,), or None
        Epoch seconds; NaN where unknown.
    context : DataFrame or None
        The columns of the training ratings' context, NaN where missing. Categories keep their training
        codes, and new ones follow those.
    """

    users: np.ndarray
    items: np.ndarray
    times: np.ndarray | None = None
    context: pd.DataFrame | None = None

    @classmethod
    def of(cls, ratings: Ratings, rows: slice | np.ndarray = slice(None)) -> Self:
        """Return the pairs of the chosen `rows` of `ratings`, in its codes."""
        users, items = (codes[rows].astype(np.int64) for codes in (ratings.user_codes, ratings.item_codes))
        return cls(users, items, *_chosen(ratings.times, ratings.context, rows))

    @classmethod
    def crossing(cls, users: np.ndarray, items: np.ndarray) -> Self:
        """Pair every user with every item, user by user."""
        return cls(np.repeat(users, len(items)), np.tile(items, len(users)))

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, rows: slice | np.ndarray) -> "Pairs":
        return Pairs(self.users[rows], self.items[rows], *_chosen(self.times, self.context, rows))


def _chosen(
    times: np.ndarray | None, context: pd.DataFrame | None, rows: slice | np.ndarray
) -> tuple[np.ndarray | None, pd.DataFrame | None]:
    return (
        None if times is None else times[rows],
        None if context is None else context.iloc[rows].reset_index(drop=True),
    )
