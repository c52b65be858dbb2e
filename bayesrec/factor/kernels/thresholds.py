"""Each user's cutpoints and noise, with latent ratings integrated out.

Eight users move at once. Arrays whose last axis is the lanes hold one of them in each.
"""

import numpy as np

from bayesrec.factor.kernels.cutpoints import bounds, fill_cutpoints, gather_responses
from bayesrec.factor.kernels.lane_solves import empty_system, factorize, solve_lower, solve_upper
from bayesrec.runtime import normal
from bayesrec.runtime.compiled import inline, kernel
from bayesrec.runtime.simd import LANES, Lanes, if_less, load, magnitude, splat, sqrt, store, total
from bayesrec.runtime.stacks import STACK, load_stack, splat_stack, stack_numbers
from bayesrec.runtime.streams import branch, uniform

# Rough information per rating. These shape the proposals and can't bias the draws.
_SHIFT_INFORMATION = 0.6
_NOISE_LIKE_GAPS = 0.7
_NOISE_INFORMATION = 0.5
_GAP_PER_SHARE = 8.0
_LONGEST_DRIFT = 3.0  # sds beyond the usual; from a steep tail, a full step would overshoot and stick
_LOG_LIMIT = 20.0  # a proposal further out than e^±20 has no support


@inline
def _rows(count: int) -> np.ndarray:
    return np.zeros((count, LANES), np.float32)


@inline
def _log_likelihood(ratings: tuple, cutpoints: np.ndarray, lane: int, noise: float, scratch: tuple) -> float:
    """Return a user's log likelihood, and leave its slopes in the cutpoints and log noise in `scratch`."""
    (start, end, observed, scores, weights), (sums, slopes) = ratings, scratch
    for cut in range(len(sums)):
        store(sums, cut * STACK, splat_stack(0.0))
    logs = noise_slope = splat_stack(0.0)
    for at in range(start, end, STACK):
        levels, real = load_stack(observed, at), if_less(stack_numbers(), end - at, 1.0, 0.0)
        low, high = bounds(levels, load_stack(scores, at) * real, cutpoints, lane, noise)
        low_tail, low_density = normal.tail_and_density(low)
        high_tail, high_density = normal.tail_and_density(high)
        probability = normal.between(low, low_tail, high, high_tail)
        if len(weights):
            real *= load_stack(weights, at)
        logs += normal.log(probability) * real
        inverse = real / probability
        # Zeroing the open ends keeps subnormal numbers, which are slow, out of the sums.
        down = if_less(low, -8.0, 0.0, low_density) * inverse
        up = if_less(8.0, high, 0.0, high_density) * inverse
        noise_slope += low * down - high * up
        for cut in range(len(sums)):
            beside = if_less(
                levels,
                cut + 0.5,
                if_less(cut - 0.5, levels, up, 0.0),
                if_less(levels, cut + 1.5, 0.0 - down, 0.0),
            )
            store(sums, cut * STACK, load_stack(sums, cut * STACK) + beside)
    for cut in range(len(sums)):
        slopes[cut, lane] = total(load_stack(sums, cut * STACK))
    slopes[len(sums), lane] = total(noise_slope)
    return total(logs)


@inline
def _count_up_to_levels(ratings: tuple, counts: np.ndarray, lane: int) -> None:
    start, end, observed, weights = ratings
    for level in range(len(counts)):
        reached = splat_stack(0.0)
        for at in range(start, end, STACK):
            weight = load_stack(weights, at) if len(weights) else splat_stack(1.0)
            within = if_less(load_stack(observed, at), level + 0.5, weight, 0.0)
            reached += if_less(stack_numbers(), end - at, within, 0.0)
        counts[level, lane] = total(reached)


