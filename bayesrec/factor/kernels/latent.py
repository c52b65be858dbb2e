"""The latent values behind ordinal ratings."""

import numpy as np

from bayesrec.factor.kernels.cutpoints import bounds, fill_cutpoints, gather_responses
from bayesrec.runtime import normal
from bayesrec.runtime.compiled import inline, kernel
from bayesrec.runtime.simd import LANES, Lanes, if_less, store
from bayesrec.runtime.stacks import STACK, load_stack, stacked


@inline
def _truncated(shares: Lanes, low: Lanes, high: Lanes) -> Lanes:
    """Turn uniform `shares` into standard normal numbers between `low` and `high`."""
    # Mirror a level above the score: small cumulative probabilities keep their digits.
    mirror = if_less(0.0, low + high, -1.0, 1.0)
    low, high = if_less(mirror, 0.0, 0.0 - high, low), if_less(mirror, 0.0, 0.0 - low, high)
    floor = normal.below(low, normal.tail_and_density(low)[0])
    ceiling = normal.below(high, normal.tail_and_density(high)[0])
    deviate = normal.quantile(floor + shares * (ceiling - floor))
    return normal.at_most(normal.at_least(deviate, low), high) * mirror


@kernel
def draw_latent(
    key: np.uint64,
    first: int,
    last: int,
    starts: np.ndarray,
    observed: np.ndarray,
    scores: np.ndarray,
    anchor: int,
    center: float,
    responses: np.ndarray,
    latent: np.ndarray,
) -> None:
    """Draw each rating's latent value from its normal, truncated to its level (Albert and Chib, 1993)."""
    length = responses.shape[1]
    response, sizes = np.empty((length, LANES), np.float32), np.empty((length, LANES), np.float32)
    cutpoints, spill = np.empty((length + 1, LANES), np.float32), np.empty(STACK, np.float32)
    for group in range(first, last, LANES):
        count = min(LANES, last - group)
        gather_responses(responses, group, count, response)
        fill_cutpoints(response, anchor, center, sizes, cutpoints)
        for lane in range(count):
            end, noise = starts[group + lane + 1], sizes[length - 1, lane]
            for at in range(starts[group + lane], end, STACK):
                middle = load_stack(scores, at)
                low, high = bounds(load_stack(observed, at), middle, cutpoints, lane, noise)
                shares = stacked(normal.uniforms(key, at), normal.uniforms(key, at + LANES))
                values = middle + _truncated(shares, low, high) * noise
                if at + STACK <= starts[last]:  # what runs over is overwritten by the next user
                    store(latent, at, values)
                else:
                    store(spill, 0, values)
                    for rating in range(min(STACK, end - at)):
                        latent[at + rating] = spill[rating]
