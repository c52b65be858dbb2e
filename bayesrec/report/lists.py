"""One user's list, with what plots and the report show beside it."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from bayesrec.errors import InputError
from bayesrec.posterior.intervals import Interval
from bayesrec.report.titles import titled


def described_list(fit: Any, user: Any, n: int, by: str, titles: Any, interval: Interval) -> pd.DataFrame:
    """Return the user's list with its ``title`` and, for ratings, ``rating_lower, rating_upper``."""
    if isinstance(user, Iterable) and not isinstance(user, str):
        raise InputError(f"This shows one user's list, so give one id, not {user!r}.")
    table = fit.recommend([user], n, by, **interval.attrs)
    next_rating = fit.predict(table[["user", "item"]], **interval.attrs).filter(
        ["rating_lower", "rating_upper"]
    )
    return table.join(next_rating).assign(title=titled(table["item"], titles))
