"""Delimited text, which Arrow parses. The first lines settle the delimiter and the heading."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bayesrec.data.readers.files import File
from bayesrec.data.readers.heading import HEAD_ROWS, MAX_TITLE_ROWS, Heading, names_columns, usual_width
from bayesrec.errors import InputError, Keyword

_UNIT = "\x1f"  # the unit separator stands in for "::", since Arrow's delimiter is one character
_SHORT_CELL = 9  # bytes: cells shorter than this on average repeat, so they are stored once
_BLOCK_BYTES = 2**25  # parsed at a time; no row may be longer
_HEAD_BYTES = 2**22  # enough for the header of a grid of 100,000 items


def read_delimited(
    file: File, encoding: str, is_prose: bool, heading_of: Callable[..., Heading]
) -> tuple[pa.Table, Heading, str]:
    """Return the cells below the heading as text, with one row for each of the file's, and the delimiter."""
    csv.field_size_limit(2**31 - 1)  # a page's text can exceed the default
    text = file.content.removeprefix(codecs.BOM_UTF8)
    if encoding != "utf-8" or not _is_utf8(text):
        text = file.text(encoding).encode()
    if text[:512].count(0) > 2:
        cause = f"{file.name}: this is not {encoding} text. Save it as CSV, xlsx or Parquet, or try "
        raise InputError(cause, Keyword("encoding", "utf-16"), ".")
    delimiter = _find_delimiter(_head(text), is_prose)
    if delimiter == "::":
        text, delimiter = text.replace(b"::", _UNIT.encode()), _UNIT
    elif delimiter == " " and (b"\t" in text or any(gap in text for gap in (b"  ", b"\n ", b" \n", b" \r"))):
        text = re.sub(rb"(?m)^ | (?=\r|$)", b"", re.sub(rb"[ \t]+", b" ", text))
    # Outside CSV proper, quotes that don't follow its rules are plain text.
    quoted = b'"' in text and (delimiter in ",;" or _quoting_fault(text, delimiter) is None)
    head = _rows(_head(text), delimiter, quoted)
    heading = heading_of(head)
    if delimiter == " " and len(head) > heading.skip + 1 and heading.width > usual_width(head):
        raise InputError(
            f"{file.name}: the first row has {heading.width} words and most have {usual_width(head)}. "
            "Put quotes round names with spaces."
        )
    cells = _parsed(text, file.name, delimiter, quoted, heading, head)
    # Arrow forgives a quote that never closes, and takes the rows below for part of its cell.
    if (
        quoted
        and len(cells) + heading.skip < text.count(b"\n", 0, -1) + 1
        and (row := _quoting_fault(text, delimiter, lenient=True))
    ):
        raise InputError(
            f"{file.name}, row {row}: a quote opens and does not close at the end of its cell. "
            'Close it, and write any quote inside the cell as "".'
        )
    if quoted and f'{delimiter} "'.encode() in text:  # Arrow sees no quote after a space
        unquoted = (
            pc.replace_substring_regex(one.cast(pa.string()), '^ +"(.*)" *$', r"\1") for one in cells.columns
        )
        cells = pa.table(list(unquoted), cells.column_names)
    return cells, heading, delimiter


def gather(rows: Iterable[tuple[int, list[str]]], width: int, source: str) -> pa.Table:
    """Collect numbered `rows` into columns. Short rows end in blanks; long rows are refused."""
    fitted = []
    for number, row in rows:
        if any(map(str.strip, row[width:])):
            raise InputError(
                f"{source}, row {number}: there are {len(row)} cells where {width} were expected, and "
                f"the last is {row[-1][:40]!r}. Put quotes round a cell that holds the delimiter."
            )
        fitted.append(row + [""] * (width - len(row)))
    return pa.table({str(at): pa.array([row[at] for row in fitted], pa.string()) for at in range(width)})


def _is_utf8(text: bytes) -> bool:
    """Check without making a copy."""
    buffers = [None, pa.py_buffer(np.array([0, len(text)])), pa.py_buffer(text)]
    with suppress(pa.ArrowInvalid):
        return pa.Array.from_buffers(pa.large_string(), 1, buffers).validate(full=True) is None
    return False


def _head(text: bytes) -> list[str]:
    return list(islice(io.StringIO(text[:_HEAD_BYTES].decode(errors="ignore"), newline=""), 2 * HEAD_ROWS))


def _rows(lines: list[str], delimiter: str, quoted: bool) -> list[list[str]]:
    if delimiter == "::":
        lines, delimiter = [line.replace("::", _UNIT) for line in lines], _UNIT
    elif delimiter == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    return list(
        csv.reader(lines, delimiter=delimiter, skipinitialspace=True, quotechar='"' if quoted else None)
    )


