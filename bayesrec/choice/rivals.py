"""A sample of each held-out pick's rivals, which stands in for the whole catalogue."""

import numpy as np
from scipy.sparse import csr_array

from bayesrec.choice.held_out import MAX_PICKS
from bayesrec.runtime.compiled import kernel
from bayesrec.runtime.streams import generator

ABSENT = np.float32(-1e4)  # the log weight of an unused place


def sample_rivals(
    proposal: np.ndarray, picks: csr_array, size: int, stream: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fill `size` places for each row with its picks and with rivals drawn in proportion to `proposal`.

    Items where `proposal` (rows, items) is 0 can't be picked. It is overwritten.

    Returns
    -------
    items, offsets, shares : arrays of shape (rows, size)
        An offset is minus the log of the chance of being drawn, so that sums over the places estimate
        sums over all items (Horvitz and Thompson, 1952). Shares of the row's picks sum to 1, or to 0.
    """
    shape = len(proposal), size
    items, offsets, shares = np.zeros(shape, np.int32), np.full(shape, ABSENT), np.zeros(shape, np.float32)
    uniforms = generator(0, stream).random(len(proposal))
    _sample(proposal, picks.indptr, picks.indices, uniforms, items, offsets, shares)
    return items, offsets, shares / np.maximum(shares.sum(axis=1, keepdims=True), 1)


@kernel
def _sample(
    proposal: np.ndarray,
    starts: np.ndarray,
    picks: np.ndarray,
    uniforms: np.ndarray,
    items: np.ndarray,
    offsets: np.ndarray,
    shares: np.ndarray,
) -> None:
    size = items.shape[1]
    for row in range(len(proposal)):
        weights, own, place = proposal[row], picks[starts[row] : starts[row + 1]], 0
        own = own[weights[own] > 0]
        stride = len(own) // (MAX_PICKS + 1) + 1
        for item in own[int(uniforms[row] * stride) :: stride]:
            items[row, place], offsets[row, place], shares[row, place], weights[item] = item, 0, 1, 0
            place += 1
        # Systematic sampling, with every item for certain where there is room for all.
        scale = (size - place - 1) / (weights.sum() + 1e-30) if len(weights) > size else 1e30
        due = 1 - uniforms[row]
        for item in range(len(weights)):
            chance = min(weights[item] * scale, 1.0)
            due -= chance
            if due <= 0 and place < size:
                items[row, place], offsets[row, place] = item, -np.log(chance)
                due += 1
                place += 1
