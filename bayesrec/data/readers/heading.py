"""Where a table starts in its file, and whether its first row names the columns."""

import re
from collections import Counter
from typing import Literal, NamedTuple

from bayesrec.data.readers.cells import BLANKS
from bayesrec.data.readers.names import is_usual_name
from bayesrec.errors import InputError, Keyword

# What a file should hold, which settles doubts about its form.
Content = Literal["records", "matrix", "attributes", "prose"]
HEAD_ROWS, MAX_TITLE_ROWS = 200, 30  # that are looked at, and that may stand above the header
_is_numeric = re.compile(r"[-+−]?\.?[0-9][-+0-9.,:/ TZe]*").fullmatch  # numbers and dates


class Heading(NamedTuple):
    """The number of rows above the data, the header if there is one, and the number of columns."""

    skip: int
    names: list[str] | None
    width: int


def find_heading(
    rows: list[list[str]], source: str, content: Content, header: bool | None, named: set[str]
) -> Heading:
    """Describe the table whose first `rows` are given. `header`, or a column `named`, overrules the guess."""
    rows = [[cell.strip() for cell in row] for row in rows]
    if not any(map(any, rows)):
        raise InputError(f"{source}: the file is empty.")
    start = _first_row(rows, usual_width(rows))
    first, *body = (row for row in rows[start:] if any(row))
    if header is None:
        header = bool(named & set(first)) or _is_header(first, body, content)
    if header is None:
        doubt = f"{source}, row {start + 1}: {first[:6]} is ambiguous: it could be a header or data. Pass "
        raise InputError(doubt, Keyword("header", True), " or ", Keyword("header", False), ".")
    if not header:
        return Heading(start, None, max(len(first), usual_width([first, *body])))
    if first[0] == "#" and len(first) == usual_width(body) + 1 > 1:
        first = first[1:]
    return Heading(start + 1, first, len(first))


def usual_width(rows: list[list[str]]) -> int:
    """Return the commonest number of cells in `rows` that are not blank; the larger in a tie."""
    counts = Counter(len(row) for row in rows if any(map(str.strip, row)))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def names_columns(row: list[str]) -> bool:
    """Tell whether `row` is surely a header: it holds two usual names."""
    return len(set(filter(is_usual_name, row))) >= 2 and not _is_numeric(row[0])


def _first_row(rows: list[list[str]], width: int) -> int:
    """Skip blank rows, titles and comments, but never a row that could be data."""
    filled = {number: row for number, row in enumerate(rows) if any(row)}
    top = list(filled.items())[:MAX_TITLE_ROWS]
    for number, row in top:
        is_under_groups = number == top[0][0] + 1 and is_usual_name(row[0]) and not all(top[0][1])
        if (names_columns(row) or is_under_groups) and len(row) >= width:
            return number
        if len(row) == width and all(row) and len(list(filter(_is_numeric, row))) > width / 2:
            break
    for number, row in top:
        cells = [cell for cell in row if cell]
        alone = len(cells) == 1 and width > 1 and (bool(row[0]) or width > 2)
        set_apart = len(row) != width and (row[0].startswith("#") or number + 1 not in filled)
        if _is_numeric(cells[0]) or names_columns(row) or not (alone or set_apart or len(row) < width - 1):
            return number
    return top[0][0]


def _is_header(first: list[str], body: list[list[str]], content: Content) -> bool | None:
    """Weigh the evidence that `first` is unlike the rows below it. None means that it could be either."""
    columns = [
        [row[at] for row in body if row[at:] and row[at].lower() not in BLANKS] for at in range(len(first))
    ]
    pairs = [
        (cell, column)
        for cell, column in zip(first, columns, strict=True)
        if cell.lower() not in BLANKS and column
    ]
    all_named = all(first[1:]) and len(set(first)) == len(first)
    has_corner = not first[0] and all_named and len(set(columns[0])) == len(body)  # above the rows' labels
    if names_columns(first) or has_corner or (is_usual_name(first[0]) and first[0] not in columns[0]):
        return True
    numeric = [cell for cell, column in pairs if len(list(filter(_is_numeric, column))) >= 0.8 * len(column)]
    votes = sum(-1 if _is_numeric(cell) else 1 for cell in numeric)
    if votes > 0:
        return True
    if content == "matrix":
        return _is_row_of_ids(first[1:], columns[1:])
    is_numbering = first[1:] and first == list(map(str, range(len(first))))  # as pandas heads columns
    if is_numbering and (first[2:] or "0" not in columns[0]):
        return None
    if votes < 0 or any(cell in column for cell, column in pairs):
        return False
    if not any(map(str.isdigit, first[0])) and (content == "attributes" or any(map(is_usual_name, first))):
        return True
    oddities = [_oddity(cell, column) for cell, column in pairs]
    return None if content != "attributes" and len(body) > 1 and sum(oddities) >= len(pairs) > 1 else False


def _oddity(cell: str, column: list[str]) -> int:
    """Return 2 if `cell` is none of a column's few words, 1 if it has another form or length, or else 0."""
    forms = [(any(map(str.isdigit, text)), " " in text) for text in (cell, *column)]
    if len(set(column)) <= min(10, len(column) / 4) and not any(digit for digit, _ in forms[1:]):
        return 2
    lengths = range(min(map(len, column)) - 1, max(map(len, column)) + 2)
    return int(forms[0] not in forms[1:] or (not any(forms[0]) and len(cell) not in lengths))


def _is_row_of_ids(names: list[str], columns: list[list[str]]) -> bool | None:
    """Tell numbers that name a matrix's columns from ratings."""
    if not 0 < len(names) == len(set(names)) or not all(re.fullmatch("[0-9]{1,30}", name) for name in names):
        return False
    ratings = [
        float(cell) for column in columns for cell in column if re.fullmatch(r"[0-9]+(\.[0-9]+)?", cell)
    ]
    numbers = list(map(int, names))
    if max(numbers) > 2 * max(ratings, default=0):
        return True
    return None if len(names) > 2 and numbers == sorted(numbers) else False
