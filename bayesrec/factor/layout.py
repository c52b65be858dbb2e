"""Ratings arranged for the kernels."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bayesrec.data.ratings import group_rows
from bayesrec.factor.batches import Batches
from bayesrec.runtime.simd import LANES

SECONDS_PER_DAY = 86_400
_NO_DAY = 2**31  # day numbers from here up are each one rating's own


class Days(NamedTuple):
    """Each rating's user-and-day, and each user's range ``starts[u]:starts[u + 1]`` of those."""

    of_rating: np.ndarray
    starts: np.ndarray
    counts: np.ndarray


@dataclass(frozen=True)
class Layout:
    """Ratings in user order, and in batches of users and of items.

    Attributes
    ----------
    starts : int64 array (users + 1,)
        User u's ratings are ``starts[u]:starts[u + 1]``.
    item_of : int32 array (ratings,)
    observed : float32 array (ratings + LANES,)
        Padded, so that a vector can be read from any rating on.
    days : Days
        Empty without a day effect.
    """

    starts: np.ndarray
    item_of: np.ndarray
    observed: np.ndarray
    days: Days
    users: Batches
    items: Batches

    @classmethod
    def of(
        cls,
        users: np.ndarray,
        items: np.ndarray,
        shape: tuple[int, int],
        observed: np.ndarray,
        days: np.ndarray | None,
    ) -> Self:
        """Arrange ratings. `days` numbers the user-and-days from 0 up, in the order of the users."""
        user_starts, order = group_rows(users, shape[0])
        users, items = users[order].astype(np.int32, copy=False), items[order].astype(np.int32, copy=False)
        item_starts, positions = group_rows(items, shape[1])
        padded = np.zeros(len(order) + LANES, np.float32)
        padded[: len(order)] = observed[order]
        of_rating = np.empty(0, np.int32) if days is None else days[order].astype(np.int32, copy=False)
        counts = np.bincount(of_rating).astype(np.float32)
        owners = np.empty(len(counts), np.int32)
        owners[of_rating] = users[: len(of_rating)]
        return cls(
            user_starts,
            items,
            padded,
            Days(of_rating, np.searchsorted(owners, np.arange(shape[0] + 1)), counts),
            Batches.of(user_starts, items, np.arange(len(order), dtype=np.int32), shape[1]),
            Batches.of(item_starts, users[positions], positions, shape[0]),
        )

    @property
    def n_days(self) -> int:
        """The number of user-and-days."""
        return len(self.days.counts)


def day_keys(users: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return an int64 for each user and UTC day, ordered by user; -1 where either is unknown."""
    known = np.isfinite(times) & (users >= 0)
    days = np.clip(np.floor(np.where(known, times, 0) / SECONDS_PER_DAY) + 2**30, 0, _NO_DAY - 1)
    return np.where(known, (users.astype(np.int64) << 32) | days.astype(np.int64), -1)


def is_dated(keys: np.ndarray) -> np.ndarray:
    """Tell the keys of real days from those that stand for one rating with no time."""
    return keys & _NO_DAY == 0


def numbered_days(users: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct day keys and each rating's index among them.

    A rating with no time has a day to itself, which integrates the effect out.
    """
    keys = day_keys(users, times)
    untimed = np.flatnonzero(keys < 0)
    keys[untimed] = (users[untimed].astype(np.int64) << 32) | (_NO_DAY + untimed)
    return np.unique(keys, return_inverse=True)
