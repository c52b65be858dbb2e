"""Ratings arranged for the kernels."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bayesrec.data.ratings import group_rows
from bayesrec.factor.batches import Batches
from bayesrec.runtime.stacks import WIDEST_STACK


class Grouping(NamedTuple):
    """Each rating's occasion, each user's range ``starts[u]:starts[u + 1]`` of occasions, and their sizes."""

    of_rating: np.ndarray
    starts: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, of_rating: np.ndarray, users: np.ndarray, n_users: int) -> Self:
        """Index occasions that are numbered from 0 up, in the order of the users."""
        counts = np.bincount(of_rating).astype(np.float32)
        owners = np.empty(len(counts), np.int32)
        owners[of_rating] = users
        return cls(
            of_rating.astype(np.int32, copy=False), np.searchsorted(owners, np.arange(n_users + 1)), counts
        )


@dataclass(frozen=True)
class Layout:
    """Ratings in user order, and in batches of users and of items.

    Attributes
    ----------
    starts : int64 array (users + 1,)
        User u's ratings are ``starts[u]:starts[u + 1]``.
    item_of : int32 array (ratings,)
    observed : float32 array (ratings + WIDEST_STACK,)
        Padded, so that a stack can be read from any rating on.
    occasions : dict
        For each kind of occasion that has effects.
    """

    starts: np.ndarray
    item_of: np.ndarray
    observed: np.ndarray
    occasions: dict[str, Grouping]
    users: Batches
    items: Batches

    @classmethod
    def of(
        cls,
        users: np.ndarray,
        items: np.ndarray,
        shape: tuple[int, int],
        observed: np.ndarray,
        occasions: dict[str, np.ndarray],
    ) -> Self:
        """Arrange ratings. `occasions` holds each rating's number, for each kind."""
        user_starts, order = group_rows(users, shape[0])
        users, items = users[order].astype(np.int32, copy=False), items[order].astype(np.int32, copy=False)
        item_starts, positions = group_rows(items, shape[1])
        padded = np.zeros(len(order) + WIDEST_STACK, np.float32)
        padded[: len(order)] = observed[order]
        return cls(
            user_starts,
            items,
            padded,
            {kind: Grouping.of(numbers[order], users, shape[0]) for kind, numbers in occasions.items()},
            Batches.of(user_starts, items, np.arange(len(order), dtype=np.int32), shape[1]),
            Batches.of(item_starts, users[positions], positions, shape[0]),
        )
