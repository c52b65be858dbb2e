"""Evidence for a whole grid of users and items, which long lists need.

For a few targets at a time, every other item's log factors go in a table with a row for each of its levels. A
user's log likelihoods are then a sum of rows, one for each rating. Factors are taken relative to the lowest
level's, which keeps the sums small enough for float32. Rated pairs keep their own rating in the counts.
"""

import numpy as np

from bayesrec.naive_bayes.ratings.counts import CoRatings, Lists, count_co_ratings, entries_of
from bayesrec.runtime.compiled import inline, kernel
from bayesrec.runtime.simd import aligned_zeros, store
from bayesrec.runtime.stacks import STACK, WIDEST_STACK, load_stack, splat_stack


def grid_log_likelihood(counts: CoRatings, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Return the log likelihoods (items, users, levels), less that of the lowest level."""
    lists, width = counts.by_user, -(-(counts.n_levels - 1) // WIDEST_STACK) * WIDEST_STACK
    users = lists.rows(users)
    entries, starts = entries_of(lists, users), np.r_[0, np.cumsum(np.diff(lists.starts)[users])]
    offsets = (lists.members[entries] * counts.n_levels + lists.levels[entries]) * width
    sums = np.zeros((len(items), len(users), counts.n_levels), np.float32)
    factors = aligned_zeros(counts.n_items * counts.n_levels, width)
    arguments = counts.by_item.rows(items), counts.log_shapes, starts, offsets.astype(np.uint32)
    _sum_rows(lists, counts.by_item, *arguments, factors, sums)
    return sums


@kernel
def _sum_rows(
    by_user: Lists,
    by_item: Lists,
    targets: np.ndarray,
    logs: np.ndarray,
    starts: np.ndarray,
    offsets: np.ndarray,
    factors: np.ndarray,
    sums: np.ndarray,
) -> None:
    n_items, n_levels, width = len(by_item.starts) - 1, sums.shape[2], factors.shape[1]
    counts, slots = (
        np.zeros((n_items, n_levels + 1, n_levels), np.int32),
        np.arange(n_items).astype(np.uint32),
    )
    together = width // (n_levels - 1)
    is_filled, row = np.zeros((together, n_items), np.bool_), np.empty(width, np.float32)
    for first in range(0, len(targets), together):
        group = targets[first : first + together]
        for place, target in enumerate(group):
            count_co_ratings(by_user, by_item, target, np.bool_(True), slots, counts)
            counts[target] = 0  # an item is no evidence for itself
            _fill(counts, logs, is_filled[place], factors, place * (n_levels - 1))
        for user in range(len(starts) - 1):
            for lane in range(0, width, STACK):
                total = splat_stack(0.0)
                for at in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
                    total += load_stack(factors, np.int64(offsets[at]) + lane)
                store(row, lane, total)
            for place in range(len(group)):
                for level in range(1, n_levels):
                    sums[first + place, user, level] = row[place * (n_levels - 1) + level - 1]


@inline
def _fill(
    counts: np.ndarray, logs: np.ndarray, is_filled: np.ndarray, factors: np.ndarray, column: int
) -> None:
    """Write one target's factors from `column` on, and clear its `counts`."""
    totals = np.uint64(counts.shape[2])
    for other in range(np.uint64(len(counts))):
        shared = 0
        for level in range(totals):
            shared += counts[other, totals, level]
        # Without a shared rater every factor is the prior's, and so equal to the lowest level's.
        if shared or is_filled[other]:
            is_filled[other] = shared > 0
            for given in range(totals):
                lowest = 0.0
                for level in range(totals):
                    own, total = (
                        np.uint32(counts[other, given, level]),
                        np.uint32(counts[other, totals, level]),
                    )
                    factor, counts[other, given, level] = logs[given, own] - logs[totals, total], 0
                    if level == 0:
                        lowest = factor
                    else:
                        factors[other * totals + given, np.uint64(column - 1 + np.int64(level))] = (
                            factor - lowest
                        )
            for level in range(totals):
                counts[other, totals, level] = 0
