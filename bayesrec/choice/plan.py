"""Which pick is meant and what may be picked: the model's options, settled for one log."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesrec.choice import held_out
from bayesrec.choice.held_out import HeldOut
from bayesrec.choice.histories import Histories
from bayesrec.choice.signals.base import Setting
from bayesrec.choice.worth import Worth
from bayesrec.data.events import Events
from bayesrec.data.ids import quote_some
from bayesrec.errors import InputError, Keyword

NEXT = "next"
_DAY = 86_400.0
_PERIODS = (1, 60, 3600, _DAY, 7 * _DAY, 14 * _DAY, 91 * _DAY)  # the default is the longest that fits 8 times
_REPEAT_SHARE = 0.05  # fewer repeats than this are taken for accidents of logging
_RETURNING_SHARE = 0.05  # if fewer of a period's users were there before, it is a log of single visits


def horizon_seconds(horizon: Any) -> float:
    """Return the length of a period such as "14D"."""
    try:
        is_number = pd.api.types.is_number(horizon) or str(horizon).strip().isdigit()
        seconds = np.nan if is_number else pd.Timedelta(horizon).total_seconds()
    except (ValueError, TypeError, OverflowError):
        seconds = np.nan
    if not seconds > 0:
        raise InputError(Keyword("horizon", horizon), ' is not a period such as "14D" or "6h", nor "next".')
    return seconds


def spelt_period(seconds: float) -> str:
    """Spell a period in its largest whole unit."""
    units = {"day": _DAY, "hour": 3600, "minute": 60}
    name, size = next(((name, size) for name, size in units.items() if seconds % size == 0), ("second", 1))
    return f"{seconds / size:g} {name}{'s' * (seconds != size)}"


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
        span = 0.0 if events.times is None else np.nanmax(events.times) - np.nanmin(events.times)
        period = max((p for p in _PERIODS if 8 * p <= span), default=1.0) if span > 0 else None
        if horizon not in (None, NEXT):
            period = horizon_seconds(horizon)
            if period >= span:
                problem = f"a log longer than its {span / _DAY:.3g} days" if span else "events with a time"
                raise InputError(Keyword("horizon", horizon), f" needs {problem}. Leave it out.")
        ordered = bool(events.baskets[-1] > np.count_nonzero(np.bincount(events.user_codes)))
        if horizon == NEXT and not ordered:
            raise InputError(Keyword("horizon", NEXT), " needs events with a time or an order. Leave it out.")
        plan = cls(
            period, ordered and (horizon == NEXT or not period), ordered, False, target, Worth.equal(events)
        )
        log = plan.histories(events)
        if repeats is None:
            visits = len(log.items)
            if ordered:  # one item twice in a basket is no repeat
                visits -= np.count_nonzero((np.diff(log.steps) == 0) & (np.diff(log.items) == 0))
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
