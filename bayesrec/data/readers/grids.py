"""Ratings laid out as a grid, with a row for each user and a column for each item."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesrec.data.ids import Ids, quote_some
from bayesrec.data.readers.cells import id_column, listed, to_numbers, typed_labels
from bayesrec.data.readers.long import long_ratings
from bayesrec.data.readers.names import best_matches
from bayesrec.data.readers.summaries import count_summaries, is_label
from bayesrec.data.readers.table import FRAME, Table, is_frame
from bayesrec.data.readers.values import checked_scale
from bayesrec.data.scale import MAX_SEEN_LEVELS, level_words
from bayesrec.errors import InputError, Keyword


def matrix_ratings(matrix: Any, levels: Any, missing: Any) -> dict[str, Any]:
    """Return the fields of the ratings in a matrix of any kind; see `Ratings.from_matrix`."""
    if isinstance(matrix, pd.DataFrame):
        return grid_ratings(Table(matrix), "user", False, levels, missing)
    if is_frame(matrix):  # it has no index, so its ids are in a column
        return grid_ratings(Table.from_frame(matrix), "user", None, levels, missing)
    matrix = matrix if hasattr(matrix, "ndim") else np.asarray(matrix, object)
    if matrix.ndim != 2:
        raise InputError(f"A matrix of ratings has the shape (users, items), not {matrix.shape}.")
    if not hasattr(matrix, "tocoo"):
        return matrix_ratings(
            matrix.to_pandas() if hasattr(matrix, "to_pandas") else pd.DataFrame(matrix), levels, missing
        )
    entries = matrix.tocoo()
    found = long_ratings(
        Table(pd.DataFrame({"user": entries.row, "item": entries.col, "rating": entries.data})),
        {},
        levels,
        missing,
    )
    for side, size in zip(("user", "item"), entries.shape, strict=True):
        found[f"{side}_codes"] = found[f"{side}s"].labels.to_numpy(np.int32)[found[f"{side}_codes"]]
        found[f"{side}s"] = Ids(pd.Index(np.arange(size)))
    return found


def grid_ratings(table: Table, role: str, chosen: Any, levels: Any, missing: Any) -> dict[str, Any]:
    """Return the fields of the ratings in a grid, as if its rows were users. `role` is what they are."""
    # All cells are parsed as one column, so that a wide table costs no more than a long one.
    is_numeric = all(dtype.kind in "iufb" for dtype in table.frame.dtypes)
    flat = table.frame.to_numpy(float if is_numeric else object, na_value=np.nan).ravel()
    cells = pd.Series(flat, dtype=float if is_numeric else "string[pyarrow]", copy=False)
    grid = to_numbers(table, cells, missing, level_words(levels)).reshape(table.frame.shape)
    unlike = _unlike_columns(grid)
    at = (
        _id_position(table, grid, unlike, role)
        if chosen is None
        else None
        if chosen is False
        else table.position(role, chosen)
    )
    where = {} if at is None else {role: at}
    rest = np.array(sorted(table.others(where), key=lambda one: is_label(table.names[one])), int)
    row_names = (table.frame.index if at is None else table.column(at)).tolist()
    n_rows = len(table) - count_summaries(grid[:, rest].T, row_names)
    n_columns = len(rest) - count_summaries(grid[:n_rows, rest], [table.names[one] for one in rest])
    kept = np.sort(rest[:n_columns][~unlike[rest[:n_columns]]])
    if left_out := row_names[n_rows:] + [table.names[one] for one in np.setdiff1d(rest, kept)]:
        table.warn(f"left out {quote_some(left_out, 12)}: a summary, or unlike the columns of ratings.")
    table, width = table.rows(slice(n_rows)), grid.shape[1]
    grid[n_rows:] = grid[:, np.setdiff1d(range(width), kept)] = np.nan

    def error(problem: object, cell: int | None, **ways_out: Any) -> InputError:
        place = "" if cell is None else f"in column {table.names[cell % width]!r}, "
        return table.error((place, problem), cell and cell // width, **ways_out)

    scale = checked_scale(grid.ravel(), cells, levels, listed(missing), error, is_named=False)
    names = table.frame.columns[kept] if table.has_header else pd.RangeIndex(len(kept))
    if table.is_text and "" in names:
        raise table.error("a column of ratings has no name. Name it or remove it.")
    labels = (
        id_column(table, at, role)
        if at is not None
        else table.frame.index
        if table.source == FRAME
        else pd.RangeIndex(n_rows)
    )
    try:
        found = {
            "users": Ids.from_labels(labels),
            "items": Ids.from_labels(typed_labels(names) if table.is_text else names),
        }
    except InputError as problem:
        raise table.error(problem) from None
    rows, columns = np.nonzero(~np.isnan(grid)[:, kept])
    codes = {"user_codes": rows.astype(np.int32), "item_codes": columns.astype(np.int32)}
    shown = replace(table, frame=table.frame.iloc[:, [*where.values(), *kept]])
    unused = f"unused: {quote_some(left_out, 12)}" * bool(left_out)
    origin = shown.report(dict.fromkeys(where, 0), str(scale), unused, rest="ratings") + f"; {unused}" * bool(
        unused
    )
    return (
        found | codes | {"values": grid[rows, kept[columns]], "times": None, "scale": scale, "origin": origin}
    )


def _unlike_columns(grid: np.ndarray) -> np.ndarray:
    """Tell which columns hold words, or numbers far larger than the others', such as ages or ids."""
    distinct = [np.unique(np.abs(column[np.isfinite(column)])) for column in grid.T]
    # Middle distinct values, which a code for "unrated" can't move however common it is.
    sizes = np.array([values[(len(values) - 1) // 2] if len(values) else np.nan for values in distinct])
    if np.isnan(sizes).all():
        return np.zeros(len(sizes), bool)
    tops = [values[-1] for values in distinct if len(values)]
    bound = max(10, min(3 * np.nanquantile(sizes, 0.5, method="lower"), 1.5 * np.median(tops)))
    is_large = (sizes > bound) & [len(one) > 1 for one in distinct] & (np.isfinite(grid).mean(axis=0) > 0.5)
    is_count = (grid[:, 0] == np.isfinite(grid[:, 1:]).sum(axis=1)).all() and len(grid) > MAX_SEEN_LEVELS
    is_large[0] |= is_count  # of each row's ratings
    return is_large | (np.isinf(grid).sum(axis=0) > np.maximum(np.isfinite(grid).sum(axis=0), 1))


def _id_position(table: Table, grid: np.ndarray, unlike: np.ndarray, role: str) -> int | None:
    """Find the column of the rows' own ids: one so named that holds no ratings, or perhaps the first."""
    if not grid.size:
        return None
    names = {at: name for at, name in enumerate(table.names) if at == 0 or unlike[at]}
    if matches := best_matches(role, names) or best_matches("id", names) or best_matches("title", names):
        return matches[0]
    first = grid[np.isfinite(grid[:, 0]), 0]
    is_words = np.isinf(grid[:, 0]).sum() > len(first)
    if table.names[0] == "" or (is_words and (unlike[0] or table.column(0).is_unique)):
        return 0
    if not table.column(0).is_unique or len(first) < len(table) - 1 or (first % 1).any():
        return None
    is_rising = table.source != FRAME and len(first) > 2 and (np.diff(first) > 0).all()
    if (
        unlike[0]
        or len(table) > MAX_SEEN_LEVELS
        or (is_rising and table.has_header and first[-1] == len(first))
    ):
        return 0
    if is_rising:
        raise table.error(
            ("the first column is ambiguous. If it holds ids, pass ", Keyword(role, 0), ", and if ratings,"),
            **{role: False},
        )
    return None
