"""Logs of who picked what."""

from typing import Any

import pandas as pd

from bayesrec.data.readers.cells import distinct_cells, id_column, to_ratings
from bayesrec.data.readers.table import Column
from bayesrec.data.readers.tables import read_table
from bayesrec.data.readers.times import to_times


def read_events(
    path: Any,
    *,
    user: Column = None,
    item: Column = None,
    time: Column = None,
    order: Column = None,
    event: Column = None,
    count: Column = None,
    encoding: str = "utf-8",
    header: bool | None = None,
) -> pd.DataFrame:
    """Read a log: columns ``user, item`` and any of ``time, order, event, count``.

    ``time`` is in seconds since 1970, and ``order`` is a position in one user's history. Negative counts and
    cancellations stay as they are. The keywords are as in `read_ratings`; False ignores a column.
    """
    table = read_table(path, encoding=encoding, header=header).with_index_as_columns()
    if len(table) == 0:
        raise table.error("there are no events in it.")
    chosen = {"user": user, "item": item, "time": time, "order": order, "event": event, "count": count}
    where = table.locate(["user", "item"], list(chosen)[2:] if table.has_header else ["event"], chosen)
    events = {role: id_column(table, where[role], role).array for role in ("user", "item")}
    for role in [role for role in list(chosen)[2:] if role in where]:
        column = table.column(where[role])
        if role == "time":
            events[role] = to_times(table, where[role])
        elif role != "event":
            events[role] = to_ratings(column, None, table.decimal_comma, table.error)
        else:
            positions, texts = distinct_cells(column)
            if table.has_header or event is not None or not texts[:-1].str.match("[0-9]").all():
                events[role] = texts.astype(str).array[positions]
    return pd.DataFrame(events)