@inline
def _fill_curvature(
    counts: np.ndarray, anchor: int, prior: tuple, gaps: np.ndarray, system: np.ndarray
) -> None:
    """Add to the prior's precision a guess at the information in ratings with these `counts`."""
    precision, mean, typical = prior
    n_gaps, size, stride = len(counts) - 2, len(mean), system.shape[1] * LANES
    n_ratings = load(counts, (n_gaps + 1) * LANES)
    noise = _NOISE_INFORMATION * n_ratings
    for at in range(0, n_gaps * LANES, LANES):
        # A level that a busy user avoids has a tiny gap, whose log moves their other cutpoints very little.
        most = _GAP_PER_SHARE * (load(counts, at + LANES) - load(counts, at) + 1.0) / (n_ratings + 1.0)
        store(gaps, at, normal.at_most(load(typical, at), most))
    for gap in range(n_gaps):
        line = splat(0.0)
        for other in range(n_gaps):
            outer = (max(gap, other) if gap >= anchor else min(gap, other)) * LANES
            moved = splat(0.0)  # ratings beyond both gaps, whose cutpoints both gaps shift
            if (gap >= anchor) == (other >= anchor):
                below = (load(counts, outer) + load(counts, outer + LANES)) * 0.5
                moved = n_ratings - below if gap >= anchor else below
            entry = _SHIFT_INFORMATION * load(gaps, gap * LANES) * load(gaps, other * LANES) * moved
            if other == gap:
                entry += load(counts, outer + LANES) - load(counts, outer)
            store(system, gap * stride + other * LANES, entry)
            line += entry
        store(system, n_gaps * stride + gap * LANES, -_NOISE_LIKE_GAPS * line)
        noise += _NOISE_LIKE_GAPS**2 * line
    store(system, n_gaps * (stride + LANES), noise)
    for row in range(size):
        for column in range(row + 1):
            at = row * stride + column * LANES
            store(system, at, load(system, at) + load(precision, (row * size + column) * LANES))


@inline
def _fill_response_slope(slopes: np.ndarray, anchor: int, sizes: np.ndarray, slope: np.ndarray) -> None:
    """Turn `slopes` in the standardised cutpoints into the `slope` in the log gaps."""
    noise_at = (len(sizes) - 1) * LANES
    sharpness, above, below = 1.0 / load(sizes, noise_at), splat(0.0), splat(0.0)
    for at in range(noise_at - LANES, anchor * LANES - 1, -LANES):
        above += load(slopes, at + LANES)
        store(slope, at, above * sharpness * load(sizes, at))
    for at in range(0, anchor * LANES, LANES):
        below -= load(slopes, at)
        store(slope, at, below * sharpness * load(sizes, at))
    store(slope, noise_at, load(slopes, noise_at + LANES))


@inline
def _add_prior(response: np.ndarray, prior: tuple, slope: np.ndarray) -> Lanes:
    """Add the slope of the log prior to `slope`, and return the log prior."""
    precision, mean, _ = prior
    end, value = mean.size, splat(0.0)
    for row in range(0, end, LANES):
        weighted_mean = splat(0.0)
        for at in range(0, end, LANES):
            weighted_mean += load(precision, row * len(mean) + at) * (load(response, at) - load(mean, at))
        store(slope, row, load(slope, row) - weighted_mean)
        value -= 0.5 * weighted_mean * (load(response, row) - load(mean, row))
    return value


@inline
def _drift_share(slope: np.ndarray, size: int) -> Lanes:
    """Return the share of a whitened `slope` that a full step drifts along."""
    squares = splat(0.0)
    for at in range(0, size * LANES, LANES):
        squares += load(slope, at) * load(slope, at)
    return normal.at_most((_LONGEST_DRIFT + np.sqrt(size)) / sqrt(squares), 1.0)


@inline
def _take_prior(priors: tuple, own_prior: int, prior: tuple, lane: int) -> None:
    (precisions, _, means), (precision, mean, gaps) = priors, prior
    for row in range(len(mean)):
        mean[row, lane], gaps[row, lane] = means[own_prior, row], np.exp(means[own_prior, row])
        for column in range(len(mean)):
            precision[row * len(mean) + column, lane] = precisions[own_prior, row, column]


