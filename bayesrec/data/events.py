"""A log of events in integer codes, and which events speak against an item."""

import hashlib
import json
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesrec.data.ids import Ids
from bayesrec.data.ratings import Ratings, pair_keys
from bayesrec.data.readers import read_events
from bayesrec.errors import InputError

# Matched against a kind's words, so that "order_cancelled" and "thumbsDown" count and "download" doesn't.
_NEGATIVE = re.compile(
    r"cancel|refund|dislike|chargeback|storn|reembols|rembours|\b(?:"
    r"return(?:s|ed)?|retoure?|annul\w*|devoluci\w+|remov\w+|delet\w+|reject\w*|declin\w+|dismiss\w*"
    r"|un ?(?:like|fav|follow|subscrib|sav|star|install)\w*|hid(?:e|den)|block(?:ed)?|skip(?:s|ped)?"
    r"|hated?|(?:thumbs?|vote) ?down|down ?vote\w*|not (?:interested|like\w*)|negative|void(?:ed)?"
    r")\b|取消|退款|退货|不喜欢|不感兴趣|差评|踩"
)
_COLUMNS = {"time": "times", "order": "orders", "event": "kind_codes", "count": "counts"}
RATING_KINDS = ["liked", "rated"]
_UNNAMED = "(none)"


def are_negative(log: pd.DataFrame) -> np.ndarray:
    """Return which rows are cancellations, refunds, dislikes and the like, by kind or by a negative count."""
    negative = np.zeros(len(log), bool)
    if "event" in log:
        codes, kinds = pd.factorize(log["event"], use_na_sentinel=False)
        words = (re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", str(kind)).lower() for kind in kinds)
        negative |= np.array([bool(_NEGATIVE.search(kind)) for kind in words], bool)[codes]
    if "count" in log:
        negative |= log["count"].to_numpy(float, na_value=1.0) < 0
    return negative


@dataclass(frozen=True, eq=False, repr=False)
class Events:
    """Who did what with which item, sorted by user, time, order and item whatever the input's order.

    Attributes
    ----------
    users, items : Ids
    user_codes, item_codes : int32 arrays of shape (n,)
    times, orders, counts : float64 arrays of shape (n,), or None
        Epoch seconds, positions in a user's history, and quantities. An event whose time or position is
        NaN counts as older than the others.
    kinds : Ids or None
    kind_codes : int32 array of shape (n,), or None
    """

    users: Ids
    items: Ids
    user_codes: np.ndarray
    item_codes: np.ndarray
    times: np.ndarray | None = None
    orders: np.ndarray | None = None
    counts: np.ndarray | None = None
    kinds: Ids | None = None
    kind_codes: np.ndarray | None = None

    @classmethod
    def of(cls, data: Any) -> Self:
        """Code what `read_events` takes, or `Ratings`: an unassigned one is a pick, "liked" or "rated"."""
        if isinstance(data, cls):
            return data
        if isinstance(data, Ratings):
            chosen = slice(None) if data.assigned is None else ~data.assigned
            liked = data.scale.reaches(data.values, data.scale.like_threshold)
            kinds = {"kinds": Ids(pd.Index(RATING_KINDS)), "kind_codes": (~liked).astype(np.int32)}
            return (
                cls(data.users, data.items, data.user_codes, data.item_codes, data.times, **kinds)
                .take(chosen)
                .sorted()
            )
        return cls.from_table(read_events(data))

    @classmethod
    def from_table(cls, log: pd.DataFrame) -> Self:
        """Code a table that `read_events` returned."""
        (users, user_codes), (items, item_codes) = Ids.encode(log["user"]), Ids.encode(log["item"])
        columns: dict[str, Any] = {
            _COLUMNS[name]: log[name].to_numpy(float, na_value=np.nan)
            for name in ("time", "order", "count")
            if name in log and log[name].notna().any()
        }
        if "counts" in columns:
            columns["counts"] = np.where(np.isnan(columns["counts"]), 1.0, columns["counts"])
        if "event" in log:
            codes, kinds = pd.factorize(log["event"], use_na_sentinel=False)
            columns["kinds"], recode = Ids.encode([_UNNAMED if pd.isna(k) else str(k) for k in kinds])
            columns["kind_codes"] = recode[codes]
        return cls(users, items, user_codes, item_codes, **columns).sorted()

    def __len__(self) -> int:
        return len(self.user_codes)

    def __repr__(self) -> str:
        return f"{len(self):,} events by {len(self.users):,} users on {len(self.items):,} items"

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The fields that have a number for each event."""
        names = ("user_codes", "item_codes", *_COLUMNS.values())
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def take(self, rows: Any) -> Self:
        """Return the given rows, with all the ids."""
        taken: dict[str, Any] = {name: array[rows] for name, array in self.arrays.items()}
        return replace(self, **taken)

    def sorted(self) -> Self:
        """Return the events in their canonical order."""
        keys = self.user_codes, self.times, self.orders, self.item_codes, self.kind_codes, self.counts
        return self.take(np.argsort(_joint_key([key for key in keys if key is not None])))

    @cached_property
    def baskets(self) -> np.ndarray:
        """Increasing numbers (n,), equal for a user's events at one time and position."""
        is_first = np.diff(self.user_codes, prepend=-1) != 0
        for column in (self.times, self.orders):
            if column is not None:
                filled = np.nan_to_num(column, nan=-np.inf)
                is_first[1:] |= filled[1:] != filled[:-1]
        return np.cumsum(is_first, dtype=np.int32)

    @property
    def span(self) -> float:
        """The seconds from the first event to the last; 0 without times."""
        if self.times is None or np.isnan(self.times).all():
            return 0.0
        return float(np.nanmax(self.times) - np.nanmin(self.times))

    @property
    def is_ordered(self) -> bool:
        """Whether any user has one event after another."""
        return bool(self.baskets.max(initial=0) > np.count_nonzero(np.bincount(self.user_codes)))

    def compacted(self) -> Self:
        """Drop the users and items that have no events, so that a fit learns nothing of them."""
        fields: dict[str, Any] = {}
        for name, codes in (("users", "user_codes"), ("items", "item_codes")):
            used, recoded = np.unique(getattr(self, codes), return_inverse=True)
            fields |= {name: Ids(getattr(self, name).labels[used]), codes: recoded.astype(np.int32)}
        return replace(self, **fields)

    @cached_property
    def negative(self) -> np.ndarray:
        """Which events speak against their item."""
        if self.kinds is None and self.counts is None:
            return np.zeros(len(self), bool)
        return are_negative(pd.DataFrame(self._described(), pd.RangeIndex(len(self))))

    @property
    def in_favour(self) -> np.ndarray:
        """Which events speak for their item.

        A negative event also withdraws the user's latest event on that item, unless that has a larger count.
        """
        return self._verdicts[0]

    @property
    def turned_down(self) -> np.ndarray:
        """Which events are negative, their user's last word on the item, and more than a part refund."""
        return self._verdicts[1]

    @cached_property
    def _verdicts(self) -> tuple[np.ndarray, np.ndarray]:
        counts = np.ones(len(self)) if self.counts is None else np.abs(self.counts)
        stands, final = ~self.negative & (counts > 0), self.negative.copy()
        if self.negative.any():
            keys = pair_keys(self.user_codes, self.item_codes)
            rows = np.flatnonzero(np.isin(keys, keys[self.negative]))
            rows = rows[np.lexsort((self.negative[rows], self.baskets[rows], keys[rows]))]
            follows = keys[rows[:-1]] == keys[rows[1:]]
            earlier, later = rows[:-1][follows], rows[1:][follows]
            stands[earlier[self.negative[later] & (counts[later] >= counts[earlier])]] = False
            final[earlier] = final[later[stands[earlier]]] = False
        return stands, final

    def without_users(self, codes: np.ndarray) -> Self:
        """Return the events of the other users, whose codes close up."""
        stays = ~np.isin(np.arange(len(self.users)), codes)
        kept = self.take(stays[self.user_codes])
        user_codes = (np.cumsum(stays, dtype=np.int32) - 1)[kept.user_codes]
        return replace(kept, users=Ids(self.users.labels[stays]), user_codes=user_codes)

    def to_frame(self) -> pd.DataFrame:
        """Return the table that `read_events` would."""
        ids = {"user": self.users.labels[self.user_codes], "item": self.items.labels[self.item_codes]}
        return pd.DataFrame(ids | self._described())

    def merged(self, new: Self) -> Self:
        """Return these events and `new`. Old codes stay. Without times or positions, `new` comes last."""
        fields: dict[str, Any] = {}
        for name, codes in (("users", "user_codes"), ("items", "item_codes"), ("kinds", "kind_codes")):
            if getattr(self, name) is None and getattr(new, name) is None:
                continue
            (ids, own), (offered, theirs) = (_coded(part, name, codes) for part in (self, new))
            fields[name] = ids.extended(offered.labels)
            fields[codes] = np.r_[own, fields[name].codes(offered.labels)[theirs]].astype(np.int32)
        if self.counts is not None or new.counts is not None:
            parts = (np.ones(len(part)) if part.counts is None else part.counts for part in (self, new))
            fields["counts"] = np.concatenate(list(parts))
        if self.times is not None:
            latest = np.full(len(new), np.nanmax(self.times))
            fields["times"] = np.r_[self.times, latest if new.times is None else new.times]
        if self.orders is not None:
            fields["orders"] = np.r_[self.orders, self._later_orders(new, fields["user_codes"][len(self) :])]
        return type(self)(**fields).sorted()

    def checksum(self) -> str:
        """Return the SHA-256 of the ids and the events."""
        ids = [ids.texts.tolist() for ids in (self.users, self.items, self.kinds) if ids is not None]
        digest = hashlib.sha256(json.dumps(ids).encode())
        for array in self.arrays.values():
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def of_kinds(self, kinds: tuple[str, ...] | None) -> np.ndarray:
        """Return which events are of one of `kinds`; all of them, if either side names none."""
        if kinds is None or self.kinds is None or self.kind_codes is None:
            return np.ones(len(self), bool)
        return np.isin(self.kind_codes, self.kinds.codes(kinds))

    def _later_orders(self, new: Self, users: np.ndarray) -> np.ndarray:
        """Return the positions of `new`, moved past the old ones for users whose numbering starts again."""
        assert self.orders is not None
        orders = new.baskets.astype(float) if new.orders is None else new.orders
        last, first = np.full((2, max(len(self.users), users.max(initial=0) + 1)), np.nan)
        np.fmax.at(last, self.user_codes, self.orders)
        np.fmin.at(first, users, orders)
        moved = (first < last) | (new.orders is None)
        return orders + np.nan_to_num(np.where(moved, last + 1 - first, 0))[users]

    def _described(self) -> dict[str, Any]:
        columns = {name: getattr(self, field) for name, field in _COLUMNS.items()}
        if self.kinds is not None:
            columns["event"] = pd.Categorical.from_codes(self.kind_codes, self.kinds.labels)
        return {name: column for name, column in columns.items() if column is not None}


def checked_events(data: Any) -> Events:
    """Return `data` as `Events`, of which at least one speaks for its item."""
    events = Events.of(data)
    if not events.in_favour.any():
        raise InputError(
            f"None of the {len(events):,} events is a pick: cancellations, refunds, dislikes and counts of "
            "zero or less never count in favour. Pass a log with clicks, plays or purchases."
        )
    return events


def _coded(events: Events, name: str, codes: str) -> tuple[Ids, np.ndarray]:
    if getattr(events, name) is None:
        return Ids(pd.Index([_UNNAMED])), np.zeros(len(events), np.int32)
    return getattr(events, name), getattr(events, codes)


def _joint_key(columns: list[np.ndarray]) -> np.ndarray:
    """Return one integer a row that sorts as `columns` do in turn. It is far quicker than ``np.lexsort``."""
    key = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        if column.dtype.kind == "f":
            column = pd.factorize(np.nan_to_num(column, nan=-np.inf), sort=True)[0]
        size = int(column.max(initial=0)) + 1
        if (int(key.max(initial=0)) + 1) * size >= 2**63:
            key = np.unique(key, return_inverse=True)[1]
        key = key * size + column
    return key
