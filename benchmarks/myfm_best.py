"""myFM's best recipe without side features: ordered probit, who rated what on both sides, and the day."""

import time
from typing import Any

import myfm
import numpy as np
from scipy import sparse


class MyfmBest:
    """Fits on construction, keeping the last `kept` of `sweeps` samples."""

    def __init__(self, train: Any, rank: int, sweeps: int, kept: int) -> None:
        self.train = train
        self.days = None if train.times is None else np.unique(train.times // 86_400)
        pattern = sparse.csr_matrix(train.pattern(), dtype=np.float64)
        self.sides = [_side(pattern), _side(pattern.T.tocsr())]
        n_users, n_items = pattern.shape
        shapes = ([] if self.days is None else [len(self.days)]) + [n_users, n_items, n_items, n_users]
        days, blocks = self._design(train)
        ticks = []
        self.model = myfm.MyFMOrderedProbit(rank=rank).fit(
            days,
            train.scale.codes(train.values),
            X_rel=blocks,
            n_iter=sweeps,
            n_kept_samples=kept,
            group_shapes=shapes,
            callback=lambda *_: (False, ticks.append(time.perf_counter())),
        )
        self.seconds = (ticks[-1] - ticks[0]) * sweeps / (sweeps - 1)  # its set-up is left out

    def probabilities(self, test: Any, workers: int) -> np.ndarray:
        """Return each test rating's level probabilities."""
        return self.model.predict_proba(*self._design(test), n_workers=workers)

    def _design(self, ratings: Any) -> tuple[Any, list]:
        frame = ratings.to_frame()
        codes = self.train.users.codes(frame["user"]), self.train.items.codes(frame["item"])
        blocks = [
            myfm.RelationBlock(np.where(rows < 0, side.shape[0] - 1, rows), side)
            for rows, side in zip(codes, self.sides, strict=True)
        ]
        if self.days is None:
            return None, blocks
        day = ratings.times // 86_400
        seen = np.flatnonzero(np.isin(day, self.days))
        entries = np.ones(len(seen)), (seen, np.searchsorted(self.days, day[seen]))
        return sparse.csr_matrix(entries, shape=(len(day), len(self.days))), blocks


def _side(pattern: Any) -> Any:
    """Return each row's id and its partners over the root of their number; last, a row for strangers."""
    partners = sparse.diags(np.diff(pattern.indptr) ** -0.5) @ pattern
    rows = sparse.hstack([sparse.identity(pattern.shape[0]), partners])
    return sparse.vstack([rows, sparse.csr_matrix((1, rows.shape[1]))], format="csr")
