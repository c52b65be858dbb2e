"""Turning a column of times into seconds since 1970."""

import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesrec.data.readers.cells import distinct_cells, require_cells, to_numbers
from bayesrec.data.readers.table import FRAME, Table
from bayesrec.errors import Keyword

EARLIEST, LATEST = 1e8, 4.1e9  # 1973 and 2099: numbers outside them are hardly seconds since 1970
_YEAR_LAST = r"^([0-9]{1,2})([/. -]),? ?([0-9]{1,2})[/. ,-]+([0-9]{4}|[0-9]{2})\b(.*)$"
_SPREADSHEET_1970, _SPREADSHEET_DAYS = 25_569, (30_000, 60_000)  # the latter from 1982 to 2064
_FORMS = "2024-01-31, 2024-01-31T18:30:00 or seconds since 1970"


class AmbiguousDate(Exception):
    """Holds a date whose day, month and year can't be told apart."""


def to_times(table: Table, position: int, is_named: bool = True) -> np.ndarray:
    """Return a new float64 array of seconds since 1970, NaN where blank. Times without a zone are UTC.

    Unless the caller has named the column, its times must be plausible.
    """
    times = _plain_times(column := table.column(position))
    if times is None:
        positions, texts = distinct_cells(column)
        times = _epoch_seconds(to_numbers(table, texts))
        dates = np.isinf(times) & np.isin(np.arange(len(texts)), positions)
        try:
            times[dates] = np.nan_to_num(parse_dates(texts[dates]), nan=np.inf)
        except AmbiguousDate as doubt:
            problem = f"the date {doubt.args[0]!r} is ambiguous in its order. Write {_FORMS}, or pass"
            raise table.error(
                problem, (texts == doubt.args[0]).to_numpy(bool)[positions].argmax(), time=False
            ) from None
        times = times[positions]
    require_cells(table, position, ~np.isinf(times), f"a time such as {_FORMS}", time=False)
    earliest = -np.inf if table.source == FRAME else EARLIEST  # a program may count seconds from any start
    if not is_named and (odd := (times < earliest) | (times > LATEST)).any():
        problem = f"{table.cell(int(odd.argmax()), position)} is no plausible time."
        problem += " Pass" if table.has_header else " The columns' order may differ: name each, or pass"
        raise table.error(
            (problem, " ", Keyword("time", False), " or"), odd.argmax(), time=table.names[position]
        )
    return times


def date_range(times: np.ndarray | None) -> str:
    """Say from when to when `times` go."""
    if times is None or np.isnan(times).all():
        return "without times"
    first, last = np.clip([np.nanmin(times), np.nanmax(times)], -1e15, 1e15).astype("datetime64[s]")
    return f"with times from {first.astype('datetime64[D]')} to {last.astype('datetime64[D]')}"


def seconds(moments: pd.Series) -> np.ndarray:
    """Return datetimes as seconds since 1970, NaN where missing."""
    stamps = pd.to_datetime(moments, utc=True).dt.tz_localize(None).to_numpy("datetime64[us]")
    return (stamps - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def parse_dates(texts: pd.Series) -> np.ndarray:
    """Return the seconds since 1970 that stripped `texts` spell as dates, NaN where they spell none."""
    texts = texts.reset_index(drop=True)
    is_iso = texts.str.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
    result = seconds(pd.to_datetime(texts.where(is_iso), format="ISO8601", utc=True, errors="coerce"))
    others = _year_first(texts[np.isnan(result)].astype(object))
    others = others.str.replace(r"^(\d{4})年(\d+)月(\d+)日", r"\1-\2-\3 ", regex=True)
    # The general parser gives GMT+0800 the sign of POSIX, the opposite of what everyone else means.
    others = others.str.replace(r"(?i)(?:GMT|UTC) ?(?=[-+]\d)| \(.*\)$", "", regex=True)
    # It would also complete "May" or "18:30" from today's date, so it only sees whole dates.
    whole = r"\d{4}[-/.]\d{1,2}[-/.]\d|\d[ .-]*[A-Za-z]{3,}[ .,-]+\d{2}|[A-Za-z]{3}\.? \d.*\d{4}|^\d{8}[T ]\d"
    others = others[others.str.contains(whole).to_numpy(bool)]
    with warnings.catch_warnings(action="ignore"):
        result[others.index] = seconds(pd.to_datetime(others, format="mixed", utc=True, errors="coerce"))
    return result


def _plain_times(column: pd.Series) -> np.ndarray | None:
    """Convert numbers or ISO times without looking for distinct cells: millions of timestamps all differ."""
    if column.dtype.kind == "M":
        return seconds(column)
    if column.dtype.kind in "iuf":
        return _epoch_seconds(column.to_numpy(float, na_value=np.nan, copy=True))
    if isinstance(column.dtype, pd.StringDtype | pd.ArrowDtype):
        for kind in (pa.float64(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                starts, times = range(0, len(column), 2**20), np.empty(len(column))
                for rows in (slice(start, start + 2**20) for start in starts):  # which bounds the memory
                    block = pa.array(column.iloc[rows]).cast(kind).to_pandas()
                    times[rows] = block if kind == pa.float64() else seconds(block)
                return _epoch_seconds(times) if kind == pa.float64() else times
    return None


def _epoch_seconds(numbers: np.ndarray) -> np.ndarray:
    """Tell a spreadsheet's days, dates such as 20240131, seconds and smaller units apart by size."""
    known = np.isfinite(numbers)
    low, high = numbers.min(where=known, initial=np.inf), numbers.max(where=known, initial=-np.inf)
    if _SPREADSHEET_DAYS[0] <= low <= high <= _SPREADSHEET_DAYS[1]:
        return (numbers - _SPREADSHEET_1970) * 86_400
    for digits, form in ((8, "%Y%m%d"), (10, "%Y%m%d%H"), (12, "%Y%m%d%H%M"), (14, "%Y%m%d%H%M%S")):
        if 1970 <= low / 10 ** (digits - 4) <= high / 10 ** (digits - 4) < 2100:
            dates = pd.to_datetime(
                pd.Series(numbers[known].astype(np.int64)).astype(str), format=form, errors="coerce"
            )
            if dates.notna().all():
                numbers[known] = seconds(dates)
                return numbers
    while high >= 1e11:  # which is the year 5138 in seconds and 1973 in milliseconds
        np.divide(numbers, 1000, out=numbers, where=numbers >= 1e11)
        high /= 1000
    return numbers


def _year_first(texts: pd.Series) -> pd.Series:
    """Rewrite dates such as 31/01/2024, provided that the column shows the order of their parts."""
    parts = texts.str.extract(_YEAR_LAST).dropna()
    if parts.empty:
        return texts
    first, second, year = (parts[group].astype(int) for group in (0, 2, 3))
    month_first = bool((second > 12).any())
    day_first = bool((first > 12).any() or (not month_first and (parts[1] == ".").all()))
    if day_first == month_first and (first != second).any():
        raise AmbiguousDate(texts[(first != second).idxmax()])
    # 24-01-31 may start with its year. With other marks that is rare, unless the first part varies less.
    if (
        not month_first
        and year.between(1, 31).all()
        and ((parts[1] == "-").any() or np.ptp(first) < np.ptp(year))
    ):
        raise AmbiguousDate(texts[parts.index[0]])
    day, month = (first, second) if day_first else (second, first)
    year = year + np.select([year < 69, year < 100], [2000, 1900], 0)
    return texts.mask(
        texts.index.isin(parts.index),
        year.astype(str) + "-" + month.astype(str) + "-" + day.astype(str) + parts[4],
    )
