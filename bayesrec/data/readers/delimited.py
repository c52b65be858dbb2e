"""Delimited text. Arrow parses regular files; the csv module takes the rest and locates their faults."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import batched, islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bayesrec.data.readers.files import File, is_utf8
from bayesrec.data.readers.heading import (
    MAX_TITLE_ROWS,
    Content,
    Heading,
    find_heading,
    names_columns,
    usual_width,
)
from bayesrec.errors import InputError, Keyword

HEAD_ROWS = 200
_DELIMITERS = ("::", "\t", ";", ",", "|")
_NO_DELIMITER = "\x1f"  # the unit separator, which also stands in for "::"
_SHORT_CELL = 9  # bytes: cells shorter than this on average repeat, so they are stored once


def read_delimited(
    file: File, encoding: str, content: Content, header: bool | None
) -> tuple[pa.Table, Heading, str]:
    """Return the cells below the heading as text, with one row for each of the file's, and the delimiter."""
    csv.field_size_limit(2**31 - 1)  # a page's text can exceed the default
    with file.text(encoding) as stream:
        lines = _head(stream)
    if "".join(lines[:2]).count("\0") > 2:
        raise InputError(
            f"{file.name}: this is not {encoding} text. Name its encoding, such as ",
            Keyword("encoding", "utf-16"),
            ", or save it as CSV, xlsx or Parquet.",
        )
    delimiter = _find_delimiter(lines, content)
    head = _sample(lines, delimiter)
    heading = find_heading(head, file.name, content, header)
    if delimiter == " " and len(head) > heading.skip + 1 and heading.width > usual_width(head):
        raise InputError(
            f"{file.name}: the first row has {heading.width} words and most have {usual_width(head)}. "
            "Put quotes round names with spaces, or separate the cells with commas."
        )
    cells = _read_regular(file, encoding, delimiter, heading, head[heading.skip :])
    if cells is None:
        cells = _read_irregular(file, encoding, delimiter, heading)
    return cells, heading, delimiter


