"""Labelled examples for the classifiers: reading them, and scoring a fit on them."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesrec.data.cells import distinct_cells, id_column, is_blank
from bayesrec.data.ids import Ids
from bayesrec.data.readers import read_texts
from bayesrec.data.tables import read_table
from bayesrec.errors import InputError
from bayesrec.evaluation.estimates import Estimate, clustered_mean

_BINS = 15


def read_examples(
    path: Any,
    is_text: bool,
    *,
    text: Any = None,
    label: Any = None,
    encoding: str = "utf-8",
    header: bool | None = None,
) -> tuple[Any, pd.Series | None]:
    """Return texts, or a table of attributes, and the labels if there are any."""
    if is_text:
        frame = read_texts(path, text=text, label=label, encoding=encoding, header=header)
        return frame["text"], frame.get("label")
    table = read_table(path, encoding=encoding, header=header, content="attributes")
    if label is None and not table.has_header:
        raise table.error("its columns have no names. Give the label's position with label=.")
    where = table.locate([], ["label"], {"label": label})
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
        raise InputError(f"{path}: there is no column of labels. Add one, or name it with label=.")
    return data, labels


def classifier_scores(fit: Any, data: Any, labels: pd.Series) -> pd.DataFrame:
    """Return the accuracy, the log loss and the expected calibration error, with standard errors."""
    probabilities, truth = fit.predict_proba(data).to_numpy(), Ids(fit.labels).codes(labels)
    if (truth < 0).any():
        raise InputError(
            f"The test label {labels.tolist()[truth.argmin()]!r} never occurs in training, so it can't be "
            "scored. Add examples of it, or drop its rows."
        )
    rows = np.arange(len(truth))
    right, confidence = probabilities.argmax(axis=1) == truth, probabilities.max(axis=1)
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    losses = -np.log(np.maximum(probabilities[rows, truth], np.finfo(float).tiny))
    metrics = {
        "accuracy": clustered_mean(right.astype(float), rows),
        "log_loss": clustered_mean(losses, rows),
        "ece": Estimate(float(np.abs(np.bincount(bins, right - confidence)).sum() / len(rows))),
    }
    return pd.DataFrame(metrics.values(), pd.Index(metrics, name="metric")).assign(n=len(rows))
