"""The kernel that finds listed items' places within each draw."""

import numpy as np

from bayesrec.runtime.compiled import inline, kernel
from bayesrec.runtime.streams import uniform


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


@kernel
def count_places(
    scores: np.ndarray,
    eligible: np.ndarray,
    items: np.ndarray,
    starts: np.ndarray,
    listed: np.ndarray,
    first_draw: int,
    places: np.ndarray,
) -> None:
    """Fill `places` (draws, listed) with one plus the number of eligible items that score higher.

    `scores` is (draws, users, items) and `eligible` (users, items); `items` holds the columns' codes.
    User u's listed columns are ``listed[starts[u]:starts[u + 1]]``.
    """
    n_items = scores.shape[2]
    ordered = np.empty(n_items)
    beaten = np.empty(n_items + 2, np.int32)
    rivals = np.empty(n_items + 1, np.uint32)
    for offset in range(scores.shape[0]):
        draw = first_draw + offset
        for user in range(scores.shape[1]):
            row, allowed = scores[offset, user], eligible[user]
            own = listed[starts[user] : starts[user + 1]]
            count = len(own)
            if count == 0:
                continue
            lowest = np.float32(np.inf)
            for index in range(count):
                ordered[index] = _untied(row[own[index]], draw, items[own[index]])
                lowest = min(lowest, row[own[index]])
            ordered[:count].sort()
            n_rivals = np.uint64(0)
            for column in range(n_items):
                rivals[n_rivals] = column
                n_rivals += np.uint64((row[column] >= lowest) & allowed[column])
            beaten[: count + 2] = 0
            for index in range(n_rivals):
                column = rivals[index]
                beaten[_count_below(ordered, count, _untied(row[column], draw, items[column]))] += 1
            for index in range(count - 1, 0, -1):
                beaten[index] += beaten[index + 1]
            for index in range(count):
                below = _count_below(ordered, count, _untied(row[own[index]], draw, items[own[index]]))
                places[offset, starts[user] + index] = 1 + beaten[below + 1]
