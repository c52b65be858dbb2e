"""A cap on how many items of one category a list may hold."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesrec.data.ids import Ids, quote_some
from bayesrec.errors import InputError, Keyword
from bayesrec.runtime.limits import require_count


class Caps(NamedTuple):
    """The `most` items of a category, and each item's category as a code; -1, for none, has no cap."""

    categories: np.ndarray
    most: int

    @classmethod
    def of(cls, categories: Any, most: Any, labels: pd.Index) -> Self | None:
        """Read the arguments of ``recommend``, for the items in play."""
        if categories is None and most is None:
            return None
        if most is None or not isinstance(categories, pd.Series | Mapping):
            raise InputError(
                "A cap needs ",
                Keyword("categories"),
                ", a Series or dict by item, and ",
                Keyword("max_per_category"),
                ".",
            )
        categories = pd.Series(categories)
        rows = Ids.from_labels(categories.index).codes(labels)
        if len(rows) and rows.max() < 0:
            raise InputError(
                "The ids of ",
                Keyword("categories"),
                f" ({quote_some(categories.index)}) match no item. Index it by item.",
            )
        codes = np.append(pd.factorize(categories.map(str, na_action="ignore"))[0], -1)
        return cls(codes[np.maximum(rows, -1)], require_count("max_per_category", most))

    def positions(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the positions of cells that come row by row and best first; 0 for those passed over."""
        cells = pd.DataFrame({"row": rows, "category": self.categories[columns]})
        kept = (cells.groupby(["row", "category"]).cumcount() < self.most) | (cells["category"] < 0)
        return (kept.groupby(rows).cumsum() * kept).to_numpy(np.int64)
