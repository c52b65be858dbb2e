"""Tables as plain text. Nothing is ever cut off."""

import math
from collections.abc import Iterator
from itertools import batched
from typing import TYPE_CHECKING, NamedTuple

from rich.cells import cell_len

if TYPE_CHECKING:
    import pandas as pd

_IDS = ("user", "item", "label")
_KEYS = ("row", "user", "position", "item", "metric", "word")  # these start every block of columns
_PROSE = ("title", "text")  # these may be folded
_NARROWEST_PROSE = 14
_GAP = 2
_PAGE_ROWS = 200  # rich lays out a whole table before it writes any of it


class _Column(NamedTuple):
    name: str
    cells: list[str]
    is_number: bool
    width: int

    @property
    def least_width(self) -> int:
        """The width with prose folded, and the heading broken at its underscores."""
        widest = max(map(cell_len, self.name.split("_") + self.cells))
        return min(widest, _NARROWEST_PROSE) if self.name in _PROSE else widest


def table_lines(frame: "pd.DataFrame", room: int | None = None, decimals: int = 3) -> Iterator[str]:
    """Yield the lines of `frame` as a table, within a terminal's `room` where that can be done."""
    columns = [_column(name, values, decimals) for name, values in frame.items()]
    if room is None or sum(column.width + _GAP for column in columns) - _GAP <= room:
        # A line for each row needs no layout, and rich would take a minute over all users' lists.
        padded = ([_padded(cell, one) for cell in (one.name, "-" * one.width, *one.cells)] for one in columns)
        yield from ((" " * _GAP).join(row).rstrip() for row in zip(*padded, strict=True))
        return
    keys = [column for column in columns if column.name in _KEYS]
    blocks = [list(keys)]
    for column in (column for column in columns if column.name not in _KEYS):
        if len(blocks[-1]) > len(keys) and _least_room([*blocks[-1], column]) > room:
            blocks.append(list(keys))
        blocks[-1].append(column)
    for number, block in enumerate(blocks):
        yield from [""] * bool(number)
        yield from _folded(block, room)


def _least_room(columns: list[_Column]) -> int:
    return sum(column.least_width + 1 for column in columns) - 1


def _padded(cell: str, column: _Column) -> str:
    spaces = " " * (column.width - cell_len(cell))
    return spaces + cell if column.is_number else cell + spaces


def _folded(columns: list[_Column], room: int) -> Iterator[str]:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    spare, widths = max(room - _least_room(columns), 0), []
    for column in columns:
        widths.append(min(column.width, column.least_width + spare))
        spare -= widths[-1] - column.least_width
    console = Console(width=sum(widths) + len(widths), markup=False, emoji=False)
    for number, rows in enumerate(batched(zip(*(one.cells for one in columns), strict=True), _PAGE_ROWS)):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0, show_header=number == 0)
        for column, width in zip(columns, widths, strict=True):
            heading = column.name if cell_len(column.name) <= width else column.name.replace("_", " ")
            table.add_column(
                heading, width=width, overflow="fold", justify="right" if column.is_number else "left"
            )
        for row in rows:
            table.add_row(*row)
        yield from ("".join(part.text for part in line).rstrip() for line in console.render_lines(table))


def _column(name: object, values: "pd.Series", decimals: int) -> _Column:
    from bayesrec.posterior.display import printable

    kind = values.dtype.kind
    if kind == "b":
        cells = ["yes" if value else "no" for value in values.tolist()]
    elif kind == "f" and name not in _IDS:
        cells = _numbers(values.tolist(), decimals)
    else:
        cells = [printable(value) for value in values.astype(object).where(values.notna(), "").tolist()]
    return _Column(printable(name), cells, kind in "iuf", max(map(cell_len, [printable(name), *cells])))


def _numbers(values: list[float], decimals: int) -> list[str]:
    """Spell a column with one number of decimals: none if it is whole, and more if all of it is tiny."""
    finite = [abs(value) for value in values if math.isfinite(value)]
    if all(value.is_integer() for value in finite):
        decimals = 0
    else:
        decimals = min(max(decimals, 1 - math.floor(math.log10(max(finite)))), 12)
    return ["" if math.isnan(value) else f"{value:z.{decimals}f}" for value in values]
