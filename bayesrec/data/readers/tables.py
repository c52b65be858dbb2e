"""The one reader of table files: delimited text, xlsx, Parquet and JSON Lines, packed or not."""

import json
import os
import re
import warnings
from collections.abc import Iterator
from itertools import batched
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesrec.data.readers.delimited import HEAD_ROWS, gather, read_delimited
from bayesrec.data.readers.files import File, unpacked
from bayesrec.data.readers.heading import Content, Heading, find_heading
from bayesrec.data.readers.summaries import without_summary_columns, without_summary_rows
from bayesrec.data.readers.table import Table
from bayesrec.errors import InputError
from bayesrec.runtime.limits import require_memory


def read_table(
    path: Any, *, encoding: str = "utf-8", header: bool | None = None, content: Content = "records"
) -> Table:
    """Read the table at `path`, whose kind is told from its bytes. A DataFrame is wrapped as it is.

    Parameters
    ----------
    path : path or DataFrame
    encoding : str
        Of a text file. It is never guessed.
    header : bool, optional
        Whether the first row names the columns. By default that is inferred.
    content : {"records", "matrix", "attributes", "prose"}
        What the file should hold, which settles doubts about its delimiter and header.
    """
    if isinstance(path, Table):
        return path
    if not isinstance(path, str | os.PathLike):
        return Table.from_frame(path)
    table = without_summary_rows(_read_file(unpacked(path), encoding, header, content))
    return without_summary_columns(table) if content == "matrix" else table


def _read_file(file: File, encoding: str, header: bool | None, content: Content) -> Table:
    start = file.start()
    require_memory(2 * file.size, f"Reading {file.name}", "Read a part of it.")
    if start.startswith(b"PAR1"):
        return _read_parquet(file)
    if start.startswith(b"PK\x03\x04"):
        rows = _workbook_rows(file)
        heading = find_heading(rows[:HEAD_ROWS], file.name, content, header)
        return _text_table(gather(rows, heading, file.name), heading, file.name, content, decimal_comma=False)
    if start.startswith(b"\xd0\xcf\x11\xe0") or start[257:263] in (b"ustar\0", b"ustar "):
        raise InputError(f"{file.name}: xls and tar files can't be read as tables. Save it as CSV or xlsx.")
    if re.match(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"', start):
        return _read_json(file, encoding)
    cells, heading, delimiter = read_delimited(file, encoding, content, header)
    return _text_table(cells, heading, file.name, content, decimal_comma=delimiter == ";")


def _text_table(
    cells: pa.Table, heading: Heading, source: str, content: Content, decimal_comma: bool
) -> Table:
    """Number the rows as the file does, then drop blank rows, repeated headers and empty margins."""
    names = heading.names
    unwanted = _rows_equal_to(cells, [""] * heading.width)
    if names is not None and len(names) > 1:
        unwanted = np.union1d(unwanted, _rows_equal_to(cells, names))
    if len(cells) and cells[0][-1].as_py().strip() == "```":  # pasted from Markdown
        unwanted = np.union1d(unwanted, [len(cells) - 1])
    positions = list(range(heading.width))
    if names is not None:
        positions = [at for at in positions if names[at] or not _equal(cells[at], "").all()]
    elif content != "matrix":
        for end in (0, -1):
            while len(positions) > 1 and _is_empty(cells[positions[end]]):
                del positions[end]
    frame = cells.select(positions).to_pandas(types_mapper={pa.string(): pd.ArrowDtype(pa.string())}.get)
    frame.columns = range(len(positions)) if names is None else [names[at] for at in positions]
    frame.index = pd.RangeIndex(len(frame)) + heading.skip + 1
    if len(unwanted):
        frame = frame.drop(frame.index[unwanted])
    return Table(frame, source, has_header=names is not None, is_text=True, decimal_comma=decimal_comma)


def _equal(column: pa.ChunkedArray, text: str) -> np.ndarray:
    flags = [np.empty(0, bool)]
    for chunk in column.chunks:
        is_coded = pa.types.is_dictionary(chunk.type)
        same = np.asarray(pc.equal(pc.utf8_trim_whitespace(chunk.dictionary if is_coded else chunk), text))
        flags.append(same[chunk.indices] if is_coded else same)
    return np.concatenate(flags)


def _is_empty(column: pa.ChunkedArray) -> bool:
    return bool(_equal(column[:1], "").all() and _equal(column, "").all())


def _rows_equal_to(cells: pa.Table, row: list[str]) -> np.ndarray:
    same = np.ones(len(cells), bool)
    for column, text in zip(cells.columns, row, strict=True):
        same &= _equal(column, text)
        if not same.any():
            break
    return np.flatnonzero(same)


def _typed_table(frame: pd.DataFrame, source: str) -> Table:
    return Table(
        frame, source, has_header=list(map(str, frame.columns)) != list(map(str, range(frame.shape[1])))
    )


def _read_parquet(file: File) -> Table:
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(file.name if file.content is None else pa.BufferReader(file.content)) as parquet:
            about = parquet.metadata
            n_bytes = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
            n_bytes = max(n_bytes, 8 * about.num_rows * about.num_columns)
            require_memory(2 * n_bytes, f"Reading {file.name}", "Read a part of it.")
            frame = parquet.read().to_pandas(integer_object_nulls=True)
    except (pa.ArrowException, OSError) as problem:
        raise InputError(
            f"{file.name}: the Parquet file can't be read ({problem}). Get a new copy."
        ) from None
    if frame.index.names != [None] or frame.index.dtype.kind not in "iu":  # an index of ids
        frame = frame.reset_index(names=[name or "" for name in frame.index.names], allow_duplicates=True)
    return _typed_table(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), file.name)


