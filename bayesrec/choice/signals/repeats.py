"""Whether, how often and how lately the user picked the item before."""

from collections.abc import Iterator

import numpy as np

from bayesrec.choice.histories import Histories
from bayesrec.choice.products import entries
from bayesrec.choice.signals.base import Column, Items, Setting, State, of_items

_HALF_LIVES = {"short": 0.5, "medium": 4, "long": 16}  # in periods, and in baskets


def count(log: Histories, setting: Setting) -> State:
    """Return the log of each item's picks for each user who picked it."""
    if not setting.repeats:
        return {}
    picks, users = (
        np.bincount(items, minlength=log.n_items) + 2 for items in (log.items, log.pattern.indices)
    )
    return {"loyalty": np.log(picks / users).astype(np.float32), "users": np.log(users).astype(np.float32)}


def columns(state: State, histories: Histories, items: Items, setting: Setting) -> Iterator[Column]:
    """Yield columns that are 0 for items new to the user."""
    if not state:
        return

    def summed(values: np.ndarray) -> np.ndarray:
        return entries(histories.matrix(values), items)

    times_picked = summed(np.ones(len(histories.items)))
    is_own = np.minimum(times_picked, 1)
    yield Column("own", is_own, 1.0)
    yield Column("own, how often", np.log(np.maximum(times_picked, 1)), 0.5)
    yield Column("own, worth", np.log1p(summed(histories.weights)))
    yield Column("own, item's loyalty", is_own * of_items(state["loyalty"], items))
    yield Column("own, item's popularity", is_own * of_items(state["users"], items) / 2)
    if len(setting.kinds) > 1:
        for code, kind in enumerate(setting.kinds):
            yield Column(f"own, {kind}", np.log1p(summed(histories.kinds == code)))
    ages = {"baskets": histories.steps_back} if histories.ordered else {}
    if histories.times is not None and setting.period is not None:
        ages["time"] = (histories.now - histories.times) / setting.period
    for unit, age in ages.items():
        for name, life in _HALF_LIVES.items():
            yield Column(f"own, {name} {unit}", np.log1p(4 * summed(np.exp2(-age / life))))