@kernel
def draw_thresholds(
    key: np.uint64,
    first: int,
    last: int,
    starts: np.ndarray,
    observed: np.ndarray,
    scores: np.ndarray,
    weights: np.ndarray,
    anchor: int,
    center: float,
    priors: tuple,
    responses: np.ndarray,
) -> None:
    """Move ``responses[first:last]`` by one preconditioned Langevin step each, with a Metropolis correction.

    The step is the Crank-Nicolson one, which is always accepted where the target is Gaussian with the
    guessed curvature. Its length is random, so nothing needs tuning.

    `anchor` and `center` are the likelihood's, and `priors` a ResponsePrior.
    """
    length, size, prior_of = responses.shape[1], priors[2].shape[1], priors[1]
    prior, taken = (_rows(size * size), _rows(size), _rows(size)), np.full(LANES, -1)
    response, sizes, cutpoints, counts = _rows(length), _rows(length), _rows(length + 1), _rows(length + 1)
    system, move, steps, values = empty_system(size), _rows(size), _rows(1), _rows(1)
    sums, slopes, slope = np.empty((length, STACK), np.float32), _rows(length + 1), system[size]
    own_noise = np.empty(size + LANES, np.float32)
    for group in range(first, last, LANES):
        count = min(LANES, last - group)
        for lane in range(count):
            user = group + lane
            if taken[lane] != prior_of[user]:
                taken[lane] = prior_of[user]
                _take_prior(priors, prior_of[user], prior, lane)
            _count_up_to_levels((starts[user], starts[user + 1], observed, weights), counts, lane)
            for at in range(0, size, LANES):
                store(own_noise, at, normal.normals(branch(key, user), 1 + at))
            for entry in range(size):
                move[entry, lane] = own_noise[entry]
            steps[0, lane] = 0.02 + 1.3 * uniform(branch(key, user), 0)
        gather_responses(responses, group, count, response)
        _fill_curvature(counts, anchor, prior, sizes, system)
        factorize(system, size)
        step, log_ratio = load(steps, 0), splat(0.0)
        jitter = sqrt(step * (2.0 - step))
        for proposed in range(2):
            fill_cutpoints(response, anchor, center, sizes, cutpoints)
            for lane in range(count):
                ratings, noise = (
                    (starts[group + lane], starts[group + lane + 1], observed, scores, weights),
                    sizes[-1, lane],
                )
                values[0, lane] = _log_likelihood(ratings, cutpoints, lane, noise, (sums, slopes))
            _fill_response_slope(slopes, anchor, sizes, slope)
            log_ratio += (2 * proposed - 1) * (load(values, 0) + _add_prior(response, prior, slope))
            solve_lower(system, size)
            drift = step * _drift_share(slope, size)
            if proposed:
                for at in range(0, size * LANES, LANES):
                    back = (load(move, at) + drift * load(slope, at)) / jitter
                    log_ratio -= 0.5 * back * back
                break
            for at in range(0, size * LANES, LANES):
                log_ratio += 0.5 * load(move, at) * load(move, at)
                store(move, at, drift * load(slope, at) + jitter * load(move, at))
                store(slope, at, load(move, at))
            solve_upper(system, size)
            for at in range(0, size * LANES, LANES):
                moved = load(response, at) + load(slope, at)
                store(response, at, if_less(magnitude(moved), _LOG_LIMIT, moved, 0.0))
                log_ratio = if_less(magnitude(moved), _LOG_LIMIT, log_ratio, -np.inf)
        store(values, 0, log_ratio)
        for lane in range(count):
            if np.log(uniform(branch(key, group + lane), 1)) < values[0, lane]:
                for entry in range(size):
                    responses[group + lane, entry] = response[entry, lane]
