"""The latent values behind ordinal ratings."""

import numpy as np

from bayesrec.factor.kernels.cutpoints import bounds, fill_cutpoints, gather_responses
from bayesrec.runtime import normal
from bayesrec.runtime.compiled import inline, kernel
from bayesrec.runtime.simd import LANES, Lanes, if_less, sqrt, store, total
from bayesrec.runtime.stacks import STACK, load_stack, splat_stack, stacked
from bayesrec.runtime.streams import branch

_MOST_REPEATS = 4  # a mean of more draws is close to normal


@inline
def _truncated(key: np.uint64, at: int, low: Lanes, high: Lanes) -> Lanes:
    """Return standard normal numbers between `low` and `high`."""
    shares = stacked(normal.uniforms(key, at), normal.uniforms(key, at + LANES))
    # Mirror a level above the score: small cumulative probabilities keep their digits.
    mirror = if_less(0.0, low + high, -1.0, 1.0)
    low, high = if_less(mirror, 0.0, 0.0 - high, low), if_less(mirror, 0.0, 0.0 - low, high)
    floor = normal.below(low, normal.tail_and_density(low)[0])
    ceiling = normal.below(high, normal.tail_and_density(high)[0])
    deviate = normal.quantile(floor + shares * (ceiling - floor))
    return normal.at_most(normal.at_least(deviate, low), high) * mirror


@inline
def _weighted(key: np.uint64, at: int, weights: Lanes, low: Lanes, high: Lanes) -> Lanes:
    """Return the mean of w truncated normals for each weight w. Unless w is 1 to 4, two moments match."""
    sums = counts = splat_stack(0.0)
    for repeat in range(_MOST_REPEATS):
        taken = if_less(repeat, normal.at_least(weights, 0.5), 1.0, 0.0)
        if total(taken) > 0:
            sums, counts = sums + taken * _truncated(branch(key, repeat), at, low, high), counts + taken
    low_tail, low_density = normal.tail_and_density(low)
    high_tail, high_density = normal.tail_and_density(high)
    mean = (low_density - high_density) / normal.between(low, low_tail, high, high_tail)
    mean = normal.at_most(normal.at_least(mean, low), high)
    return mean + (sums / counts - mean) * sqrt(counts / if_less(0.0, weights, weights, 1.0))


@kernel
def draw_latent(
    key: np.uint64,
    first: int,
    last: int,
    starts: np.ndarray,
    observed: np.ndarray,
    scores: np.ndarray,
    weights: np.ndarray,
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
                if len(weights):
                    deviates = _weighted(key, at, load_stack(weights, at), low, high)
                else:
                    deviates = _truncated(key, at, low, high)
                values = middle + deviates * noise
                if at + STACK <= starts[last]:  # what runs over is overwritten by the next user
                    store(latent, at, values)
                else:
                    store(spill, 0, values)
                    for rating in range(min(STACK, end - at)):
                        latent[at + rating] = spill[rating]
