"""User-item pairs as integer codes."""

from dataclasses import dataclass
from typing import Any, Self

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
    assigned : bool array of shape (pairs,), or None
        Whether the item is offered to the user, and not of their own choosing.
    """

    users: np.ndarray
    items: np.ndarray
    times: np.ndarray | None = None
    context: pd.DataFrame | None = None
    assigned: np.ndarray | None = None

    @classmethod
    def of(cls, ratings: Ratings, rows: slice | np.ndarray = slice(None)) -> Self:
        """Return the pairs of the chosen `rows` of `ratings`, in its codes."""
        users, items = (codes[rows].astype(np.int64) for codes in (ratings.user_codes, ratings.item_codes))
        return cls(users, items, *_chosen(rows, ratings.times, ratings.context, ratings.assigned))

    @classmethod
    def crossing(cls, users: np.ndarray, items: np.ndarray) -> Self:
        """Pair every user with every item, user by user."""
        return cls(np.repeat(users, len(items)), np.tile(items, len(users)))

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, rows: slice | np.ndarray) -> "Pairs":
        return Pairs(
            self.users[rows], self.items[rows], *_chosen(rows, self.times, self.context, self.assigned)
        )


def _chosen(rows: slice | np.ndarray, *columns: Any) -> list[Any]:
    return [
        column.iloc[rows].reset_index(drop=True)
        if isinstance(column, pd.DataFrame)
        else None
        if column is None
        else column[rows]
        for column in columns
    ]
