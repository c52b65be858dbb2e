"""A user's level over time, as a Kalman filter over their days.

    level on a day = level on the last + Normal(0, drift variance x months between)    (the first is the bias)
    a session's effect = level + Normal(0, day variance) + Normal(0, session variance)

`variances` holds those of the bias, the drift, a day and a session. A `timeline` starts as a Timeline does.
"""

import numpy as np

from bayesrec.runtime import normal, streams
from bayesrec.runtime.compiled import inline, kernel
from bayesrec.runtime.simd import LANES, store


@kernel
def add_effects(
    first: int,
    last: int,
    starts: np.ndarray,
    session_of: np.ndarray,
    effects: np.ndarray,
    sign: float,
    values: np.ndarray,
) -> None:
    """Add `sign` times their sessions' `effects` to the `values` of users `first` to `last`."""
    for at in range(np.uint64(starts[first]), np.uint64(starts[last])):
        values[at] += np.float32(sign) * effects[np.uint32(session_of[at])]


@kernel
def summarize(
    first: int, last: int, starts: np.ndarray, timeline: tuple, residuals: tuple, summaries: tuple
) -> None:
    """Reduce each session to one observation of its effect: the mean residual, with its variance."""
    session_of, counts, sessions, days, _ = timeline
    (latent, scores, weights, effects, roots), (means, noises) = residuals, summaries
    for session in range(sessions[days[first]], sessions[days[last]]):
        means[session] = 0.0
    for at in range(np.uint64(starts[first]), np.uint64(starts[last])):
        weight = weights[at] if len(weights) else np.float32(1)
        means[np.uint32(session_of[at])] += (latent[at] - scores[at]) * weight
    for user in range(first, last):
        for session in range(sessions[days[user]], sessions[days[user + 1]]):
            means[session] = means[session] / counts[session] + effects[session]
            noises[session] = 1.0 / (counts[session] * roots[user] * roots[user])


@inline
def _pooled(start: int, end: int, summaries: tuple, session_variance: float) -> tuple[float, float, float]:
    """Pool a day's sessions. Return their mean, its variance, and -2 log density of their disagreement."""
    means, noises = summaries
    mean, variance, deviance = (
        np.float64(means[np.uint64(start)]),
        noises[np.uint64(start)] + session_variance,
        0.0,
    )
    for session in range(np.uint64(start + 1), np.uint64(end)):
        own, gap = noises[session] + session_variance, means[session] - mean
        deviance += gap * gap / (variance + own) + np.log(variance + own)
        mean, variance = mean + gap * variance / (variance + own), variance * own / (variance + own)
    return mean, variance, deviance


@inline
def _log_marginal(timeline: tuple, summaries: tuple, deviations: np.ndarray, variances: np.ndarray) -> float:
    """Return the log density of the sessions' means, with every effect and bias integrated out."""
    _, _, sessions, days, elapsed = timeline
    deviance, product = 0.0, 1.0
    for user in range(len(deviations)):
        level, spread = -np.float64(deviations[user]), variances[0]
        for day in range(np.uint64(days[user]), np.uint64(days[user + 1])):
            mean, noise, own = _pooled(sessions[day], sessions[day + np.uint64(1)], summaries, variances[3])
            spread += variances[1] * elapsed[day]
            whole, gap = spread + noise + variances[2], mean - level
            inverse = 1.0 / whole
            deviance, product = deviance + own + gap * gap * inverse, product * whole
            level, spread = level + gap * spread * inverse, spread - spread * spread * inverse
            if not 1e-200 < product < 1e200:  # one log serves hundreds of days
                deviance, product = deviance + np.log(product), 1.0
    return -0.5 * (deviance + np.log(product))


