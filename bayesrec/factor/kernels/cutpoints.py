"""From eight users' response parameters, one user in each lane, to their cutpoints."""

import numpy as np

from bayesrec.runtime import normal
from bayesrec.runtime.compiled import inline
from bayesrec.runtime.simd import LANES, Lanes, if_less, load, splat, store
from bayesrec.runtime.stacks import splat_stack


@inline
def gather_responses(responses: np.ndarray, first: int, count: int, response: np.ndarray) -> None:
    """Copy `count` users' parameters to `response` (entries, lanes). The last fills any spare lanes."""
    for lane in range(LANES):
        for entry in range(len(response)):
            response[entry, lane] = responses[np.uint64(first + min(lane, count - 1)), entry]


@inline
def fill_cutpoints(
    response: np.ndarray, anchor: int, center: float, sizes: np.ndarray, cutpoints: np.ndarray
) -> None:
    """Fill in `sizes`, the gaps and then the noise sd, and the `cutpoints`, of which the last is infinite."""
    n_gaps = len(response) - 1
    for entry in range(len(response)):
        store(sizes, entry * LANES, normal.exp(load(response, entry * LANES)))
    store(cutpoints, anchor * LANES, splat(center))
    for at in range(anchor * LANES, n_gaps * LANES, LANES):
        store(cutpoints, at + LANES, load(cutpoints, at) + load(sizes, at))
    for at in range((anchor - 1) * LANES, -1, -LANES):
        store(cutpoints, at, load(cutpoints, at + LANES) - load(sizes, at))
    store(cutpoints, (n_gaps + 1) * LANES, splat(normal.FAR))


@inline
def bounds(
    levels: Lanes, scores: Lanes, cutpoints: np.ndarray, lane: int, noise: float
) -> tuple[Lanes, Lanes]:
    """Return the standardised ends of the `levels` of a stack of one user's ratings."""
    low, high = splat_stack(-normal.FAR), splat_stack(cutpoints[0, lane])
    for cut in range(len(cutpoints) - 1):
        passed = cut + 0.5
        low = if_less(passed, levels, cutpoints[cut, lane], low)
        high = if_less(passed, levels, cutpoints[np.uint64(cut + 1), lane], high)
    return (low - scores) * (1 / noise), (high - scores) * (1 / noise)
