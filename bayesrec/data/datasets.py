"""Data sets to try things on."""

import numpy as np
import pandas as pd

from bayesrec.data.movielens import movielens, movielens_items, movielens_titles, movielens_users
from bayesrec.data.ratings import Ratings
from bayesrec.data.simulated_events import simulate_events
from bayesrec.data.simulation import Truth, simulate

__all__ = [
    "Truth",
    "five_movies",
    "five_movies_features",
    "movielens",
    "movielens_items",
    "movielens_titles",
    "movielens_users",
    "simulate",
    "simulate_events",
]

_FIVE_MOVIES = [
    "Love at last",
    "Romance forever",
    "Cute puppies of love",
    "Nonstop car chases",
    "Swords vs. karate",
]


def five_movies() -> Ratings:
    """Return the example of Andrew Ng's machine-learning course: 15 ratings from 0 to 5. Eve has none."""
    table = {
        "Alice": [5, 5, np.nan, 0, 0],
        "Bob": [5, np.nan, 4, 0, 0],
        "Carol": [0, np.nan, 0, 5, 5],
        "Dave": [0, 0, np.nan, 4, np.nan],
        "Eve": [np.nan] * 5,
    }
    return Ratings.from_matrix(pd.DataFrame(table, index=_FIVE_MOVIES).T, levels=range(6))


def five_movies_features() -> pd.DataFrame:
    """Return how much romance and action each of the five movies holds."""
    features = {"romance": [0.9, 1.0, 0.99, 0.1, 0.0], "action": [0.0, 0.01, 0.0, 1.0, 0.9]}
    return pd.DataFrame(features, index=pd.Index(_FIVE_MOVIES, name="item"))
