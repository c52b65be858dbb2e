"""Users' own ids on the outside, integer codes on the inside."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import cached_property
from hashlib import blake2b
from typing import Any, Self
from unicodedata import normalize
from uuid import UUID

import numpy as np
import pandas as pd

from bayesrec.errors import InputError

INTEGER = r"0|-?[1-9][0-9]*"
_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?"

# The types an id may have, each with the way back from its text. Saved fits hold positions in this
# list, so it only grows at the end.
_KINDS: list[tuple[Any, Callable[[str], Any]]] = [
    (str, str),
    ((bool, np.bool_), "True".__eq__),
    ((int, np.integer), int),
    ((float, np.floating), float),
    (datetime, pd.Timestamp),
    (date, date.fromisoformat),
    (UUID, UUID),
    (Decimal, Decimal),
]


@dataclass(frozen=True, eq=False, repr=False)
class Ids:
    """Distinct ids in a fixed order. An id's code is its position.

    Ids are matched by their text, so ``7``, ``7.0`` and ``"7"`` are one id and ``"007"`` is another.
    An accent may be typed as part of its letter or after it.

    Attributes
    ----------
    labels : pandas.Index
        The ids as they went in.
    """

    labels: pd.Index

    @classmethod
    def encode(cls, values: Any) -> tuple[Self, np.ndarray]:
        """Return the distinct ids among `values` and each value's int32 code.

        The order is numbers by value, then text, whatever the order of `values`.
        """
        codes, labels = _factorize(values)
        if labels.dtype.kind in "iu":
            order = kept = labels.argsort()
            ranks = np.arange(len(labels))
        else:
            texts = _composed(_texts(labels))
            order = _canonical_order(labels, texts)
            is_first = ~texts[order].duplicated()
            kept, ranks = order[is_first], np.cumsum(is_first) - 1
        recode = np.empty(len(labels), np.int32)
        recode[order] = ranks
        return cls(labels[kept]), recode[codes]

    @classmethod
    def from_labels(cls, labels: Any) -> Self:
        """Return ids in the given order, as on the axis of a matrix."""
        codes, distinct = _factorize(labels)
        ids = cls(distinct[codes])
        if ids.texts.has_duplicates:
            raise InputError(
                f"The id {ids.texts[ids.texts.duplicated()][0]!r} appears more than once. "
                "Merge its entries or give each its own id."
            )
        return ids

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"Ids({len(self):,}: {quote_some(self.labels)})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ids) and self.texts.equals(other.texts)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.labels,)

    @cached_property
    def texts(self) -> pd.Index:
        """The text by which each id is matched."""
        return _texts(self.labels)

    @cached_property
    def _code_of_text(self) -> dict[str, int]:
        # A dict, because pandas fills an index's hash table lazily and that is not safe under threads.
        exact = dict(zip(self.texts.tolist(), range(len(self)), strict=True))
        return {normalize("NFC", text): code for text, code in exact.items() if not text.isascii()} | exact

    def codes(self, values: Any) -> np.ndarray:
        """Return the int64 code of each of `values`.

        An unknown id gets a negative code, a 62-bit hash of its text that is the same in every process.
        """
        positions, labels = _factorize(values)
        known = self._code_of_text
        texts = (text if text in known else normalize("NFC", text) for text in _texts(labels).tolist())
        found = [known[text] if text in known else _unknown_code(text) for text in texts]
        return np.array(found, np.int64)[positions]

    def extended(self, values: Any) -> "Ids":
        """Return these ids followed by the unseen among `values`. No old code changes."""
        offered = Ids.encode(values)[0].labels
        unseen = offered[self.codes(offered) < 0]
        if len(unseen) == 0:
            return self
        if len(self) == 0:
            return Ids(unseen)
        labels = self.labels
        if labels.dtype != unseen.dtype:  # pandas would otherwise turn integers into floats
            labels, unseen = labels.astype(object), unseen.astype(object)
        joined = Ids(labels.append(unseen))
        added = dict(zip(_composed(_texts(unseen)).tolist(), range(len(self), len(joined)), strict=True))
        vars(joined)["_code_of_text"] = self._code_of_text | added  # far quicker than building it anew
        return joined

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return one-dimensional arrays of numbers or text from which `from_arrays` rebuilds the ids."""
        if self.labels.dtype.kind in "iuf":
            return {"number": self.labels.to_numpy()}
        kinds = np.array([_kind(label) for label in self.labels.tolist()], np.int8)
        return {"text": self.texts.to_numpy(object), "kind": kinds}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        """Rebuild the ids that `to_arrays` described."""
        if "number" in arrays:
            return cls(pd.Index(np.asarray(arrays["number"])))
        texts, kinds = np.asarray(arrays["text"]).tolist(), np.asarray(arrays["kind"]).tolist()
        labels = [_KINDS[kind][1](text) for text, kind in zip(texts, kinds, strict=True)]
        return cls(pd.Index(labels, dtype=object if len(set(kinds)) > 1 else None))


