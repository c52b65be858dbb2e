"""What to call an item."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from bayesrec.data.ids import Ids
from bayesrec.errors import InputError


def titled(items: Any, titles: Any) -> list[str]:
    """Return each item's title from `titles`, a Series or dict by id, or else its id."""
    names = [str(item) for item in items]
    if titles is None:
        return names
    if not isinstance(titles, pd.Series | Mapping):
        raise InputError(f"titles must be a Series or a dict by item id, not {type(titles).__name__}.")
    titles = pd.Series(titles).dropna()
    if titles.empty:
        return names
    rows = Ids.from_labels(titles.index).codes(items)
    return [name if row < 0 else str(titles.iloc[row]) for name, row in zip(names, rows, strict=True)]
