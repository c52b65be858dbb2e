"""Where a table starts in its file, and whether its first row names the columns."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from bayesrec.data.readers.cells import BLANKS
from bayesrec.data.readers.names import is_usual_name
from bayesrec.errors import InputError, Keyword

# What a file should hold, which settles doubts about its form.
Content = Literal["records", "matrix", "attributes", "prose"]

_NUMERIC = re.compile(r"[-+−]?\.?[0-9][-+0-9.,:/ TZe]*")  # numbers and dates
MAX_TITLE_ROWS = 30


@dataclass(frozen=True)
class Heading:
    """The top of a table.

    Attributes
    ----------
    skip : int
        The number of rows above the first row of data.
    names : list of str or None
        The header, if there is one.
    width : int
        The number of columns.
    """

    skip: int
    names: list[str] | None
    width: int


def find_heading(rows: list[list[str]], source: str, content: Content, header: bool | None) -> Heading:
    """Describe the table whose first `rows` are given. `header` overrules the guess."""
    rows = [[cell.strip() for cell in row] for row in rows]
    if not any(map(any, rows)):
        raise InputError(f"{source}: the file is empty.")
    start = _first_row(rows, usual_width(rows))
    first, *body = (row for row in rows[start:] if any(row))
    if header is None:
        header = _is_header(first, body, content)
    if header is None:
        raise InputError(
            f"{source}, row {start + 1}: this row is ambiguous: it could hold ids or ratings. Pass ",
            Keyword("header", True),
            " for ids or ",
            Keyword("header", False),
            " for ratings.",
        )
    if not header:
        return Heading(start, None, max(len(first), usual_width([first, *body])))
    if first[0] == "#" and len(first) == usual_width(body) + 1 > 1:
        first = first[1:]
    return Heading(start + 1, first, len(first))


def usual_width(rows: list[list[str]]) -> int:
    """Return the commonest number of cells in `rows` that are not blank; the larger in a tie."""
    counts = Counter(len(row) for row in rows if any(map(str.strip, row)))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _is_numeric(cell: str) -> bool:
    return _NUMERIC.fullmatch(cell) is not None


def names_columns(row: list[str]) -> bool:
    """Tell whether `row` is surely a header: it holds two usual names."""
    return len({cell for cell in row if is_usual_name(cell)}) >= 2 and not _is_numeric(row[0])


def _first_row(rows: list[list[str]], width: int) -> int:
    """Skip blank rows, titles and comments, but never a row that could be data."""
    filled = [number for number, row in enumerate(rows) if any(row)]
    for number in filled[:MAX_TITLE_ROWS]:
        row = rows[number]
        if names_columns(row) and len(row) >= width:
            return number
        if len(row) == width and all(row) and sum(map(_is_numeric, row)) > width / 2:
            break
    for number in filled[:MAX_TITLE_ROWS]:
        row = rows[number]
        cells = [cell for cell in row if cell]
        alone = len(cells) == 1 and width > 1 and (bool(row[0]) or width > 2)
        set_apart = len(row) != width and (row[0].startswith("#") or number + 1 not in filled)
        if _is_numeric(cells[0]) or names_columns(row) or not (alone or set_apart or len(row) < width - 1):
            return number
    return filled[0]


def _is_header(first: list[str], body: list[list[str]], content: Content) -> bool | None:
    """Weigh the evidence that `first` is unlike the rows below it. None means that it could be either."""
    columns = [[row[position] for row in body if position < len(row)] for position in range(len(first))]
    recurs = [cell in column for cell, column in zip(first, columns, strict=True)]
    if names_columns(first) or (is_usual_name(first[0]) and not recurs[0]):
        return True
    all_named = all(first[1:]) and len(set(first)) == len(first)
    if first[0] == "" and all_named and not recurs[0] and len(set(columns[0])) == len(body):
        return True  # the empty corner of a table with labelled rows

    votes = 0
    for cell, column in zip(first, columns, strict=True):
        values = [value for value in column if value.lower() not in BLANKS]
        if cell.lower() not in BLANKS and values and sum(map(_is_numeric, values)) >= 0.8 * len(values):
            votes += -1 if _is_numeric(cell) else 1
    if votes > 0:
        return True
    if content == "matrix":
        return _is_row_of_ids(first, body)
    if votes < 0 or any(recurs) or any(map(str.isdigit, first[0])):
        return False
    return content == "attributes" or any(map(is_usual_name, first))


def _is_row_of_ids(first: list[str], body: list[list[str]]) -> bool | None:
    """Tell numbers that name a matrix's columns from ratings."""
    names = first[1:]
    if len(set(names)) < len(names) or not all(re.fullmatch("[0-9]{1,30}", name) for name in names):
        return False
    cells = {cell for row in body for cell in row[1:]}
    ratings = [float(cell) for cell in cells if re.fullmatch(r"[0-9]+(\.[0-9]+)?", cell)]
    numbers = list(map(int, names))
    if names and max(numbers) > 2 * max(ratings, default=0):
        return True
    return None if len(names) > 2 and all(low < high for low, high in pairwise(numbers)) else False
