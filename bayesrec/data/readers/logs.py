"""Logs of who picked what, and the pairs of user and item to predict."""

from typing import Any, Unpack

import numpy as np
import pandas as pd

from bayesrec.data.readers.cells import id_column, listed, require_cells, to_numbers, to_texts, with_ids
from bayesrec.data.readers.extras import context_column
from bayesrec.data.readers.table import Column, Table, is_frame
from bayesrec.data.readers.tables import FileOptions, read_table
from bayesrec.data.readers.times import EARLIEST, date_range, to_times
from bayesrec.data.readers.values import looks_like_counts
from bayesrec.errors import InputError

_KINDS = "view|pv|click|visit|buy|purchase|cart|addtocart|like|dislike|浏览|点击|购买"  # of event
_SAMPLE = 1000  # rows that show what a column is


def read_events(
    path: Any,
    *,
    user: Column = None,
    item: Column = None,
    time: Column = None,
    order: Column = None,
    event: Column = None,
    count: Column = None,
    skip_missing_ids: bool = False,
    **file: Unpack[FileOptions],
) -> pd.DataFrame:
    """Read a log: columns ``user, item`` and any of ``time, order, event, count``.

    ``time`` is in seconds since 1970, and ``order`` is a position in one user's history. Negative counts and
    cancellations stay as they are. Rows without a user, such as a shop's guests, are left out with a warning.
    The keywords are as in `read_ratings`; False ignores a column.
    """
    chosen = {"user": user, "item": item, "time": time, "order": order, "event": event, "count": count}
    table = read_table(path, "records", chosen.values(), **file)
    where = _located(table, chosen)
    table = with_ids(table, where, *["user", "item"][: 1 + skip_missing_ids])
    if len(table) == 0:
        raise table.error("there are no events in it.")
    events = _pairs(table, where, time)
    for role in ("order", "event", "count"):
        if role == "event" and role in where:
            events[role] = to_texts(table, where[role])
        elif role in where:
            events[role] = numbers = to_numbers(table, table.column(where[role]))
            require_cells(
                table, where[role], ~np.isinf(numbers), "a number with one meaning", **{role: False}
            )
    table.report(where, date_range(events.get("time")))
    return pd.DataFrame(events)


def read_pairs(
    pairs: Any,
    *,
    user: Column = None,
    item: Column = None,
    time: Column = None,
    context: Any = None,
    **file: Unpack[FileOptions],
) -> pd.DataFrame:
    """Return columns ``user, item`` and, if given, ``time`` in seconds since 1970, row for row.

    `pairs` is a DataFrame, `Ratings`, a path, or a list of (user, item) or (user, item, time). `context`
    names further columns to keep, where it has them. The rest is as in `read_ratings`.
    """
    if hasattr(type(pairs), "pattern"):  # Ratings
        return pairs.to_frame().drop(columns="rating")
    if pd.api.types.is_list_like(pairs) and not is_frame(pairs):
        pairs = _from_rows(pairs)
    table = read_table(pairs, "records", (user, item, time), **file)
    where = _located(table, {"user": user, "item": item, "time": time})
    kept = {str(name): at for at, name in table.others(where).items() if str(name) in listed(context)}
    table.report(where | kept)
    return pd.DataFrame(
        _pairs(table, where, time) | {name: context_column(table, at) for name, at in kept.items()}
    )


def _pairs(table: Table, where: dict[str, int], time: Column) -> dict[str, Any]:
    columns: dict[str, Any] = {role: id_column(table, where[role], role) for role in ("user", "item")}
    return columns | ({"time": to_times(table, where["time"], time is not None)} if "time" in where else {})


def _from_rows(pairs: Any) -> pd.DataFrame:
    usage = "Pairs must be a DataFrame with columns user and item, or a list of (user, item)"
    pairs = pairs if isinstance(pairs, dict) else list(pairs) or {"user": [], "item": []}
    if isinstance(pairs, list) and not pd.api.types.is_list_like(pairs[0]):
        raise InputError(f"{usage}, not a list of values such as {pairs[0]!r}.")
    try:
        return pd.DataFrame(pairs)
    except (TypeError, ValueError) as problem:
        raise InputError(f"{usage} ({problem}).") from None


def _located(table: Table, chosen: dict[str, Any]) -> dict[str, int]:
    """Find the columns by their names, and then those that their values give away."""
    where = table.locate(["user", "item"], list(chosen)[2:] * table.has_header, chosen)
    head = table.rows(slice(_SAMPLE))
    for at in table.others(where) if len(table) else ():
        numbers = to_numbers(head, texts := to_texts(head, at))
        is_words, known = np.isinf(numbers).any(), numbers[np.isfinite(numbers)]
        if texts.str.fullmatch(_KINDS, case=False).mean() > 0.3:
            role = "event"
        elif table.has_header:
            role = None
        elif is_words:
            role = (
                "time"
                if texts.str.count("[0-9]").median() >= 4
                else "event"
                if len(table.names) <= 4
                else None
            )
        elif len(known) and np.median(known) > EARLIEST / 10:  # 20240131 too
            role = "time"
        else:
            is_count = (
                len(known)
                and len(table.names) == 3
                and looks_like_counts(*np.unique(known, return_counts=True))
            )
            role = "count" if is_count else None
        if role in chosen and chosen[role] is not False:
            where.setdefault(role, at)
    return where
