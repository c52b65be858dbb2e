"""Everything that was learnt from a log, which turns any history into probabilities."""

import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesrec.choice.counts import Counts, Workers, counted
from bayesrec.choice.histories import Histories
from bayesrec.choice.learning import learnt_logits, with_worth
from bayesrec.choice.logit import Logit
from bayesrec.choice.plan import Plan
from bayesrec.choice.probabilities import Deviates, Probabilities, probabilities
from bayesrec.choice.signals import SIGNALS
from bayesrec.data.events import Events
from bayesrec.posterior.model import Run
from bayesrec.runtime.workers import batches, single_threaded_blas

_SCORED_CELLS = 2**22  # signals x users x items at a time: 16 MB for each thread
_FEW_USERS = 16  # each pass reads all the embeddings, so up to four times the cells may go to reach this

# One list asks about its users several times, so each thread keeps those that it scored last.
_latest = threading.local()


@dataclass(frozen=True, eq=False)
class Predictor:
    """The signals' counts and the posterior of their weights.

    Attributes
    ----------
    plan : Plan
    counts : Counts
    logits : (Logit, Logit)
        For users with a history, and for visitors without.
    run : Run
    now : float
        When the log ends.
    n_learnt, n_counted : int
        How many events the log had when the weights were learnt, and when the tables were counted.
    """

    plan: Plan
    counts: Counts
    logits: tuple[Logit, Logit]
    run: Run
    now: float
    n_learnt: int
    n_counted: int

    @classmethod
    def learnt(
        cls,
        plan: Plan,
        events: Events,
        terms: Any,
        run: Run,
        workers: Workers,
        signals: Iterable[str] = SIGNALS,
    ) -> Self:
        """Learn the weights on held-out picks, then count the signals on all of `events`."""
        with single_threaded_blas():
            plan = with_worth(plan, events)
            logits = learnt_logits(plan, events, terms, signals, workers)
        log = plan.histories(events)
        (counts,) = counted([log], plan.setting(terms), signals, workers)
        return cls(plan, counts, logits, run, log.now, len(events), len(events))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))  # without the caches

    def recounted(self, events: Events, terms: Any, workers: Workers, tables: bool = True) -> Self:
        """Keep the weights and count `events` anew; without `tables`, only popularity and neighbours."""
        log, states = self.plan.histories(events), self.counts.states
        names = [name for name in states if tables or SIGNALS[name].holds_users or not SIGNALS[name].personal]
        (counts,) = counted([log], self.plan.setting(terms), names, workers)
        counts = replace(counts, states=states | counts.states)
        return replace(self, counts=counts, now=log.now, n_counted=len(events) if tables else self.n_counted)

    @cached_property
    def deviates(self) -> list[Deviates]:
        """The random numbers of each logit's draws."""
        return Deviates.of(self.logits, self.run)

    @property
    def batch_users(self) -> int:
        """How many users are scored at a time."""
        fitting = _SCORED_CELLS / (len(self.logits[0].names) * len(self.counts.available))
        return int(max(fitting, min(4 * fitting, _FEW_USERS), 1))

    def each(
        self, histories: Histories, refused: Callable[[int], np.ndarray], rows: np.ndarray
    ) -> Iterator[Probabilities]:
        """Yield the probabilities of each of the `rows` of `histories`. A row out of range has no events."""
        for part in batches(len(rows), self.batch_users):
            wanted = np.where(rows[part] < len(histories), np.maximum(rows[part], -1), -1)
            token, scored = getattr(_latest, "scored", (None, {}))
            if token is not histories.starts or not scored.keys() >= set(wanted.tolist()):
                _latest.scored = None, {}  # frees them before their successors take room
                scored = {}
                with single_threaded_blas():
                    scored = self._scored(histories, refused, np.unique(wanted))
                _latest.scored = histories.starts, scored
            yield from (scored[row] for row in wanted.tolist())

    def _scored(
        self, histories: Histories, refused: Callable[[int], np.ndarray], rows: np.ndarray
    ) -> dict[int, Probabilities]:
        is_empty = histories.take(rows).lengths == 0
        scored: dict[int, Probabilities] = {}
        for logit, deviates, own in zip(
            self.logits, self.deviates, (rows[~is_empty], rows[is_empty]), strict=True
        ):
            if len(own):
                found = probabilities(self.counts, logit, deviates, histories.take(own), [*map(refused, own)])
                scored |= dict(zip(own.tolist(), found, strict=True))
        return scored
