"""What an event is worth, by its kind and its count: weight = worth[kind] x (count / typical)^exponent."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesrec.data.events import RATING_KINDS, Events

MAX_KINDS = 6  # rarer kinds share the last one
OTHER = "(other)"
_UNLIKED = 0.6  # the worth of a rating short of a like. Learning it is too noisy to do better


@dataclass(frozen=True)
class Worth:
    """The `kinds` that are told apart and their `values`, the largest being 1; and the counts' power."""

    kinds: tuple[str, ...]
    values: tuple[float, ...]
    exponent: float
    typical: float

    @classmethod
    def initial(cls, events: Events) -> Self:
        """Return the same worth for all of `events`, unless they are ratings."""
        if events.kinds is not None and events.kinds.texts.tolist() == RATING_KINDS:
            return cls(tuple(RATING_KINDS), (1.0, _UNLIKED), 0.0, 1.0)
        kinds, typical = [OTHER], 1.0
        if events.kinds is not None and events.kind_codes is not None:
            sizes = np.bincount(events.kind_codes[events.in_favour])
            kinds = events.kinds.texts[np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]].tolist()
            kinds = kinds if len(kinds) <= MAX_KINDS else [*kinds[: MAX_KINDS - 1], OTHER]
        if events.counts is not None:
            typical = float(np.exp(np.log(events.counts[events.in_favour]).mean()))
        return cls(tuple(kinds), (1.0,) * len(kinds), 0.0, typical)

    def codes(self, events: Events) -> np.ndarray:
        """Return each event's position in `kinds`. An unseen kind is "(other)", or else the commonest."""
        if events.kinds is None:
            return np.zeros(len(events), np.int32)
        fallback = self.kinds.index(OTHER) if OTHER in self.kinds else 0
        codes = [self.kinds.index(kind) if kind in self.kinds else fallback for kind in events.kinds.texts]
        return np.array(codes, np.int32)[events.kind_codes]

    def log_counts(self, events: Events) -> np.ndarray:
        """Return the log of each event's count over the typical one, within limits that tame outliers."""
        if events.counts is None:
            return np.zeros(len(events), np.float32)
        return np.log(np.clip(events.counts / self.typical, 0.01, 100), dtype=np.float32)

    def weights(self, events: Events) -> np.ndarray:
        """Return each event's weight."""
        of_counts = np.exp(np.float32(self.exponent) * self.log_counts(events))
        return np.array(self.values, np.float32)[self.codes(events)] * of_counts
