"""The effects of one kind of group, their spread, and the user's bias, which they would hold in place."""

import numpy as np

from bayesrec.runtime import normal, streams
from bayesrec.runtime.compiled import kernel
from bayesrec.runtime.simd import LANES, if_less, lane_numbers, load, store, total

_PROPOSALS = 3


@kernel
def add_effects(
    first: int,
    last: int,
    starts: np.ndarray,
    grouping: tuple,
    effects: np.ndarray,
    sign: float,
    values: np.ndarray,
) -> None:
    """Add `sign` times their `effects` to the `values` of the ratings by users `first` to `last`."""
    group_of = grouping[0]
    for at in range(np.uint64(starts[first]), np.uint64(starts[last])):
        values[at] += np.float32(sign) * effects[np.uint32(group_of[at])]


@kernel
def summarize(
    first: int,
    last: int,
    starts: np.ndarray,
    grouping: tuple,
    latent: np.ndarray,
    scores: np.ndarray,
    effects: np.ndarray,
    roots: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
) -> None:
    """Reduce each group to one observation of its effect: the mean residual, with its variance."""
    group_of, firsts, counts = grouping
    for group in range(firsts[first], firsts[last]):
        means[group] = 0.0
    for at in range(np.uint64(starts[first]), np.uint64(starts[last])):
        means[np.uint32(group_of[at])] += latent[at] - scores[at]
    for user in range(first, last):
        for group in range(firsts[user], firsts[user + 1]):
            means[group] = means[group] / counts[group] + effects[group]
            variances[group] = 1.0 / (counts[group] * roots[user] * roots[user])


@kernel
def draw_sd(
    key: np.uint64, count: int, means: np.ndarray, variances: np.ndarray, prior_scale: float, sd: float
) -> float:
    """Return the effects' sd after a few Metropolis steps on its log, with the effects integrated out."""
    for attempt in range(_PROPOSALS):
        own_key = streams.branch(key, attempt)
        # Anywhere from the spread that many full groups would leave to that of the prior.
        step = 2.0 * count ** (-0.25 - 0.25 * streams.uniform(own_key, 0))
        proposal = sd * np.exp(step * streams.normal(own_key, 1))
        log_ratio = np.log(proposal / sd) - 0.5 * (proposal**2 - sd**2) / prior_scale**2
        for at in range(0, count, LANES):
            squares, old = load(means, at) * load(means, at), load(variances, at) + sd**2
            new = load(variances, at) + proposal**2
            change = normal.log(old / new) + squares * (proposal**2 - sd**2) / (old * new)
            log_ratio += 0.5 * total(if_less(lane_numbers(), count - at, change, 0.0))
        if np.log(streams.uniform(own_key, 2)) < log_ratio:
            sd = proposal
    return sd


@kernel
def draw_effects(
    key: np.uint64,
    first: int,
    last: int,
    starts: np.ndarray,
    grouping: tuple,
    means: np.ndarray,
    variances: np.ndarray,
    sds: np.ndarray,
    prior: tuple,
    users: np.ndarray,
    effects: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Draw each user's bias and effects as one block, and move `scores` with them. This uses up `means`."""
    firsts = grouping[1]
    precisions, prior_of, weighted_means = prior
    size = users.shape[1]
    noise = np.empty(LANES, np.float32)
    for user in range(first, last):
        own_prior, own_key = prior_of[user], streams.branch(key, user)
        prior_variance = sds[own_prior] ** 2
        precision, weighted_mean = (
            np.float64(precisions[own_prior, -1, -1]),
            np.float64(weighted_means[user, size - 1]),
        )
        for column in range(size):
            weighted_mean -= precisions[own_prior, -1, column] * users[user, column]
        for group in range(firsts[user], firsts[user + 1]):
            weight = 1.0 / (prior_variance + variances[group])
            precision += weight
            weighted_mean += weight * means[group]
        store(noise, 0, normal.normals(own_key, 0))
        shift = weighted_mean / precision + noise[0] / np.sqrt(precision)
        users[user, size - 1] += shift
        for index in range(1, 1 + firsts[user + 1] - firsts[user]):
            if index % LANES == 0:
                store(noise, 0, normal.normals(own_key, index))
            group = firsts[user] + index - 1
            share = prior_variance / (prior_variance + variances[group])
            effect = share * (means[group] - shift) + np.sqrt(share * variances[group]) * noise[index % LANES]
            effects[group], means[group] = effect, shift + effect - effects[group]
    add_effects(first, last, starts, grouping, means, 1.0, scores)
