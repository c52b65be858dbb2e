"""The words that tell classes apart."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.sparse import diags_array

from bayesrec.naive_bayes.bags import Entries
from bayesrec.naive_bayes.moments import interval_of
from bayesrec.naive_bayes.shares import Shares
from bayesrec.posterior.intervals import Interval

if TYPE_CHECKING:
    from bayesrec.naive_bayes.classifier import ClassifierFit


def _contrasts(shares: Shares, features: np.ndarray) -> np.ndarray:
    """Return each log share less the average of the other classes', of shape (features, classes)."""
    logs = shares.log_mean(features)
    return logs - (logs.sum(axis=1, keepdims=True) - logs) / (logs.shape[1] - 1)


def strongest(shares: Shares, n: int) -> np.ndarray:
    """Return the features (up to n, classes) that speak most for each class, best first."""
    every = np.arange(len(shares.groups))
    best, weights = np.empty((0, len(shares.class_prior)), np.int64), np.empty((0, len(shares.class_prior)))
    for block in shares.blocks(len(every)):
        features, contrasts = every[block], _contrasts(shares, every[block])
        if len(best) == n:
            hopeful = (contrasts > weights[-1]).any(axis=1)
            features, contrasts = features[hopeful], contrasts[hopeful]
        best = np.vstack([best, np.broadcast_to(features[:, None], contrasts.shape)])
        weights = np.vstack([weights, contrasts])
        order = np.argsort(-weights, axis=0, kind="stable")[:n]
        best, weights = np.take_along_axis(best, order, 0), np.take_along_axis(weights, order, 0)
    return best


def of_classes(fit: "ClassifierFit", codes: Iterable[int], n: int, interval: Interval) -> pd.DataFrame:
    """Return the table of ``top_words``."""
    best = strongest(fit.scorer.shares, n)
    tables = [_table(fit, best[:, code], np.ones(len(best)), code, interval) for code in codes]
    return pd.concat(tables, ignore_index=True)


def of_row(fit: "ClassifierFit", entries: Entries, code: int, n: int, interval: Interval) -> pd.DataFrame:
    """Return the table of ``explain``."""
    scales = fit.scorer.tempered(entries).matrix.toarray()[0]
    weights = scales * _contrasts(fit.scorer.shares, entries.features)[:, code]
    order = np.argsort(-np.abs(weights), kind="stable")[:n]
    return _table(fit, entries.features[order], scales[order], code, interval)


def _table(
    fit: "ClassifierFit", features: np.ndarray, scales: np.ndarray, code: int, interval: Interval
) -> pd.DataFrame:
    shares = fit.scorer.shares
    cumulants = shares.cumulants(Entries(diags_array(scales, format="csc"), features)).against_the_rest(code)
    lower, upper = interval_of(cumulants, interval, fit.run.total)
    table = pd.DataFrame(
        {
            "label": fit.labels[np.full(len(features), code)],
            **fit.encoder.spell(fit.scorer.tally.features.take(features)),
            "weight": scales * _contrasts(shares, features)[:, code],
            "lower": lower,
            "upper": upper,
        }
    )
    table.attrs = interval.attrs
    return table