@kernel
def draw_variances(
    key: np.uint64,
    n_proposals: int,
    timeline: tuple,
    summaries: tuple,
    deviations: np.ndarray,
    priors: np.ndarray,
    variances: np.ndarray,
) -> None:
    """Move the positive `variances` by Metropolis steps on their logs.

    `deviations` says how far each user's bias is from its prior mean. The log prior of each log variance is
    its row of `priors` times (log v, v, 1 / v). Some steps trade one variance for another, since the data
    often tell only their sum.
    """
    height, proposal = _log_marginal(timeline, summaries, deviations, variances), np.empty(4)
    for attempt in range(n_proposals):
        own_key = streams.branch(key, attempt)
        one, other = attempt % 4, int(4 * streams.uniform(own_key, 0))
        if variances[one] == 0.0:
            continue
        # Anywhere from the spread that many full days would leave to a good part of the prior's.
        width = 6.0 * len(timeline[4]) ** (-0.2 - 0.3 * streams.uniform(own_key, 1))
        for at in range(4):
            proposal[at] = variances[at]
        proposal[one], log_ratio = variances[one] * np.exp(width * streams.normal(own_key, 2)), 0.0
        if other != one and other != 1 and one != 1 and variances[other] > 0.0:
            # The ratio moves and the sum stays, which has unit Jacobian in the logs.
            shrink = (variances[one] + variances[other]) / (proposal[one] + proposal[other])
            proposal[one], proposal[other] = proposal[one] * shrink, proposal[other] * shrink
        for at in range(4):
            if variances[at] > 0.0:
                old, new = variances[at], proposal[at]
                log_ratio += priors[at, 0] * np.log(new / old) + (
                    priors[at, 1] - priors[at, 2] / (old * new)
                ) * (new - old)
        reached = _log_marginal(timeline, summaries, deviations, proposal)
        if np.log(streams.uniform(own_key, 3)) < log_ratio + reached - height:
            height = reached
            for at in range(4):
                variances[at] = proposal[at]


@inline
def _normal(key: np.uint64, index: int, held: np.ndarray) -> float:
    """Return the stream's normals in turn, computing eight at a time."""
    if index % LANES == 0:
        store(held, 0, normal.normals(key, index))
    return held[index % LANES]


@kernel
def draw_effects(
    key: np.uint64,
    first: int,
    last: int,
    timeline: tuple,
    summaries: tuple,
    deviations: np.ndarray,
    variances: np.ndarray,
    users: np.ndarray,
    layers: tuple,
    effects: np.ndarray,
) -> None:
    """Draw each user's bias, drift, days and sessions as one block, by filtering forwards and sampling back.

    `variances` has a row for each copy in the design. `effects` gets each session's sum of the three
    `layers`, and the summaries' means get the change in its score.
    """
    (_, _, sessions, days, elapsed), (means, noises), (drifts, of_days, of_sessions) = (
        timeline,
        summaries,
        layers,
    )
    held = np.empty(LANES, np.float32)
    for user in range(first, last):
        copy, own_key, used = user % len(variances), streams.branch(key, user), 0
        rate, day_variance, session_variance = variances[copy, 1], variances[copy, 2], variances[copy, 3]
        level, spread = -np.float64(deviations[user]), variances[copy, 0]
        for day in range(days[user], days[user + 1]):
            mean, noise, _ = _pooled(sessions[day], sessions[day + 1], summaries, session_variance)
            spread += rate * elapsed[day]
            gain = spread / (spread + noise + day_variance)
            level, spread = level + gain * (mean - level), spread * (1.0 - gain)
            drifts[day], of_days[day] = level, spread  # kept here until the way back
        for day in range(days[user + 1] - 1, days[user] - 1, -1):
            step = rate * elapsed[day + 1] if day + 1 < days[user + 1] else np.inf
            gain = of_days[day] / (of_days[day] + step)
            sd = np.sqrt(of_days[day] * (1.0 - gain))
            level = drifts[day] + gain * (level - drifts[day]) + sd * _normal(own_key, used, held)
            mean, noise, _ = _pooled(sessions[day], sessions[day + 1], summaries, session_variance)
            gain = day_variance / (day_variance + noise)
            of_days[day] = gain * (mean - level) + np.sqrt(gain * noise) * _normal(own_key, used + 1, held)
            drifts[day], used = level, used + 2
            for session in range(sessions[day], sessions[day + 1]):
                effect = level + of_days[day]
                if session_variance > 0.0:
                    gain = session_variance / (session_variance + noises[session])
                    sd = np.sqrt(gain * noises[session])
                    of_sessions[session] = gain * (means[session] - effect) + sd * _normal(
                        own_key, used, held
                    )
                    effect, used = effect + of_sessions[session], used + 1
                means[session], effects[session] = effect - effects[session], effect
        users[user, users.shape[1] - 1] += level
        for day in range(days[user], days[user + 1]):
            drifts[day] = drifts[day] - level if rate > 0.0 else 0.0
            of_day = drifts[day] + of_days[day]
            for session in range(sessions[day], sessions[day + 1]):  # rounded as a resumed run will
                effects[session] = of_day + of_sessions[session]
