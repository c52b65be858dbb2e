"""The one reader of tables: delimited text, xlsx, Parquet, Feather and JSON, packed or not."""

import io
import json
import os
import re
import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import Any, TypedDict

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesrec.data.readers.delimited import gather, read_delimited
from bayesrec.data.readers.files import File, unpacked
from bayesrec.data.readers.heading import HEAD_ROWS, Content, Heading, find_heading
from bayesrec.data.readers.names import is_usual_name
from bayesrec.data.readers.summaries import without_summary_rows
from bayesrec.data.readers.table import Table
from bayesrec.errors import InputError, Keyword
from bayesrec.runtime.limits import require_memory

_OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an xls workbook. Save it as xlsx or CSV",
    rb"(?s).{257}ustar[ \0]": "a tar archive. Unpack it",
    rb"SQLite format 3": "an SQLite database. Export a table as CSV, or pass the result of pandas.read_sql",
    rb"%%MatrixMarket": "a Matrix Market file. Pass the result of scipy.io.mmread to Ratings.from_matrix",
}


class FileOptions(TypedDict, total=False):
    """The keywords that every reader takes; see `read_ratings`."""

    encoding: str
    header: bool | None
    sheet: str | int | None


def read_table(
    path: Any,
    content: Content = "records",
    named: Iterable[Any] = (),
    *,
    encoding: str = "utf-8",
    header: bool | None = None,
    sheet: str | int | None = None,
) -> Table:
    """Read the table at `path`, whose kind is told from its bytes. A DataFrame is wrapped as it is.

    What the table should hold (`content`) and the columns that the caller has `named` settle doubts.
    """
    if not isinstance(path, str | os.PathLike):
        table = path if isinstance(path, Table) else Table.from_frame(path)
        return table if content == "matrix" else table.with_index_as_columns()
    folder = os.path.expanduser(path)
    file = File(folder, b"") if os.path.isdir(folder) else unpacked(path)
    for signature, advice in _OTHER_FORMATS.items():
        if re.match(signature, file.content):
            raise InputError(f"{file.name}: this is {advice}.")
    words = {name for name in named if isinstance(name, str) and not name.isdecimal()}
    heading_of = partial(find_heading, source=file.name, content=content, header=header, named=words)
    if os.path.isdir(folder) or file.content.startswith((b"PAR1", b"ARROW1")):
        table = _read_columnar(file)
    elif re.match(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"', file.content):
        table = _read_json(file, encoding)
    elif file.content.startswith(b"PK\x03\x04"):
        source, rows = _read_sheet(file, sheet)
        heading = heading_of(rows[:HEAD_ROWS])
        cells = gather(enumerate(rows[heading.skip :], heading.skip + 1), heading.width, source)
        table = _text_table(cells, heading, source, content)
    else:
        cells, heading, delimiter = read_delimited(file, encoding, content == "prose", heading_of)
        file = File(file.name, b"")  # frees the bytes
        table = replace(_text_table(cells, heading, file.name, content), decimal_comma=delimiter == ";")
    if (
        header
        and content in ("records", "prose")
        and not any(is_usual_name(str(name)) for name in table.names)
    ):
        table = replace(table, has_header=False)  # the names tell nothing, so the order must
    return table if content == "matrix" else without_summary_rows(table)


def _text_table(cells: pa.Table, heading: Heading, source: str, content: Content) -> Table:
    """Number the rows as the file does, then drop blank rows, repeated headers and empty margins."""
    frame = cells.to_pandas(types_mapper={pa.string(): pd.ArrowDtype(pa.string())}.get)
    frame.index = pd.RangeIndex(len(frame)) + heading.skip + 1
    names, blank = heading.names, [""] * heading.width
    for row in [blank, ["```", *blank[1:]], *([names] if names and names[1:] else [])]:  # ``` is Markdown's
        same = frame
        for at, text in enumerate(row):
            same = same[_equal(same.iloc[:, at], text)] if len(same) else same
        frame = frame.drop(same.index) if len(same) else frame
    kept = [
        at
        for at, name in enumerate(names or blank)
        if name or not _equal(frame.iloc[:99, at], "").all() or not _equal(frame.iloc[:, at], "").all()
    ]
    if names is None:  # an empty column between others keeps its position, as does an unrated item
        kept = list(range(heading.width) if content == "matrix" or not kept else range(kept[0], kept[-1] + 1))
    frame = frame if len(kept) == heading.width else frame.iloc[:, kept]
    frame.columns = range(len(kept)) if names is None else [names[at] for at in kept]
    return Table(frame, source, has_header=names is not None, is_text=True)


def _equal(column: pd.Series, text: str) -> np.ndarray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _equal(column.cat.categories.to_series(), text)[column.array.codes]
    return np.asarray(pc.equal(pc.utf8_trim_whitespace(pa.array(column, pa.string())), text))


def _read_columnar(file: File) -> Table:
    """Read a Feather or Parquet file, or a folder of Parquet files."""
    from pyarrow import dataset

    try:
        if file.content:
            form = (
                dataset.ParquetFileFormat() if file.content.startswith(b"PAR1") else dataset.IpcFileFormat()
            )
            part = form.make_fragment(pa.py_buffer(file.content))
            parts = dataset.FileSystemDataset([part], part.physical_schema, form)
        else:
            parts = dataset.dataset(file.name, partitioning="hive")
        require_memory(
            16 * parts.count_rows() * len(parts.schema), f"Reading {file.name}", "Read a part of it."
        )
        columns = []
        for name in parts.schema.names:  # each in one piece, which pandas then needn't copy
            columns.append(parts.to_table([name]).combine_chunks()[0])
            pa.default_memory_pool().release_unused()
        frame = pa.table(columns, schema=parts.schema).to_pandas(integer_object_nulls=True, split_blocks=True)
    except (pa.ArrowException, OSError) as problem:
        raise InputError(f"{file.name}: this can't be read as Parquet or Feather ({problem}).") from None
    if frame.index.names != [None] or frame.index.dtype.kind not in "iu":  # an index of ids
        frame = frame.reset_index(names=[name or "" for name in frame.index.names], allow_duplicates=True)
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    return Table.from_frame(frame, file.name)


def _read_sheet(file: File, wanted: str | int | None) -> tuple[str, list[list[str]]]:
    """Return the name and text of the `wanted` sheet, or of the first visible one that holds any."""
    from openpyxl import load_workbook

    try:
        with warnings.catch_warnings(action="ignore"):
            book = load_workbook(io.BytesIO(file.content), read_only=True, data_only=True)
            for number, sheet in enumerate(book.worksheets):
                is_wanted = str(wanted) == (sheet.title if wanted in book.sheetnames else str(number))
                if is_wanted or (wanted is None and sheet.sheet_state == "visible"):
                    sheet.reset_dimensions()  # some programs declare a wrong size
                    rows = [["" if cell is None else str(cell) for cell in row] for row in sheet.values]
                    if any(map(any, rows)):
                        width = max(map(len, rows))
                        return f"{file.name}, sheet {sheet.title!r}", [
                            row + [""] * (width - len(row)) for row in rows
                        ]
    except Exception as problem:  # openpyxl lets through whatever its zip and XML parsers raise
        raise InputError(f"{file.name}: the workbook can't be read ({problem}). Save it again.") from None
    raise InputError(
        f"{file.name}: the sheet is absent or empty. Pick one of {book.sheetnames} with ",
        Keyword("sheet"),
        ".",
    )


def _read_json(file: File, encoding: str) -> Table:
    """Read with Python's parser, which keeps long integers whole and lets ids be of mixed types."""
    text, blocks = file.text(encoding), []
    is_array = text[:512].lstrip().startswith("[")
    for lines in batched(enumerate([text] if is_array else text.split("\n"), 1), 50_000):
        records: dict[int, Any] = {}
        for number, line in lines:
            try:
                if line.strip():
                    records |= enumerate(json.loads(line), 1) if is_array else {number: json.loads(line)}
            except (ValueError, RecursionError) as problem:
                raise InputError(
                    f"{file.name}, row {number}: this is not valid JSON ({problem}). Write one object a line."
                ) from None
        if strays := [number for number, record in records.items() if not isinstance(record, dict)]:
            raise InputError(f"{file.name}, row {strays[0]}: this is not a JSON object.")
        blocks.append(pd.DataFrame(list(records.values()), index=list(records), dtype=object))
    frame = pd.concat(blocks)
    complete = frame.columns[frame.notna().all()]  # with a gap, integers would turn into floats
    frame[complete] = frame[complete].infer_objects()
    return Table.from_frame(frame, file.name)
