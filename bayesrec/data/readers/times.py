"""Turning a column of times into seconds since 1970."""

import warnings

import numpy as np
import pandas as pd

from bayesrec.data.readers.cells import distinct_cells, first_row, is_blank, parse_numbers
from bayesrec.data.readers.names import normalized
from bayesrec.data.readers.table import Table
from bayesrec.errors import Keyword

_YEAR_LAST = r"^([0-9]{1,2})([/. -]),? ?([0-9]{1,2})[/. ,-]+([0-9]{4}|[0-9]{2})\b(.*)$"
_SPREADSHEET_1970 = 25_569
_WAY_OUT = (
    "Write times as 2024-01-31, 2024-01-31T18:30:00 or seconds since 1970, or pass ",
    Keyword("time", False),
    ".",
)


class AmbiguousDate(Exception):
    """Holds the position of a date whose day and month can't be told apart."""


def to_times(table: Table, position: int) -> np.ndarray:
    """Return a new float64 array of seconds since 1970, NaN where blank. Times without a zone are UTC."""
    column = table.column(position)
    if column.dtype.kind == "M":
        return seconds(column)
    if column.dtype.kind in "iuf":
        numbers = column.to_numpy(float, na_value=np.nan, copy=True)
    elif (plain := _plain_digits(column)) is not None:
        numbers = plain
    else:
        return _parse_times(table, column)
    if (infinite := np.isinf(numbers)).any():
        raise table.error(("the time is infinite. ", _WAY_OUT), int(infinite.argmax()))
    return _epoch_seconds(numbers, column.name)


def seconds(moments: pd.Series) -> np.ndarray:
    """Return datetimes as seconds since 1970, NaN where missing."""
    stamps = pd.to_datetime(moments, utc=True).dt.tz_localize(None).to_numpy("datetime64[us]")
    return (stamps - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def parse_dates(texts: pd.Series) -> np.ndarray:
    """Return the seconds since 1970 that stripped `texts` spell as dates, NaN where they spell none."""
    texts = texts.reset_index(drop=True)
    is_iso = texts.str.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
    result = seconds(pd.to_datetime(texts.where(is_iso), format="ISO8601", utc=True, errors="coerce"))
    others = texts[np.isnan(result)].astype(object)
    others = _year_first(others.str.replace(r"^(\d{4})年(\d+)月(\d+)日", r"\1-\2-\3 ", regex=True))
    # The general parser would complete "May" or "18:30" from today's date, so it only sees whole dates.
    whole = r"\d{4}[-/.]\d{1,2}[-/.]\d|\d[ .-]*[A-Za-z]{3,}[ .,-]+\d{2}|[A-Za-z]{3}\.? \d.*\d{4}"
    others = others[others.str.contains(whole).to_numpy(bool)]
    with warnings.catch_warnings(action="ignore"):
        result[others.index] = seconds(pd.to_datetime(others, format="mixed", utc=True, errors="coerce"))
    return result


def _plain_digits(column: pd.Series) -> np.ndarray | None:
    """Convert whole numbers without looking for distinct cells: millions of timestamps all differ."""
    if not isinstance(column.dtype, pd.StringDtype | pd.ArrowDtype) or column.dtype.kind not in "OU":
        return None
    import pyarrow as pa

    cells = pa.chunked_array(pa.array(column))
    numbers, start = np.empty(len(column)), 0
    for chunk in cells.chunks:
        try:
            numbers[start : start + len(chunk)] = chunk.cast(pa.float64()).to_numpy(zero_copy_only=False)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return None
        start += len(chunk)
    return numbers


def _parse_times(table: Table, column: pd.Series) -> np.ndarray:
    positions, texts = distinct_cells(column)
    numbers = parse_numbers(texts, table.decimal_comma)[0]
    is_number, blank = np.isfinite(numbers), is_blank(texts)
    times = np.full(len(texts), np.nan)
    times[is_number] = _epoch_seconds(numbers[is_number], column.name)
    dates = np.flatnonzero(~is_number & ~blank)
    try:
        times[dates] = parse_dates(texts[dates])
    except AmbiguousDate as doubt:
        cell = dates[doubt.args[0]]
        problem = (
            f"the date {texts[cell]!r} is ambiguous: the day or the month could come first. ",
            _WAY_OUT,
        )
        raise table.error(problem, int((positions == cell).argmax())) from None
    if (row := first_row(np.isnan(times) & ~blank, positions)) is not None:
        raise table.error((f"{texts[positions[row]]!r} is not a time. ", _WAY_OUT), row)
    return times[positions]


def _epoch_seconds(numbers: np.ndarray, name: object) -> np.ndarray:
    """Tell dates such as 20240131, seconds and smaller units apart by size. Changes `numbers`."""
    low, high = np.fmin.reduce(numbers, initial=np.inf), np.fmax.reduce(numbers, initial=-np.inf)
    if 20_000 <= low <= high <= 80_000 and normalized(name).endswith(("date", "日期")):
        return (numbers - _SPREADSHEET_1970) * 86_400  # a spreadsheet's count of days
    if 19_000_101 <= low <= high <= 21_001_231:
        digits = pd.Series(numbers // 1).astype("Int64").astype("string")
        dates = seconds(pd.to_datetime(digits, format="%Y%m%d", errors="coerce"))
        if np.array_equal(np.isnan(dates), np.isnan(numbers)):
            return dates
    # 1e11 is the year 5138 in seconds and 1973 in milliseconds.
    while high >= 1e11:
        numbers[numbers >= 1e11] /= 1000
        high /= 1000
    return numbers


def _year_first(texts: pd.Series) -> pd.Series:
    """Rewrite dates such as 31/01/2024, provided that the column shows whether days or months come first."""
    parts = texts.str.extract(_YEAR_LAST).dropna()
    if parts.empty:
        return texts
    first, second, year = (parts[group].astype(int) for group in (0, 2, 3))
    month_first = bool((second > 12).any())
    day_first = bool((first > 12).any() or (not month_first and (parts[1] == ".").all()))
    if day_first == month_first and (first != second).any():
        raise AmbiguousDate((first != second).idxmax())
    day, month = (first, second) if day_first else (second, first)
    year = year + np.select([year < 69, year < 100], [2000, 1900], 0)
    texts = texts.copy()
    texts[parts.index] = year.astype(str) + "-" + month.astype(str) + "-" + day.astype(str) + parts[4]
    return texts
