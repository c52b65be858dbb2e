"""Some users' probabilities of every item, and their posterior draws.

In draw d, log p = score + (weights[d] - mean) . basis + sd x noise[item, d] - sd^2 / 2, normalised. The
normaliser follows the draws of the user's likeliest items; the errors of the many others average out.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bayesrec.choice.counts import Counts
from bayesrec.choice.histories import Histories
from bayesrec.choice.logit import Logit
from bayesrec.choice.sampling_error import MAX_SD, error_sds
from bayesrec.posterior.model import Run
from bayesrec.runtime.streams import generator

_HEAD = 256  # items whose draws enter the normaliser
_WINDOWS = 2**19  # each item reads its noise from its own window of one long stream
_STRIDE = 324_033  # odd, so that no two of that many items share a window


class Deviates(NamedTuple):
    """What makes the draws: `weights` less their mean (weights, draws), and `noise` (windows, draws)."""

    weights: np.ndarray
    noise: np.ndarray

    @classmethod
    def of(cls, logits: tuple[Logit, ...], run: Run) -> list[Self]:
        """Return those of each logit."""
        rng = generator(run.seed, 2001)  # a stream that no chain of a rating fit has
        noise = sliding_window_view(rng.standard_normal(_WINDOWS + run.total, np.float32), run.total)
        shifts = (logit.root @ rng.standard_normal((len(logit.mean), run.total)) for logit in logits)
        return [cls(shift.astype(np.float32), noise) for shift in shifts]


@dataclass(eq=False)
class Probabilities:
    """One user's log probability of each item, and the signals (columns, items) behind it.

    A last entry of `log_p` is for any item outside the catalogue. It gets the least likely item's chance, as
    do the `unscored` items.
    """

    log_p: np.ndarray
    values: np.ndarray
    unscored: np.ndarray
    logit: Logit
    deviates: Deviates
    _normaliser: tuple[np.ndarray, np.ndarray] | None = field(default=None, init=False)

    def of(self, items: np.ndarray) -> np.ndarray:
        """Return the probabilities of `items`, whose codes may be out of range."""
        return np.exp(self.log_p[self._columns(items)], dtype=np.float64)

    def log_draws(self, items: np.ndarray, draws: slice) -> np.ndarray:
        """Return the log probabilities of `items`, of shape (items, draws)."""
        if self._normaliser is None:
            head = np.argpartition(self.log_p[:-1], -min(_HEAD, len(self.log_p) - 1))[-_HEAD:]
            head.sort()
            chances = self.of(head)
            centre = self.logit.basis(self.values[:, head]) @ (chances / max(chances.sum(), 1e-30))
            total = np.exp(self._moved(head, centre.astype("f"), slice(None))).sum(axis=0) + max(
                1 - chances.sum(), 0
            )
            self._normaliser = centre.astype("f"), np.log(total, dtype=np.float32)
        centre, log_total = self._normaliser
        return np.minimum(self._moved(items, centre, draws) - log_total[draws], 0)

    def _moved(self, items: np.ndarray, centre: np.ndarray, draws: slice) -> np.ndarray:
        columns = self._columns(items)
        values, is_scored = self.values[:, np.minimum(columns, len(self.log_p) - 2)], ~self.unscored[columns]
        sds = np.where(is_scored, error_sds(self.logit, values), np.float32(MAX_SD))
        moved = ((self.logit.basis(values).T - centre) * is_scored[:, None]) @ self.deviates.weights[:, draws]
        moved += self.deviates.noise[items % _WINDOWS * _STRIDE % _WINDOWS, draws] * sds[:, None]
        moved += (self.log_p[columns] - sds**2 / 2)[:, None]
        return moved

    def _columns(self, items: np.ndarray) -> np.ndarray:
        return np.where(items >= 0, np.minimum(items, len(self.log_p) - 1), len(self.log_p) - 1)


def probabilities(
    counts: Counts, logit: Logit, deviates: Deviates, histories: Histories, refused: list[np.ndarray]
) -> list[Probabilities]:
    """Score every item for rows that all have a history, or all have none.

    `refused` holds the items that each row turned down. With repeats they are as unlikely as any item, and
    without, they can't be picked, like those in the history.
    """
    values = counts.values(histories, None, personal=bool(histories.lengths.any()))
    found = []
    for row, scores in enumerate(logit.scores(values)):
        unscored = np.append(~counts.available, True)
        unscored[refused[row]] = True
        log_p = np.append(scores, np.float32(0))
        log_p[unscored] = log_p.min(where=~unscored, initial=scores.max()) - 1
        if not counts.setting.repeats:
            log_p[histories.items[histories.starts[row] : histories.starts[row + 1]]] = -np.inf
            log_p[refused[row]] = -np.inf
        log_p -= log_p[:-1].max(initial=log_p[-1])
        log_p -= np.log(np.exp(log_p[:-1]).sum(dtype=float) or 1.0)
        found.append(Probabilities(log_p, values[:, row], unscored, logit, deviates))
    return found
