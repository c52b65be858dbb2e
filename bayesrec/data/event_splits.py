"""Splitting a log of events so that the test is what came later."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bayesrec.data.events import Events
from bayesrec.errors import InputError, Keyword
from bayesrec.runtime.limits import require_count

DAY = 86_400.0
LAST = "last"
_PERIODS = (1, 60, 3600, DAY, 7 * DAY, 14 * DAY, 91 * DAY)
_RANDOM_FOLDS = 5


def period_seconds(period: Any) -> float:
    """Return the length of a period such as "14D", or NaN if it spells none. A bare number has no unit."""
    try:
        is_number = pd.api.types.is_number(period) or str(period).strip().isdigit()
        seconds = np.nan if is_number else pd.Timedelta(period).total_seconds()
    except (ValueError, TypeError, OverflowError):
        return np.nan
    return seconds if seconds > 0 else np.nan


def spelt_period(seconds: float) -> str:
    """Spell a period in its largest whole unit."""
    units = {"day": DAY, "hour": 3600, "minute": 60}
    name, size = next(((name, size) for name, size in units.items() if seconds % size == 0), ("second", 1))
    return f"{seconds / size:g} {name}{'s' * (seconds != size)}"


def usual_period(events: Events) -> float | None:
    """Return the longest round period that fits eight times into the log; None without a clock."""
    fitting = (period for period in _PERIODS if 8 * period <= events.span)
    return float(max(fitting, default=1)) if events.span else None


def split_events(events: Any, at: Any = None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Split a log into training and test events.

    Parameters
    ----------
    events : DataFrame or path
    at : date, period or "last", optional
        The test is all that came from a date on, such as "2011-11-01" (UTC); the log's last period, such as
        "14D"; or each user's last basket. By default a period that suits the log if it has times, "last" if
        it has an order, and otherwise a random fifth.
    """
    train, test = next(windows(Events.of(events), 1, at))
    return train.to_frame(), test.to_frame()


def windows(events: Events, k: int, at: Any = None) -> Iterator[tuple[Events, Events]]:
    """Yield `k` pairs of training and test events: the split `at`, and those before it, latest first."""
    k, rounds = require_count("k", k), _rounds(events, at, k)
    is_random = at is None and not events.span and not events.is_ordered
    for back in range(k):
        train, test = rounds != back if is_random else rounds > back, rounds == back
        if not train.any() or not test.any():
            side = "training" if test.any() else "test"
            raise InputError(
                f"Window {back + 1} from the end has no {side} events. Change "
                if k > 1
                else f"The split leaves no {side} events. Change ",
                Keyword("k" if back else "at"),
                ".",
            )
        yield events.take(train).compacted(), events.take(test).compacted()


def _rounds(events: Events, at: Any, k: int) -> np.ndarray:
    """Return the window that tests each event, from 0 for the latest; infinity for none."""
    if at is None and not events.span and not events.is_ordered:
        return np.random.default_rng(0).integers(max(k, _RANDOM_FOLDS), size=len(events))
    if at == LAST or (at is None and not events.span):
        if not events.is_ordered:
            raise InputError(Keyword("at", LAST), " needs events with a time or an order. Leave it out.")
        ends = np.searchsorted(events.user_codes, events.user_codes, "right") - 1
        is_first = events.baskets == events.baskets[np.searchsorted(events.user_codes, events.user_codes)]
        return np.where(is_first, np.inf, events.baskets[ends] - events.baskets)
    if events.times is None or not events.span:
        raise InputError(Keyword("at", at), " needs events with a time. Leave it out.")
    times = np.nan_to_num(events.times, nan=-np.inf)
    period = usual_period(events) if at is None else period_seconds(at)
    if not np.isnan(period):  # type: ignore[arg-type]
        return np.floor((times.max() - times) / period)
    date = (
        pd.NaT
        if pd.api.types.is_number(at)
        else pd.to_datetime(at, utc=True, format="ISO8601", errors="coerce")
    )
    if pd.isna(date):
        raise InputError(
            Keyword("at", at), ' is not a date such as "2024-01-31", a period such as "14D", or "last".'
        )
    return np.where(times >= date.timestamp(), 0, np.inf)
