"""Each user's cutpoints and noise, with latent ratings integrated out, then those latent ratings."""

import numpy as np

from bayesrec.factor.conditionals.triangular import factorize, solve_lower, solve_upper
from bayesrec.runtime import normal
from bayesrec.runtime.compiled import inline, kernel
from bayesrec.runtime.simd import LANES, Lanes, if_less, store, total
from bayesrec.runtime.stacks import STACK, load_stack, splat_stack, stack_numbers, stacked
from bayesrec.runtime.streams import branch, uniform

# Rough information per rating. These shape the proposals and can't bias the draws.
_SHIFT_INFORMATION = 0.6
_NOISE_LIKE_GAPS = 0.7
_NOISE_INFORMATION = 0.5
_LONGEST_DRIFT = 3.0  # sds beyond the usual; from a steep tail, a full step would overshoot and stick
_LOG_LIMIT = 20.0  # a proposal further out than e^±20 has no support


@inline
def _fill_cutpoints(
    style: np.ndarray, signs: np.ndarray, center: float, gaps: np.ndarray, cutpoints: np.ndarray
) -> None:
    for gap in range(len(gaps)):
        gaps[gap] = np.exp(style[gap])
    for cut in range(len(signs)):
        place = center
        for gap in range(len(gaps)):
            place += signs[cut, gap] * gaps[gap]
        cutpoints[cut] = place


@inline
def _bounds(levels: Lanes, scores: Lanes, cutpoints: np.ndarray, sharpness: float) -> tuple[Lanes, Lanes]:
    """Return the standardised ends of each rating's level."""
    low, high = splat_stack(-normal.FAR), splat_stack(cutpoints[0])
    for cut in range(len(cutpoints) - 1):
        passed = cut + 0.5
        low = if_less(passed, levels, cutpoints[np.uint64(cut)], low)
        high = if_less(passed, levels, cutpoints[np.uint64(cut + 1)], high)
    return (low - scores) * sharpness, (high - scores) * sharpness


@inline
def _log_likelihood(
    start: int,
    end: int,
    observed: np.ndarray,
    scores: np.ndarray,
    cutpoints: np.ndarray,
    sharpness: float,
    sums: np.ndarray,
) -> tuple[float, float]:
    """Return the log likelihood and its slope in the log noise; leave the cutpoints' slopes in `sums`."""
    for cut in range(len(sums)):
        store(sums, cut * STACK, splat_stack(0.0))
    logs = noise_slope = splat_stack(0.0)
    for at in range(start, end, STACK):
        levels, real = load_stack(observed, at), if_less(stack_numbers(), end - at, 1.0, 0.0)
        low, high = _bounds(levels, load_stack(scores, at) * real, cutpoints, sharpness)
        low_tail, low_density = normal.tail_and_density(low)
        high_tail, high_density = normal.tail_and_density(high)
        probability = normal.between(low, low_tail, high, high_tail)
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
    return total(logs), total(noise_slope)


@inline
def _count_up_to_levels(start: int, end: int, observed: np.ndarray, counts: np.ndarray) -> None:
    for level in range(len(counts)):
        reached = splat_stack(0.0)
        for at in range(start, end, STACK):
            reached += if_less(
                stack_numbers(), end - at, if_less(load_stack(observed, at), level + 0.5, 1.0, 0.0), 0.0
            )
        counts[level] = total(reached)


@inline
def _fill_curvature(
    counts: np.ndarray, signs: np.ndarray, gaps: np.ndarray, n_ratings: int, curvature: np.ndarray
) -> None:
    """Guess the information in a user's ratings, from their level `counts` and the population's `gaps`."""
    n_gaps = len(gaps)
    noise = _NOISE_INFORMATION * n_ratings
    for gap in range(n_gaps):
        line = 0.0
        for other in range(n_gaps):
            moved = 0.0  # ratings beyond both gaps, whose cutpoints both gaps shift
            if signs[n_gaps, gap] > 0 and signs[n_gaps, other] > 0:
                moved = counts[n_gaps + 1] - counts[max(gap, other) + 1] * 0.5 - counts[max(gap, other)] * 0.5
            elif signs[0, gap] < 0 and signs[0, other] < 0:
                moved = counts[min(gap, other) + 1] * 0.5 + counts[min(gap, other)] * 0.5
            entry = _SHIFT_INFORMATION * gaps[gap] * gaps[other] * moved
            if other == gap:
                entry += counts[gap + 1] - counts[gap]
            curvature[gap, other] = entry
            line += entry
        if len(curvature) > n_gaps:
            curvature[n_gaps, gap] = -_NOISE_LIKE_GAPS * line
            noise += _NOISE_LIKE_GAPS**2 * line
    if len(curvature) > n_gaps:
        curvature[n_gaps, n_gaps] = noise


@inline
def _shorten(vector: np.ndarray, limit: float) -> None:
    squares = 0.0
    for entry in range(len(vector)):
        squares += vector[entry] ** 2
    if squares > limit**2:
        for entry in range(len(vector)):
            vector[entry] *= limit / np.sqrt(squares)


