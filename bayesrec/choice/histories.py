"""Rows of events, oldest first: what signals are counted from, and what they are asked about."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

DECAY = 0.7  # of an event's weight with each later basket, in the "recent" query
_QUERY_LENGTH = 128  # older events than these change little, and cost time in proportion


@dataclass(frozen=True, eq=False)
class Histories:
    """The events that count in favour, a row for each user or for each moment at which one is asked about.

    Attributes
    ----------
    starts : int64 array of shape (rows + 1,)
        Row r holds the events ``starts[r]:starts[r + 1]``.
    users : int array of shape (rows,)
        Whose each row is; negative for someone who is not in the counts.
    items, baskets, kinds : int32 arrays of shape (events,)
        Events at one moment share a basket.
    weights : float32 array of shape (events,)
        What each event is worth, by its kind and count.
    times : float64 array of shape (events,), or None
    now : float
        When the log ends.
    n_items : int
    ordered : bool
        Whether anyone's events come one after another.
    """

    starts: np.ndarray
    users: np.ndarray
    items: np.ndarray
    baskets: np.ndarray
    kinds: np.ndarray
    weights: np.ndarray
    times: np.ndarray | None
    now: float
    n_items: int
    ordered: bool

    def __len__(self) -> int:
        return len(self.users)

    @cached_property
    def lengths(self) -> np.ndarray:
        """The number of events in each row."""
        return np.diff(self.starts)

    @cached_property
    def rows(self) -> np.ndarray:
        """Each event's row."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths)

    @cached_property
    def steps(self) -> np.ndarray:
        """Each event's basket, numbered without gaps through all the rows."""
        is_first = (np.diff(self.baskets, prepend=-1) != 0) | (np.diff(self.rows, prepend=-1) != 0)
        return np.cumsum(is_first, dtype=np.int32) - 1

    @cached_property
    def basket_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each event's basket starts and ends."""
        edges = np.r_[0, np.cumsum(np.bincount(self.steps))].astype(np.int32)
        return edges[self.steps], edges[self.steps + 1]

    @cached_property
    def steps_back(self) -> np.ndarray:
        """How many baskets follow each event in its row."""
        return self.steps[self.starts[1:][self.rows] - 1] - self.steps

    @cached_property
    def last_times(self) -> np.ndarray:
        """When each row's last event was; `now` for an empty row."""
        last = np.full(len(self), self.now)
        if self.times is not None:
            last[self.lengths > 0] = self.times[self.starts[1:][self.lengths > 0] - 1]
        return last

    @cached_property
    def pattern(self) -> csr_array:
        """Rows by items: the summed worth of a row's events on the item, with repeats counting less."""
        matrix = self.matrix(self.weights).copy()
        matrix.sum_duplicates()
        matrix.data = np.where(matrix.data > 1, 1 + np.log(matrix.data) / 2, matrix.data)
        return matrix

    @cached_property
    def queries(self) -> dict[str, csr_array]:
        """Rows by items: the history under each weighting, by name. A row sums to 1 unless it is empty."""
        if not self.ordered:
            return {"all": unit_rows(self.pattern)}
        first, end = self.basket_bounds
        later = self.starts[1:][self.rows] - end
        shared = self.weights / np.sqrt(end - first)  # a large basket says less through each of its items
        weights = {
            "last": self.weights * (later == 0),
            "recent": shared * DECAY ** np.minimum(self.steps_back, 12) * (self.steps_back < 12),
            "all": self.weights / np.sqrt(1 + later + (end - first - 1) / 2) * (later < _QUERY_LENGTH),
        }
        return {name: unit_rows(self.matrix(values)) for name, values in weights.items()}

    def matrix(self, values: np.ndarray) -> csr_array:
        """Return the events' nonzero `values` by row and item. A repeated item has several entries."""
        kept = values != 0
        starts = np.r_[0, np.cumsum(kept)][self.starts].astype(np.int32)
        entries = values[kept].astype(np.float32), self.items[kept], starts
        return csr_array(entries, shape=(len(self), self.n_items))

    def where(self, kept: np.ndarray) -> Self:
        """Return the same rows with only the `kept` events."""
        return self._with_events(kept, starts=np.r_[0, np.cumsum(kept)][self.starts])

    def take(self, rows: np.ndarray, ends: np.ndarray | None = None) -> Self:
        """Return the given rows, each cut off before its event in `ends`. A row out of range is empty."""
        exists = (rows >= 0) & (rows < len(self))
        rows = np.where(exists, rows, -1)
        lengths = ((self.starts[rows + 1] if ends is None else ends) - self.starts[rows]) * exists
        starts = np.r_[0, np.cumsum(lengths)]
        events = np.arange(starts[-1]) + np.repeat(self.starts[rows] - starts[:-1], lengths)
        users = np.full(len(rows), -1)
        users[exists] = self.users[rows[exists]]
        return self._with_events(events, starts=starts, users=users)

    def _with_events(self, events: np.ndarray, **changes: Any) -> Self:
        for name in ("items", "baskets", "kinds", "weights", "times"):
            if getattr(self, name) is not None:
                changes[name] = getattr(self, name)[events]
        return replace(self, **changes)


def scaled(matrix: csr_array, rows: Any = None, columns: Any = None) -> csr_array:
    """Return `matrix` with each row and each column multiplied by its factor."""
    data = matrix.data
    if rows is not None:
        data = data * np.repeat(rows.astype(np.float32), np.diff(matrix.indptr))
    if columns is not None:
        data = data * columns.astype(np.float32)[matrix.indices]
    matrix = copy.copy(matrix)  # the constructor's checks would be a tenth of one list's time
    matrix.data = data
    return matrix


def unit_rows(matrix: csr_array) -> csr_array:
    """Scale each row to sum to 1."""
    return scaled(matrix, 1 / np.maximum(matrix @ np.ones(matrix.shape[1], np.float32), 1e-30))
