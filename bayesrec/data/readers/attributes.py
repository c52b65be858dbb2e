"""Tables about users or items, and texts."""

import os
from typing import Any, Unpack

import numpy as np
import pandas as pd

from bayesrec.data.readers.cells import encode_ids, id_column, to_numbers, to_texts, typed_column
from bayesrec.data.readers.files import files_in
from bayesrec.data.readers.names import id_matches
from bayesrec.data.readers.table import Column, Table
from bayesrec.data.readers.tables import FileOptions, read_table


def read_features(path: Any, *, id: Column = None, **file: Unpack[FileOptions]) -> pd.DataFrame:
    """Read a table with one row for each user or item, for ``user_features=`` or ``item_features=``.

    `id` is the column of ids, which become the index: by default one with a usual name, or else the first.
    False numbers the rows from 0. Columns of numbers are floats, and blanks are NaN. Without a header the
    columns are called ``column_1`` and so on, by position. `file` is as in `read_ratings`.
    """
    table = read_table(path, "attributes", [id], **file)
    table, where, index = (table, {}, pd.RangeIndex(len(table))) if id is False else _by_id(table, id, "id")
    others = table.others(where)
    names = [name if table.has_header else f"column_{name}" for name in others.values()]
    frame = pd.DataFrame({at: typed_column(table, at) for at in others}, index=range(len(table)))
    table.report(where, rest="features")
    return frame.set_axis(index).set_axis(names, axis=1)


def read_titles(
    path: Any, *, id: Column = None, title: Column = None, **file: Unpack[FileOptions]
) -> pd.Series:
    """Read items' titles into a Series indexed by id. Items with a blank title are left out.

    `id` and `title` give the columns: by default those with usual names, or else the first, and the next
    that holds words. `file` is as in `read_ratings`.
    """
    titles = _text_by_id(read_table(path, "attributes", [id, title], **file), id, "id", title, "title")
    return titles[titles != ""]


def read_pages(
    path: Any, *, item: Column = None, text: Column = None, **file: Unpack[FileOptions]
) -> pd.Series:
    """Read the text of pages or products into a Series indexed by item.

    `path` is a table, whose columns are found as in `read_titles`, or a folder or tar archive with one file
    for each item, whose id is its relative path.
    """
    if isinstance(path, str | os.PathLike) and (files := files_in(path)) is not None:
        pages = pd.Series(
            {name: one.text(file.get("encoding", "utf-8")) for name, one in files.items()}, name="text"
        )
    else:
        pages = _text_by_id(read_table(path, "prose", [item, text], **file), item, "item", text, "text")
    return pages.rename_axis("item")


def read_texts(
    path: Any, *, text: Column = None, label: Column = None, **file: Unpack[FileOptions]
) -> pd.DataFrame:
    """Read documents into a DataFrame with the column ``text`` and, if the file has labels, ``label``.

    `text` and `label` give the columns: by default those with usual names. Without a header, the column with
    the longest cells is the text and, if there is just one other, that is the label. ``label=False`` ignores
    labels. `file` is as in `read_ratings`.
    """
    table = read_table(path, "prose", [text, label], **file)
    width = len(table.names)
    if len(table) == 0:
        raise table.error("there are no texts in it.")
    if text is None and (not table.has_header or width == 1):
        others = table.others(table.locate([], [], {"label": label}))
        text = max(others, key=lambda at: to_texts(table.rows(slice(1000)), at).str.len().sum(), default=None)
    if label is None and not table.has_header and width > 2:
        raise table.error(
            f"its {width} columns have no usual names. Give the label's position with", label=None
        )
    where = table.locate(["text"], ["label"], {"text": text, "label": label})
    frame = pd.DataFrame({"text": to_texts(table, where["text"])})
    if "label" in where and (to_texts(table, where["label"]) != "").any():
        frame["label"] = id_column(table, where["label"], "label").to_numpy()
    table.report(where)
    return frame


def _by_id(table: Table, chosen: Column, role: str) -> tuple[Table, dict[str, int], pd.Index]:
    """Return the table with each row once, where its ids are, and those ids."""
    if len(table) == 0:
        raise table.error("there are no rows below the header.")
    named = [table.position(role, chosen)] if chosen is not None else id_matches(table.others({})) or [0]
    position = max(named, key=lambda at: (table.column(at).astype(str).nunique(), -at))
    ids, codes = encode_ids(table, position, "id")
    if len(ids) < len(table) and table.has_header:
        fresh = ~pd.DataFrame({at: to_texts(table, at) for at in table.others({})}).duplicated().to_numpy()
        table, codes = table.rows(fresh), codes[fresh]
    if len(ids) < len(table):
        row = int(pd.Series(codes).duplicated().argmax())
        earlier = table.row_name(int(np.argmax(codes == codes[row])))
        problem = f"the id {ids.texts[codes[row]]!r} is also in row {earlier}."
        raise table.error(
            f"{problem} Keep one row for each id, or name their column with", row, **{role: None}
        )
    name = table.names[position] or None if table.has_header else None
    return table, {role: position}, ids.labels.take(codes).rename(name)


def _text_by_id(table: Table, id_column: Column, id_role: str, chosen: Column, role: str) -> pd.Series:
    if len(table.names) < 2:
        raise table.error(f"it has one column, and needs one of ids and one of {role}s.")
    table, where, index = _by_id(table, id_column, id_role)
    if chosen is None and (not table.has_header or len(table.names) == 2):
        others = list(table.others(where))
        where[role] = max(others, key=lambda at: np.isinf(to_numbers(table, table.column(at))).mean() > 0.5)
    else:
        where[role] = table.locate([role], [], {role: chosen})[role]
    table.report(where)
    return to_texts(table, where[role]).set_axis(index).rename(role)
