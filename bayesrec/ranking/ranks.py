"""The kernel that finds listed items' ranks within each draw."""

import numpy as np

from bayesrec.runtime.compiled import inline, kernel
from bayesrec.runtime.streams import uniform

_SHORT_LIST = 48  # up to here, a pass over the items for each listed one beats sorting


@inline
def _untied(score: float, draw: int, item: int) -> float:
    """Nudge a float32 score by less than its last digit, so that equals take turns over the draws."""
    return np.float64(score) + (abs(score) * 2.0**-26 + 1e-300) * uniform(np.uint64(draw), item)


@inline
def _count_below(ordered: np.ndarray, count: int, value: float) -> int:
    start = 0
    while count > 1:
        half = count >> 1
        start += half * (ordered[np.uint64(start + half - 1)] < value)
        count -= half
    return start + (ordered[np.uint64(start)] < value)


@inline
def _rank_by_counting(masked: np.ndarray, own: np.ndarray, ranks: np.ndarray) -> bool:
    """Count each listed item's betters, in vectors. Give up at a tie."""
    for index in range(len(own)):
        score, higher, equal = masked[own[index]], np.int32(0), np.int32(0)
        for column in range(len(masked)):
            higher = np.int32(higher + np.int32(masked[column] > score))
            equal = np.int32(equal + np.int32(masked[column] == score))
        if equal > 1:
            return False
        ranks[index] = 1 + higher
    return True


@inline
def _rank_by_sorting(
    masked: np.ndarray, own: np.ndarray, items: np.ndarray, draw: int, ranks: np.ndarray
) -> None:
    """Sort the listed items, and find how many of them each rival beats."""
    count = len(own)
    ordered, beaten, lowest = np.empty(count), np.zeros(count + 2, np.int32), np.float32(np.inf)
    for index in range(count):
        ordered[index] = _untied(masked[own[index]], draw, items[own[index]])
        lowest = min(lowest, masked[own[index]])
    ordered.sort()
    for column in range(len(masked)):
        if masked[column] >= lowest:
            beaten[_count_below(ordered, count, _untied(masked[column], draw, items[column]))] += 1
    for index in range(count - 1, 0, -1):
        beaten[index] += beaten[index + 1]
    for index in range(count):
        below = _count_below(ordered, count, _untied(masked[own[index]], draw, items[own[index]]))
        ranks[index] = 1 + beaten[below + 1]


@kernel
def count_ranks(
    scores: np.ndarray,
    eligible: np.ndarray,
    items: np.ndarray,
    starts: np.ndarray,
    listed: np.ndarray,
    first_draw: int,
    ranks: np.ndarray,
) -> None:
    """Fill `ranks` (draws, listed) with one plus the number of eligible items that score higher.

    `scores` is (draws, users, items) and `eligible` (users, items); `items` holds the columns' codes.
    User u's listed columns are ``listed[starts[u]:starts[u + 1]]``.
    """
    masked = np.empty(scores.shape[2], np.float32)
    for offset in range(scores.shape[0]):
        for user in range(scores.shape[1]):
            own, found = (
                listed[starts[user] : starts[user + 1]],
                ranks[offset, starts[user] : starts[user + 1]],
            )
            for column in range(len(masked)):
                score = scores[offset, user, column]
                masked[column] = score if eligible[user, column] else np.float32(-np.inf)
            if len(own) > _SHORT_LIST or not _rank_by_counting(masked, own, found):
                _rank_by_sorting(masked, own, items, first_draw + offset, found)
