"""The user-and-day effects, their spread, and the user's bias, which they would otherwise hold in place."""

import numpy as np

from bayesrec.runtime import normal, streams
from bayesrec.runtime.compiled import kernel
from bayesrec.runtime.simd import LANES, if_less, lane_numbers, load, store, total

_PROPOSALS = 3


@kernel
def summarize_days(
    first: int,
    last: int,
    starts: np.ndarray,
    days: tuple,
    latent: np.ndarray,
    scores: np.ndarray,
    effects: np.ndarray,
    roots: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
) -> None:
    """Reduce each day to one observation of its effect: its ratings' mean residual, with its variance."""
    day_of, day_starts, counts = days
    for day in range(day_starts[first], day_starts[last]):
        means[day] = 0.0
    for at in range(np.uint64(starts[first]), np.uint64(starts[last])):
        means[np.uint32(day_of[at])] += latent[at] - scores[at]
    for user in range(first, last):
        for day in range(day_starts[user], day_starts[user + 1]):
            means[day] = means[day] / counts[day] + effects[day]
            variances[day] = 1.0 / (counts[day] * roots[user] * roots[user])


@kernel
def draw_day_sd(
    key: np.uint64, count: int, means: np.ndarray, variances: np.ndarray, prior_scale: float, sd: float
) -> float:
    """Return the effects' sd after a few Metropolis steps on its log, with the effects integrated out."""
    for attempt in range(_PROPOSALS):
        own_key = streams.branch(key, attempt)
        # Anywhere from the spread that many full days would leave to that of the prior.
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
def draw_days(
    key: np.uint64,
    first: int,
    last: int,
    starts: np.ndarray,
    days: tuple,
    means: np.ndarray,
    variances: np.ndarray,
    sds: np.ndarray,
    prior: tuple,
    users: np.ndarray,
    effects: np.ndarray,
    latent: np.ndarray,
    targets: np.ndarray,
) -> None:
    """Draw each user's bias and day effects as one block, then fill `targets` with latent less effect."""
    day_of, day_starts, _ = days
    precisions, worlds, pulls = prior
    size = users.shape[1]
    noise = np.empty(LANES, np.float32)
    for user in range(first, last):
        world, own_key = worlds[user], streams.branch(key, user)
        day_variance = sds[world] ** 2
        precision, pull = np.float64(precisions[world, -1, -1]), np.float64(pulls[user, size - 1])
        for column in range(size):
            pull -= precisions[world, -1, column] * users[user, column]
        for day in range(day_starts[user], day_starts[user + 1]):
            weight = 1.0 / (day_variance + variances[day])
            precision += weight
            pull += weight * means[day]
        store(noise, 0, normal.normals(own_key, 0))
        shift = pull / precision + noise[0] / np.sqrt(precision)
        users[user, size - 1] += shift
        for index in range(1, 1 + day_starts[user + 1] - day_starts[user]):
            if index % LANES == 0:
                store(noise, 0, normal.normals(own_key, index))
            day = day_starts[user] + index - 1
            share = day_variance / (day_variance + variances[day])
            effects[day] = (
                share * (means[day] - shift) + np.sqrt(share * variances[day]) * noise[index % LANES]
            )
    for at in range(np.uint64(starts[first]), np.uint64(starts[last])):
        targets[at] = latent[at] - effects[np.uint32(day_of[at])]
