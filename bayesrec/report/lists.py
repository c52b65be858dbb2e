"""One user's list, with what plots and the report show beside it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from bayesrec.errors import InputError
from bayesrec.posterior.intervals import Interval
from bayesrec.ranking import lists
from bayesrec.ranking.scorer import Block
from bayesrec.rating.fit import RatingFit
from bayesrec.report.titles import titled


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
    catalogue = fit.eligibility()
    block = Block(users, catalogue.items, catalogue.mask(users))
    return lists.rank_draws(
        fit, fit.score_grid(users, block.items), block, np.zeros(len(listed), int), listed, fit.cores
    ).T
