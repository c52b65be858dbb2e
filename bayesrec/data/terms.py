"""From a table about items, with labels, numbers or text, to a sparse TF-IDF matrix."""

import re
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, hstack

from bayesrec.data import feature_kinds as kinds
from bayesrec.data.features import split_off_ids
from bayesrec.data.ids import Ids, quote_some
from bayesrec.data.projections import principal_loadings
from bayesrec.errors import InputError

MAX_TERMS = 2**15  # of one column, commonest first
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, kana and Chinese characters
_WORD = re.compile(f"(?=([{_UNSPACED}]{{2}}))|([^\\W{_UNSPACED}]{{2,}})")
_BINS = (4, 16)  # a number is coded by its quantile twice, so that near values share a term


def item_terms(table: Any, ids: Ids) -> tuple[Ids, csr_array]:
    """Return `ids` followed by those that only `table` has, and a float32 row of unit length for each.

    A term is a label, a word, two adjacent Chinese characters, or a quantile bin of a number. It counts by
    its inverse document frequency; one that a single item has links nothing, and is left out.
    """
    frame, labels = split_off_ids(pd.Series(table) if isinstance(table, dict) else table, ids)
    own = Ids.from_labels(labels)
    if not (ids.codes(own.labels) >= 0).any():
        raise InputError(
            f"The feature table's ids ({quote_some(own.labels) or 'none'}) match none in the events "
            f"({quote_some(ids.labels)}). Index the table by item, spelt as in the events."
        )
    ids = ids.extended(own.labels)
    frame = frame.set_axis(ids.codes(own.labels)).sort_index()
    blocks = [_weighted(_terms(column), len(ids)) for _, column in frame.items()]
    if not sum(block.nnz for block in blocks):
        raise InputError("No two items share a label, a word or a value in the feature table. Pass others.")
    matrix = hstack(blocks, format="csr")
    matrix.data /= np.repeat(np.sqrt(matrix.power(2).sum(axis=1)), np.diff(matrix.indptr))
    return ids, matrix


def _terms(column: pd.Series) -> pd.Series:
    """Return a column's terms, indexed by item."""
    found = kinds.kind_of(column)
    if found["kind"] == "vector":  # the signs of its components, which near vectors mostly share
        vectors = kinds.vectors(column)
        scores = (vectors - vectors.mean()) @ principal_loadings(vectors.to_numpy())
        return ((scores > 0) + 2 * np.arange(scores.shape[1])).stack().droplevel(1)
    column = (
        kinds.numbers(column) if found["kind"] == "number" else kinds.labels(column, found.get("separator"))
    )
    if column.dtype == float:
        shares = (column.rank() - 0.5) / len(column)
        return pd.concat([shares * bins // 1 + bins for bins in _BINS])
    if column.duplicated(keep=False).sum() >= 0.8 * len(column):  # labels recur, and texts don't
        return column
    words = column.map(lambda text: [pair or word for pair, word in _WORD.findall(text.lower())] or [text])
    return words.explode()


def _weighted(terms: pd.Series, n_items: int) -> csr_array:
    codes, distinct = pd.factorize(terms, sort=True)
    entries = np.ones(len(codes), np.float32), (terms.index.to_numpy(np.int32), codes.astype(np.int32))
    matrix = csr_array(entries, shape=(n_items, len(distinct)))
    frequency = np.bincount(matrix.indices, minlength=len(distinct))
    matrix.data = np.log1p(n_items / frequency[matrix.indices], dtype=np.float32)
    kept = np.argsort(-frequency, kind="stable")[:MAX_TERMS]
    return matrix[:, np.sort(kept[frequency[kept] > 1])]