@kernel
def draw_ordinal_styles(
    key: np.uint64,
    first: int,
    last: int,
    starts: np.ndarray,
    observed: np.ndarray,
    scores: np.ndarray,
    signs: np.ndarray,
    center: float,
    prior: tuple,
    styles: np.ndarray,
) -> None:
    """Move ``styles[first:last]`` by one preconditioned Langevin step each, with a Metropolis correction.

    The step is the Crank-Nicolson one, which is always accepted where the target is Gaussian with the
    guessed curvature. Its length is random, so nothing needs tuning.

    `signs` and `center` are the link's, and `prior` a StylePrior.
    """
    precisions, worlds, means = prior
    n_gaps, size = styles.shape[1] - 1, means.shape[1]
    curvature = np.zeros((size, size))
    style, gaps, counts = np.empty(n_gaps + 1), np.empty(n_gaps), np.empty(n_gaps + 2)
    slope, move, noise = np.empty(size), np.empty(size), np.empty(size + LANES, np.float32)
    cutpoints, sums = (
        np.full(len(signs) + 1, normal.FAR, np.float32),
        np.empty((len(signs), STACK), np.float32),
    )
    for user in range(first, last):
        start, end, world, own_key = starts[user], starts[user + 1], worlds[user], branch(key, user)
        _count_up_to_levels(start, end, observed, counts)
        for gap in range(n_gaps):
            gaps[gap] = np.exp(means[world, gap])
        _fill_curvature(counts, signs, gaps, end - start, curvature)
        for row in range(size):
            for column in range(row + 1):
                curvature[row, column] += precisions[world, row, column]
        factorize(curvature)
        for at in range(0, size, LANES):
            store(noise, at, normal.normals(own_key, 1 + at))
        step = 0.02 + 1.3 * uniform(own_key, 0)
        jitter = np.sqrt(step * (2.0 - step))
        for entry in range(n_gaps + 1):
            style[entry] = styles[user, entry]
        log_ratio = 0.0
        for proposed in range(2):
            sharpness = np.exp(-style[n_gaps])
            _fill_cutpoints(style, signs, center, gaps, cutpoints)
            value, noise_slope = _log_likelihood(start, end, observed, scores, cutpoints, sharpness, sums)
            for gap in range(n_gaps):
                slope[gap] = 0.0
            for cut in range(len(signs)):
                cut_slope = total(load_stack(sums, cut * STACK)) * sharpness
                for gap in range(n_gaps):
                    slope[gap] += signs[cut, gap] * gaps[gap] * cut_slope
            if size > n_gaps:
                slope[n_gaps] = noise_slope
            for row in range(size):
                pull = 0.0
                for column in range(size):
                    pull += precisions[world, row, column] * (style[column] - means[world, column])
                slope[row] -= pull
                value -= 0.5 * pull * (style[row] - means[world, row])
            solve_lower(curvature, slope)
            _shorten(slope, _LONGEST_DRIFT + np.sqrt(size))
            if proposed:
                log_ratio += value
                for entry in range(size):
                    log_ratio -= 0.5 * ((move[entry] + step * slope[entry]) / jitter) ** 2
            else:
                log_ratio -= value
                for entry in range(size):
                    move[entry] = slope[entry] = step * slope[entry] + jitter * noise[entry]
                    log_ratio += 0.5 * noise[entry] ** 2
                solve_upper(curvature, slope)
                for entry in range(size):
                    style[entry] += slope[entry]
                    if not abs(style[entry]) < _LOG_LIMIT:
                        style[entry], log_ratio = 0.0, -np.inf
        if np.log(uniform(own_key, 1)) < log_ratio:
            for entry in range(size):
                styles[user, entry] = style[entry]


@kernel
def draw_latent(
    key: np.uint64,
    first: int,
    last: int,
    starts: np.ndarray,
    observed: np.ndarray,
    scores: np.ndarray,
    signs: np.ndarray,
    center: float,
    styles: np.ndarray,
    latent: np.ndarray,
) -> None:
    """Draw each rating's latent value from its normal, truncated to its level (Albert and Chib, 1993)."""
    n_gaps = styles.shape[1] - 1
    style, gaps = np.empty(n_gaps), np.empty(n_gaps)
    cutpoints, spill = np.full(len(signs) + 1, normal.FAR, np.float32), np.empty(STACK, np.float32)
    for user in range(first, last):
        for gap in range(n_gaps):
            style[gap] = styles[user, gap]
        _fill_cutpoints(style, signs, center, gaps, cutpoints)
        end, noise = starts[user + 1], np.exp(styles[user, n_gaps])
        for at in range(starts[user], end, STACK):
            middle = load_stack(scores, at)
            low, high = _bounds(load_stack(observed, at), middle, cutpoints, 1 / noise)
            # Mirror a level above the score: small cumulative probabilities keep their digits.
            mirror = if_less(0.0, low + high, -1.0, 1.0)
            low, high = if_less(mirror, 0.0, 0.0 - high, low), if_less(mirror, 0.0, 0.0 - low, high)
            floor = normal.below(low, normal.tail_and_density(low)[0])
            ceiling = normal.below(high, normal.tail_and_density(high)[0])
            shares = stacked(normal.uniforms(key, at), normal.uniforms(key, at + LANES))
            deviate = normal.quantile(floor + shares * (ceiling - floor))
            value = middle + normal.at_most(normal.at_least(deviate, low), high) * mirror * noise
            if at + STACK <= end:
                store(latent, at, value)
            else:
                store(spill, 0, value)
                for lane in range(end - at):
                    latent[at + lane] = spill[lane]
