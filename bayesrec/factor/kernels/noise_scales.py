"""Each user's amplitude and noise under the Gaussian likelihood."""

import numpy as np

from bayesrec.factor.priors import RESOLUTION
from bayesrec.runtime.compiled import inline, kernel
from bayesrec.runtime.simd import LANES, if_less, lane_numbers, load, splat, total
from bayesrec.runtime.streams import branch, uniform

_WIDTH = 2.0  # of a slice's first bracket, on the log scale
_MAX_SHRINKS = 60  # by then the bracket is the current point


@inline
def _error_moments(start: int, end: int, ratings: tuple, amplitude: float) -> tuple:
    """Return the weighted sums of 1, error², error * score and score² over ratings `start` to `end`."""
    observed, scores, weights = ratings
    count = squares = products = signal = splat(0.0)
    for at in range(start, end, LANES):
        weight = if_less(lane_numbers(), end - at, load(weights, at) if len(weights) else splat(1.0), 0.0)
        score = if_less(lane_numbers(), end - at, load(scores, at), 0.0)
        error = load(observed, at) - score * amplitude
        count, squares = count + weight, squares + weight * error * error
        products, signal = products + weight * error * score, signal + weight * score * score
    return total(count), total(squares), total(products), total(signal)


@inline
def _log_posterior(
    log_amplitude: float, log_sd: float, ratings: tuple, precision: np.ndarray, mean: np.ndarray
) -> float:
    """Return the log density of an amplitude and of the sd of the ratings, which is amplitude times noise."""
    old_amplitude, (count, squares, products, signal) = ratings
    change = np.exp(log_amplitude) - old_amplitude
    squares += change * (change * signal - 2.0 * products) + count * RESOLUTION**2
    noise = log_sd - log_amplitude - mean[-1]
    penalty = precision[-1, -1] * noise**2
    if len(mean) > 1:
        stretch = log_amplitude - mean[0]
        penalty += stretch * (precision[0, 0] * stretch + 2.0 * precision[0, 1] * noise)
    return -count * log_sd - 0.5 * (squares * np.exp(-2.0 * log_sd) + penalty)


@kernel
def draw_noise_scales(
    key: np.uint64,
    first: int,
    last: int,
    starts: np.ndarray,
    observed: np.ndarray,
    scores: np.ndarray,
    weights: np.ndarray,
    prior: tuple,
    responses: np.ndarray,
    latent: np.ndarray,
) -> None:
    """Move ``responses[first:last]`` by slice sampling (Neal, 2003); set `latent` to rating over amplitude.

    The ratings' sd and the amplitude move in turn, since the data bear on the two separately.
    `prior` is a ResponsePrior.
    """
    precisions, prior_of, means = prior
    size = responses.shape[1]
    for user in range(first, last):
        start, end, precision, mean = (
            starts[user],
            starts[user + 1],
            precisions[prior_of[user]],
            means[prior_of[user]],
        )
        log_amplitude = np.float64(responses[user, 0]) if size > 1 else 0.0
        log_sd, amplitude = log_amplitude + responses[user, size - 1], np.exp(log_amplitude)
        ratings = amplitude, _error_moments(start, end, (observed, scores, weights), amplitude)
        height = _log_posterior(log_amplitude, log_sd, ratings, precision, mean)
        for turn in range(size):
            own_key = branch(branch(key, user), turn)
            floor, low = height + np.log(uniform(own_key, 0)), -_WIDTH * uniform(own_key, 1)
            high = low + _WIDTH
            for attempt in range(_MAX_SHRINKS):
                move = low + (high - low) * uniform(own_key, 2 + attempt)
                proposal = log_amplitude + move * turn, log_sd + move * (1 - turn)
                reached = _log_posterior(proposal[0], proposal[1], ratings, precision, mean)
                if reached > floor:
                    (log_amplitude, log_sd), height = proposal, reached
                    break
                low, high = (move, high) if move < 0 else (low, move)
        responses[user, 0] = log_amplitude
        responses[user, size - 1] = log_sd - log_amplitude
        inverse = np.float32(np.exp(-log_amplitude))
        for at in range(np.uint64(start), np.uint64(end)):
            latent[at] = observed[at] * inverse
