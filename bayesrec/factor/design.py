"""The ratings that a chain conditions on, arranged for the kernels."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from bayesrec.data.features import Encoder, Features, encode_features
from bayesrec.data.ratings import Ratings, group_rows
from bayesrec.factor.kernels.batches import Batches
from bayesrec.ranking.pairs import Pairs
from bayesrec.runtime.stacks import WIDEST_STACK

_BLOCK = 2**22  # ratings


class Side(NamedTuple):
    """A design's users or items: their `codes` among `n_ids`, of which a chain redraws the first `n_free`."""

    codes: np.ndarray
    n_ids: int
    n_free: int
    features: Features | None = None

    @property
    def free(self) -> np.ndarray:
        """The codes of those that are redrawn."""
        return self.codes[: self.n_free]


class Regressions(NamedTuple):
    """One side's `batches`, whose neighbours are the other side's rows `sources` with the `roots` of weights.

    With weights, a row is listed once for each distinct weight, so that one Gram kernel serves all data.
    """

    batches: Batches
    sources: Any
    roots: Any


@dataclass(frozen=True, eq=False)
class Design:
    """Ratings in the order of their users. All chains, and the PyMC twin, share one.

    Ids without ratings would only slow the mixing. They are left out, and drawn from the prior afterwards.
    An update runs one copy of its ratings for each stored draw: copy c of user u has the number
    ``u * n_copies + c``, and likewise for items.

    Attributes
    ----------
    ratings : Ratings
    users, items : Side
    rows : int array (ratings,)
        Each rating's row in `ratings`.
    starts : int64 array (users + 1,)
        User u's ratings are ``starts[u]:starts[u + 1]``.
    item_of : int32 array (ratings,)
    """

    ratings: Ratings
    users: Side
    items: Side
    rows: np.ndarray
    starts: np.ndarray
    item_of: np.ndarray
    n_copies: int = 1
    memo: dict[str, Any] = field(default_factory=dict, init=False)  # arrays that terms share between chains

    @classmethod
    def of(cls, ratings: Ratings, user_features: Any = None, item_features: Any = None) -> Self:
        """Arrange all of `ratings`, adding the ids that only the feature tables have."""
        of_users, of_items = (
            table if table is None or isinstance(table, Features) else encode_features(table, ids)
            for table, ids in ((user_features, ratings.users), (item_features, ratings.items))
        )
        if of_users or of_items:
            ratings = ratings.with_ids(of_users and of_users.ids, of_items and of_items.ids)
        design = cls.around(ratings, np.ones(ratings.n_users, bool), np.ones(ratings.n_items, bool))
        return replace(
            design,
            users=design.users._replace(features=of_users),
            items=design.items._replace(features=of_items),
        )

    @classmethod
    def around(cls, ratings: Ratings, free_users: np.ndarray, free_items: np.ndarray) -> Self:
        """Arrange the ratings by the users, or of the items, that the two masks mark to be redrawn."""
        users, items, rows = ratings.user_codes, ratings.item_codes, None
        if not free_users.all():
            rows = np.flatnonzero(free_users.take(users) | (free_items.any() and free_items.take(items)))
            users, items = users[rows], items[rows]
        (user_side, users), (item_side, items) = _numbered(users, free_users), _numbered(items, free_items)
        if rows is None:  # shares the largest array with `ratings`
            starts, order = np.unique(ratings.by_user.starts), ratings.by_user.order
        else:
            starts, order = group_rows(users, len(user_side.codes))
        return cls(
            ratings, user_side, item_side, order if rows is None else rows[order], starts, items[order]
        )

    def copied(self, n_copies: int) -> Self:
        """Return independent copies of this design, side by side."""
        counts = np.diff(self.starts).repeat(n_copies)
        starts = np.r_[0, counts.cumsum()]
        source = np.arange(starts[-1]) + (self.starts[:-1].repeat(n_copies) - starts[:-1]).repeat(counts)
        item_of = self.item_of[source] * n_copies + (np.arange(len(counts)) % n_copies).repeat(counts)
        return replace(
            self, rows=self.rows[source], starts=starts, item_of=item_of.astype(np.int32), n_copies=n_copies
        )

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def sides(self) -> dict[str, Side]:
        """The users and the items, by name."""
        return {"users": self.users, "items": self.items}

    @property
    def encoders(self) -> dict[str, Encoder]:
        """What encodes the features of later ids, for each side that has features."""
        tables = {name: side.features for name, side in self.sides.items()}
        return {name: table.encoder for name, table in tables.items() if table and table.encoder}

    @property
    def user_of(self) -> np.ndarray:
        """Each rating's user, as numbered here."""
        return np.arange(len(self.starts) - 1, dtype=np.int32).repeat(np.diff(self.starts))

    @property
    def pairs(self) -> Pairs:
        """The ratings' users, items and times, in the fit's codes."""
        return Pairs.of(self.ratings, self.rows)

    def padded(self, values: np.ndarray | float = 0.0) -> np.ndarray:
        """Return a float32 number for each rating, with room for vector loads to read past the end."""
        padded = np.zeros(len(self) + WIDEST_STACK, np.float32)
        padded[: len(self)] = values
        return padded

    @cached_property
    def weights(self) -> np.ndarray:
        """What each rating counts for, padded; empty if all count alike."""
        weights = self.ratings.weights
        return np.empty(0, np.float32) if weights is None else self.padded(weights[self.rows])

    @cached_property
    def user_counts(self) -> np.ndarray:
        """The weight of each user's ratings."""
        return (
            np.add.reduceat(self.weights, self.starts[:-1], dtype=float)
            if len(self.weights)
            else np.diff(self.starts) * 1.0
        )

    def spans(self, size: int) -> list[tuple[int, int]]:
        """Cut the users into ranges with about `size` ratings each."""
        cuts = np.unique(
            np.append(np.searchsorted(self.starts, range(0, len(self), size)), len(self.starts) - 1)
        )
        return list(pairwise(cuts.tolist()))

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield spans of whole users' ratings and each rating's user, which keeps temporary arrays small."""
        for first, last in self.spans(_BLOCK):
            users = np.arange(first, last, dtype=np.int32).repeat(np.diff(self.starts[first : last + 1]))
            yield slice(self.starts[first], self.starts[last]), users

    @cached_property
    def regressions(self) -> dict[str, Regressions]:
        """What each side's free rows are regressed on."""
        n_users, n_items = (len(side.codes) * self.n_copies for side in (self.users, self.items))
        starts = self.starts[: self.users.n_free * self.n_copies + 1]
        positions = np.arange(len(self), dtype=np.int32)
        found = {"users": self._regressions(starts, self.item_of, positions, n_items)}
        if self.items.n_free:
            starts, positions = group_rows(self.item_of, n_items)
            starts = starts[: self.items.n_free * self.n_copies + 1]
            found["items"] = self._regressions(starts, self.user_of[positions], positions, n_users)
        return found

    def _regressions(
        self, starts: np.ndarray, neighbours: np.ndarray, positions: np.ndarray, count: int
    ) -> Regressions:
        if len(self.weights) == 0:
            return Regressions(Batches.of(starts, neighbours, positions, count), slice(None), np.float32(1))
        keys = (neighbours.astype(np.int64) << 32) | self.weights[positions].view(np.int32)
        keys, neighbours = np.unique(keys, return_inverse=True)
        roots = np.sqrt(keys.astype(np.int32).view(np.float32))
        return Regressions(
            Batches.of(starts, neighbours.astype(np.int32), positions, len(keys)), keys >> 32, roots
        )


def _numbered(codes: np.ndarray, is_free: np.ndarray) -> tuple[Side, np.ndarray]:
    """Number the ids that occur in `codes`, the free ones first."""
    occurs = np.zeros(len(is_free), bool)
    occurs[codes] = True
    free, held = np.flatnonzero(occurs & is_free), np.flatnonzero(occurs & ~is_free)
    side, numbers = Side(np.r_[free, held], len(is_free), len(free)), np.empty(len(is_free), np.int32)
    numbers[side.codes] = np.arange(len(side.codes))
    return side, numbers[codes]