def gather(rows: Iterable[list[str]], heading: Heading, source: str) -> pa.Table:
    """Collect the `rows` below the heading into columns. Short rows end in blanks; long rows are refused."""
    width = heading.width

    def fitted() -> Iterator[list[str]]:
        for number, row in enumerate(islice(rows, heading.skip, None), heading.skip + 1):
            if len(row) > width and any(map(str.strip, row[width:])):
                raise InputError(
                    f"{source}, row {number}: there are {len(row)} cells where {width} were expected, and "
                    f"the last is {row[-1][:40]!r}. Put quotes round a cell that holds the delimiter."
                )
            yield row if len(row) == width else (row + [""] * width)[:width]

    schema = pa.schema([(str(position), pa.string()) for position in range(width)])
    blocks = [
        pa.table([pa.array(cells, pa.string()) for cells in zip(*block, strict=True)], schema=schema)
        for block in batched(fitted(), max(1000, 100_000 // width))
    ]
    return pa.concat_tables(blocks) if blocks else schema.empty_table()


def _head(stream: Iterable[str]) -> list[str]:
    """Return the lines up to the 200th that is not blank."""
    lines, n_filled = [], 0
    for line in stream:
        lines.append(line)
        n_filled += not line.isspace()
        if n_filled == HEAD_ROWS:
            break
    return lines


def _rows(
    lines: Iterable[str], delimiter: str, quoted: bool = True, strict: bool = False
) -> Iterator[list[str]]:
    if delimiter == "::":
        lines, delimiter = (line.replace("::", _NO_DELIMITER) for line in lines), _NO_DELIMITER
    elif delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    quote = '"' if quoted else None
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict, quotechar=quote)


def _sample(lines: list[str], delimiter: str) -> list[list[str]]:
    rows = list(_rows(lines, delimiter))
    if delimiter not in ",;" and any(_swallows_rows(row, delimiter) for row in rows):
        return list(_rows(lines, delimiter, quoted=False))
    return rows


def _swallows_rows(row: list[str], delimiter: str) -> bool:
    """Tell whether a quote that was plain text made a cell run on over the rows below."""
    mark = _NO_DELIMITER if delimiter == "::" else delimiter
    return any(mark in cell.partition("\n")[2] for cell in row if "\n" in cell)


def _find_delimiter(lines: list[str], content: Content) -> str:
    """Return the delimiter that splits the most rows, and the most evenly."""
    if declared := re.fullmatch(r"sep=([,;\t|])\s*", lines[0] if lines else ""):  # Excel's own hint
        return declared[1]

    def merit(delimiter: str) -> tuple[float, bool, int]:
        rows = [row for row in _sample(lines, delimiter) if any(map(str.strip, row))]
        split = [row for row in rows if len(row) > 1]
        width = usual_width(split)
        share = (len(split) + sum(len(row) == width for row in split)) / max(2 * len(rows), 1)
        # In a tie: commas and bars also occur inside cells, as in 3,5 and Action|Comedy.
        return share, delimiter not in ",|", width

    merits = {delimiter: merit(delimiter) for delimiter in _DELIMITERS}
    best = max(merits, key=merits.__getitem__)
    share = merits[best][0]
    if content == "prose":
        names = _sample(lines, best)[:MAX_TITLE_ROWS]
        return best if share >= 0.9 or (share > 0 and any(map(names_columns, names))) else _NO_DELIMITER
    if share > 0.5 or 0 < share >= merit(" ")[0]:
        return best
    return " " if merit(" ")[0] > 0.5 else ","


def _read_regular(
    file: File, encoding: str, delimiter: str, heading: Heading, sample: list[list[str]]
) -> pa.Table | None:
    """Parse on all cores, or return None unless every line is one row of the right width."""
    # Arrow's delimiter is one character, so "::" is read as two colons with an empty column between.
    step = len(delimiter)
    names = [str(position) for position in range(step * (heading.width - 1) + 1)]
    types = dict.fromkeys(names, pa.dictionary(pa.int32(), pa.string()))
    for position, name in enumerate(names[::step]):
        if sum(len(row[position]) for row in sample if position < len(row)) >= _SHORT_CELL * len(sample):
            types[name] = pa.string()
    reading = pyarrow.csv.ReadOptions(
        column_names=names,
        skip_rows=heading.skip,
        block_size=2**24,
        encoding="utf8" if is_utf8(encoding) else encoding,
    )
    # Arrow forgives a quote that never closes, losing rows. So it sees no quotes, and they are checked below.
    parsing = pyarrow.csv.ParseOptions(delimiter=delimiter[0], quote_char=False, ignore_empty_lines=False)
    try:
        with pa.OSFile(file.name) if file.content is None else pa.BufferReader(file.content) as stream:
            cells = pyarrow.csv.read_csv(
                stream, reading, parsing, pyarrow.csv.ConvertOptions(column_types=types)
            )
    except (pa.ArrowException, UnicodeError):
        return None
    if step == 2 and any(_holds(gap, "[^:]") for gap in cells.columns[1::2]):
        return None
    columns = [_unquoted(column) for column in cells.columns[::step]]
    return None if any(column is None for column in columns) else pa.table(columns, names[::step])


def _holds(column: pa.ChunkedArray, pattern: str) -> bool:
    search = pc.match_substring if len(pattern) == 1 else pc.match_substring_regex
    return any(
        pc.any(search(getattr(chunk, "dictionary", chunk), pattern)).as_py() for chunk in column.chunks
    )


def _unquoted(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Take the quotes off cells that they simply enclose, or return None if any others occur."""
    if not _holds(column, '"'):
        return column
    cells = pc.utf8_trim_whitespace(column.cast(pa.string()))
    enclosed = pc.and_(pc.starts_with(cells, '"'), pc.ends_with(cells, '"'))
    if not pc.all(pc.equal(pc.count_substring(cells, '"'), pc.if_else(enclosed, 2, 0))).as_py():
        return None
    return pc.utf8_trim(cells, '"')


def _read_irregular(file: File, encoding: str, delimiter: str, heading: Heading) -> pa.Table:
    """Parse row by row. Outside CSV proper, quotes that don't follow its rules are plain text."""
    fault = _first_quoting_fault(file, encoding, delimiter)
    with file.text(encoding) as stream:
        if fault is None or delimiter not in ",;":
            return gather(_rows(stream, delimiter, quoted=fault is None), heading, file.name)
        return gather(_without_runaway_cells(_rows(stream, delimiter), fault, file.name), heading, file.name)


def _first_quoting_fault(file: File, encoding: str, delimiter: str) -> int | None:
    number = 0
    with file.text(encoding) as stream:
        if not any('"' in block for block in iter(lambda: stream.read(2**20), "")):
            return None
        stream.seek(0)
        try:
            for row in _rows(stream, delimiter, strict=True):
                if delimiter not in ",;" and _swallows_rows(row, delimiter):
                    return number + 1
                number += 1
        except csv.Error:
            return number + 1
    return None


def _without_runaway_cells(rows: Iterable[list[str]], fault: int, source: str) -> Iterator[list[str]]:
    """Forgive loose quoting, such as a space after the closing quote, unless a cell then spans lines."""
    for number, row in enumerate(rows, 1):
        if number >= fault and any("\n" in cell or "\r" in cell for cell in row):
            raise InputError(
                f"{source}, row {fault}: a quote opens and does not close at the end of its cell. "
                'Close it, and write any quote inside the cell as "".'
            )
        yield row
