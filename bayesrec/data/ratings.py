"""The one container of ratings that every model takes."""

import hashlib
import json
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesrec.data.ids import Ids
from bayesrec.data.scale import Scale
from bayesrec.errors import InputError


class Grouped(NamedTuple):
    """Row numbers by group: those of group ``g`` are ``order[starts[g] : starts[g + 1]]``, increasing."""

    starts: np.ndarray
    order: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Ratings:
    """Who gave which item what rating, and perhaps when. Each pair of user and item appears once.

    Make one with `bayesrec.read_ratings`, `from_frame` or `from_matrix`. The bare constructor checks nothing.

    Attributes
    ----------
    users, items : Ids
        Every user and item, including any without ratings.
    user_codes, item_codes : ndarray of int32, shape (n,)
        Positions in `users` and `items`, in the order of the input's rows.
    values : ndarray of float64, shape (n,)
    times : ndarray of float64, shape (n,), or None
        Seconds since 1970 in UTC; NaN where unknown.
    scale : Scale
    """

    users: Ids
    items: Ids
    user_codes: np.ndarray
    item_codes: np.ndarray
    values: np.ndarray
    times: np.ndarray | None
    scale: Scale

    @staticmethod
    def from_frame(
        frame: Any,
        *,
        user: str | int | None = None,
        item: str | int | None = None,
        rating: str | int | None = None,
        time: str | int | bool | None = None,
        levels: Any = None,
        missing: Any = None,
        duplicates: str = "latest",
        layout: str = "long",
    ) -> "Ratings":
        """Take ratings from a pandas or polars DataFrame. The keywords are those of `read_ratings`."""
        from bayesrec.data.building import ratings_from_table
        from bayesrec.data.table import Table

        columns = {"user": user, "item": item, "rating": rating, "time": time}
        return ratings_from_table(
            Table.from_frame(frame),
            columns,
            levels=levels,
            missing=missing,
            duplicates=duplicates,
            layout=layout,
        )

    @staticmethod
    def from_matrix(matrix: Any, levels: Any = None, *, missing: Any = None) -> "Ratings":
        """Take ratings from a matrix of users by items. Empty rows and columns stay users and items.

        Parameters
        ----------
        matrix : DataFrame, DataArray, ndarray or scipy.sparse matrix, shape (n_users, n_items)
            NaN is unrated. In a sparse matrix every stored entry is a rating, zeros included.
        levels : sequence of float, optional
            Every possible rating.
        missing : number, text or a list of them, optional
            Further markers of "unrated".
        """
        from bayesrec.data.matrices import ratings_from_matrix

        return ratings_from_matrix(matrix, levels, missing)

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        return (
            f"Ratings({len(self):,} ratings by {self.n_users:,} users of {self.n_items:,} items; "
            f"{self.scale}; {'without' if self.times is None else 'with'} times)"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))  # without the caches

    @property
    def n_users(self) -> int:
        """The number of users."""
        return len(self.users)

    @property
    def n_items(self) -> int:
        """The number of items."""
        return len(self.items)

    @property
    def T(self) -> "Ratings":
        """The same ratings with users and items swapped."""
        return replace(
            self, users=self.items, items=self.users, user_codes=self.item_codes, item_codes=self.user_codes
        )

    @cached_property
    def by_user(self) -> Grouped:
        """Row numbers grouped by user."""
        return group_rows(self.user_codes, self.n_users)

    @cached_property
    def by_item(self) -> Grouped:
        """Row numbers grouped by item."""
        return group_rows(self.item_codes, self.n_items)

    def to_frame(self) -> pd.DataFrame:
        """Return columns ``user, item, rating`` and, if known, ``time`` in seconds since 1970."""
        columns = {
            "user": self.users.labels.take(self.user_codes),
            "item": self.items.labels.take(self.item_codes),
            "rating": self.values,
        }
        return pd.DataFrame(columns if self.times is None else columns | {"time": self.times})

    def pattern(self) -> Any:
        """Return who rated what: a ``scipy.sparse.csr_array`` of float32 ones, users by items."""
        from scipy.sparse import csr_array

        entries = (np.ones(len(self), np.float32), (self.user_codes, self.item_codes))
        return csr_array(entries, shape=(self.n_users, self.n_items))

    def checksum(self) -> str:
        """Return the SHA-256 of the ids, the scale and the rows in their order."""
        levels = None if self.scale.levels is None else [float(level) for level in self.scale.levels]
        scale = [float(self.scale.low), float(self.scale.high), levels]
        digest = hashlib.sha256(
            json.dumps([self.users.texts.tolist(), self.items.texts.tolist(), scale]).encode()
        )
        for array in (self.user_codes, self.item_codes, self.values, self.times):
            if array is not None:
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def take(self, rows: Any) -> "Ratings":
        """Return the given rows (numbers, a mask or a slice) on the same scale.

        Ids that lose all their ratings are dropped, so that a fit learns nothing of the other rows.
        """
        if not isinstance(rows, slice):
            rows = np.asarray(rows, None if len(rows) else int)
        users, user_codes = _surviving(self.users, self.user_codes, rows)
        items, item_codes = _surviving(self.items, self.item_codes, rows)
        times = None if self.times is None else self.times[rows]
        return Ratings(users, items, user_codes, item_codes, self.values[rows], times, self.scale)

    def with_ids(self, users: Any = None, items: Any = None) -> "Ratings":
        """Return the same ratings with further `users` and `items`, which have none."""

        def extended(ids: Ids, more: Any) -> Ids:
            return ids if more is None else ids.extended(more.labels if isinstance(more, Ids) else more)

        return replace(self, users=extended(self.users, users), items=extended(self.items, items))

    def merged(self, new: "Ratings") -> "Ratings":
        """Return these ratings followed by `new`, whose rating of a pair replaces the old one.

        Old codes and the scale stay as they are, and new ids go at the end.
        """
        self.scale.check(new.values)
        users, items = self.users.extended(new.users.labels), self.items.extended(new.items.labels)
        user_codes = users.codes(new.users.labels).astype(np.int32)[new.user_codes]
        item_codes = items.codes(new.items.labels).astype(np.int32)[new.item_codes]

        returning = user_codes[user_codes < self.n_users]
        suspects = np.flatnonzero(np.isin(self.user_codes, returning)) if len(returning) else returning
        old_pairs = pair_keys(self.user_codes[suspects], self.item_codes[suspects])
        replaced = suspects[np.isin(old_pairs, pair_keys(user_codes, item_codes))]

        def joined(old: np.ndarray, added: np.ndarray) -> np.ndarray:
            return np.concatenate([np.delete(old, replaced) if len(replaced) else old, added])

        times = None
        if self.times is not None or new.times is not None:
            times = joined(
                *(np.full(len(part), np.nan) if part.times is None else part.times for part in (self, new))
            )
        codes = joined(self.user_codes, user_codes), joined(self.item_codes, item_codes)
        return Ratings(users, items, *codes, joined(self.values, new.values), times, self.scale)

    def split(
        self, test_size: float = 0.2, by: str = "rating", random_seed: int | None = 0
    ) -> tuple["Ratings", "Ratings"]:
        """Split into training and test ratings.

        Parameters
        ----------
        test_size : float
            The share to hold out, between 0 and 1.
        by : {"rating", "per_user", "time", "user", "item"}
            Hold out ratings at random, that share of each user's ratings, the latest ratings, whole
            users, or whole items.
        random_seed : int, optional

        Returns
        -------
        train, test : Ratings
        """
        from bayesrec.data.splits import split

        return split(self, test_size, by, random_seed)


