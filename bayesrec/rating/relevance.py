"""The choice model of a rating fit, for ``by="relevance"``: a rating that a user chose to give is a pick."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayesrec.choice.counts import Workers
from bayesrec.choice.fit import ChoiceFit
from bayesrec.choice.model import ChoiceModel
from bayesrec.choice.predictor import Predictor
from bayesrec.data.event_splits import DAY
from bayesrec.data.events import Events, checked_events
from bayesrec.data.ratings import Ratings
from bayesrec.posterior.model import Run

_MODEL = ChoiceModel(repeats=False)
_STALE_SHARE = 0.01  # of ratings that the tables have not counted; popularity and histories are always fresh


def pick_model(ratings: Ratings, earlier: Predictor | None, run: Run, cores: int | None) -> ChoiceFit:
    """Learn who picks what, or bring what was learnt `earlier` up to date."""
    workers = Workers(cores)
    if earlier is None or len(ratings) >= 2 * earlier.n_learnt:
        events = checked_events(ratings if dates_picks(ratings) else replace(ratings, times=None))
        predictor = _MODEL.learnt(events, None, run, workers)
    else:
        events = Events.of(replace(ratings, times=None) if earlier.plan.period is None else ratings)
        has_new_items = len(events.items) > len(earlier.counts.available)
        stale = has_new_items or len(events) > (1 + _STALE_SHARE) * earlier.n_counted
        predictor = replace(earlier, run=run).recounted(events, None, workers, tables=stale)
    return ChoiceFit(model=_MODEL, run=run, cores=cores, events=events, predictor=predictor)


def dates_picks(ratings: Ratings) -> bool:
    """Say whether the ratings' times tell when items were picked.

    They don't if most ratings come on their user's first day: those users list what they saw years ago.
    """
    if ratings.times is None:
        return False
    first = np.full(ratings.n_users, np.inf)
    np.fmin.at(first, ratings.user_codes, ratings.times)
    return bool(np.mean(ratings.times >= first[ratings.user_codes] + DAY) > 0.5)


@dataclass(frozen=True)
class Picks:
    """A choice model, asked in a rating fit's codes. If it holds a visitor, every user is that visitor."""

    fit: ChoiceFit

    def of_visitor(self, ratings: Ratings) -> Self:
        """Return the model for a visitor with these `ratings`."""
        events = Events.of(ratings if self.fit.predictor.plan.period else replace(ratings, times=None))
        return type(self)(self.fit.visited(events)[0])

    def chances(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the probabilities of shape (users, items)."""
        return self.fit.chances(users * (not self.fit.visiting), items)

    def log_draws(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the log probabilities of shape (draws, users, items)."""
        return self.fit.score_grid(users * (not self.fit.visiting), items)(slice(None))
