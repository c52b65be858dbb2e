"""How often an item is picked: ever, lately, and around the time of the user's last event."""

from collections.abc import Iterator

import numpy as np

from bayesrec.choice.histories import Histories
from bayesrec.choice.signals.base import Column, Items, Setting, State, item_counts, of_items

_HALF_LIVES = {"short": 1 / 7, "medium": 1 / 2, "long": 2}  # in periods: 2, 7 and 28 days for a fortnight
_PSEUDO_COUNT = 0.5  # Jeffreys' prior for a rate
_ERAS = 48
_AT_TIMES = ("era_edges", "eras")


def count(log: Histories, setting: Setting) -> State:
    """Return a column for all the items under each name."""

    def log_sum(values: np.ndarray, prior: float | np.ndarray = _PSEUDO_COUNT) -> np.ndarray:
        return np.log(np.bincount(log.items, values, log.n_items) + prior)

    counts, total = item_counts(log), log_sum(log.weights)
    state = {"popularity": np.log(counts + _PSEUDO_COUNT), "no events": counts == 0}
    state["rarity"] = 1 / np.sqrt(counts + 1)

    def lift(shares: np.ndarray) -> np.ndarray:
        """Return the log of how much more of an item's events than of all fall in `shares`."""
        usual = np.dot(shares, log.weights) / max(log.weights.sum(), 1) + 1e-9
        expected = np.bincount(log.items, log.weights, log.n_items) * usual
        return log_sum(shares * log.weights) - np.log(expected + _PSEUDO_COUNT)

    if setting.terms is not None:
        terms = setting.terms
        of_terms = (terms.T @ state["popularity"]) / np.maximum(terms.sum(axis=0), 1e-9)
        state["popularity of like items"] = (terms @ of_terms) / np.maximum(terms.sum(axis=1), 1e-9)
    if setting.repeats:
        state["picked again"] = total - state["popularity"]
    if len(setting.kinds) > 1:
        state |= {f"share of {kind}": lift(log.kinds == code) for code, kind in enumerate(setting.kinds)}
    if log.ordered:
        state["late in histories"] = lift(np.exp2(-log.steps_back / 2))
        state["in long histories"] = lift(np.log(log.lengths[log.rows]) ** 2)
    if log.times is not None and setting.period is not None:
        ages = (log.now - log.times) / setting.period
        state |= {f"trend, {name}": lift(np.exp2(-ages / life)) for name, life in _HALF_LIVES.items()}
        oldest, newest = np.zeros(log.n_items), np.full(log.n_items, ages.max(initial=0))
        np.maximum.at(oldest, log.items, ages)
        np.minimum.at(newest, log.items, ages)
        state |= {"newness": np.exp2(-2 * oldest), "age": np.log1p(oldest), "idle": np.log1p(4 * newest)}
    state = {name: np.asarray(values, np.float32) for name, values in state.items()}
    return state | _eras(log) if log.times is not None and setting.is_next else state


def columns(state: State, histories: Histories, items: Items, setting: Setting) -> Iterator[Column]:
    """Yield the items' columns. Before any learning, a pick is in proportion to popularity."""
    for name in sorted(state.keys() - _AT_TIMES):
        prior = {"popularity": 1.0, "trend, long": 0.5}.get(name, 0.0)
        yield Column(name, of_items(state[name], items), prior)
    if "eras" in state:
        eras = np.searchsorted(state["era_edges"], histories.last_times)
        yield Column(
            "trend, then", state["eras"][eras] if items is None else state["eras"][eras[:, None], items]
        )


def _eras(log: Histories) -> State:
    """Cut the log into eras of equally many events, and return each item's log lift in each."""
    assert log.times is not None
    edges = np.quantile(np.r_[log.times, log.now], np.arange(1, _ERAS) / _ERAS)
    cells = np.searchsorted(edges, log.times) * log.n_items + log.items
    counts = np.bincount(cells, log.weights, _ERAS * log.n_items).reshape(_ERAS, -1)
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(counts.sum(), 1)
    return {"era_edges": edges, "eras": np.log((counts + 1) / (expected + 1)).astype(np.float32)}