def pair_keys(user_codes: np.ndarray, item_codes: np.ndarray) -> np.ndarray:
    """Return one int64 for each pair, equal only for equal pairs."""
    keys = user_codes.astype(np.int64)
    keys <<= 32
    keys |= item_codes
    return keys


def titles_of(items: Any, titles: Any) -> pd.Series:
    """Return each item's title from `titles`, a Series or dict by id; NaN where it has none."""
    if not isinstance(titles, pd.Series | Mapping):
        raise InputError(f"titles must be a Series or a dict by item id, not {type(titles).__name__}.")
    titles = pd.Series(titles)
    return titles.reset_index(drop=True).reindex(Ids.from_labels(titles.index).codes(items))


def quote_some(values: Any, limit: int = 3) -> str:
    """Spell the first few of `values` for a message."""
    shown = [repr(value) for value in pd.Index(values[:limit], tupleize_cols=False).tolist()]
    return ", ".join(shown + ["..."] * (len(values) > limit))


def _factorize(values: Any) -> tuple[np.ndarray, pd.Index]:
    """Return positions into the distinct values, and those values in a plain index."""
    if not pd.api.types.is_list_like(values):
        values = [values]
    if not isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        values = np.asarray(values) if hasattr(values, "__array__") else np.fromiter(values, object)
        if values.ndim != 1:
            raise InputError(f"Ids must be a flat list, not an array of shape {values.shape}.")
    try:
        positions, distinct = pd.factorize(values)
    except TypeError as error:
        raise InputError(f"Ids must be numbers or text ({error}).") from None
    if len(positions) and positions.min() < 0:
        raise InputError(f"The id at position {positions.argmin()} is missing. Fill it in or drop that row.")
    labels = pd.Index(distinct, tupleize_cols=False).to_flat_index().rename(None)
    if isinstance(labels, pd.CategoricalIndex):
        labels = labels.categories[labels.codes]
    if labels.dtype.kind == "f" and len(labels):
        narrow = np.finfo(labels.to_numpy().dtype)
        if (largest := np.abs(labels.to_numpy()).max()) >= 2 ** (narrow.nmant + 1):
            raise InputError(
                f"The id {largest:.0f} is a {narrow.dtype} too large to keep all its digits. "
                "Read the ids as integers or as text."
            )
    if labels.dtype.kind in "iufb":
        return positions, pd.Index(labels.to_numpy())
    if labels.dtype == object and labels.inferred_type in ("integer", "floating", "string", "boolean"):
        labels = labels.infer_objects()
    return positions, labels


def _texts(labels: pd.Index) -> pd.Index:
    spell = str if labels.dtype.kind in "iu" or isinstance(labels.dtype, pd.StringDtype) else _text
    return pd.Index(list(map(spell, labels.tolist())), dtype=object)


def _composed(texts: pd.Index) -> pd.Index:
    return pd.Index([normalize("NFC", text) for text in texts.tolist()], dtype=object)


def _text(label: Any) -> str:
    _kind(label)
    if not isinstance(label, float | np.floating):
        return str(label)
    if abs(float(label)) >= 2**53:
        raise InputError(
            f"The id {float(label)!r} is a floating-point number too large to keep all its digits. "
            "Read the ids as integers or as text."
        )
    return str(int(label)) if label == int(label) else repr(float(label))


def _kind(label: Any) -> int:
    for kind, (types, _) in enumerate(_KINDS):
        if isinstance(label, types):
            return kind
    raise InputError(f"The id {label!r} is a {type(label).__name__}. Convert the ids to numbers or text.")


def _canonical_order(labels: pd.Index, texts: pd.Index) -> np.ndarray:
    """Sort by text alone, so that a file and a DataFrame agree. Of ``7`` and ``"7"``, the number leads."""
    is_number = np.asarray(texts.str.fullmatch(_NUMBER), bool)
    value = np.full(len(texts), np.inf)
    value[is_number] = texts[is_number].to_numpy().astype(float)
    is_text = np.array([isinstance(label, str) for label in labels.tolist()], bool)
    return np.lexsort((is_text, pd.factorize(texts, sort=True)[0], value))


def _unknown_code(text: str) -> int:
    digest = blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).digest()
    return -1 - (int.from_bytes(digest, "little") >> 2)