def _find_delimiter(lines: list[str], is_prose: bool) -> str:
    """Return the delimiter that splits the most rows, and the most evenly."""
    if declared := re.fullmatch(r"sep=([,;\t|])\s*", "".join(lines[:1])):  # Excel's own hint
        return declared[1]

    def merit(delimiter: str) -> tuple[float, bool, int, str]:
        rows = [row for row in _rows(lines, delimiter, True) if any(map(str.strip, row))]
        width = usual_width(split := [row for row in rows if len(row) > 1])
        share = (len(split) + sum(len(row) == width for row in split)) / max(2 * len(rows), 1)
        # In a tie: commas and bars also occur inside cells, as in 3,5 and Action|Comedy.
        return share, delimiter not in ",|", width, delimiter

    share, *_, best = max(map(merit, ("::", "\t", ";", ",", "|")))
    if is_prose:
        has_header = any(map(names_columns, _rows(lines[:MAX_TITLE_ROWS], best, True)))
        return best if share >= 0.9 or has_header else _UNIT
    return best if share > 0.5 or 0 < share >= merit(" ")[0] else " " if merit(" ")[0] > 0.5 else ","


def _quoting_fault(text: bytes, delimiter: str, lenient: bool = False) -> int | None:
    """Return the first line with a quote that opens a cell and does not close at its end.

    If `lenient`, the quote need only close within the line.
    """
    mark = re.escape(delimiter)
    # Outside CSV proper, a delimiter in a quoted cell's later lines shows that the cell is really rows.
    later = '[^"]' if delimiter in ",;" or lenient else f'[^"{mark}]'
    cell = rf'"(?:[^"\n]++|"")*+(?:{later}++|"")*+"(?= *(?:[{mark}\r\n]|\Z))'
    sound = rf'(?:[^"]++|(?<![^{mark}\r\n ]){cell}|(?<=[^{mark}\r\n])"' + r'|"[^"\n]*+"' * lenient + ")*+"
    end = next(re.finditer(sound.encode(), text)).end()
    return text.count(b"\n", 0, end) + 1 if end < len(text) else None


def _parsed(
    text: bytes, source: str, delimiter: str, quoted: bool, heading: Heading, head: list[list[str]]
) -> pa.Table:
    types, ragged = dict.fromkeys(map(str, range(heading.width)), pa.string()), []
    # Arrow hands over rows of another width, and numbers them only on one thread.
    reading = pyarrow.csv.ReadOptions(column_names=list(types), block_size=_BLOCK_BYTES, use_threads=False)
    parsing = pyarrow.csv.ParseOptions(
        delimiter=delimiter, quote_char=quoted and '"', newlines_in_values=quoted, ignore_empty_lines=False
    )
    converting = pyarrow.csv.ConvertOptions(column_types=types)
    n_lines = heading.skip + sum(cell.count("\n") for row in head[: heading.skip] for cell in row)
    body = pa.py_buffer(text)[len("".join(_head(text)[:n_lines]).encode()) :]
    if not body.size:
        return gather([], heading.width, source)
    parsing.invalid_row_handler = lambda row: ragged.append((row.number, row.text)) or "skip"  # type: ignore[func-returns-value]
    sample = head[heading.skip :]
    sizes = [sum(len(row[at]) for row in sample if row[at:]) for at in range(heading.width)]
    coded = pa.dictionary(pa.int32(), pa.string())
    schema = pa.schema(
        zip(
            types, (coded if size < _SHORT_CELL * len(sample) else pa.string() for size in sizes), strict=True
        )
    )
    try:
        with ThreadPoolExecutor(2) as pool:  # one block is coded while the next is parsed
            reader = pyarrow.csv.open_csv(body, reading, parsing, converting)
            blocks = list(pool.map(lambda block: block.cast(schema), reader))
    except pa.ArrowInvalid as problem:
        raise InputError(f"{source}: a row is endless, as when a quote never closes ({problem}).") from None
    cells = pa.Table.from_batches(blocks, schema)
    if not ragged:
        return cells
    rows = ((heading.skip + number, _rows([line], delimiter, quoted)[0]) for number, line in ragged)
    cells = pa.concat_tables([cells, gather(rows, heading.width, source).cast(schema)])
    is_ragged = np.isin(np.arange(len(cells)) + 1, [number for number, _ in ragged])
    return cells.take(is_ragged.argsort(kind="stable").argsort())
