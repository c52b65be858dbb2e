"""Reading labelled examples for the classifiers."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesrec.data.readers import read_texts
from bayesrec.data.readers.cells import distinct_cells, id_column, is_blank
from bayesrec.data.readers.tables import read_table
from bayesrec.errors import InputError, Keyword


def read_examples(
    path: Any,
    is_text: bool,
    *,
    text: Any = None,
    label: Any = None,
    **file: Any,
) -> tuple[Any, pd.Series | None]:
    """Return texts, or a table of attributes, and the labels if there are any."""
    if is_text:
        frame = read_texts(path, text=text, label=label, **file)
        return frame["text"], frame.get("label")
    table = read_table(path, "attributes", [label], **file)
    if label is None and not table.has_header:
        raise table.error(
            ("its columns have no names. Give the label's position with ", Keyword("label"), ".")
        )
    where = table.locate([], ["label"], {"label": label})
    table.report(where, rest="attributes")
    attributes = {}
    for position, name in enumerate(table.names):
        if position not in where.values():
            positions, texts = distinct_cells(table.column(position))
            attributes[name] = np.where(is_blank(texts), None, texts.to_numpy(object))[positions]
    labels = id_column(table, where["label"], "label").reset_index(drop=True) if where else None
    return pd.DataFrame(attributes), labels


def require_labels(path: Path | str, data: Any, labels: pd.Series | None) -> tuple[Any, pd.Series]:
    """Return the examples if they have labels."""
    if labels is None:
        raise InputError(
            f"{path}: there is no column of labels. Add one, or name it with ", Keyword("label"), "."
        )
    return data, labels
