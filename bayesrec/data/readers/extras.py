"""The columns that may come with a rating: its context, its weight, and whether its item was assigned."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesrec.data.ids import Ids
from bayesrec.data.readers.cells import require_cells, to_numbers, typed_column
from bayesrec.data.readers.table import Table

_NUMERIC = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")


def extra_fields(table: Table, where: Mapping[str, int]) -> dict[str, Any]:
    """Return the fields of `Ratings` for the roles "weight", "assigned" and "context 1", "context 2"..."""
    fields: dict[str, Any] = {}
    for role, at in where.items():
        name = str(table.names[at])
        if name in ("user", "item", "rating", "time") and role not in ("user", "item", "rating", "time"):
            raise table.error(f"the name {name!r} is kept for the {name}s. Rename that column.")
        if role == "weight":
            fields |= {"weights": (weights := to_numbers(table, table.column(at))), "weight_name": name}
            require_cells(table, at, np.isfinite(weights) & (weights > 0), "a positive number")
        elif role == "assigned":
            flags = to_numbers(table, table.column(at), words={"yes": 1, "no": 0})
            require_cells(table, at, np.isin(flags, (0, 1)), "true or false")
            fields |= {"assigned": flags == 1, "assigned_name": name}
        elif role.startswith("context"):
            fields.setdefault("context", pd.DataFrame())[name] = context_column(table, at)
    return fields


def context_column(table: Table, position: int) -> Any:
    """Return a column as float64, if it holds numbers or booleans, or else as a ``Categorical``."""
    column = pd.Series(typed_column(table, position))
    if pd.api.types.infer_dtype(column) in _NUMERIC:
        numbers = column.to_numpy(float, na_value=np.nan, copy=True)
        require_cells(table, position, ~np.isinf(numbers), "a finite number")
        return numbers
    known, codes = (column.notna() & (column != "")).to_numpy(bool), np.full(len(column), -1)
    labels, codes[known] = Ids.encode(column[known])
    return pd.Categorical.from_codes(codes, labels.labels)
