"""Related items, by the distance between their factors within each draw."""

from typing import Any

import numpy as np
import pandas as pd

from bayesrec.errors import InputError
from bayesrec.factor.draws import CELLS, PopulationDraws
from bayesrec.posterior.intervals import Interval
from bayesrec.ranking.policies import nth_largest
from bayesrec.ranking.scorer import Scorer
from bayesrec.runtime.limits import require_count
from bayesrec.runtime.workers import batches, parallel_map


def similar_items(
    fit: Scorer, embeddings: PopulationDraws, item: Any, n: int, interval: Interval
) -> pd.DataFrame:
    """Return the table of `FactorFit.similar_items`."""
    ids = fit.seen.items
    codes = ids.codes([item])
    if codes[0] < 0:
        raise InputError(f"The item {item!r} is not in this fit, so nothing is known to be like it.")
    n = min(require_count("n", n), len(ids) - 1)
    everything, draws = np.arange(len(ids)), np.arange(fit.run.total)

    def measure(_: None, part: slice) -> np.ndarray:
        rows = embeddings.take(everything, draws[part])
        rows -= rows[:, codes]
        return np.sqrt(np.einsum("dik,dik->di", rows[:, :, :-1], rows[:, :, :-1]))

    parts = batches(len(draws), CELLS // (8 * len(ids) * embeddings.size))
    distances = np.concatenate(parallel_map(measure, None, parts, cores=fit.cores))
    distances[:, codes] = np.inf
    means = distances.mean(axis=0, dtype=np.float64)
    nearest = np.argsort(means, kind="stable")[:n]
    lower, upper = interval.of(distances[:, nearest].T)
    table = pd.DataFrame(
        {
            "position": np.arange(1, n + 1),
            "item": ids.labels[nearest],
            "distance": means[nearest],
            "lower": lower,
            "upper": upper,
            "p_top": np.mean(-distances[:, nearest] >= nth_largest(-distances, max(n, 1)), axis=0),
        }
    )
    table.attrs = {**interval.attrs, "n": n}
    return table
