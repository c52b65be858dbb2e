"""The columns that may come with a rating: its context, its weight, and whether its item was assigned."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesrec.data.ids import Ids
from bayesrec.data.readers.cells import distinct_cells, is_blank, parse_numbers, typed_column
from bayesrec.data.readers.table import Table


def listed(given: Any) -> list[Any]:
    """Return None, one value or several as a list."""
    return [] if given is None else list(given) if pd.api.types.is_list_like(given) else [given]


def extra_fields(table: Table, where: Mapping[str, int]) -> dict[str, Any]:
    """Return the fields of `Ratings` for the roles "weight", "assigned" and "context 0", "context 1"..."""
    fields: dict[str, Any] = {}
    names = {role: str(table.names[position]) for role, position in where.items()}
    context = [role for role in where if role.startswith("context")]
    for role in (*context, "weight", "assigned"):
        if names.get(role) in ("user", "item", "rating", "time"):
            raise table.error(f"the name {names[role]!r} is kept for the {names[role]}s. Rename that column.")
    if context:
        fields["context"] = pd.DataFrame(
            {names[role]: context_column(table, where[role]) for role in context}
        )
    if "weight" in where:
        weights = _numbers(table, where["weight"])
        _require(table, where["weight"], np.isfinite(weights) & (weights > 0), "a positive number")
        fields |= {"weights": weights, "weight_name": names["weight"]}
    if "assigned" in where:
        flags = _numbers(table, where["assigned"])
        _require(table, where["assigned"], np.isin(flags, (0, 1)), "true or false")
        fields |= {"assigned": flags == 1, "assigned_name": names["assigned"]}
    return fields


def context_column(table: Table, position: int) -> Any:
    """Return a column as float64, if it holds numbers or booleans, or else as a ``Categorical``."""
    column = pd.Series(typed_column(table, position))
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    if not is_category and pd.api.types.infer_dtype(column) in _NUMERIC:
        numbers = column.to_numpy(float, na_value=np.nan, copy=True)
        _require(table, position, ~np.isinf(numbers), "a finite number")
        return numbers
    positions, texts = distinct_cells(column)
    known = ~np.asarray(texts == "" if is_category else is_blank(texts), bool)[positions]
    codes = np.full(len(column), -1)
    labels, codes[known] = Ids.encode(column[known])
    return pd.Categorical.from_codes(codes, labels.labels)


_NUMERIC = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")


def _numbers(table: Table, position: int) -> np.ndarray:
    column = table.column(position)
    if column.dtype.kind in "iufb":
        return column.to_numpy(float, na_value=np.nan, copy=True)
    positions, texts = distinct_cells(column)
    return parse_numbers(texts.str.lower().replace({"yes": "1", "no": "0"}), table.decimal_comma)[0][
        positions
    ]


def _require(table: Table, position: int, is_right: np.ndarray, what: str) -> None:
    if not is_right.all():
        row = int(is_right.argmin())
        cell, name = table.column(position).iloc[row], table.names[position]
        raise table.error(f"{str(cell)!r} in column {name!r} is not {what}. Correct it or drop the row.", row)
