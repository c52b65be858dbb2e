"""The simple lists that a model of picks has to beat."""

from collections.abc import Callable

import numpy as np

from bayesrec.choice.fit import ChoiceFit
from bayesrec.data.event_splits import DAY
from bayesrec.evaluation.list_metrics import Lists
from bayesrec.ranking.eligibility import Eligibility
from bayesrec.runtime.streams import generator

_OWN_HALF_LIFE = 60 * DAY


def baseline_lists(fit: ChoiceFit, users: np.ndarray, n: int, eligibility: Eligibility) -> dict[str, Lists]:
    """Return the lists, by column name, of those baselines that the log allows. Users go by position.

    They are the items picked most often; those picked most often in the last period; and with repeats, the
    user's own picks, with a half-life of 60 days where there is a clock, and then popular ones.
    """
    log, items, period = fit.histories, eligibility.items, fit.predictor.plan.period
    is_pick = fit.events.of_kinds(fit.predictor.plan.target)[fit.events.in_favour]

    def counts(weights: np.ndarray) -> np.ndarray:
        return np.append(np.bincount(log.items, weights, log.n_items), 0)[np.maximum(items, -1)]

    def listed(ranked: Callable[[int], np.ndarray]) -> Lists:
        found = [np.empty(0, np.int64)]
        for user in users:
            order, mask = ranked(user), eligibility.mask(np.array([user]))[0]
            enough = len(order) if eligibility.allowed else n + np.count_nonzero(~mask)
            found.append(items[order[:enough][mask[order[:enough]]][:n]])
        rows = np.repeat(np.arange(len(users)), [len(own) for own in found[1:]])
        return Lists(rows, np.concatenate(found), np.arange(len(rows)) - np.searchsorted(rows, rows) + 1)

    # Ids often tell an item's age or popularity, so ties go by lot.
    keys = [generator(0).random(len(items)), -counts(is_pick)]
    popular = np.lexsort(keys)
    lists = {"popularity_baseline": listed(lambda _: popular)}
    if log.times is not None and period is not None:
        popular = np.lexsort([*keys, -counts(is_pick & (log.times > log.now - period))])
        lists["popular_lately_baseline"] = listed(lambda _: popular)
    if fit.repeats:
        weights = is_pick * (1.0 if log.times is None else np.exp2((log.times - log.now) / _OWN_HALF_LIFE))

        def own_first(user: int) -> np.ndarray:
            rows = slice(*log.starts[user : user + 2]) if user >= 0 else slice(0)
            own, where = np.unique(log.items[rows], return_inverse=True)
            scores, offered = np.bincount(where, weights[rows], len(own)), np.isin(own, items)
            kept = np.searchsorted(items, own[offered & (scores > 0)])
            order = kept[np.lexsort((keys[0][kept], -scores[offered & (scores > 0)]))]
            rest = popular if eligibility.allowed else popular[: n + len(order)]
            return np.r_[order, rest[~np.isin(rest, order)]]

        lists["own_picks_baseline"] = listed(own_first)
    return lists
