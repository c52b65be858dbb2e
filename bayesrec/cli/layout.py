"""Laying out a table as plain text. Nothing is ever cut off."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_IDS = ("user", "item", "label")
_KEYS = ("row", "user", "position", "item", "metric", "word")
_PROSE = ("title", "text")  # may be folded
_NARROWEST_PROSE = 14
_GAP = 2


@dataclass(frozen=True)
class _Column:
    name: str
    heading: list[str]
    cells: list[str]
    is_number: bool
    width: int


def table_lines(frame: "pd.DataFrame", room: int | None = None, decimals: int = 3) -> Iterator[str]:
    """Yield the lines of `frame` as a table, within a terminal's `room` where that can be done."""
    columns = [_column(name, values, decimals) for name, values in frame.items()]
    if room is None or _width(columns, _GAP) <= room:
        yield from _lines(columns, _GAP)
        return
    columns, remarks = _without_repeats(columns)
    yield from _folded(", ".join(remarks), room) if remarks else ()
    if _width(columns, _GAP) > room:
        columns = [_stacked(column) for column in columns]
    for number, block in enumerate(_blocks(columns, room)):
        gap = _GAP if _fits(block, room, _GAP) else 1
        yield from [""] * bool(number)
        yield from _lines(_narrowed(block, room, gap), gap)


def _blocks(columns: list[_Column], room: int) -> list[list[_Column]]:
    """Divide columns that can't stand side by side into blocks, which each start with the rows' keys."""
    if _fits(columns, room, 1):
        return [columns]
    keys = [column for column in columns if column.name in _KEYS]
    blocks = [list(keys)]
    for column in columns:
        if column.name not in _KEYS:
            if len(blocks[-1]) > len(keys) and not _fits([*blocks[-1], column], room, _GAP):
                blocks.append(list(keys))
            blocks[-1].append(column)
    return blocks


def _fits(columns: list[_Column], room: int, gap: int) -> bool:
    return _width(_narrowed(columns, room, gap), gap) <= room


def _lines(columns: list[_Column], gap: int) -> Iterator[str]:
    from rich.cells import cell_len

    def line(cells: tuple[str, ...]) -> str:
        spaces = (" " * (column.width - cell_len(cell)) for column, cell in zip(columns, cells, strict=True))
        padded = zip(columns, cells, spaces, strict=True)
        return (
            (" " * gap)
            .join(pad + cell if column.is_number else cell + pad for column, cell, pad in padded)
            .rstrip()
        )

    headings = zip_longest(*(reversed(column.heading) for column in columns), fillvalue="")
    yield from map(line, reversed(list(headings)))
    yield line(tuple("-" * column.width for column in columns))
    for row in zip(*(column.cells for column in columns), strict=True):
        pieces = (
            _folded(cell, column.width) if column.name in _PROSE and cell_len(cell) > column.width else [cell]
            for column, cell in zip(columns, row, strict=True)
        )
        yield from map(line, zip_longest(*pieces, fillvalue=""))


def _column(name: object, values: "pd.Series", decimals: int) -> _Column:
    from bayesrec.posterior.display import printable

    kind = values.dtype.kind
    if kind == "b":
        cells = ["yes" if value else "no" for value in values.tolist()]
    elif kind == "f" and name not in _IDS:
        cells = _numbers(values.tolist(), decimals)
    else:
        cells = [printable(value) for value in values.astype(object).where(values.notna(), "").tolist()]
    return _sized(_Column(str(name), [printable(name)], cells, kind in "iuf", 0))


def _numbers(values: list[float], decimals: int) -> list[str]:
    """Spell a column with one number of decimals: none if it is whole, and more if all of it is tiny."""
    finite = [abs(value) for value in values if math.isfinite(value)]
    if all(value.is_integer() for value in finite):
        decimals = 0
    else:
        decimals = min(max(decimals, 1 - math.floor(math.log10(max(finite)))), 12)
    return ["" if math.isnan(value) else f"{value:z.{decimals}f}" for value in values]


def _sized(column: _Column) -> _Column:
    from rich.cells import cell_len

    return replace(column, width=max(map(cell_len, column.heading + column.cells)))


def _width(columns: list[_Column], gap: int) -> int:
    return sum(column.width + gap for column in columns) - gap


def _without_repeats(columns: list[_Column]) -> tuple[list[_Column], list[str]]:
    """Say once, above the table, what is the same in every row."""
    kept, remarks = [], []
    expected = next((column.cells for column in columns if column.name == "expected"), None)
    for column in columns:
        if column.name in ("user", "known_user", "known_item", "known") and len(set(column.cells)) == 1:
            remarks.append(f"{column.name}: {column.cells[0]}")
        elif column.name == "score" and column.cells == expected:
            remarks.append("score: as expected")
        else:
            kept.append(column)
    return kept, remarks


def _stacked(column: _Column) -> _Column:
    heading = column.heading[0]
    return column if len(heading) <= 8 else _sized(replace(column, heading=heading.split("_")))


def _narrowed(columns: list[_Column], room: int, gap: int) -> list[_Column]:
    excess = max(_width(columns, gap) - room, 0)
    return [
        replace(column, width=max(column.width - excess, min(column.width, _NARROWEST_PROSE)))
        if column.name in _PROSE
        else column
        for column in columns
    ]


def _folded(text: str, width: int) -> list[str]:
    from rich.console import Console
    from rich.text import Text

    return [line.plain.rstrip() for line in Text(text).wrap(Console(), width, overflow="fold")]
