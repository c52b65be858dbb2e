"""What a signal is: something counted from a log, and the columns that it gives a history's items."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayesrec.choice.histories import Histories

type State = dict[str, Any]  # arrays and sparse matrices, by name
type Items = np.ndarray | None  # each row's items, int32 of shape (rows, wanted); None for all items


@dataclass(frozen=True, eq=False)
class Setting:
    """What signals know besides the events.

    Attributes
    ----------
    period : float or None
        The seconds in which trends are measured, if there is a clock.
    is_next : bool
        Whether the pick follows the user's last event, and not the end of the log.
    repeats : bool
    kinds : tuple of str
        The kinds of event that are told apart, by code.
    terms : csr_array or None
        Items by the terms of their features.
    """

    period: float | None
    is_next: bool
    repeats: bool
    kinds: tuple[str, ...]
    terms: Any = None


class Column(NamedTuple):
    """A signal's float32 `values`, which broadcast to (rows, items), and the prior mean of their weight.

    A column that is the same for all of a row's items has no weight of its own, and `prior` None.
    """

    name: str
    values: np.ndarray
    prior: float | None = 0.0


@dataclass(frozen=True)
class Signal:
    """A way to `count` a log, and to read `columns` from the result.

    Attributes
    ----------
    personal : bool
        Whether it reads a history's items, and so says nothing about a visitor without any.
    holds_users : bool
        Whether its state has a row for each user. Such a state is never saved.
    """

    count: Callable[[Histories, Setting], State]
    columns: Callable[[State, Histories, Items, Setting], Iterator[Column]]
    personal: bool = True
    holds_users: bool = False


def of_items(values: np.ndarray, items: Items) -> np.ndarray:
    """Pick `items` from one value for each item."""
    return values[None] if items is None else values.take(items)


def item_counts(log: Histories) -> np.ndarray:
    """Return how many users picked each item, each weighted by the worth of their events."""
    return np.bincount(log.pattern.indices, log.pattern.data, log.n_items).astype(np.float32)


def usual_shares(log: Histories) -> np.ndarray:
    """Return the geometric mean of each item's share of picks and an even share, to measure shares by."""
    counts = item_counts(log) + 1
    return np.sqrt(counts / counts.sum() / log.n_items)
