"""What to call an item."""

from typing import Any

import pandas as pd

from bayesrec.data.ids import titles_of


def titled(items: Any, titles: Any) -> list[str]:
    """Return each item's title from `titles`, a Series or dict by id, or else its id."""
    found = titles_of(items, {} if titles is None else titles)
    return [str(item if pd.isna(title) else title) for item, title in zip(items, found, strict=True)]
