"""Averages with standard errors that allow for one user's ratings going together."""

from typing import NamedTuple

import numpy as np
import pandas as pd


class Estimate(NamedTuple):
    """A value and its standard error, which is NaN where the data can't give one."""

    value: float
    se: float = np.nan


def clustered_mean(values: np.ndarray, clusters: np.ndarray) -> Estimate:
    """Return the mean of `values` (n,), taking whole `clusters` (n,) of 0-based codes as independent."""
    if len(values) == 0:
        return Estimate(np.nan)
    mean, count = float(values.mean()), np.count_nonzero(np.bincount(clusters))
    if count < 2:
        return Estimate(mean)
    totals = np.bincount(clusters, values - mean)
    return Estimate(mean, float(np.sqrt(np.sum(totals**2) * count / (count - 1)) / len(values)))


def root_mean_square(values: np.ndarray, clusters: np.ndarray) -> Estimate:
    """Return the root of the mean square, with its standard error by the delta method."""
    square = clustered_mean(values**2, clusters)
    root = square.value**0.5
    return Estimate(root, square.se / (2 * root) if root else square.se)


def rank_correlation(first: np.ndarray, second: np.ndarray, clusters: np.ndarray) -> Estimate:
    """Return Spearman's correlation. Its standard error is that of Pearson's, taking the ranks as given."""
    if np.ptp(first) == 0 or np.ptp(second) == 0:
        return Estimate(np.nan)
    ranks = (pd.Series(values).rank().to_numpy() for values in (first, second))
    left, right = ((rank - rank.mean()) / rank.std() for rank in ranks)
    correlation = float(np.mean(left * right))
    influence = left * right - correlation * (left**2 + right**2) / 2
    return Estimate(correlation, clustered_mean(influence, clusters).se)
