"""Learning what events are worth, from how well each predicts its user's held-out picks.

P(pick) = a x the weighted mean of the table rows of the history's events + (1 - a) x popularity. Log worth
has a standard normal prior, and the counts' exponent Normal(0, 0.5) within 0 and 1.
"""

from dataclasses import replace

import numpy as np

from bayesrec.choice.held_out import HeldOut
from bayesrec.choice.signals.base import item_counts, usual_shares
from bayesrec.choice.signals.tables import shared_users
from bayesrec.choice.worth import Worth
from bayesrec.runtime.streams import generator

_MAX_PICKS, _MAX_EVENTS = 4000, 50  # a sample that settles a handful of numbers in a blink


def learnt_worth(worth: Worth, held: HeldOut) -> Worth:
    """Return `worth` at its posterior mode. The weights in `held` must be counts over the typical one."""
    from scipy.optimize import minimize

    log, picks = replace(held.log, weights=np.ones_like(held.log.weights)), held.picks.tocoo()
    chosen = np.flatnonzero(held.histories.lengths[picks.row])
    chosen = generator(0).permutation(chosen)[:_MAX_PICKS]
    if len(chosen) == 0 or len(log.items) == 0:
        return worth
    histories, picked = held.histories.take(picks.row[chosen]), picks.col[chosen]
    lengths = histories.lengths[histories.rows]
    histories = histories.where(generator(1).random(len(lengths)) * lengths < _MAX_EVENTS)
    rows, counts = histories.rows, item_counts(log) + 1
    table = shared_users(log)["table"].sorted_indices()
    shares = table[histories.items, picked[rows]] * usual_shares(log)[picked[rows]]
    popular, log_counts = (counts / counts.sum())[picked], np.log(histories.weights)
    recency = (1 + histories.steps_back) ** -0.5

    def loss(parameters: np.ndarray) -> float:
        mix, exponent, log_worth = parameters[0], parameters[1], parameters[2:]
        weights = recency * np.exp(log_worth[histories.kinds] + exponent * log_counts)
        own, total = (np.bincount(rows, values, len(picked)) for values in (weights * shares, weights))
        chances = mix * own / np.maximum(total, 1e-30) + (1 - mix) * popular
        return -np.log(chances).sum() + log_worth @ log_worth / 2 + 2 * exponent**2

    bounds = [(0.01, 0.99), (0, 1), *[(-5, 5)] * len(worth.kinds)]
    mode = minimize(loss, np.r_[0.5, 0, np.zeros(len(worth.kinds))], method="L-BFGS-B", bounds=bounds).x
    return replace(worth, values=tuple(np.exp(mode[2:] - mode[2:].max()).tolist()), exponent=float(mode[1]))
