"""The tables of `predict` and `predict_proba`."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesrec.errors import InputError
from bayesrec.posterior.intervals import Interval
from bayesrec.posterior.pairs import Pairs
from bayesrec.posterior.predictive import LevelDistribution, Predictive
from bayesrec.runtime.limits import require_memory

if TYPE_CHECKING:
    from bayesrec.posterior.rating_fit import RatingFit

type Columns = dict[str, np.ndarray]


def prediction_table(fit: "RatingFit", table: pd.DataFrame, interval: Interval) -> pd.DataFrame:
    """Return a row of predictions for each row of `table`."""

    def summarize(batch: Pairs, _: np.ndarray) -> Columns:
        expected, draws, predictive = fit.forecast(batch)
        lower, upper = interval.of(draws)
        rating_lower, rating_upper = predictive.interval(interval)
        return {
            "expected": expected,
            "sd": _row_sds(draws),
            "lower": lower,
            "upper": upper,
            "most_likely": predictive.most_likely(),
            "rating_sd": predictive.sd(),
            "rating_lower": rating_lower,
            "rating_upper": rating_upper,
        }

    pairs = fit.coded(table)
    result = table[["user", "item"]].assign(**fit.by_pair(summarize, pairs), **fit.known(pairs))
    result.attrs = interval.attrs
    return result


def probability_table(fit: "RatingFit", table: pd.DataFrame) -> pd.DataFrame:
    """Return a row of level probabilities for each row of `table`."""
    levels = require_levels(fit, "predict_proba")
    require_memory(24 * len(table) * len(levels), "These probabilities", "Ask for fewer pairs at a time.")
    found = fit.by_pair(
        lambda batch, _: {"all": level_probabilities(fit.predictive(batch))}, fit.coded(table)
    )
    labels = levels.astype(np.int64) if np.all(levels == np.round(levels)) else levels
    return pd.DataFrame(found["all"], index=table.index, columns=pd.Index(labels, name="rating"))


def require_levels(fit: "RatingFit", what: str) -> np.ndarray:
    """Return the fit's rating levels; refuse `what` on a continuous scale."""
    if fit.ratings.scale.levels is None:
        raise InputError(
            f"{what} needs ratings on levels, and these are continuous. Use the intervals of predict, "
            "or round the ratings and declare levels= when reading them."
        )
    return np.asarray(fit.ratings.scale.levels, dtype=np.float64)


def level_probabilities(predictive: Predictive) -> np.ndarray:
    """Return the probabilities of a distribution that is known to be over levels."""
    assert isinstance(predictive, LevelDistribution)
    return predictive.probabilities


def joined(parts: list[Columns]) -> Columns:
    """Join batches of columns end to end."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _row_sds(draws: np.ndarray) -> np.ndarray:
    deviations = draws - draws.mean(axis=1, keepdims=True)
    return np.sqrt(np.einsum("pd,pd->p", deviations, deviations) / draws.shape[1], dtype=np.float64)