def as_ratings(data: Any, scale: Scale | None = None) -> Ratings:
    """Return `data`, a `Ratings` or a pandas or polars DataFrame, as `Ratings`.

    With `scale`, as for test ratings and updates, the result has that scale and its ratings may all be equal.
    """
    if isinstance(data, Ratings):
        if scale is None or scale == data.scale:
            return data
        scale.check(data.values)
        return replace(data, scale=scale)
    from bayesrec.data.building import ratings_from_table
    from bayesrec.data.table import Table, is_frame

    if not is_frame(data):
        raise InputError(
            f"Expected Ratings or a DataFrame with columns user, item and rating, not {type(data).__name__}. "
            "Use read_ratings for a file and Ratings.from_matrix for a matrix."
        )
    return ratings_from_table(Table.from_frame(data), {}, levels=scale)


def group_rows(codes: np.ndarray, n_groups: int) -> Grouped:
    """Group row numbers by their `codes`, in linear time."""
    from scipy.sparse import csr_array

    # Transposing a sparse matrix with one entry a row is a counting sort, with nothing to compile.
    n = len(codes)
    columns = csr_array(
        (np.ones(n, bool), codes, np.arange(n + 1, dtype=np.int32)), shape=(n, n_groups)
    ).tocsc()
    return Grouped(columns.indptr.astype(np.int64), columns.indices.astype(np.int32, copy=False))


def pair_keys(user_codes: np.ndarray, item_codes: np.ndarray) -> np.ndarray:
    """Return one int64 for each pair, equal only for equal pairs."""
    keys = user_codes.astype(np.int64)
    keys <<= 32
    keys |= item_codes
    return keys


def _surviving(ids: Ids, codes: np.ndarray, rows: Any) -> tuple[Ids, np.ndarray]:
    """Drop the ids that have ratings, but none in `rows`."""
    taken = codes[rows]
    stays = np.ones(len(ids), bool)
    stays[codes] = False
    stays[taken] = True
    if stays.all():
        return ids, taken
    return Ids(ids.labels[stays]), (np.cumsum(stays, dtype=np.int32) - 1)[taken]
