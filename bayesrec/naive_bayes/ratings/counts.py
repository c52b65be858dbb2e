"""Counts of co-ratings, made for the pairs in hand and never stored.

The full table has items^2 x levels^2 cells. One item's slice of it takes one pass over its raters'
ratings, so the sparse ratings are the only state. The names here speak of users and items; the
transposed model is the same code with the two swapped.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bayesrec.data.ratings import Ratings, group_rows
from bayesrec.naive_bayes.dirichlet import count_table
from bayesrec.naive_bayes.moments import log_gamma_cumulants
from bayesrec.naive_bayes.tempering import Evidence
from bayesrec.runtime.compiled import inline, kernel

# Counts that nobody asked for land in spare slots, which is quicker than a branch that skips them.
_SPARE_SLOTS = 16
_LEAST_SHAPE = 1e-20  # keeps the spread of a log share within float32


class Lists(NamedTuple):
    """List ``g`` is ``members[starts[g] : starts[g + 1]]``, increasing, with the level code of each.

    An empty list at the end stands for every unknown id.
    """

    starts: np.ndarray
    members: np.ndarray
    levels: np.ndarray

    def of(self, code: int) -> tuple[np.ndarray, np.ndarray]:
        """Return one list's members and their level codes."""
        span = slice(self.starts[code], self.starts[code + 1])
        return self.members[span], self.levels[span]

    def rows(self, codes: np.ndarray) -> np.ndarray:
        """Return the list that each of `codes` names."""
        return np.where(codes < 0, len(self.starts) - 2, codes).astype(np.int64, copy=False)

    def owners(self) -> np.ndarray:
        """Return the list that each member is in."""
        return np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), np.diff(self.starts))


