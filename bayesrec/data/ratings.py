"""The one container of ratings that every model takes."""

import hashlib
import json
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from bayesrec.data import context as contexts
from bayesrec.data.ids import Ids, pair_keys
from bayesrec.data.partitions import held_out
from bayesrec.data.readers.grids import grid_ratings, matrix_ratings
from bayesrec.data.readers.long import long_ratings
from bayesrec.data.readers.table import Column, Table, is_frame
from bayesrec.data.readers.tables import FileOptions, read_table
from bayesrec.data.readers.times import date_range
from bayesrec.data.scale import Scale
from bayesrec.errors import InputError, Keyword
from bayesrec.runtime.limits import require_choice

LAYOUTS = ("long", "wide", "users_by_items", "items_by_users")
# The arrays with an entry for each rating, and what stands in for one that is absent.
_FILLS = {"values": np.nan, "times": np.nan, "weights": 1.0, "assigned": False}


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
    context : DataFrame or None
        A row for each rating, of float64 and categorical columns; NaN where missing.
    weights : ndarray of float64, shape (n,), or None
        How much each rating counts; positive.
    assigned : ndarray of bool, shape (n,), or None
        True where the user did not choose the item.
    weight_name, assigned_name : str
        The names of those two columns, by which they are found in later frames.
    origin : str
        Which column of the input took which role.
    """

    users: Ids
    items: Ids
    user_codes: np.ndarray
    item_codes: np.ndarray
    values: np.ndarray
    times: np.ndarray | None
    scale: Scale
    context: pd.DataFrame | None = None
    weights: np.ndarray | None = None
    assigned: np.ndarray | None = None
    weight_name: str = "weight"
    assigned_name: str = "assigned"
    origin: str = ""

    @staticmethod
    def from_frame(frame: Any, **options: Any) -> "Ratings":
        """Take ratings from a pandas, polars or other Arrow frame, with the `options` of `read_ratings`."""
        return read_ratings(Table.from_frame(frame), **options)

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
        return Ratings(**matrix_ratings(matrix, levels, missing))

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        return (
            f"Ratings({len(self):,} ratings by {self.n_users:,} users of {self.n_items:,} items; "
            f"{self.scale}; {date_range(self.times)})" + f"\n  read: {self.origin}" * bool(self.origin)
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

    @cached_property
    def user_level_counts(self) -> np.ndarray:
        """How often each user gave each level of the scale, of shape (users, levels)."""
        size = len(self.scale.levels or ())
        counts = np.zeros(self.n_users * size)
        for start in range(0, len(self), 2**22):  # keeps the temporary arrays small
            rows = slice(start, start + 2**22)
            counts += np.bincount(
                self.user_codes[rows].astype(np.int64) * size + self.scale.codes(self.values[rows]),
                None,
                len(counts),
            )
        return counts.reshape(-1, size)

    @property
    def level_counts(self) -> np.ndarray:
        """How many ratings each level of the scale has."""
        return self.user_level_counts.sum(axis=0)

    def to_frame(self) -> pd.DataFrame:
        """Return ``user, item, rating``, any ``time`` in seconds since 1970, and any `extras`."""
        columns = {
            "user": self.users.labels.take(self.user_codes),
            "item": self.items.labels.take(self.item_codes),
            "rating": self.values,
        }
        columns |= {"time": self.times} | ({} if self.context is None else dict(self.context.items()))
        named = [*columns.items(), (self.weight_name, self.weights), (self.assigned_name, self.assigned)]
        return pd.DataFrame({name: column for name, column in named if column is not None})

    @property
    def extras(self) -> dict[str, Any]:
        """The names of the ``context``, ``weight`` and ``assigned`` columns, where there are any."""
        names = {
            "context": None if self.context is None else self.context.columns.tolist(),
            "weight": None if self.weights is None else self.weight_name,
            "assigned": None if self.assigned is None else self.assigned_name,
        }
        return {role: name for role, name in names.items() if name is not None}

    def plain(self, model: str) -> "Ratings":
        """Return these ratings, or refuse them if they have extras, which `model` would ignore."""
        for role in self.extras:
            raise InputError(
                f"{model} can't use ",
                Keyword(role),
                ". Leave it out, or fit the factor model.",
            )
        return self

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
        arrays = [self.user_codes, self.item_codes, self.values, self.times, self.weights, self.assigned]
        for name, column in () if self.context is None else self.context.items():
            cells, categories = contexts.to_arrays(column)
            digest.update(json.dumps([name, [array.tolist() for array in categories.values()]]).encode())
            arrays.append(np.nan_to_num(cells, nan=np.inf))  # NaN has many bit patterns
        for array in arrays:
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
        taken = {name: array[rows] for name in _FILLS if (array := getattr(self, name)) is not None}
        if self.context is not None:
            taken["context"] = self.context.iloc[rows].reset_index(drop=True)
        return replace(self, users=users, items=items, user_codes=user_codes, item_codes=item_codes, **taken)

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

        def filled(part: Ratings, name: str) -> np.ndarray:
            return np.full(len(part), _FILLS[name]) if getattr(part, name) is None else getattr(part, name)

        changes: dict[str, Any] = {
            name: joined(filled(self, name), filled(new, name))
            for name in _FILLS
            if getattr(self, name) is not None or getattr(new, name) is not None
        }
        if self.context is not None or new.context is not None:
            old, added = (pd.DataFrame(part.context, range(len(part))) for part in (self, new))
            changes["context"] = contexts.stacked(old.drop(replaced), added)
        changes["user_codes"] = joined(self.user_codes, user_codes)
        changes["item_codes"] = joined(self.item_codes, item_codes)
        return replace(self, users=users, items=items, **changes)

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
        test = held_out(self, test_size, by, random_seed)
        return self.take(~test), self.take(test)


def read_ratings(
    path: Any,
    *,
    user: Column = None,
    item: Column = None,
    rating: Column = None,
    time: Column = None,
    context: Any = None,
    weight: Column = None,
    assigned: Column = None,
    levels: Any = None,
    missing: Any = None,
    duplicates: str = "latest",
    layout: str = "long",
    skip_missing_ids: bool = False,
    **file: Unpack[FileOptions],
) -> Ratings:
    """Read ratings from delimited text, xlsx, Parquet, Feather or JSON Lines, compressed or not.

    Parameters
    ----------
    path : str or Path
    user, item, rating, time : str or int, optional
        A column's name or 0-based position. By default usual names are recognised, and a file without a
        header has them in this order. ``time=False`` ignores times.
    context : list of str, optional
        Columns that belong to a rating, such as a device or an experiment's arm.
    weight, assigned : str or int, optional
        The column of how much each rating counts, and a true/false one of whether its item was assigned.
    levels : sequence or "continuous", optional
        Every possible rating: numbers, or words from worst to best. It settles any doubt about the values.
        By default the levels are the values seen, if those are few and on a grid.
    missing : number, text or a list of them, optional
        Markers of "unrated", besides blanks, ``?`` and ``NA``.
    duplicates : {"latest", "first", "last", "mean", "error"}
        What stands when a pair is repeated. "latest" counts equal ratings once, lets times settle
        conflicts and refuses the others. "first" and "last" go by row.
    layout : {"long", "users_by_items", "items_by_users"}
        A row for each rating, each user (also called "wide"), or each item.
    skip_missing_ids : bool
        Leave out rows without a user or an item, rather than refuse them.
    sheet : str or int, optional
        A workbook's sheet; by default the first visible one with cells.
    encoding : str
        Of a text file. It is never guessed.
    header : bool, optional
        Whether the first row names the columns. By default that is inferred.

    Returns
    -------
    Ratings

    Warns
    -----
    DataWarning
        With the number of blank or repeated ratings left out.
    """
    require_choice("layout", layout, LAYOUTS)
    columns = {
        "user": user,
        "item": item,
        "rating": rating,
        "time": time,
        "weight": weight,
        "assigned": assigned,
    }
    table = read_table(path, "records" if layout == "long" else "matrix", columns.values(), **file)
    if layout == "long":
        return Ratings(
            **long_ratings(
                table, columns | {"context": context}, levels, missing, duplicates, skip_missing_ids
            )
        )
    if any(column is not None for column in (context, weight, assigned)):
        raise table.error("a grid has no context, weights or assigned ratings. Give a row for each rating.")
    role = "item" if layout == "items_by_users" else "user"
    ratings = Ratings(**grid_ratings(table, role, columns[role], levels, missing))
    return ratings.T if role == "item" else ratings


def as_ratings(data: Any, scale: Scale | None = None) -> Ratings:
    """Return `data`, a `Ratings` or a DataFrame, as `Ratings`, and on `scale` if one is given."""
    if isinstance(data, Ratings):
        if scale is None or scale == data.scale:
            return data
        scale.check(data.values)
        return replace(data, scale=scale)
    if not is_frame(data):
        raise InputError(
            f"Expected Ratings or a DataFrame with columns user, item and rating, not {type(data).__name__}. "
            "Use read_ratings for a file and Ratings.from_matrix for a matrix."
        )
    return Ratings.from_frame(data, levels=scale)


def ratings_like(train: Ratings, data: Any, **options: Any) -> Ratings:
    """Return `data` as further ratings for a fit of `train`: on its scale, with its extras found by name.

    `data` is `Ratings`, or anything that `read_ratings` takes with these `options`.
    """
    if isinstance(data, Ratings):
        return as_ratings(data, train.scale)
    if options.get("layout", "long") == "long":
        data = read_table(
            data,
            "records",
            options.values(),
            **{key: options.pop(key) for key in FileOptions.__annotations__ if key in options},
        )
        present = set(map(str, data.names))
        for role, names in train.extras.items():
            found = [name for name in ([names] if role != "context" else names) if name in present]
            if found and options.get(role) is None:
                options[role] = found if role == "context" else found[0]
    options["levels"] = train.scale
    return read_ratings(data, **options)


def group_rows(codes: np.ndarray, n_groups: int) -> Grouped:
    """Group row numbers by their `codes`, in linear time."""
    from scipy.sparse import csr_array

    # Transposing a sparse matrix with one entry a row is a counting sort, with nothing to compile.
    n = len(codes)
    columns = csr_array(
        (np.ones(n, bool), codes, np.arange(n + 1, dtype=np.int32)), shape=(n, n_groups)
    ).tocsc()
    return Grouped(columns.indptr.astype(np.int64), columns.indices.astype(np.int32, copy=False))


def _surviving(ids: Ids, codes: np.ndarray, rows: Any) -> tuple[Ids, np.ndarray]:
    """Drop the ids that have ratings, but none in `rows`."""
    taken = codes[rows]
    stays = np.ones(len(ids), bool)
    stays[codes] = False
    stays[taken] = True
    if stays.all():
        return ids, taken
    return Ids(ids.labels[stays]), (np.cumsum(stays, dtype=np.int32) - 1)[taken]
