"""From a table about users or items to a matrix of numbers, in a way that later rows can follow."""

import json
import zlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesrec.data.feature_blocks import Block, blocks_of, learn, raw_features
from bayesrec.data.ids import Ids, quote_some
from bayesrec.data.readers.names import best_matches, id_matches
from bayesrec.data.readers.table import Table, is_frame
from bayesrec.errors import InputError
from bayesrec.runtime.limits import require_memory


@dataclass(frozen=True, eq=False)
class Encoder:
    """What encodes further rows as a table's were. `packed` is compressed JSON, as an array of bytes."""

    packed: np.ndarray

    @classmethod
    def of(cls, blocks: list[Block]) -> Self:
        """Pack `blocks`."""
        return cls(np.frombuffer(zlib.compress(json.dumps(blocks).encode()), np.uint8))

    def encode(self, table: Any, ids: Ids) -> tuple[Ids, np.ndarray, np.ndarray]:
        """Return `ids` followed by the new ones of `table`, and the sorted codes and features of its rows."""
        frame, ids = _by_code(table, ids)
        blocks = json.loads(zlib.decompress(self.packed.tobytes()))
        if absent := [name for block in blocks for name in block["columns"] if name not in frame]:
            raise InputError(
                f"The features lack the columns {quote_some(absent)}, which the fit was made with. "
                "Add them, blank where they are unknown."
            )
        columns = [_encoded(block, raw_features(block, frame), frame.index) for block in blocks]
        return ids, frame.index.to_numpy(), np.hstack([np.empty((len(frame), 0)), *columns])


@dataclass(frozen=True, eq=False)
class Features:
    """Features as numbers.

    Attributes
    ----------
    matrix : ndarray of float64, shape (len(ids), p)
    names : list of str, length p
        Such as ``age``, ``age (missing)``, ``genres=Comedy`` or ``plot 3 (war, army, soldier)``.
    sources : ndarray of int64, shape (p,)
        The position, among the table's columns other than its ids, that each feature came from. The
        columns of an embedding count as their first.
    ids : Ids
        The ids asked for, then those that only the table has.
    units : ndarray of float64, shape (p,)
        How much of the user's own units (years, for dates) one encoded unit is, on average.
        It is 1 for indicators, and for the components of text and embeddings.
    encoder : Encoder or None
    """

    matrix: np.ndarray
    names: list[str]
    sources: np.ndarray
    ids: Ids
    units: np.ndarray
    encoder: Encoder | None = None


def encode_features(table: Any, ids: Ids, *, standardize: bool = True) -> Features:
    """Encode a table of features, joined to `ids`.

    Numbers, booleans and dates (as years) give one column each. Categories, and labels such as
    ``Action|Comedy``, give an indicator each; rare ones share one, to keep within about 200. Free text
    (as TF-IDF) and embeddings give their leading principal components.
    A missing value, or an id that the table lacks, gets the column's mean and an indicator.

    Parameters
    ----------
    table : DataFrame
        Indexed by id, or with a column of ids under a usual name.
    ids : Ids
    standardize : bool
        Centre every column, pull in outliers, scale numbers (not indicators) to unit variance, and drop
        constant columns. If False, numbers and vectors stay as given, and any text is labels.
    """
    given, (frame, ids) = ids, _by_code(table, ids)
    if len(given) and not (frame.index < len(given)).any():
        raise InputError(
            f"The feature table's ids ({quote_some(ids.labels[len(given) :]) or 'none'}) match none in the "
            f"ratings ({quote_some(given.labels)}). Index the table by id, spelt as in the ratings."
        )
    blocks = blocks_of(frame, standardize)
    width = frame.shape[1] + sum(len(block.get("labels", ())) for block in blocks)
    require_memory(24 * len(ids) * width, "The features", "Pass fewer columns.")
    kept, names, sources, units, columns, gaps_seen = [], [], [], [], [np.empty((len(ids), 0))], set()
    for block in blocks:
        own_names, unit = learn(block, frame, standardize)
        if standardize and not own_names:
            if block["kind"] == "text":
                Table(frame, "Features").warn(
                    f"{block['name']!r} was left out: it holds titles, or no shared words."
                )
            continue
        raw = raw_features(block, frame)
        mean = raw.to_numpy().mean(axis=0) if len(raw) else np.zeros(raw.shape[1])
        block |= {"center": (mean * standardize).tolist(), "fill": np.where(standardize, 0.0, mean).tolist()}
        # Ids that the table lacks leave the same gaps in every column, and one indicator serves them all.
        if len(raw) < len(ids) and (pattern := np.sort(raw.index).tobytes()) not in gaps_seen:
            gaps_seen.add(pattern)
            block["missing"] = (len(ids) - len(raw)) / len(ids) * standardize
        columns.append(_encoded(block, raw, pd.RangeIndex(len(ids))))
        units += [unit] * len(own_names) + [1.0] * ("missing" in block)
        names += own_names + [f"{block['name']} (missing)"] * ("missing" in block)
        sources += [frame.columns.get_loc(block["columns"][0])] * columns[-1].shape[1]
        kept.append(block)
    return Features(
        np.hstack(columns), names, np.array(sources, np.int64), ids, np.array(units), Encoder.of(kept)
    )


def _encoded(block: Block, raw: pd.DataFrame, rows: pd.Index) -> np.ndarray:
    """Return the features of `rows`, of which those in `raw` have the block's columns."""
    matrix = np.tile(block["fill"], (len(rows), 1))
    matrix[rows.get_indexer(raw.index)] = raw.to_numpy(float) - block["center"]
    return np.c_[matrix, ~rows.isin(raw.index) - block["missing"]] if "missing" in block else matrix


def _by_code(table: Any, ids: Ids) -> tuple[pd.DataFrame, Ids]:
    """Return the features by sorted code, so that no sum depends on the rows' order, and all the ids."""
    frame, labels = split_off_ids(table, ids)
    own = Ids.from_labels(labels)
    ids, names = ids.extended(own.labels), pd.Index(list(map(str, frame.columns)), dtype=object)
    names = names.where(~names.duplicated(), [f"{name}.{at}" for at, name in enumerate(names)])
    return frame.set_axis(ids.codes(own.labels)).set_axis(names, axis=1).sort_index(), ids


def split_off_ids(table: Any, ids: Ids) -> tuple[pd.DataFrame, Any]:
    """Return the features and their ids: the index, unless it only numbers rows and a column holds ids."""
    if isinstance(table, pd.Series):
        table = table.to_frame()
    if not is_frame(table):
        raise InputError(
            f"Features must be a DataFrame indexed by id, not {type(table).__name__}. "
            "Use read_features for a file."
        )
    whole = Table.from_frame(table)
    index, names = whole.frame.index, dict(enumerate(whole.names))
    if index.name is not None or index.dtype.kind not in "iu" or not names:
        return whole.frame, index

    def n_matched(position: int) -> int:
        return int((ids.codes(whole.column(position).dropna().astype(object).unique()) >= 0).sum())

    candidates = id_matches(names) or [at for at in best_matches("item", names) if n_matched(at)]
    if not isinstance(index, pd.RangeIndex):  # either real ids or what filtering left of row numbers
        candidates = [at for at in candidates if whole.column(at).is_unique and n_matched(at)]
    if not candidates and isinstance(table, pd.DataFrame):
        return whole.frame, index
    position = max(candidates, key=n_matched, default=0)
    return whole.frame.iloc[:, list(whole.others({"id": position}))], whole.column(position)
