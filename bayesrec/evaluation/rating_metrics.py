"""How close and how honest the predictions of single ratings are."""

import numpy as np

from bayesrec.data.ratings import Ratings
from bayesrec.evaluation.estimates import Estimate, clustered_mean, rank_correlation, root_mean_square
from bayesrec.evaluation.held_out import covered, judged
from bayesrec.rating.predictive import LevelDistribution, NormalMixture, Predictive
from bayesrec.runtime.workers import Columns, batches, joined

_BATCH = 2**15


def rating_metrics(scores: Columns, users: np.ndarray) -> dict[str, Estimate]:
    """Summarise the columns of `judged`, with standard errors clustered by `users`."""
    distance = np.abs(scores["error"])
    metrics = {
        "rmse": root_mean_square(distance, users),
        "mae": clustered_mean(distance, users),
        "bias": clustered_mean(scores["error"], users),
        "log_loss": clustered_mean(scores["log_loss"], users),
        "crps": clustered_mean(scores["crps"], users),
        "coverage_50": clustered_mean(covered(scores, 0.5), users),
        "coverage_90": clustered_mean(covered(scores, 0.9), users),
    }
    if "rating_sd" in scores:
        metrics["error_ordering"] = rank_correlation(scores["rating_sd"], distance, users)
    return metrics


def mean_baseline(train: Ratings, ratings: np.ndarray) -> Columns:
    """Judge the forecast that every rating is like the training ratings as a whole."""
    scale, mean = train.scale, train.values.mean()
    distinct, inverse = np.unique(ratings, return_inverse=True)

    def forecast(rows: int) -> Predictive:
        if scale.levels is None:
            return NormalMixture(np.full((rows, 1), mean), np.full((rows, 1), shape), scale.low, scale.high)
        return LevelDistribution(np.tile(shape, (rows, 1)), scale)

    if scale.levels is None:
        shape = train.values.std()
    else:
        counts = np.bincount(scale.codes(train.values), minlength=len(scale.levels)) + 1
        shape = counts / counts.sum()
    parts = (distinct[rows] for rows in batches(len(distinct), _BATCH))
    columns = joined([judged(np.full(len(part), mean), forecast(len(part)), part) for part in parts])
    del columns["rating_sd"]  # the same for all, so it orders nothing
    return {name: column[inverse] for name, column in columns.items()}
