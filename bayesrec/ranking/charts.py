"""One ranking of ids by draws of their values, such as the best items for everyone."""

import numpy as np
import pandas as pd

from bayesrec.posterior.intervals import Interval
from bayesrec.ranking.ranks import count_ranks
from bayesrec.runtime.limits import require_count


def chart(
    name: str, labels: pd.Index, draws: np.ndarray, expected: np.ndarray, n: int, interval: Interval
) -> pd.DataFrame:
    """Return the `n` best of `labels` by `expected`, with the uncertainty of `draws` (labels, draws)."""
    best = np.argsort(-expected, kind="stable")[: require_count("n", n)]
    scores = np.ascontiguousarray(draws.T[:, None], np.float32)
    ranks = np.empty((draws.shape[1], len(best)), np.int32)
    if len(best):
        count_ranks(
            scores,
            np.ones((1, len(labels)), bool),
            np.arange(len(labels)),
            np.array([0, len(best)]),
            best,
            0,
            ranks,
        )
    table = pd.DataFrame(
        {"position": np.arange(1, len(best) + 1), name: labels[best], "expected": expected[best]}
    )
    table["lower"], table["upper"] = interval.of(draws[best])
    table["p_top"] = np.mean(ranks <= len(best), axis=0)
    table["position_lower"], table["position_upper"] = interval.of(ranks.T)
    table.attrs = {**interval.attrs, "n": len(best)}
    return table
