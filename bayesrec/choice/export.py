"""A choice fit's draws, labelled for ArviZ."""

from typing import Any

import numpy as np

from bayesrec.choice.scorer import ChoiceScorer
from bayesrec.posterior.export import by_chain, pair_labels
from bayesrec.posterior.storage import Variable
from bayesrec.ranking.pairs import Pairs
from bayesrec.runtime.limits import require_memory

# ArviZ draws at most 40 panels.
_SHOWN_WEIGHTS, _SHOWN_PAIRS = 24, 12


def weight_draws(fit: ChoiceScorer) -> tuple[np.ndarray, np.ndarray]:
    """Return the names of the weights for users with a history, and their draws (weights, draws)."""
    logit = fit.predictor.logits[0]
    return logit.labels[logit.varies], (logit.mean[:, None] + fit.predictor.deviates[0].weights)[logit.varies]


def shown_pairs(fit: ChoiceScorer) -> tuple[Pairs, Any]:
    """Return a few users, each with their likeliest item, and labels for those pairs."""
    seen = fit.seen
    users = np.unique(np.linspace(0, len(seen.users) - 1, _SHOWN_PAIRS).astype(np.int64))
    names = seen.users.texts[users] if len(seen.users) else ["visitor"]
    users = users if len(seen.users) else np.array([-1])
    items = fit.chances(users, np.arange(len(seen.items))).argmax(axis=1)
    return Pairs(users, items), pair_labels(names, seen.items.texts[items])


def posterior_group(fit: ChoiceScorer, pairs: Pairs, labels: Any, all_weights: bool) -> dict[str, Variable]:
    """Return the draws of the pairs' probabilities, and of all the weights or of those farthest from zero."""
    require_memory(24 * len(pairs) * fit.run.total, f"Draws for {len(pairs):,} pairs", "Pass fewer pairs.")
    names, weights = weight_draws(fit)
    logit = fit.predictor.logits[0]
    sureness = np.abs(logit.mean[logit.varies]) / np.linalg.norm(logit.root[logit.varies], axis=1)
    shown = np.sort(np.argsort(-sureness)[: None if all_weights else _SHOWN_WEIGHTS])
    draws: dict[str, Variable] = {
        "weight": (("draw", "signal"), weights[shown].T),
        "pick_probability": (("draw", "pair"), fit.expected_draws(pairs).T),
    }
    coords = {"signal": names[shown], "pair": np.array(labels, object)}
    return by_chain(fit.run, draws) | {name: ((name,), values) for name, values in coords.items()}
