"""Keeping the context of new rows in step with that of a fit's ratings."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesrec.data.ids import Ids
from bayesrec.errors import InputError


def aligned(table: pd.DataFrame | None, like: pd.DataFrame | None) -> pd.DataFrame | None:
    """Return the columns of `like` from `table`, NaN where it lacks them, or None if it has none.

    A category keeps its code in `like`, and new categories follow those.
    """
    if table is None or like is None or not like.columns.isin(table.columns).any():
        return None
    table = table.reset_index(drop=True).reindex(columns=like.columns)
    return pd.DataFrame({name: _as_kind_of(table[name], column) for name, column in like.items()})


def stacked(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `old` and then of `new`. Old categories keep their codes."""
    old = pd.concat([old, new.iloc[:0].drop(columns=old.columns, errors="ignore").reindex(old.index)], axis=1)
    columns = {}
    for name, column in old.items():
        added = _as_kind_of(new.reindex(columns=[name])[name], column)
        if isinstance(added, pd.Categorical):
            codes = np.concatenate([column.cat.codes, added.codes])
            columns[name] = pd.Categorical.from_codes(codes, added.categories)
        else:
            columns[name] = np.concatenate([column, added])
    return pd.DataFrame(columns)


def to_arrays(column: pd.Series) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return a column's numbers or codes, and the arrays of its categories, if it has any."""
    if column.dtype == float:
        return column.to_numpy(), {}
    return column.cat.codes.to_numpy(np.int32), Ids(column.cat.categories).to_arrays()


def from_arrays(cells: np.ndarray, categories: Mapping[str, Any]) -> Any:
    """Rebuild the column that `to_arrays` described."""
    return pd.Categorical.from_codes(cells, Ids.from_arrays(categories).labels) if categories else cells


def _as_kind_of(column: pd.Series, like: pd.Series) -> Any:
    known = column.notna().to_numpy()
    if like.dtype == float:
        numbers = column if column.dtype == float else pd.to_numeric(column.astype(object), errors="coerce")
        if len(words := column[known & numbers.isna()]):
            raise InputError(
                f"The context {like.name!r} holds numbers, and {words.iloc[0]!r} is none. Correct it."
            )
        return numbers.to_numpy(float)
    categories, codes = Ids(like.cat.categories).extended(column[known]), np.full(len(column), -1)
    codes[known] = categories.codes(column[known])
    return pd.Categorical.from_codes(codes, categories.labels)