def _workbook_rows(file: File) -> list[list[str]]:
    """Return the text of the first visible sheet that holds any."""
    from openpyxl import load_workbook

    try:
        with file.open() as stream, warnings.catch_warnings(action="ignore"):
            for sheet in load_workbook(stream, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs declare a wrong size
                rows = [["" if cell is None else str(cell) for cell in row] for row in sheet.values]
                if sheet.sheet_state == "visible" and any(map(any, rows)):
                    width = max(map(len, rows))
                    return [row + [""] * (width - len(row)) for row in rows]
    except Exception as problem:  # openpyxl lets through whatever its zip and XML parsers raise
        raise InputError(f"{file.name}: the workbook can't be read ({problem}). Save it again.") from None
    return []


def _read_json(file: File, encoding: str) -> Table:
    """Read with Python's parser, which keeps long integers whole and lets ids be of mixed types."""
    blocks = []
    with file.text(encoding) as stream:
        for block in batched(_json_records(stream, file), 50_000):
            numbers, records = zip(*block, strict=True)
            blocks.append(pd.DataFrame(list(records), index=list(numbers), dtype=object))
    frame = pd.concat(blocks)
    complete = frame.columns[frame.notna().all()]  # with a gap, integers would turn into floats
    frame[complete] = frame[complete].infer_objects()
    return _typed_table(frame, file.name)


def _json_records(stream: IO[str], file: File) -> Iterator[tuple[int, dict]]:
    is_array = file.start().lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
    for number, line in enumerate([stream.read()] if is_array else stream, 1):
        if line.isspace():
            continue
        try:
            parsed = json.loads(line)
        except (ValueError, RecursionError) as problem:
            place = file.name if is_array else f"{file.name}, row {number}"
            raise InputError(
                f"{place}: this is not valid JSON ({problem}). Write one object a line."
            ) from None
        for row, record in enumerate(parsed, 1) if is_array else [(number, parsed)]:
            if not isinstance(record, dict):
                raise InputError(f"{file.name}, row {row}: {str(record)[:40]!r} is not a JSON object.")
            yield row, record
