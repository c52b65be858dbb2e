"""The pairs of user and item to predict."""

from typing import Any

import pandas as pd

from bayesrec.data.readers.cells import id_column
from bayesrec.data.readers.extras import context_column, listed
from bayesrec.data.readers.table import Table
from bayesrec.data.readers.tables import read_table
from bayesrec.data.readers.times import to_times
from bayesrec.errors import InputError


def read_pairs(
    pairs: Any,
    *,
    user: str | int | None = None,
    item: str | int | None = None,
    time: str | int | bool | None = None,
    context: Any = None,
    encoding: str = "utf-8",
    header: bool | None = None,
) -> pd.DataFrame:
    """Return columns ``user, item`` and, if given, ``time`` in seconds since 1970, row for row.

    Parameters
    ----------
    pairs : DataFrame, Ratings, path, or list of (user, item) or (user, item, time)
        Other columns are ignored. A file without a header holds user and item, then optionally a time, a
        rating, or a rating and a time.
    context : list of str, optional
        Further columns to keep, where the table has them.
    user, item, time, encoding, header
        As in `read_ratings`.
    """
    if hasattr(pairs, "user_codes"):  # Ratings
        return pairs.to_frame().drop(columns="rating")
    table = _listed(pairs) if pd.api.types.is_list_like(pairs) and not hasattr(pairs, "columns") else None
    if table is None:
        table = read_table(pairs, encoding=encoding, header=header).with_index_as_columns()
    if not table.has_header and time is None:
        time = _unnamed_time(table) if user is None and item is None else False
    where = table.locate(["user", "item"], ["time"], {"user": user, "item": item, "time": time})
    columns = {role: id_column(table, where[role], role).reset_index(drop=True) for role in ("user", "item")}
    if "time" in where:
        columns["time"] = to_times(table, where["time"])
    for position, name in enumerate(map(str, table.names)):
        if name in listed(context):
            columns[name] = context_column(table, position)
    return pd.DataFrame(columns)


def _listed(pairs: Any) -> Table:
    """Wrap a dict of columns or a list of rows."""
    usage = "Pairs must be a DataFrame with columns user and item, or a list of (user, item)"
    if not isinstance(pairs, dict):
        pairs = list(pairs) or {"user": [], "item": []}
        if isinstance(pairs, list) and not pd.api.types.is_list_like(pairs[0]):
            raise InputError(f"{usage}, not a list of values such as {pairs[0]!r}.")
    try:
        return Table.from_frame(pd.DataFrame(pairs))
    except (TypeError, ValueError) as problem:
        raise InputError(f"{usage} ({problem}).") from None


def _unnamed_time(table: Table) -> int | bool:
    """Find the time in a table without a header. A third and last column of small numbers is a rating."""
    if len(table.names) == 3:
        sample = table.column(2).iloc[:100].astype(str)
        return (
            2
            if (sample.str.count("[0-9]") >= 6).any()
            and not sample.str.match(r"\s*-?\d{1,3}[.,]\d+\s*$").any()
            else False
        )
    return 3 if len(table.names) == 4 else False
