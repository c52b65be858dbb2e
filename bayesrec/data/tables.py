"""The one reader of table files."""

from typing import Any

from bayesrec.data.table import Table


def as_table(data: Any, *, encoding: str = "utf-8", header: bool | None = None) -> Table:
    """Return a DataFrame as a `Table`."""
    return Table.from_frame(data)
