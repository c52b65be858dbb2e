"""Ratings laid out as a matrix, with a row for each user and a column for each item."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesrec.data.ids import Ids
from bayesrec.data.readers.building import find_scale, ratings_from_table
from bayesrec.data.readers.cells import (
    distinct_cells,
    id_column,
    is_blank,
    parse_numbers,
    to_ratings,
    typed_labels,
)
from bayesrec.data.readers.names import best_matches
from bayesrec.data.readers.table import Table, is_frame
from bayesrec.data.scale import MAX_SEEN_LEVELS
from bayesrec.errors import InputError, Keyword


def ratings_from_matrix(matrix: Any, levels: Any, missing: Any) -> dict[str, Any]:
    """Return the ratings in a matrix of any kind; see `Ratings.from_matrix`."""
    if isinstance(matrix, pd.DataFrame):
        return _from_cells(Table(matrix, "matrix"), matrix.index, levels, missing)
    if is_frame(matrix):  # polars has no index, so its ids are in a column
        return ratings_from_wide_table(Table.from_frame(matrix), "user", None, levels, missing)
    if not hasattr(matrix, "ndim"):
        matrix = np.asarray(matrix, object)
    if matrix.ndim != 2:
        raise InputError(f"A matrix of ratings has the shape (users, items), not {matrix.shape}.")
    if hasattr(matrix, "tocoo"):
        return _from_sparse(matrix.tocoo(), levels, missing)
    frame = matrix.to_pandas() if hasattr(matrix, "to_pandas") else pd.DataFrame(matrix)
    return ratings_from_matrix(frame, levels, missing)


def ratings_from_wide_table(
    table: Table, role: str, chosen: Any, levels: Any, missing: Any
) -> dict[str, Any]:
    """Return the ratings of a table whose rows are users. `role` is what the caller takes the rows for."""
    position = (
        _id_position(table, role)
        if chosen is None
        else None
        if chosen is False
        else table.position(role, chosen)
    )
    if position is None:
        labels = table.frame.index if table.source == "DataFrame" else pd.RangeIndex(len(table))
        if not table.has_header and _starts_with_counts(table, missing):
            table.warn("the first column counts each row's ratings, and was left out.")
            position = 0
    else:
        labels = pd.Index(id_column(table, position, role))
    if position is not None:
        table = table.without(position)
    names = table.names
    if not table.has_header:
        names = list(range(len(names)))
    elif table.is_text:
        if "" in names:
            raise table.error("a column of ratings has no name. Name it or remove it.")
        names = typed_labels(names)
    return _from_cells(replace(table, frame=table.frame.set_axis(names, axis=1)), labels, levels, missing)


def _id_position(table: Table, role: str) -> int | None:
    """Find the column of the rows' own ids: one so named, or else a first column that holds no ratings."""
    if not table.names:
        return None
    if table.has_header:
        names = dict(enumerate(table.names))
        if matches := best_matches(role, names) or best_matches("id", names):
            return matches[0]
        if table.names[0] == "":
            return 0
    positions, texts = distinct_cells(table.column(0))
    numbers = parse_numbers(texts, table.decimal_comma)[0][positions]
    all_differ = len(np.unique(positions)) == len(table)
    if all_differ and (np.isnan(numbers) & ~is_blank(texts)[positions]).sum() > len(table) / 2:
        return 0
    if all_differ and (numbers % 1 == 0).all():
        if len(table) > MAX_SEEN_LEVELS:
            return 0
        if table.source != "DataFrame" and len(table) > 2 and (np.diff(numbers) > 0).all():
            raise table.error(
                (
                    "the first column is ambiguous: it could hold ids or ratings. Pass ",
                    Keyword(role, 0),
                    " for ids or ",
                    Keyword(role, False),
                    " for ratings.",
                )
            )
    return None


def _starts_with_counts(table: Table, missing: Any) -> bool:
    """Tell whether the first column only says how many ratings follow it, as in the Jester files."""
    head = replace(table, frame=table.frame.iloc[:1000])
    cells = _numbers(head, missing)
    counts = np.isfinite(cells[:, 1:]).sum(axis=1)
    return len(table) > MAX_SEEN_LEVELS and np.array_equal(cells[:, 0], counts)


def _cell_error(table: Table, problem: object, row: int, column: int) -> InputError:
    return table.error((f"in column {table.names[column]!r}, ", problem), int(row))


def _numbers(table: Table, missing: Any) -> np.ndarray:
    """Parse all cells as one column, so that a wide table costs no more than a long one."""
    frame, width = table.frame, len(table.names)
    if all(dtype.kind in "iufb" for dtype in frame.dtypes):
        cells = pd.Series(frame.to_numpy(float, na_value=np.nan).ravel(), copy=False)
    else:
        cells = pd.Series(frame.to_numpy(object).ravel(), dtype="string[pyarrow]")
    values = to_ratings(
        cells,
        missing,
        table.decimal_comma,
        lambda problem, cell: _cell_error(table, problem, *divmod(cell, width)),
    )
    return values.reshape(frame.shape)


def _from_cells(table: Table, row_labels: pd.Index, levels: Any, missing: Any) -> dict[str, Any]:
    cells = _numbers(table, missing)
    rows, columns = np.nonzero(~np.isnan(cells))
    values = cells[rows, columns]
    scale = find_scale(
        table, values, levels, lambda problem, at: _cell_error(table, problem, rows[at], columns[at])
    )
    try:
        users, items = Ids.from_labels(row_labels), Ids.from_labels(table.frame.columns)
    except InputError as problem:
        raise table.error(problem) from None
    return {
        "users": users,
        "items": items,
        "user_codes": rows.astype(np.int32),
        "item_codes": columns.astype(np.int32),
        "values": values,
        "times": None,
        "scale": scale,
    }


def _from_sparse(entries: Any, levels: Any, missing: Any) -> dict[str, Any]:
    frame = pd.DataFrame({"user": entries.row, "item": entries.col, "rating": entries.data})
    found = ratings_from_table(Table(frame, "sparse matrix"), {}, levels=levels, missing=missing)
    for side, size in zip(("user", "item"), entries.shape, strict=True):
        found[f"{side}_codes"] = found[f"{side}s"].labels.to_numpy(np.int32)[found[f"{side}_codes"]]
        found[f"{side}s"] = Ids(pd.Index(np.arange(size)))
    return found
