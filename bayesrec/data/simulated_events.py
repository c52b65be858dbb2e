"""A made-up shop's log, with known probabilities."""

import numpy as np
import pandas as pd

from bayesrec.runtime.limits import require_count, require_memory

_START, _DAYS = 1_704_067_200, 140  # from 1 January 2024
_TASTES = 8
_TASTE_ODDS, _OWN_ODDS = 20.0, 15.0


def simulate_events(
    n_users: int = 400, n_items: int = 120, n_events: int = 8000, *, random_seed: int | None = 0
) -> pd.DataFrame:
    """Return ``user, item, time`` over 140 days, oldest first.

    An item's odds are its popularity, which drifts; times 20 if it suits the user's taste, as item i does
    user u if they are equal modulo 8; and times 15 if it is one of the user's three favourites.
    """
    sizes = {"n_users": n_users, "n_items": n_items, "n_events": n_events}
    n_users, n_items, n_events = (require_count(name, size) for name, size in sizes.items())
    require_memory(24 * n_events * n_items, "This simulation", "Ask for fewer events or items.")
    rng, items = np.random.default_rng(random_seed), np.arange(n_items)
    days, users = np.sort(rng.uniform(0, _DAYS, n_events)), rng.integers(n_users, size=n_events)
    drift = np.cumsum(rng.normal(0, 0.12, (_DAYS, n_items)), axis=0)
    tastes = np.log(_TASTE_ODDS) * (np.arange(n_users)[:, None] % _TASTES == items % _TASTES)
    favourites = np.argsort(-tastes - rng.gumbel(size=tastes.shape), axis=1)[:, :3]
    tastes[np.arange(n_users)[:, None], favourites] += np.log(_OWN_ODDS)
    scores = rng.normal(0, 0.7, n_items) + drift[days.astype(int)] + tastes[users]
    picked = np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)
    return pd.DataFrame({"user": users, "item": picked, "time": np.floor(_START + days * 86_400)})
