"""Credible intervals from draws."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from bayesrec.errors import InputError
from bayesrec.runtime.limits import require_choice

CI_PROB = 0.89
CI_KIND = "eti"


@dataclass(frozen=True)
class Interval:
    """Which interval to show: its probability, and equal-tailed ("eti") or highest-density ("hdi")."""

    prob: float = CI_PROB
    kind: str = CI_KIND

    def __post_init__(self) -> None:
        if not isinstance(self.prob, Real) or not 0 < self.prob < 1:
            raise InputError(f"ci_prob must lie between 0 and 1, such as 0.89, not {self.prob!r}.")
        require_choice("ci_kind", self.kind, ("eti", "hdi"))

    def __str__(self) -> str:
        return f"{100 * self.prob:g}% {'equal-tailed' if self.kind == 'eti' else 'highest-density'} interval"

    @property
    def attrs(self) -> dict[str, Any]:
        """What a table says about its intervals."""
        return {"ci_prob": self.prob, "ci_kind": self.kind}

    @property
    def tails(self) -> tuple[float, float]:
        """The cumulative probabilities at the ends of the equal-tailed interval."""
        return (1 - self.prob) / 2, (1 + self.prob) / 2

    def of(self, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper ends, of shape (...), for `draws` of shape (..., draws).

        Whole-number draws, such as positions in a list, get whole-number ends.
        """
        ordered = np.sort(draws, axis=-1)  # NumPy's vectorised sort beats np.quantile's partitions
        count = ordered.shape[-1]
        if self.kind == "hdi":
            span = min(int(self.prob * count), count - 1)
            start = np.argmin(ordered[..., span:] - ordered[..., : count - span], axis=-1)[..., None]
            ends = np.take_along_axis(ordered, np.concatenate([start, start + span], axis=-1), axis=-1)
            return _widened(ends[..., 0]), _widened(ends[..., 1])
        low, high = (tail * (count - 1) for tail in self.tails)
        if ordered.dtype.kind == "i":
            return _widened(ordered[..., int(low)]), _widened(ordered[..., int(np.ceil(high))])
        return _interpolated(ordered, low), _interpolated(ordered, high)


def _widened(values: np.ndarray) -> np.ndarray:
    return values.astype(np.int64 if values.dtype.kind == "i" else np.float64)


def _interpolated(ordered: np.ndarray, position: float) -> np.ndarray:
    below, above = _widened(ordered[..., int(position)]), _widened(ordered[..., int(np.ceil(position))])
    return below + (position - int(position)) * (above - below)
