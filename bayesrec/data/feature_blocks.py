"""How some columns of a table become features: learning a block of plain data, and applying it."""

import re
from typing import Any

import numpy as np
import pandas as pd

from bayesrec.data import feature_kinds as kinds
from bayesrec.data.projections import learn_terms, principal_loadings, tf_idf
from bayesrec.data.readers.names import best_matches
from bayesrec.errors import InputError
from bayesrec.runtime.workers import single_threaded_blas

MAX_COLUMNS = 200
_TITLE_LENGTH = 50  # characters. On validation splits, films' titles raised the error as often as not
# More numeric columns than these are one embedding: if their names differ only by a number, and otherwise.
_MANY_NUMBERED, _MANY_NUMBERS = 32, 100

# A `name`, the table's `columns`, their `kind`, and what was learnt for that kind.
type Block = dict[str, Any]


def blocks_of(frame: pd.DataFrame, standardize: bool) -> list[Block]:
    """Return each column's kind and labels, with many numeric columns joined into embeddings."""
    blocks = [{"name": name, "columns": [name], **kinds.kind_of(column)} for name, column in frame.items()]
    if standardize:
        reals = [
            one["name"] for one in blocks if one["kind"] == "number" and frame[one["name"]].nunique() > 2
        ]
        stems = pd.Series([re.sub(r"[\W_]*\d+$", "", name) for name in reals], reals, object)
        is_numbered = stems.map(stems.value_counts()) > _MANY_NUMBERED
        stems = stems.where(is_numbered, "numbers" if (~is_numbered).sum() > _MANY_NUMBERS else None).dropna()
        joined = {
            names[0]: {"name": stem or "embedding", "columns": list(names), "kind": "vector"}
            for stem, names in stems.groupby(stems).groups.items()
        }
        blocks = [
            joined.get(one["name"], one)
            for one in blocks
            if one["name"] in joined or one["name"] not in stems
        ]
    # The labels that get their own indicator are each column's commonest, in turn, while room lasts.
    ranked = []
    for at, block in enumerate(blocks):
        if block["kind"] == "labels" or (block["kind"] == "text" and not standardize):
            found = kinds.labels(frame[block["name"]], block.get("separator"))
            counts = found.value_counts().sort_index().sort_values(ascending=False, kind="stable")
            common = counts.index[counts >= (1 if not standardize else 2 if len(found) < 500 else 5)]
            ranked += [(rank, at, label) for rank, label in enumerate(common[:MAX_COLUMNS])]
            block |= {"kind": "labels", "labels": []}
    room = max(MAX_COLUMNS - len(blocks), MAX_COLUMNS // 4)
    for label, at in sorted((label, at) for _, at, label in sorted(ranked)[:room]):
        blocks[at]["labels"].append(label)
    return blocks


def learn(block: Block, frame: pd.DataFrame, standardize: bool) -> tuple[list[str], float]:
    """Complete `block`, and return its features' names and their unit. A useless block has no names."""
    name, kind = block["name"], block["kind"]
    if kind == "labels":
        flags = raw_features(block, frame)
        is_kept = flags.nunique() > 1 if standardize else flags.any()
        block["kept"] = np.flatnonzero(is_kept).tolist()
        names = [f"{name}={label}" for label in block["labels"]] + [f"{name} (other)"]
        return [names[at] for at in block["kept"]], 1.0
    if not standardize:
        return [name] if kind == "number" else [f"{name} {at + 1}" for at in raw_features(block, frame)], 1.0
    if kind == "number":
        if len(distinct := np.unique(values := kinds.numbers(frame[name]).to_numpy())) < 2:
            return [], 1.0
        # Two values stay one apart, so that a rare one gets no extra leverage.
        two_valued = float(distinct[0]), float(distinct[1] - distinct[0]), 1.0
        block["scaling"] = two_valued if len(distinct) == 2 else _scaling(values)
        # Far values are pulled in, so the unit is that of the best straight line through the encoding.
        size = np.abs(distinct).max()
        covariance = np.cov(values / size, raw_features(block, frame).to_numpy()[:, 0])
        return [name], float(size * covariance[0, 0] / covariance[0, 1])
    if kind == "text":
        texts = kinds.texts(frame[name])
        if best_matches("title", {0: name}) and texts.str.len().mean() < _TITLE_LENGTH:
            return [], 1.0
        block |= learn_terms(texts)
    matrix = _long_rows(block, frame)[1]
    if not (loadings := principal_loadings(matrix)).size:
        return [], 1.0
    # Components keep their relative sizes, so that one level of shrinkage suits them all.
    with single_threaded_blas():
        block |= {"loadings": loadings.tolist(), "sd": float(np.sqrt((matrix @ loadings).var(axis=0).mean()))}
    names = [f"{name} {at + 1}" for at in range(loadings.shape[1])]
    if kind == "text":
        words = np.array(block["terms"])[np.argsort(-loadings, axis=0, kind="stable")[:3].T]
        names = [f"{name} ({', '.join(top)})" for name, top in zip(names, words, strict=True)]
    return names, 1.0


def raw_features(block: Block, frame: pd.DataFrame) -> pd.DataFrame:
    """Return the block's features before centring, for the rows that have them."""
    column = frame[block["columns"][0]]
    if block["kind"] == "number":
        values = kinds.numbers(column)
        return (_tamed(values, *block["scaling"]) if "scaling" in block else values).to_frame()
    if block["kind"] == "labels":
        found = kinds.labels(column, block.get("separator"))
        positions, rows = pd.factorize(found.index)
        flags = np.zeros((len(rows), len(block["labels"]) + 1), bool)
        flags[positions, pd.Index(block["labels"], dtype=object).get_indexer(found)] = (
            True  # others land last
        )
        return pd.DataFrame(flags[:, block.get("kept", slice(None))], rows)
    rows, matrix = _long_rows(block, frame)
    with single_threaded_blas():
        return pd.DataFrame(
            matrix @ np.array(block["loadings"]) / block["sd"] if "sd" in block else matrix, rows
        )


def _long_rows(block: Block, frame: pd.DataFrame) -> tuple[pd.Index, Any]:
    """Return the rows that have a text or an embedding, and their TF-IDF or that embedding.

    The first call notes an embedding's length, or its columns' means and sds, in `block`.
    """
    if block["kind"] == "text":
        texts = kinds.texts(frame[block["name"]])
        return texts.index, tf_idf(texts, block["terms"], block["idf"])
    if len(block["columns"]) > 1:
        numbers = pd.DataFrame({column: kinds.numbers(frame[column]) for column in block["columns"]})
        means, sds = block.setdefault("moments", [numbers.mean().tolist(), numbers.std().tolist()])
        return numbers.index, np.nan_to_num((numbers.to_numpy() - means) / sds)
    vectors = kinds.vectors(frame[block["name"]])
    length = block.setdefault("length", vectors.shape[1])
    if len(vectors) and vectors.shape[1] != length:
        raise InputError(
            f"The feature {block['name']!r} must hold vectors of {length} numbers, as in the fit."
        )
    return vectors.index, vectors.to_numpy().reshape(len(vectors), length)


def _scaling(values: np.ndarray) -> tuple[float, float, float]:
    deviations = values - (median := float(np.median(values)))
    typical = float(np.quantile(np.abs(deviations[deviations != 0]), 0.5, method="lower"))
    return median, typical, float(_tamed(values, median, typical, 1.0).std())


def _tamed(values: Any, median: float, typical: float, sd: float) -> Any:
    """Beyond 4 typical deviations the scale turns logarithmic, and it ends at 8."""
    sizes = np.abs(values - median) / typical
    return (
        np.sign(values - median)
        * np.minimum(np.minimum(sizes, 4) + np.log1p(np.maximum(sizes - 4, 0)), 8)
        / sd
    )
