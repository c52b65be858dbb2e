"""From latent scores to the probabilities of the levels."""

import numpy as np

from bayesrec.runtime import normal
from bayesrec.runtime.compiled import kernel
from bayesrec.runtime.simd import LANES, if_less, lane_numbers, load, load_one, splat, store, total


@kernel
def ordinal_forecast(
    scores: np.ndarray,
    n_draws: int,
    slots: np.ndarray,
    cutpoints: np.ndarray,
    sharpness: np.ndarray,
    levels: np.ndarray,
    by_draw: np.ndarray,
) -> np.ndarray:
    """Turn `scores` (pairs, padded draws) into expected ratings; return probabilities (pairs, levels).

    Parameters
    ----------
    slots : int array (pairs,)
        Each pair's user, in `cutpoints` and `sharpness`.
    cutpoints : float32 array (users, levels - 1, padded draws)
    sharpness : float32 array (users, padded draws)
        The inverse noise sd.
    by_draw : float32 array (pairs, levels, padded draws), or empty
        Receives the probabilities in each draw.
    """
    width, top = scores.shape[1], len(levels) - 1
    probabilities, sums = np.empty((len(scores), top + 1)), np.empty((top + 1, LANES), np.float32)
    for pair in range(len(scores)):
        cuts_at, sharpness_at = slots[pair] * top * width, slots[pair] * width
        for level in range(top + 1):
            store(sums, level * LANES, splat(0.0))
        for at in range(0, width, LANES):
            middle, scale = load(scores, pair * width + at), load(sharpness, sharpness_at + at)
            real = if_less(lane_numbers(), n_draws - at, 1.0, 0.0)
            low, low_tail, rise = splat(-normal.FAR), splat(0.0), splat(0.0)
            for level in range(top + 1):
                high, high_tail = splat(normal.FAR), splat(0.0)
                if level < top:
                    high = (load(cutpoints, cuts_at + level * width + at) - middle) * scale
                    high_tail = normal.tail_and_density(high)[0]
                probability = normal.between(low, low_tail, high, high_tail)
                rise += probability * (load_one(levels, level) - load_one(levels, 0))
                store(sums, level * LANES, load(sums, level * LANES) + probability * real)
                if len(by_draw):
                    store(by_draw, (pair * (top + 1) + level) * width + at, probability)
                low, low_tail = high, high_tail
            store(
                scores, pair * width + at, normal.at_most(load_one(levels, 0) + rise, load_one(levels, top))
            )
        whole = 0.0
        for level in range(top + 1):
            probabilities[pair, level] = total(load(sums, level * LANES))
            whole += probabilities[pair, level]
        for level in range(top + 1):
            probabilities[pair, level] /= whole
    return probabilities
