"""Scores of top-N lists from their hits."""

import numpy as np

from bayesrec.runtime.workers import Columns


def hit_scores(users: np.ndarray, positions: np.ndarray, n_relevant: np.ndarray, n: int) -> Columns:
    """Return each user's ``ndcg``, ``precision`` and ``recall`` at `n`, with binary relevance.

    Parameters
    ----------
    users, positions : int arrays of shape (hits,)
        Each hit's user, as an index into `n_relevant`, and its position from 1 to `n`.
    n_relevant : int array of shape (users,)
        How many items each user could have had as hits; at least 1.
    n : int
    """
    best = np.minimum(n_relevant, n)
    discounts = 1 / np.log2(np.arange(max(best.max(initial=0), positions.max(initial=0))) + 2)
    hits = np.bincount(users, minlength=len(n_relevant))
    gain = np.bincount(users, discounts[positions - 1], len(n_relevant))
    return {"ndcg": gain / discounts.cumsum()[best - 1], "precision": hits / n, "recall": hits / n_relevant}
