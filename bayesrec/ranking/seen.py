"""Who has seen which items."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesrec.data.ids import Ids
from bayesrec.data.ratings import group_rows


@dataclass(frozen=True, eq=False)
class Seen:
    """A recommender's ids, and the items that each user has rated, opened or picked.

    Attributes
    ----------
    users, items : Ids
    starts, item_codes : int arrays
        User u has seen ``item_codes[starts[u]:starts[u + 1]]``.
    known_users, known_items : bool arrays
        The ids that the fit has data on.
    """

    users: Ids
    items: Ids
    starts: np.ndarray
    item_codes: np.ndarray
    known_users: np.ndarray
    known_items: np.ndarray

    @classmethod
    def of(cls, users: Ids, items: Ids, user_codes: np.ndarray, item_codes: np.ndarray) -> Self:
        """Index pairs of codes that come in any order. A user's items keep theirs."""
        starts, order = group_rows(user_codes, len(users))
        known_items = np.bincount(item_codes, minlength=len(items)) > 0
        return cls(users, items, starts, item_codes[order], np.diff(starts) > 0, known_items)

    def items_of(self, user: int) -> np.ndarray:
        """Return the codes of the items that a user has seen; none if the user is unknown."""
        return (
            self.item_codes[self.starts[user] : self.starts[user + 1]] if user >= 0 else self.item_codes[:0]
        )

    def cells_of(self, users: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and columns of the seen cells in a grid of `users` by `items`."""
        own, order = [self.items_of(user) for user in users], np.argsort(items, kind="stable")
        rows = np.arange(len(users)).repeat([len(each) for each in own])
        codes = np.concatenate([self.item_codes[:0], *own])
        if len(items) == 0:
            return rows[:0], rows[:0]
        columns = order[np.searchsorted(items[order], codes).clip(max=len(items) - 1)]
        return rows[items[columns] == codes], columns[items[columns] == codes]
