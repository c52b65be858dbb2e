"""Readers for each kind of input. All take the file formats of `read_table`, or a DataFrame."""

import os
import tarfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesrec.data.readers.cells import (
    distinct_cells,
    encode_ids,
    id_column,
    typed_column,
)
from bayesrec.data.readers.files import File, unpacked
from bayesrec.data.readers.names import id_matches
from bayesrec.data.readers.table import Column, Table
from bayesrec.data.readers.tables import read_table
from bayesrec.errors import InputError, Keyword


def read_features(
    path: Any, *, id: Column = None, encoding: str = "utf-8", header: bool | None = None
) -> pd.DataFrame:
    """Read a table with one row for each user or item, for ``user_features=`` or ``item_features=``.

    Parameters
    ----------
    path : str or Path
    id : str, int or False, optional
        The column of ids: by default one with a usual name, or else the first. False numbers the rows from 0.
    encoding, header
        As in `read_ratings`.

    Returns
    -------
    DataFrame
        Indexed by id. Columns of numbers are floats, and blanks are NaN. Without a header the columns are
        called ``column_1`` and so on, by position.
    """
    table = read_table(path, encoding=encoding, header=header, content="attributes").with_index_as_columns()
    table, index = (table, pd.RangeIndex(len(table))) if id is False else _split_off_ids(table, id, "id")
    names = [name if table.has_header else f"column_{name}" for name in table.names]
    columns = {position: typed_column(table, position) for position in range(len(names))}
    return pd.DataFrame(columns, index=range(len(table))).set_axis(index).set_axis(names, axis=1)


def read_titles(
    path: Any, *, id: Column = None, title: Column = None, encoding: str = "utf-8", header: bool | None = None
) -> pd.Series:
    """Read items' titles into a Series indexed by id. Items with a blank title are left out.

    `id` and `title` give the columns: by default those with usual names, or else the first two.
    `encoding` and `header` are as in `read_ratings`.
    """
    whole = read_table(path, encoding=encoding, header=header, content="attributes").with_index_as_columns()
    titles = _text_by_id(whole, id, "id", title, "title")
    return titles[titles != ""]


def read_pages(
    path: Any,
    *,
    item: Column = None,
    text: Column = None,
    encoding: str = "utf-8",
    header: bool | None = None,
) -> pd.Series:
    """Read the text of pages or products into a Series indexed by item.

    `path` is a table, or a folder or tar archive with one file for each item, whose id is its relative path.
    `item` and `text` give a table's columns: by default those with usual names, or else the first two.
    `encoding` and `header` are as in `read_ratings`.
    """
    if isinstance(path, str | os.PathLike) and (files := _page_files(path)) is not None:
        pages = {}
        for name in sorted(files):
            with files[name].text(encoding) as stream:
                pages[name] = stream.read()
        return pd.Series(pages, name="text").rename_axis("item")
    table = read_table(path, encoding=encoding, header=header, content="prose").with_index_as_columns()
    return _text_by_id(table, item, "item", text, "text").rename_axis("item")


def read_texts(
    path: Any,
    *,
    text: Column = None,
    label: Column = None,
    encoding: str = "utf-8",
    header: bool | None = None,
) -> pd.DataFrame:
    """Read documents into a DataFrame with the column ``text`` and, if the file has labels, ``label``.

    `text` and `label` give the columns: by default those with usual names. Without a header, the column with
    the longest cells is the text and, if there is just one other, that is the label. ``label=False`` ignores
    labels. `encoding` and `header` are as in `read_ratings`.
    """
    table = read_table(path, encoding=encoding, header=header, content="prose")
    width = len(table.names)
    if len(table) == 0:
        raise table.error("there are no texts in it.")
    if text is None and (not table.has_header or width == 1):
        others = [at for at in range(width) if label in (None, False) or at != table.position("label", label)]
        text = max(others, key=lambda at: _texts(table.rows(slice(1000)), at).str.len().sum(), default=None)
    if label is None and not table.has_header and width > 2:
        raise table.error(
            (f"its {width} columns have no names. Give the label's position with ", Keyword("label"), ".")
        )
    where = table.locate(["text"], ["label"], {"text": text, "label": label})
    frame = pd.DataFrame({"text": _texts(table, where["text"])})
    if "label" in where and (_texts(table, where["label"]) != "").any():
        frame["label"] = id_column(table, where["label"], "label").to_numpy()
    return frame


def _texts(table: Table, position: int) -> pd.Series:
    positions, texts = distinct_cells(table.column(position))
    return pd.Series(texts.to_numpy(object)[positions], dtype=str)


def _split_off_ids(table: Table, chosen: Column, role: str) -> tuple[Table, pd.Index]:
    """Return the table without its column of ids, and those ids. A row that repeats another counts once."""
    if len(table) == 0:
        raise table.error("there are no rows below the header.")
    if chosen is not None:
        position = table.position(role, chosen)
    else:
        named = id_matches(dict(enumerate(table.names))) or [0]
        position = max(named, key=lambda at: (table.column(at).astype(str).nunique(), -at))
    ids, codes = encode_ids(table, position, "id")
    if len(ids) < len(table) and table.has_header:
        cells = pd.DataFrame({at: _texts(table, at) for at in range(len(table.names))})
        fresh = ~cells.duplicated().to_numpy()
        table, codes = table.rows(fresh), codes[fresh]
    if len(ids) < len(table):
        row = int(pd.Series(codes).duplicated().argmax())
        earlier = table.row_name(int(np.argmax(codes == codes[row])))
        raise table.error(
            (
                f"the id {ids.texts[codes[row]]!r} is also in row {earlier}. Keep one row for each id, "
                "or name the column of ids with ",
                Keyword(role),
                ".",
            ),
            row,
        )
    index = ids.labels.take(codes).rename(table.names[position] or None if table.has_header else None)
    return table.without(position), index


def _text_by_id(table: Table, id_column: Column, id_role: str, chosen: Column, role: str) -> pd.Series:
    if len(table.names) < 2:
        raise table.error(f"it has one column, and needs one of ids and one of {role}s.")
    if chosen is not None:
        chosen = table.names[table.position(role, chosen)]
    rest, index = _split_off_ids(table, id_column, id_role)
    only_one = chosen is None and len(rest.names) == 1
    position = 0 if only_one else rest.locate([role], [], {role: chosen})[role]
    return _texts(rest, position).set_axis(index).rename(role)


def _page_files(path: str | os.PathLike) -> dict[str, File] | None:
    """Return the files of a folder or tar archive by relative path, or None if `path` is neither."""
    folder = Path(path).expanduser()
    if folder.is_dir():
        paths = (one for one in folder.rglob("*") if one.is_file())
        files = {one.relative_to(folder).as_posix(): File(str(one)) for one in paths}
    elif {".tar", ".tgz"} & set(folder.suffixes):
        try:
            with unpacked(path).open() as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
                members = (member for member in archive if member.isfile() and not member.issparse())
                files = {
                    member.name: File(f"{path}/{member.name}", content.read())
                    for member in members
                    if (content := archive.extractfile(member))
                }
        except tarfile.TarError as problem:
            raise InputError(f"{path}: the archive can't be unpacked ({problem}). Get a new copy.") from None
    else:
        return None
    files = {
        name: file for name, file in files.items() if not any(part[0] == "." for part in Path(name).parts)
    }
    if not files:
        raise InputError(f"{path}: there are no files in it.")
    return files
