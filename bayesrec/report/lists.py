"""One user's list, with what plots and the report show beside it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from bayesrec.errors import InputError
from bayesrec.posterior.eligibility import Eligibility
from bayesrec.posterior.intervals import Interval
from bayesrec.posterior.places import count_places
from bayesrec.posterior.rating_fit import RatingFit
from bayesrec.report.titles import titled
from bayesrec.runtime.workers import batches


def described_list(
    fit: RatingFit, user: Any, n: int, by: str, titles: Any, interval: Interval
) -> pd.DataFrame:
    """Return the user's table from ``recommend``, with ``title, rating_lower, rating_upper`` added."""
    if isinstance(user, Iterable) and not isinstance(user, str):
        raise InputError(f"This shows one user's list, so give one id, not {user!r}.")
    table = fit.recommend([user], n, by, **interval.attrs)
    next_rating = fit.predict(table[["user", "item"]], **interval.attrs)[["rating_lower", "rating_upper"]]
    return table.join(next_rating).assign(title=titled(table["item"], titles))


def place_draws(fit: RatingFit, user: Any, items: Any) -> np.ndarray:
    """Return the places of `items` among all that the user has not rated, of shape (draws, items)."""
    users, listed = fit.ratings.users.codes([user]), fit.ratings.items.codes(items)
    catalogue = Eligibility.of(fit.ratings, None, None, include_rated=False)
    eligible, grid = catalogue.mask(users), fit.score_grid(users, catalogue.items)
    places, starts = np.empty((fit.run.total, len(listed)), np.int32), np.array([0, len(listed)])
    for draws in batches(fit.run.total, fit.grid_cells // eligible.size):
        scores = np.ascontiguousarray(grid(draws), dtype=np.float32)
        count_places(scores, eligible, catalogue.items, starts, listed, draws.start, places[draws])
    return places
