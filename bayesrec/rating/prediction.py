"""The tables of `predict` and `predict_proba`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesrec.data.scale import Scale
from bayesrec.errors import InputError, Keyword
from bayesrec.posterior.intervals import Interval
from bayesrec.ranking.pairs import Pairs
from bayesrec.ranking.scorer import Scorer
from bayesrec.rating.predictive import LevelDistribution, Predictive
from bayesrec.runtime.limits import require_memory
from bayesrec.runtime.workers import Columns


class Forecast(NamedTuple):
    """The expected ratings (pairs,) and the next ratings' distribution.

    A model that gets the expected ratings' `draws` (pairs, draws) on the way hands those over too.
    """

    expected: np.ndarray
    predictive: Predictive
    draws: np.ndarray | None = None


type Forecaster = Callable[[Pairs], Forecast]


def prediction_table(
    fit: Scorer,
    forecast: Forecaster,
    table: pd.DataFrame,
    interval: Interval,
    rating_sds: Callable[[Pairs, Predictive], np.ndarray] = lambda _, predictive: predictive.sd(),
) -> pd.DataFrame:
    """Return a row of predictions for each row of `table`."""

    def summarize(batch: Pairs, _: np.ndarray) -> Columns:
        expected, predictive, draws = forecast(batch)
        draws = fit.expected_draws(batch) if draws is None else draws
        lower, upper = interval.of(draws)
        rating_lower, rating_upper = predictive.interval(interval)
        return {
            "expected": expected,
            "sd": _row_sds(draws),
            "lower": lower,
            "upper": upper,
            "most_likely": predictive.most_likely(),
            "rating_sd": rating_sds(batch, predictive),
            "rating_lower": rating_lower,
            "rating_upper": rating_upper,
        }

    pairs = fit.coded(table)
    result = table[["user", "item"]].assign(**fit.by_pair(summarize, pairs), **fit.known(pairs))
    result.attrs = interval.attrs
    return result


def probability_table(fit: Scorer, forecast: Forecaster, scale: Scale, table: pd.DataFrame) -> pd.DataFrame:
    """Return a row of level probabilities for each row of `table`."""
    levels = require_levels(scale, "predict_proba")
    require_memory(24 * len(table) * len(levels), "These probabilities", "Ask for fewer pairs at a time.")
    found = fit.by_pair(
        lambda batch, _: {"all": level_probabilities(forecast(batch).predictive)}, fit.coded(table)
    )
    labels = levels.astype(np.int64) if np.all(levels == np.round(levels)) else levels
    return pd.DataFrame(found["all"], index=table.index, columns=pd.Index(labels, name="rating"))


def require_levels(scale: Scale, what: str) -> np.ndarray:
    """Return the rating levels; refuse `what` on a continuous scale."""
    if scale.levels is None:
        raise InputError(
            f"{what} needs ratings on levels, and these are continuous. Use the intervals of "
            "predict, or round the ratings and declare ",
            Keyword("levels"),
            " when reading them.",
        )
    return np.asarray(scale.levels, dtype=np.float64)


def level_probabilities(predictive: Predictive) -> np.ndarray:
    """Return the probabilities of a distribution that is known to be over levels."""
    assert isinstance(predictive, LevelDistribution)
    return predictive.probabilities


def _row_sds(draws: np.ndarray) -> np.ndarray:
    deviations = draws - draws.mean(axis=1, keepdims=True)
    return np.sqrt(np.einsum("pd,pd->p", deviations, deviations) / draws.shape[1], dtype=np.float64)
