"""User-item pairs as integer codes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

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
    """

    users: np.ndarray
    items: np.ndarray
    times: np.ndarray | None = None

    @classmethod
    def of(cls, ratings: Ratings, rows: slice | np.ndarray = slice(None)) -> Self:
        """Return the pairs of the chosen `rows` of `ratings`, in its codes."""
        users, items = (codes[rows].astype(np.int64) for codes in (ratings.user_codes, ratings.item_codes))
        return cls(users, items, None if ratings.times is None else ratings.times[rows])

    @classmethod
    def crossing(cls, users: np.ndarray, items: np.ndarray) -> Self:
        """Pair every user with every item, user by user."""
        return cls(np.repeat(users, len(items)), np.tile(items, len(users)))

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, rows: slice | np.ndarray) -> "Pairs":
        return Pairs(self.users[rows], self.items[rows], None if self.times is None else self.times[rows])
