"""Which items each user may be offered."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesrec.data.ids import Ids
from bayesrec.data.ratings import Ratings
from bayesrec.data.readers import read_pairs
from bayesrec.data.readers.table import is_frame
from bayesrec.errors import InputError
from bayesrec.ranking.pairs import Pairs
from bayesrec.ranking.seen import Seen


def distinct_ids(ids: Ids, given: Any) -> tuple[np.ndarray, pd.Index]:
    """Return the codes and labels of one id or of several, in order and without repeats."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        given = [given]
    labels = pd.Index(sorted(given, key=str) if isinstance(given, set | frozenset) else list(given))
    if _is_mask(labels) and not _is_mask(ids.labels):
        # Only a Series says which id each flag is for. Row numbers in its index could pass for ids.
        if not isinstance(given, pd.Series) or (given.index.name is None and given.index.dtype.kind in "iu"):
            raise InputError(
                "This mask of True and False doesn't say which ids it is for. Pass the ids, as in "
                'table.loc[mask, "item"] or table.index[mask].'
            )
        labels = given.index[given.fillna(False).to_numpy(bool)]
    codes = ids.codes(labels)
    first = ~pd.Index(codes).duplicated()
    return codes[first], labels[first]


@dataclass(frozen=True)
class Eligibility:
    """The items in play (codes and labels), and the pairs that are allowed or barred, sorted by user."""

    seen: Seen
    items: np.ndarray
    labels: pd.Index
    allowed: Pairs | None
    barred: Pairs | None
    include_seen: bool

    @classmethod
    def of(cls, seen: Seen, candidates: Any, exclude: Any, include_seen: bool) -> Self:
        """Read the arguments of ``recommend``."""
        allowed = barred = None
        if _is_table(candidates):
            table = read_pairs(candidates)
            allowed, candidates = _by_user(seen, table), table["item"].unique()
        if candidates is None:
            items, labels = np.arange(len(seen.items)), seen.items.labels
        else:
            items, labels = distinct_ids(seen.items, candidates)
            if len(items) and items.min() >= 0:
                labels = seen.items.labels[items]
            order = np.argsort(items)
            items, labels = items[order], labels[order]
        if _is_table(exclude):
            barred = _by_user(seen, read_pairs(exclude))
        elif exclude is not None:
            kept = ~np.isin(items, distinct_ids(seen.items, exclude)[0])
            items, labels = items[kept], labels[kept]
        return cls(seen, items, labels, allowed, barred, include_seen)

    def mask(self, users: np.ndarray) -> np.ndarray:
        """Return who may get what, of shape (users, items)."""
        eligible = np.full((len(users), len(self.items)), self.allowed is None)
        for row, user in zip(eligible, users, strict=True):
            if self.allowed is not None:
                row[self._columns(_items_of(self.allowed, user))] = True
            if self.barred is not None:
                row[self._columns(_items_of(self.barred, user))] = False
            if not self.include_seen:
                row[self._columns(self.seen.items_of(user))] = False
        return eligible

    def _columns(self, items: np.ndarray) -> np.ndarray:
        columns = np.minimum(np.searchsorted(self.items, items), len(self.items) - 1)
        return columns[self.items[columns] == items]


def _is_table(given: Any) -> bool:
    return isinstance(given, Ratings) or is_frame(given)


def _is_mask(labels: pd.Index) -> bool:
    return labels.dropna().inferred_type == "boolean"


def _by_user(seen: Seen, table: pd.DataFrame) -> Pairs:
    pairs = Pairs(seen.users.codes(table["user"]), seen.items.codes(table["item"]))
    return pairs[np.argsort(pairs.users)]


def _items_of(pairs: Pairs, user: int) -> np.ndarray:
    return pairs.items[np.searchsorted(pairs.users, user) : np.searchsorted(pairs.users, user, "right")]