@dataclass(frozen=True, eq=False)
class CoRatings:
    """The counts behind "which level will this item get, given the user's other ratings".

    Attributes
    ----------
    by_user, by_item : Lists
    prior : ndarray (levels,)
        The concentration of the Dirichlet prior that every table has.
    """

    by_user: Lists
    by_item: Lists
    prior: np.ndarray

    @classmethod
    def of(cls, ratings: Ratings, prior: np.ndarray) -> Self:
        """Index `ratings`, which are on levels."""
        from scipy.sparse import csr_array

        levels = ratings.scale.codes(ratings.values).astype(np.uint8)
        shape = (ratings.n_users + 1, ratings.n_items + 1)
        matrix = csr_array((levels, (ratings.user_codes, ratings.item_codes)), shape=shape)
        by_user, by_item = (
            Lists(lists.indptr.astype(np.int64), lists.indices.astype(np.uint32), lists.data)
            for lists in (matrix, matrix.tocsc())
        )
        return cls(by_user, by_item, prior)

    def transposed(self) -> "CoRatings":
        """Return the counts with users and items swapped."""
        return CoRatings(self.by_item, self.by_user, self.prior)

    @property
    def n_levels(self) -> int:
        """The number of rating levels."""
        return len(self.prior)

    @property
    def n_items(self) -> int:
        """The number of items, with the one that stands for all unknown items."""
        return len(self.by_item.starts) - 1

    @cached_property
    def level_counts(self) -> np.ndarray:
        """How often each item got each level, of shape (items, levels)."""
        return count_table((self.by_item.owners(), self.by_item.levels), (self.n_items, self.n_levels))

    @cached_property
    def level_totals(self) -> np.ndarray:
        """How often each level was given, of shape (levels,)."""
        return self.level_counts.sum(axis=0)

    @cached_property
    def costs(self) -> np.ndarray:
        """The number of ratings by each item's raters, which is what its tables cost to count."""
        return np.bincount(
            self.by_item.owners(), np.diff(self.by_user.starts)[self.by_item.members], self.n_items
        )

    def tables(self, item: int) -> np.ndarray:
        """Return one item's counts, of shape (its level, other item, other item's level)."""
        counts = np.zeros((self.n_items, self.n_levels + 1, self.n_levels), np.int32)
        count_co_ratings(
            self.by_user, self.by_item, item, np.True_, np.arange(self.n_items, dtype=np.uint32), counts
        )
        counts[item] = 0
        return counts[:, :-1].transpose(2, 0, 1)

    def concentrations(self, item: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the Dirichlet posteriors of an item's level shares (levels,) and of its `tables`."""
        row = int(self.by_item.rows(np.array(item)))
        return self.level_counts[row] + self.prior, self.tables(row) + self.prior

    def factors(self, user: int, item: int, held_out: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the user's other items, their level codes, and their log factors (n_factors, levels)."""
        rated, levels = self.by_user.of(int(self.by_user.rows(np.array(user))))
        rated, levels = rated[rated != item], levels[rated != item]
        tables = self.concentrations(item)[1]
        if held_out >= 0:
            tables[held_out, rated, levels] -= 1
        return rated, levels, np.log(tables[:, rated, levels] / tables[:, rated].sum(axis=2)).T

    def log_shares(self, items: np.ndarray) -> np.ndarray:
        """Return the log of the items' posterior mean level shares, of shape (items, levels)."""
        cells = self.level_counts[self.by_item.rows(items)] + self.prior
        return np.log(cells / cells.sum(axis=1, keepdims=True))

    def share_cumulants(self, items: np.ndarray) -> np.ndarray:
        """Return three cumulants (items, levels, 3) of how far log level shares lie from the formula's.

        The shares are left unnormalised, as independent Gamma numbers.
        """
        terms = self._terms[np.arange(self.n_levels), self.level_counts[self.by_item.rows(items)]]
        terms[:, :, 1] -= terms[:, :, 0]
        return terms[:, :, 1:]

    def evidence(self, users: np.ndarray, items: np.ndarray, held_out: np.ndarray | None = None) -> Evidence:
        """Return the naive Bayes scores of pairs, with training ratings of levels `held_out` uncounted."""
        return self._summed(users, items, held_out, self.log_shapes[:, :, None])[0]

    def evidence_and_cumulants(self, users: np.ndarray, items: np.ndarray) -> tuple[Evidence, np.ndarray]:
        """Also return the log likelihood's posterior mean, variance and third cumulant (pairs, levels, 3)."""
        return self._summed(users, items, None, self._terms)

    @cached_property
    def _shapes(self) -> np.ndarray:
        """Every count that can occur, plus each level's prior and, last, their sum: (levels + 1, counts)."""
        return np.append(self.prior, self.prior.sum())[:, None] + np.arange(
            np.diff(self.by_item.starts).max() + 1
        )

    @cached_property
    def log_shapes(self) -> np.ndarray:
        """The log of each of `_shapes`."""
        return np.log(self._shapes)

    @cached_property
    def _terms(self) -> np.ndarray:
        """The log of each of `_shapes`, and three polygamma functions of it, along a last axis.

        The log of a Beta(a, b) share has cumulants polygamma(n, a) - polygamma(n, a + b).
        """
        return np.dstack([self.log_shapes, *log_gamma_cumulants(np.maximum(self._shapes, _LEAST_SHAPE))])

    def _summed(
        self, users: np.ndarray, items: np.ndarray, held_out: np.ndarray | None, terms: np.ndarray
    ) -> tuple[Evidence, np.ndarray]:
        users, items = self.by_user.rows(users), self.by_item.rows(items)
        held = np.full(len(users), -1, np.int64) if held_out is None else held_out.astype(np.int64)
        sums, n_factors = np.zeros((len(users), self.n_levels, terms.shape[2])), np.zeros(len(users))
        by_target = group_rows(items, self.n_items)
        targets = np.flatnonzero(np.diff(by_target.starts))
        rated = np.flatnonzero(np.bincount(self.by_user.members[entries_of(self.by_user, np.unique(users))]))
        clearing = len(rated) * len(targets) * self.n_levels
        # Both orders add the same numbers in the same order, so the choice changes no result.
        if self.costs[rated].sum() + clearing < self.costs[targets].sum():
            asked = group_rows(users, len(self.by_user.starts) - 1)
            _sum_by_rated(
                self.by_user, self.by_item, rated, targets, *asked, items, held, terms, sums, n_factors
            )
        else:
            _sum_by_target(
                self.by_user, self.by_item, targets, *by_target, users, held, terms, sums, n_factors
            )
        counts = self.level_counts[items] - (held[:, None] == np.arange(self.n_levels))
        log_prior = (
            terms[np.arange(self.n_levels), counts, 0] - terms[-1, counts.sum(axis=1, keepdims=True), 0]
        )
        return Evidence(log_prior, sums[:, :, 0], n_factors), sums[:, :, 1:]


def entries_of(lists: Lists, rows: np.ndarray) -> np.ndarray:
    """Return the positions of the members of these lists, one list after another."""
    starts, lengths = lists.starts[rows], lists.starts[rows + 1] - lists.starts[rows]
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


@kernel
def count_co_ratings(
    by_user: Lists, by_item: Lists, item: int, is_target: bool, slots: np.ndarray, counts: np.ndarray
) -> None:
    """Count the co-ratings of `item` and each other item into ``counts[slots[other]]``.

    A slot is (evidence's level, target's level), with a last row of totals.
    """
    totals = np.uint64(counts.shape[2])
    for entry in range(by_item.starts[item], by_item.starts[item + 1]):
        user, own = by_item.members[entry], by_item.levels[entry]
        for at in range(np.uint64(by_user.starts[user]), np.uint64(by_user.starts[user + 1])):
            slot, other = slots[by_user.members[at]], by_user.levels[at]
            target_level, given_level = (own, other) if is_target else (other, own)
            counts[slot, given_level, target_level] += 1
            counts[slot, totals, target_level] += 1


@inline
def _add_factor(
    counts: np.ndarray, slot: int, given: int, held: int, terms: np.ndarray, sums: np.ndarray, pair: int
) -> None:
    totals = np.uint64(counts.shape[2])
    for level in range(totals):
        own = np.uint64(counts[slot, given, level] - (np.int64(level) == held))
        total = np.uint64(counts[slot, totals, level] - (np.int64(level) == held))
        sums[pair, level, 0] += terms[given, own, 0] - terms[totals, total, 0]
        if terms.shape[2] > 1:
            for order in range(1, 4):
                sums[pair, level, order] += terms[given, own, order] - terms[totals, total, order]


@inline
def _workspace(n_items: int, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
    slots = np.empty(n_items, np.uint32)
    for item in range(n_items):
        slots[item] = item % _SPARE_SLOTS
    return slots, np.empty((n_items + _SPARE_SLOTS, n_levels + 1, n_levels), np.int32)


@inline
def _clear(counts: np.ndarray, n_slots: int) -> None:
    cells = counts.reshape(counts.size)
    for cell in range(n_slots * counts.shape[1] * counts.shape[2]):
        cells[cell] = 0


@kernel
def _sum_by_target(
    by_user: Lists,
    by_item: Lists,
    targets: np.ndarray,
    starts: np.ndarray,
    order: np.ndarray,
    users: np.ndarray,
    held: np.ndarray,
    terms: np.ndarray,
    sums: np.ndarray,
    n_factors: np.ndarray,
) -> None:
    """Count once for each target item. `starts` and `order` group the pairs by item."""
    slots, counts = _workspace(len(by_item.starts) - 1, sums.shape[1])
    slot_items = np.empty(len(counts), np.int64)
    for target in targets:
        n_slots = _SPARE_SLOTS
        for pair in order[starts[target] : starts[target + 1]]:
            for at in range(by_user.starts[users[pair]], by_user.starts[users[pair] + 1]):
                item = by_user.members[at]
                if slots[item] < _SPARE_SLOTS:
                    slots[item], slot_items[n_slots] = n_slots, item
                    n_slots += 1
        if n_slots == _SPARE_SLOTS:
            continue
        _clear(counts, n_slots)
        count_co_ratings(by_user, by_item, target, np.bool_(True), slots, counts)
        for pair in order[starts[target] : starts[target + 1]]:
            for at in range(by_user.starts[users[pair]], by_user.starts[users[pair] + 1]):
                item = by_user.members[at]
                if item != target:
                    _add_factor(
                        counts, slots[item], by_user.levels[at], held[pair], terms, sums, np.uint64(pair)
                    )
                    n_factors[pair] += 1
        for slot in range(_SPARE_SLOTS, n_slots):
            slots[slot_items[slot]] = slot_items[slot] % _SPARE_SLOTS


@kernel
def _sum_by_rated(
    by_user: Lists,
    by_item: Lists,
    rated: np.ndarray,
    targets: np.ndarray,
    starts: np.ndarray,
    order: np.ndarray,
    items: np.ndarray,
    held: np.ndarray,
    terms: np.ndarray,
    sums: np.ndarray,
    n_factors: np.ndarray,
) -> None:
    """Count once for each rated item, which suits few users and many targets. Pairs are grouped by user."""
    slots, counts = _workspace(len(by_item.starts) - 1, sums.shape[1])
    for column in range(len(targets)):
        slots[targets[column]] = _SPARE_SLOTS + column
    for item in rated:
        _clear(counts, _SPARE_SLOTS + len(targets))
        count_co_ratings(by_user, by_item, item, np.bool_(False), slots, counts)
        for at in range(by_item.starts[item], by_item.starts[item + 1]):
            user, given = by_item.members[at], by_item.levels[at]
            for pair in order[starts[user] : starts[user + 1]]:
                if items[pair] != item:
                    _add_factor(counts, slots[items[pair]], given, held[pair], terms, sums, np.uint64(pair))
                    n_factors[pair] += 1
