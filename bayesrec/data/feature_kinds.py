"""Telling what kind of feature a column holds, and parsing it as that kind."""

from typing import Any

import numpy as np
import pandas as pd

from bayesrec.data.readers.cells import distinct_cells, is_blank, parse_numbers
from bayesrec.data.readers.times import AmbiguousDate, parse_dates, seconds
from bayesrec.errors import InputError

_YEAR = 365.2425 * 86_400
_BRACKETED = r"(?s)[\[{].*[]}]"  # a list, as Python, JSON or SQL writes it
_ENTRY = r"""'[^']*'|"[^"]*"|[^\]\[{},\s][^\]\[{},]*"""
_VECTOR = r"[\[{]?\s*(?:[-+]?[0-9]+\.?[0-9]*(?:[eE][-+]?[0-9]+)?(?:[\s,;]+|[]}]?$)){2,}[]}]?"


def kind_of(column: pd.Series) -> dict[str, Any]:
    """Return the ``kind``, "number", "labels", "text" or "vector", and any ``separator`` of labels."""
    column = column.dropna().infer_objects()
    if column.dtype.kind in "iufbMm":
        return {"kind": "number"}
    if _holds_lists(column):
        kinds = {np.asarray(cell).dtype.kind for cell in column.iloc[:100] if np.size(cell)}
        return {"kind": "vector" if "f" in kinds and kinds <= set("fi") else "labels"}
    cells = texts(column)
    if cells.empty:
        return {"kind": "labels"}
    distinct, is_category = pd.Series(cells.unique(), dtype="string[pyarrow]"), column.dtype == "category"
    if not is_category:
        is_typed = pd.api.types.infer_dtype(column) in ("decimal", "mixed-integer-float")
        is_numeric = np.isfinite(parse_numbers(distinct, decimal_comma=False)[0]).all()
        # A few numbers written as text are taken for codes, many for measurements.
        if (is_numeric and (is_typed or len(distinct) > 30)) or _dates(distinct, column.name) is not None:
            return {"kind": "number"}
        if distinct[:100].str.fullmatch(_VECTOR).all() and distinct[:100].str.contains(r"\.\d").any():
            return {"kind": "vector"}
    # Split at bars; at other marks only if that leaves fewer distinct labels, as in lists.
    marks = (mark for mark in "|;,/" if distinct.str.contains(mark, regex=False).any())
    marks = (mark for mark in marks if mark == "|" or labels(column, mark).nunique() < len(distinct))
    separator = "brackets" if distinct.str.fullmatch(_BRACKETED).all() else next(marks, None)
    found = labels(column, separator)
    once = found.drop_duplicates(keep=False)
    are_sentences = len(once) > len(found) / 4 and once.iloc[:1000].str.count(r"\s+").mean() > 5
    is_text = (are_sentences and not is_category) or len(found) - len(once) < 0.2 * len(cells)
    return {"kind": "text" if is_text else "labels", "separator": separator}


def texts(column: pd.Series) -> pd.Series:
    """Return the cells that are not blank, as text."""
    positions, distinct = distinct_cells(column)
    distinct = distinct.str.removesuffix(".0") if column.dtype.kind == "f" else distinct
    return pd.Series(distinct.to_numpy(object)[positions], column.index, object)[
        ~is_blank(distinct)[positions]
    ]


def labels(column: pd.Series, separator: str | None) -> pd.Series:
    """Return one entry for each label of each row."""
    if _holds_lists(column):
        return column.dropna().explode().fillna("(none)").map(str).astype(object)
    found = texts(column)
    if separator == "brackets" and len(found):
        found = found.str.findall(_ENTRY).explode().fillna("(none)").str.strip()
        return found.str.replace(r"""^(['"])(.*)\1$""", r"\2", regex=True).astype(object)
    if separator is not None and len(found):
        found = found.str.split(separator, regex=False).explode().str.strip()
    return found[found != ""].astype(object)


def numbers(column: pd.Series) -> pd.Series:
    """Return the cells that are not blank as floats; dates as years, and durations as seconds."""
    column = column.dropna().infer_objects()
    if column.dtype.kind == "M":
        return pd.Series(1970 + seconds(column) / _YEAR, column.index)
    if column.dtype.kind in "iufbm":
        found = column.dt.total_seconds() if column.dtype.kind == "m" else column.astype(float)
    else:
        cells = texts(column).astype("string[pyarrow]")
        found = pd.Series(parse_numbers(cells, decimal_comma=False)[0], cells.index)
        if found.isna().any() and (times := _dates(cells, column.name)) is not None:
            found[:] = 1970 + times / _YEAR
    if len(bad := found.index[~np.isfinite(found)]):
        raise InputError(
            f"The feature {column.name!r} holds {column[bad[0]]}. Correct it, or make it NaN if unknown."
        )
    return found


def vectors(column: pd.Series) -> pd.DataFrame:
    """Return a row of floats for each cell that holds a vector, or the text of one."""
    cells = column.dropna() if _holds_lists(column) else texts(column).str.findall(r"[^\]\[{}\s,;]+")
    cells = cells[cells.map(np.size).to_numpy(int) > 0]
    try:
        matrix = np.array(cells.tolist(), float)
    except (TypeError, ValueError):
        matrix = np.array([np.inf])
    if np.isinf(matrix).any() or matrix.ndim > 2:
        raise InputError(
            f"The feature {column.name!r} must hold vectors of finite numbers, all of one length."
        )
    return pd.DataFrame(matrix, cells.index).dropna()


def _holds_lists(column: pd.Series) -> bool:
    is_plain = column.dtype != object and not isinstance(column.dtype, pd.ArrowDtype)
    return not is_plain and any(map(pd.api.types.is_list_like, column))


def _dates(cells: pd.Series, name: Any) -> np.ndarray | None:
    if cells.str.len().max() > 40 or not cells.str.contains("[0-9]{4}|[0-9]/[0-9]+/[0-9]").all():
        return None
    try:
        times = parse_dates(cells)
    except AmbiguousDate as doubt:
        raise InputError(
            f"The date {doubt.args[0]!r} of the feature {name!r} is ambiguous: the day or the month "
            "could come first. Write dates as 2024-01-31."
        ) from None
    return None if np.isnan(times).any() else times
