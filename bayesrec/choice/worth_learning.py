"""Learning what events are worth, from how well each tells its user's held-out picks from other items.

An item's odds over its popularity are 1 + gain x the weighted mean of its lift in the table's rows for the
history's events. Each pick of an item new to the user is set against new items drawn by popularity. Log worth
has a standard normal prior, and the counts' exponent Normal(0, 0.5) within 0 and 1.
"""

from dataclasses import replace

import numpy as np

from bayesrec.choice.held_out import HeldOut
from bayesrec.choice.histories import scaled
from bayesrec.choice.products import entries
from bayesrec.choice.signals.base import item_counts, usual_shares
from bayesrec.choice.signals.tables import shared_users
from bayesrec.choice.worth import Worth
from bayesrec.runtime.streams import generator

_MAX_PICKS, _MAX_EVENTS, _RIVALS = 4000, 30, 9  # a sample that settles a handful of numbers in a blink


def learnt_worth(worth: Worth, held: HeldOut) -> Worth:
    """Return `worth` at its posterior mode. The weights in `held` must be counts over the typical one."""
    from scipy.optimize import minimize

    rng, picks = generator(0), held.picks.tocoo()
    log = replace(held.log, weights=np.ones_like(held.log.weights))
    chosen = rng.permutation(np.flatnonzero(held.histories.lengths[picks.row]))[:_MAX_PICKS]
    if len(chosen) == 0 or len(log.items) == 0:
        return worth
    histories, counts = held.histories.take(picks.row[chosen]), item_counts(log) + 1.0
    popular = counts.astype(float) / counts.sum(dtype=float)
    rivals = rng.choice(log.n_items, (len(chosen), _RIVALS), p=popular)
    places = np.column_stack([picks.col[chosen], rivals]).astype(np.int32)
    is_new = entries(histories.matrix(np.ones(len(histories.items))), places) == 0
    lengths = histories.lengths[histories.rows]
    histories = histories.where(
        (rng.random(len(lengths)) * lengths < _MAX_EVENTS) & is_new[histories.rows, 0]
    )
    if len(histories.items) == 0:
        return worth
    table = scaled(shared_users(log)["table"], columns=usual_shares(log) / popular).sorted_indices()
    lifts = table[histories.items.repeat(places.shape[1]), places[histories.rows].ravel()]
    lifts, used = lifts.reshape(len(histories.items), -1).astype(float), histories.lengths > 0
    starts, log_counts = histories.starts[:-1][used], np.log(histories.weights)
    recency = (1 + histories.steps_back) ** -0.5

    def loss(parameters: np.ndarray) -> float:
        log_gain, exponent, log_worth = parameters[0], parameters[1], parameters[2:]
        weights = recency * np.exp(log_worth[histories.kinds] + exponent * log_counts)
        lift = np.add.reduceat(weights[:, None] * lifts, starts) / np.add.reduceat(weights, starts)[:, None]
        odds = (1 + np.exp(log_gain) * lift) * is_new[used]
        return -np.log(odds[:, 0] / odds.sum(axis=1)).sum() + log_worth @ log_worth / 2 + 2 * exponent**2

    bounds = [(-5, 8), (0, 1), *[(-5, 5)] * len(worth.kinds)]
    mode = minimize(loss, np.r_[2, 0, np.zeros(len(worth.kinds))], method="L-BFGS-B", bounds=bounds).x
    return replace(worth, values=tuple(np.exp(mode[2:] - mode[2:].max()).tolist()), exponent=float(mode[1]))
