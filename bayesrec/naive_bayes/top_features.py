"""The features that weigh most, in a class or in one row."""

import numpy as np
from scipy.sparse import diags_array

from bayesrec.naive_bayes.bags import Entries
from bayesrec.naive_bayes.moments import interval_of
from bayesrec.naive_bayes.shares import Shares
from bayesrec.posterior.intervals import Interval


def contrasts_of(shares: Shares, features: np.ndarray) -> np.ndarray:
    """Return each log share less the average of the other classes', of shape (features, classes)."""
    logs = shares.log_mean(features)
    return logs - (logs.sum(axis=1, keepdims=True) - logs) / (logs.shape[1] - 1)


def strongest(shares: Shares, n: int) -> np.ndarray:
    """Return the features (up to n, classes) with the largest contrast in each class, best first."""
    every = np.arange(len(shares.groups))
    best, weights = np.empty((0, len(shares.class_prior)), np.int64), np.empty((0, len(shares.class_prior)))
    for block in shares.blocks(len(every)):
        features, contrasts = every[block], contrasts_of(shares, every[block])
        if len(best) == n:
            hopeful = (contrasts > weights[-1]).any(axis=1)
            features, contrasts = features[hopeful], contrasts[hopeful]
        best = np.vstack([best, np.broadcast_to(features[:, None], contrasts.shape)])
        weights = np.vstack([weights, contrasts])
        order = np.argsort(-weights, axis=0, kind="stable")[:n]
        best, weights = np.take_along_axis(best, order, 0), np.take_along_axis(weights, order, 0)
    return best


def weight_columns(
    shares: Shares, features: np.ndarray, scales: np.ndarray, code: int, interval: Interval, n_draws: int
) -> dict[str, np.ndarray]:
    """Return ``weight, lower, upper``: the `features`' contrasts in class `code`, times their `scales`."""
    cumulants = shares.cumulants(Entries(diags_array(scales, format="csc"), features)).against_the_rest(code)
    lower, upper = interval_of(cumulants, interval, n_draws)
    return {"weight": scales * contrasts_of(shares, features)[:, code], "lower": lower, "upper": upper}
