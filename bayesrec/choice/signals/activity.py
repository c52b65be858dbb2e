"""How long a history is and how fresh, which decides how far the other signals are trusted."""

from collections.abc import Iterator

import numpy as np

from bayesrec.choice.histories import Histories
from bayesrec.choice.signals.base import Column, Items, Setting, State, item_counts


def count(log: Histories, setting: Setting) -> State:
    """Return each item's log count."""
    return {"popularity": np.log1p(item_counts(log))}


def columns(state: State, histories: Histories, items: Items, setting: Setting) -> Iterator[Column]:
    """Yield columns that are the same for all of a row's items."""
    values = {"history's length": np.log1p(histories.lengths)}
    for weighting, query in histories.queries.items():
        values[f"history's popularity, {weighting}"] = query @ state["popularity"]
    if histories.times is not None and setting.period is not None and not setting.is_next:
        values["time since last event"] = np.log1p(
            8 * (histories.now - histories.last_times) / setting.period
        )
    for name, column in values.items():
        yield Column(name, column.astype(np.float32)[:, None], None)
