"""Picks that the signals have not seen, from which the weights are learnt."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from bayesrec.choice.histories import Histories
from bayesrec.data.ratings import pair_keys
from bayesrec.runtime.streams import generator

MAX_CHOICES = 12_000  # twice as many add a hundredth of a nat
MAX_PICKS = 16  # of one choice; more are sampled
_PERIODS = 3  # one is too noisy a guide to the next
_FEW_USERS = 4000
_HIDDEN_SHARE = 0.1  # small, so that the signals are much as they will be on the whole log


class HeldOut(NamedTuple):
    """A log to count, some `histories`, and the `picks` (histories, items) that followed each."""

    log: Histories
    histories: Histories
    picks: csr_array


def last_baskets(log: Histories, is_pick: np.ndarray) -> list[HeldOut]:
    """Hold out users' last baskets: several each if users are few, but no more than a tenth of them."""
    first, holds_pick = log.basket_bounds[0], np.bincount(log.steps, is_pick) > 0
    so_far = np.cumsum(holds_pick)[log.steps]
    later = so_far[log.starts[1:][log.rows] - 1] - so_far  # baskets with picks
    n_baskets = np.bincount(log.rows, (first == np.arange(len(first))) & holds_pick[log.steps], len(log))
    most = max(MAX_CHOICES // max(int(np.count_nonzero(n_baskets)), 1), 1)
    chosen = is_pick & (later < np.clip(n_baskets * _HIDDEN_SHARE // 1, 1, most)[log.rows])
    cuts, ends = np.unique(first[chosen]), log.starts[1:].copy()
    np.minimum.at(ends, log.rows[cuts], cuts)
    counted, cuts = log.where(np.arange(len(first)) < ends[log.rows]), _some(cuts, MAX_CHOICES)
    chosen &= np.isin(first, cuts)
    picks = _picks(np.searchsorted(cuts, first[chosen]), log.items[chosen], len(cuts), log)
    return [HeldOut(counted, log.take(log.rows[cuts], cuts), picks)]


def last_periods(log: Histories, is_pick: np.ndarray, period: float) -> list[HeldOut]:
    """Hold out each of the last three periods in turn, and count only what came before it."""
    assert log.times is not None
    parts = []
    for back in range(1, _PERIODS + 1):
        cut = log.now - back * period
        before = log.times <= cut
        if before.any():
            chosen = is_pick & ~before & (log.times <= cut + period)
            parts.append(_by_user(log, replace(log.where(before), now=cut), chosen, MAX_CHOICES // _PERIODS))
    return parts


def hidden_share(log: Histories, is_pick: np.ndarray) -> list[HeldOut]:
    """Hide a tenth of the picks at random; if users are few, up to three such tenths in turn."""
    tenths = generator(0).random(len(is_pick)) // _HIDDEN_SHARE
    hidden = [is_pick & (tenths == tenth) for tenth in range(np.clip(_FEW_USERS // len(log), 1, _PERIODS))]
    return [_by_user(log, log.where(~own), own, MAX_CHOICES) for own in hidden]


def first_picks(log: Histories) -> np.ndarray:
    """Return which events are their user's first on their item."""
    is_first = np.zeros(len(log.items), bool)
    is_first[np.unique(pair_keys(log.rows, log.items), return_index=True)[1]] = True
    return is_first


def _by_user(log: Histories, counted: Histories, chosen: np.ndarray, limit: int) -> HeldOut:
    users = _some(np.unique(log.rows[chosen]), limit)
    chosen = chosen & np.isin(log.rows, users)
    choices = np.searchsorted(users, log.rows[chosen])
    return HeldOut(counted, counted.take(users), _picks(choices, log.items[chosen], len(users), log))


def _picks(choices: np.ndarray, items: np.ndarray, n_choices: int, log: Histories) -> csr_array:
    return csr_array((np.ones(len(items), np.float32), (choices, items)), shape=(n_choices, log.n_items))


def _some(values: np.ndarray, limit: int) -> np.ndarray:
    return np.sort(generator(0).permutation(values)[:limit])
