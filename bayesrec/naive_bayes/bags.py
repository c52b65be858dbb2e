"""Texts and rows of attributes as bags of features, which is all that a classifier sees of them."""

import re
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csc_array

from bayesrec.data.ids import Ids, quote_some
from bayesrec.data.tokens import Tokenizer, an_occurrence, as_texts, tokenize_all
from bayesrec.errors import InputError
from bayesrec.runtime.streams import branch
from bayesrec.runtime.workers import batches

_BATCH_SIZE = 2**21  # characters or cells encoded at a time
_SPACE_WITHIN_CHINESE = re.compile("(?<=[\u3040-\u9fff]) (?=[\u3040-\u9fff])")


class Features(NamedTuple):
    """Distinct terms or attribute values, in increasing order of key.

    Attributes
    ----------
    keys : ndarray of uint64 (features,)
        Hashes of the features' text, the same in every process. They identify features and key their draws.
    kinds : ndarray of int32 (features,)
        A term's length in tokens less one, or the position of a value's attribute.
    names : pyarrow array of strings (features,)
    """

    keys: np.ndarray
    kinds: np.ndarray
    names: Any

    def take(self, positions: np.ndarray) -> "Features":
        """Return the features at `positions`."""
        return Features(self.keys[positions], self.kinds[positions], self.names.take(positions))

    def to_arrays(self) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
        """Return the features as a group of a snapshot. Names are UTF-8 bytes, which read quickly."""
        _, bounds, content = self.names.buffers()
        ends = np.frombuffer(bounds, np.int64)[1 : len(self.keys) + 1]
        return {
            "key": (("feature",), self.keys),
            "kind": (("feature",), self.kinds),
            "name_end": (("feature",), ends),
            "name_bytes": (("byte",), np.frombuffer(content, np.uint8)[: ends.max(initial=0)]),
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Features":
        """Rebuild what `to_arrays` described."""
        buffers = [None, pa.py_buffer(np.r_[0, arrays["name_end"]]), pa.py_buffer(arrays["name_bytes"])]
        names = pa.Array.from_buffers(pa.large_string(), len(arrays["key"]), buffers)
        names.validate(full=True)
        return cls(arrays["key"], arrays["kind"], names)


class Entries(NamedTuple):
    """A sparse `matrix` (rows, columns) whose columns are some `features` (columns,) of a vocabulary."""

    matrix: csc_array
    features: np.ndarray

    def per_entry(self, per_column: np.ndarray) -> np.ndarray:
        """Repeat each column's value for each of its stored entries."""
        return np.repeat(per_column, np.diff(self.matrix.indptr))

    def holding(self, values: np.ndarray) -> "Entries":
        """Return the same pattern with other `values` (entries,)."""
        matrix = self.matrix
        return Entries(csc_array((values, matrix.indices, matrix.indptr), matrix.shape), self.features)


class Bags(NamedTuple):
    """How often each of the `features` occurs in each row: a `matrix` (rows, features)."""

    matrix: csc_array
    features: Features

    def within(self, vocabulary: Features) -> Entries:
        """Return the entries whose features are in `vocabulary`."""
        positions = np.searchsorted(vocabulary.keys, self.features.keys)
        known = np.flatnonzero(positions < len(vocabulary.keys))
        known = known[vocabulary.keys[positions[known]] == self.features.keys[known]]
        return Entries(self.matrix[:, known], positions[known])


def united(parts: list[Features]) -> tuple[Features, list[np.ndarray]]:
    """Return all the features of `parts`, and where each part's features are among them."""
    every = _joined(parts)
    _, first, positions = np.unique(every.keys, return_index=True, return_inverse=True)
    return every.take(first), np.split(positions, np.cumsum([len(part.keys) for part in parts])[:-1])


def _joined(parts: list[Features]) -> Features:
    keys, kinds, names = zip(*parts, strict=True)
    return Features(np.concatenate(keys), np.concatenate(kinds), pa.concat_arrays(names))


def _named(names: list[str], kind: int, prefix: str = "") -> Features:
    digests = (blake2b((prefix + name).encode(), digest_size=8).digest() for name in names)
    keys = np.frombuffer(b"".join(digests), "<u8")
    return Features(keys, np.full(len(keys), kind, np.int32), pa.array(names, pa.large_string()))


def _bagged(n_rows: int, parts: list[tuple[Features, np.ndarray, np.ndarray]]) -> Bags:
    """Count occurrences, given for each kind as its features, their rows and their codes."""
    features, positions = united([part[0] for part in parts])
    rows = np.concatenate([part[1] for part in parts], dtype=np.int32)
    columns = np.concatenate([at[part[2]] for at, part in zip(positions, parts, strict=True)], dtype=np.int32)
    return Bags(csc_array((np.ones(len(rows)), (rows, columns)), (n_rows, len(features.keys))), features)


@dataclass(frozen=True)
class TermEncoder:
    """Texts as bags of terms: runs of up to `ngrams` tokens, counted once each if `binary`."""

    ngrams: int
    binary: bool
    tokenizer: Tokenizer | None = None

    def pieces(self, texts: Any) -> list[list[str]]:
        """Check `texts` and cut them into batches of bounded size."""
        listed = as_texts(texts)
        ends = np.fromiter(map(len, listed), np.int64, len(listed)).cumsum() + np.arange(len(listed))
        cuts = [0, *(np.flatnonzero(np.diff(ends // _BATCH_SIZE)) + 1).tolist(), len(listed)]
        return [listed[cuts[number] : cuts[number + 1]] for number in range(len(cuts) - 1)]

    def bags(self, texts: list[str]) -> Bags:
        """Encode one of the `pieces`."""
        tokens = tokenize_all(texts, self.tokenizer)
        rows = np.repeat(np.arange(len(texts), dtype=np.int32), np.diff(tokens.bounds))
        words = _named(tokens.words, 0)
        parts = [(words, rows, tokens.codes)]
        keys = word_keys = words.keys[tokens.codes]
        for extra in range(1, self.ngrams):
            keys = branch.py_func(keys[:-1], word_keys[extra:])
            starts = np.flatnonzero(rows[:-extra] == rows[extra:])
            codes, distinct = pd.factorize(keys[starts])
            samples = starts[an_occurrence(codes, len(distinct))]
            spelt = [words.names.take(tokens.codes[samples + step]) for step in range(extra + 1)]
            names = pc.binary_join_element_wise(*spelt, pa.scalar(" ", pa.large_string()))
            parts.append(
                (Features(distinct, np.full(len(distinct), extra, np.int32), names), rows[starts], codes)
            )
        bags = _bagged(len(texts), parts)
        if self.binary:
            bags.matrix.data[:] = 1.0
        return bags

    def spell(self, features: Features) -> dict[str, list[Any]]:
        """Return the columns that name `features` in a table."""
        names = features.names.to_pylist()
        if self.tokenizer is None:
            names = [_SPACE_WITHIN_CHINESE.sub("", name) for name in names]
        return {"word": names}


@dataclass(frozen=True)
class ValueEncoder:
    """Rows of a table as bags of attribute values. Names and values are matched by their text, as ids are."""

    attributes: Ids

    def pieces(self, table: Any) -> list[pd.DataFrame]:
        """Check `table` and cut it into batches of bounded size, with the attributes in order."""
        frame = as_frame(table)
        columns = Ids.from_labels(frame.columns).codes(self.attributes.labels)
        if (columns < 0).any():
            raise InputError(
                f"The table lacks the attributes {quote_some(self.attributes.labels[columns < 0])}. "
                "Add those columns, with blanks where the value is not known."
            )
        return [frame.iloc[rows, columns] for rows in batches(len(frame), _BATCH_SIZE // len(columns))]

    def bags(self, table: pd.DataFrame) -> Bags:
        """Encode one of the `pieces`. Missing values are left out."""
        parts = []
        for position, attribute in enumerate(self.attributes.texts):
            column = table.iloc[:, position]
            rows = np.flatnonzero(column.notna())
            values, codes = Ids.encode(column.iloc[rows])
            parts.append((_named(values.texts.tolist(), position, f"{attribute}\0"), rows, codes))
        return _bagged(len(table), parts)

    def spell(self, features: Features) -> dict[str, list[Any]]:
        """Return the columns that name `features` in a table."""
        attributes, values = self.attributes.labels[features.kinds].tolist(), features.names.to_pylist()
        words = [f"{attribute}={value}" for attribute, value in zip(attributes, values, strict=True)]
        return {"word": words, "attribute": attributes, "value": values}


def as_frame(table: Any) -> pd.DataFrame:
    """Return a DataFrame for a pandas or polars table, an array, a list of rows, or one row as a dict."""
    if hasattr(table, "to_pandas"):
        return table.to_pandas()
    if isinstance(table, dict) and not any(map(pd.api.types.is_list_like, table.values())):
        table = [table]
    try:
        return pd.DataFrame(table)
    except (TypeError, ValueError) as problem:
        raise InputError(f"Expected a table with a column per attribute, not {table!r:.80}.") from problem


type Encoder = TermEncoder | ValueEncoder
