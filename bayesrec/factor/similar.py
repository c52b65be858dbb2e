"""Related items, by the distance between their factors within each draw."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from bayesrec.errors import InputError
from bayesrec.factor.draws import CELLS, PopulationDraws
from bayesrec.posterior.intervals import Interval
from bayesrec.ranking.eligibility import Eligibility, distinct_ids
from bayesrec.ranking.policies import nth_largest
from bayesrec.ranking.scorer import Scorer
from bayesrec.runtime.limits import require_count
from bayesrec.runtime.workers import Columns, batches, joined, parallel_map

_HELD_DISTANCES = 2**25  # queries x candidates x draws at a time: 128 MB


def similar_items(
    fit: Scorer, embeddings: PopulationDraws, item: Any, n: int, offered: Eligibility, interval: Interval
) -> pd.DataFrame:
    """Return the table of `FactorFit.similar_items`."""
    codes, labels = distinct_ids(fit.seen.items, item)
    n = require_count("n", n)
    draws = np.arange(fit.run.total)
    if (codes < 0).any():
        raise InputError(
            f"The item {labels.tolist()[codes.argmin()]!r} is not in this fit, so nothing is like it."
        )

    def nearest(queries: np.ndarray) -> Columns:
        distances = np.empty((len(queries), len(draws), len(offered.items)), np.float32)

        def measure(_: None, part: slice) -> None:
            own, others = (
                embeddings.take(each, draws[part])[:, :, :-1] for each in (codes[queries], offered.items)
            )
            squares = np.einsum("dik,dik->di", others, others)[:, None] - 2 * own @ others.mT
            squares += np.einsum("dik,dik->di", own, own)[:, :, None]
            distances[:, part] = np.sqrt(squares.clip(0)).transpose(1, 0, 2)

        size = CELLS // (8 * (len(offered.items) + 1) * max(embeddings.size, len(queries)))
        parallel_map(measure, None, batches(len(draws), size), cores=fit.cores)
        return joined([listed(query, own) for query, own in zip(queries, distances, strict=True)])

    def listed(query: int, distances: np.ndarray) -> Columns:
        distances[:, offered.items == codes[query]] = np.inf
        means = distances.mean(axis=0, dtype=np.float64)
        best = np.argsort(means, kind="stable")[: min(n, np.isfinite(means).sum())]
        lower, upper = interval.of(distances[:, best].T)
        among = -distances[:, best] >= (nth_largest(-distances, len(best)) if len(best) else 0)
        found = {"query": np.full(len(best), query), "position": np.arange(1, len(best) + 1), "item": best}
        return found | {"distance": means[best], "lower": lower, "upper": upper, "p_top": among.mean(axis=0)}

    if len(codes) == 0:
        raise InputError("Name at least one item to find others like.")
    parts = batches(len(codes), _HELD_DISTANCES // (len(draws) * (len(offered.items) + 1)))
    columns = joined([nearest(np.arange(len(codes))[part]) for part in parts])
    table = pd.DataFrame(
        columns | {"query": labels[columns["query"]], "item": offered.labels[columns["item"]]}
    )
    table = table if isinstance(item, Iterable) and not isinstance(item, str) else table.drop(columns="query")
    table.attrs = {**interval.attrs, "n": int(columns["position"].max(initial=0))}
    return table
