"""All the signals of one log, counted side by side."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesrec.choice.histories import Histories
from bayesrec.choice.signals import SIGNALS
from bayesrec.choice.signals.base import Column, Items, Setting, State
from bayesrec.runtime.workers import parallel_map


class Workers(NamedTuple):
    """Threads, or a ``dask.distributed`` client."""

    cores: int | None = None
    client: Any = None


@dataclass(frozen=True, eq=False)
class Counts:
    """The state of each signal in use, by name."""

    setting: Setting
    states: dict[str, State]

    @cached_property
    def available(self) -> np.ndarray:
        """The items that something is known about: an event or a feature."""
        has_events, terms = self.states["popularity"]["no events"] == 0, self.setting.terms
        return has_events if terms is None else has_events | (np.diff(terms.indptr) > 0)

    def columns(self, histories: Histories, items: Items, personal: bool = True) -> Iterable[Column]:
        """Yield every signal's columns, or only those that need no history."""
        for name, signal in SIGNALS.items():
            if name in self.states and (personal or not signal.personal):
                yield from signal.columns(self.states[name], histories, items, self.setting)

    def values(self, histories: Histories, items: Items, personal: bool = True) -> np.ndarray:
        """Return the columns in one float32 array of shape (columns, rows, items)."""
        shape = (len(histories), histories.n_items) if items is None else items.shape
        columns = [column.values for column in self.columns(histories, items, personal)]
        values = np.empty((len(columns), *shape), np.float32)
        for out, column in zip(values, columns, strict=True):
            out[...] = column
        return values

    def priors(self, histories: Histories, personal: bool) -> dict[str, float | None]:
        """Return each column's name and the prior mean of its weight."""
        columns = self.columns(histories.take(np.array([-1])), np.zeros((1, 1), np.int32), personal)
        return {column.name: column.prior for column in columns}


def counted(
    logs: Sequence[Histories], setting: Setting, names: Iterable[str], workers: Workers
) -> list[Counts]:
    """Count the named signals of each of `logs`."""
    names = [name for name in SIGNALS if name in set(names)]
    tasks = [(index, name) for name in names for index in range(len(logs))]
    states = dict(zip(tasks, parallel_map(_count, (logs, setting), tasks, **workers._asdict()), strict=True))
    return [Counts(setting, {name: states[index, name] for name in names}) for index in range(len(logs))]


def _count(shared: tuple[Sequence[Histories], Setting], task: tuple[int, str]) -> State:
    (logs, setting), (index, name) = shared, task
    return SIGNALS[name].count(logs[index], setting)
