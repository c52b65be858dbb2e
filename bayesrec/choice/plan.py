"""Which pick is meant and what may be picked: the model's options, settled for one log."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayesrec.choice import held_out
from bayesrec.choice.held_out import HeldOut
from bayesrec.choice.histories import Histories
from bayesrec.choice.signals.base import Setting
from bayesrec.choice.worth import Worth
from bayesrec.data.event_splits import DAY, period_seconds, spelt_period, usual_period
from bayesrec.data.events import Events
from bayesrec.data.ids import quote_some
from bayesrec.errors import InputError, Keyword

NEXT = "next"
_REPEAT_SHARE = 0.05  # fewer repeats than this are taken for accidents of logging
_RETURNING_SHARE = 0.05  # if fewer of a period's users were there before, it is a log of single visits


@dataclass(frozen=True)
class Plan:
    """What a fit settled before it counted.

    Attributes
    ----------
    period : float or None
        The horizon in seconds, if there is a clock. For the next pick it only sets the scale of trends.
    is_next, ordered, repeats : bool
    target : tuple of str or None
        The kinds of event that are picks; None for all that count in favour.
    worth : Worth
    """

    period: float | None
    is_next: bool
    ordered: bool
    repeats: bool
    target: tuple[str, ...] | None
    worth: Worth

    @classmethod
    def of(cls, events: Events, horizon: str | None, repeats: bool | None, target: Any) -> Self:
        """Fill in the options that were left to the data."""
        if target is not None and (
            events.kinds is None or not events.of_kinds(target)[events.in_favour].any()
        ):
            kinds = "none" if events.kinds is None else quote_some(events.kinds.labels, 6)
            raise InputError(
                Keyword("target", target), f" names no kind of pick in the log, which has {kinds}."
            )
        span, period, ordered = events.span, usual_period(events), events.is_ordered
        if horizon not in (None, NEXT):
            period = period_seconds(horizon)
            if period >= span:
                problem = f"a log longer than its {span / DAY:.3g} days" if span else "events with a time"
                raise InputError(Keyword("horizon", horizon), f" needs {problem}. Leave it out.")
        if horizon == NEXT and not ordered:
            raise InputError(Keyword("horizon", NEXT), " needs events with a time or an order. Leave it out.")
        plan = cls(
            period, ordered and (horizon == NEXT or not period), ordered, False, target, Worth.initial(events)
        )
        log = plan.histories(events)
        if repeats is None:
            visits = len(log.items)
            if ordered:  # one item twice in a basket is no repeat
                visits -= int(np.sum((np.diff(log.steps) == 0) & (np.diff(log.items) == 0)))
            repeats = 1 - log.pattern.nnz / visits >= _REPEAT_SHARE
        if horizon is None and ordered and period and log.times is not None:
            start = log.now - period
            active = (log.lengths > 0) & (log.last_times > start)
            returning = log.times[log.starts[:-1][active]] <= start
            plan = replace(plan, is_next=bool(returning.sum() < _RETURNING_SHARE * active.sum()))
        return replace(plan, repeats=bool(repeats))

    @property
    def question(self) -> str:
        """Which pick a probability is of."""
        if self.is_next or self.period is None:
            return "the user's next pick" if self.is_next else "another pick of the user"
        return f"a pick in the {spelt_period(self.period)} after the log ends"

    def setting(self, terms: Any) -> Setting:
        """Return what the signals need to know."""
        return Setting(self.period, self.is_next, self.repeats, self.worth.kinds, terms)

    def histories(self, events: Events, now: float | None = None) -> Histories:
        """Return the events that count in favour, with a row for each user."""
        kept, times = events.in_favour, None
        if self.period is not None:
            times = np.full(len(events), now, float) if events.times is None else events.times
            now = float(np.nanmax(times, initial=-np.inf if now is None else now))
            times = np.nan_to_num(times, nan=np.nanmin(times, initial=now))[kept]
        n_users = len(events.users)
        return Histories(
            np.searchsorted(events.user_codes[kept], np.arange(n_users + 1, dtype=np.int32)),
            np.arange(n_users),
            events.item_codes[kept],
            events.baskets[kept],
            self.worth.codes(events)[kept],
            self.worth.weights(events)[kept],
            times,
            now or 0.0,
            len(events.items),
            self.ordered,
        )

    def held_out(self, events: Events) -> list[HeldOut]:
        """Hold out picks like those that the fit will be asked about."""
        log, is_pick = self.histories(events), events.of_kinds(self.target)[events.in_favour]
        if not self.repeats:
            is_pick &= held_out.first_picks(log)
        if self.is_next:
            return held_out.last_baskets(log, is_pick)
        if self.period is None:
            return held_out.hidden_share(log, is_pick)
        return held_out.last_periods(log, is_pick, self.period)
