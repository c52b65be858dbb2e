"""A classifier's sufficient statistics. They add exactly, in any order and grouping."""

import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, vstack

from bayesrec.data.ids import Ids
from bayesrec.errors import InputError
from bayesrec.naive_bayes.bags import Bags, Encoder, Features, united
from bayesrec.naive_bayes.dirichlet import count_table
from bayesrec.posterior.storage import Groups, Snapshot, Variable
from bayesrec.runtime.workers import batches, parallel_map

SAMPLE_SIZE = 10_000  # rows enough to learn the few weights of tempering
_SAMPLE_ARRAYS = ("hash", "label", "repeats")
_FAN_IN = 8  # partitions that one Dask task adds up, which bounds its memory


class Sample(NamedTuple):
    """The training rows kept for leave-one-out: those with the smallest hashes, however they arrived.

    Attributes
    ----------
    matrix : csr_array (rows, features)
    hashes, labels, repeats : ndarray (rows,)
        Each row's hash of its content, its label's code, and how many such rows there were.
    """

    matrix: csr_array
    hashes: np.ndarray
    labels: np.ndarray
    repeats: np.ndarray

    def thinned(self, size: int = SAMPLE_SIZE) -> "Sample":
        """Merge equal rows, and keep those with the `size` smallest distinct hashes."""
        order = np.lexsort((self.labels, self.hashes))
        new_hash = _changes(self.hashes[order])
        starts = np.flatnonzero(new_hash | _changes(self.labels[order]))
        kept = np.cumsum(new_hash)[starts] <= size
        rows, repeats = order[starts[kept]], np.add.reduceat(self.repeats[order], starts)[kept]
        return Sample(self.matrix[rows], self.hashes[rows], self.labels[rows], repeats)


@dataclass(frozen=True)
class ClassCounts:
    """Counts of features by class.

    Attributes
    ----------
    labels : Ids
    features : Features
    class_rows : ndarray (classes,)
        The number of rows with each label.
    feature_rows : ndarray (features,)
        The number of rows that hold each feature.
    counts : csr_array (features, classes)
        Occurrences, each times its row's `row_weights`.
    sample : Sample
    """

    labels: Ids
    features: Features
    class_rows: np.ndarray
    feature_rows: np.ndarray
    counts: csr_array
    sample: Sample

    @classmethod
    def of(cls, bags: Bags, labels: Ids, codes: np.ndarray, damped: bool) -> Self:
        """Count `bags`, whose rows have the label `codes` (rows,)."""
        matrix, rows = bags.matrix, np.arange(len(codes))
        membership = csr_array((row_weights(matrix, damped), (rows, codes)), (len(codes), len(labels)))
        # The constant keeps the empty row from always having the smallest hash.
        hashes = matrix.astype(np.uint64) @ bags.features.keys + np.uint64(2**63)
        return cls(
            labels,
            bags.features,
            count_table((codes,), (len(labels),)) if len(codes) else np.zeros(len(labels), np.int64),
            np.diff(matrix.indptr).astype(np.int64),
            (matrix.T @ membership).sorted_indices(),
            Sample(matrix.tocsr(), hashes, codes, np.ones(len(codes), np.int64)).thinned(),
        )

    def checksum(self) -> str:
        """Return the SHA-256 of the labels and counts."""
        digest = hashlib.sha256(repr(self.labels.texts.tolist()).encode())
        cells = np.r_[self.counts.indptr, self.counts.indices].astype(np.int64)
        for array in (self.class_rows, self.features.keys, cells, self.counts.data):
            digest.update(array.tobytes())
        return digest.hexdigest()

    def groups(self) -> Groups:
        """Return the counts as groups of a snapshot."""
        per_row = dict(zip(_SAMPLE_ARRAYS, self.sample[1:], strict=True))
        return {
            "labels": along("label", {**self.labels.to_arrays(), "rows": self.class_rows}),
            "features": self.features.to_arrays() | along("feature", {"rows": self.feature_rows}),
            "counts": sparse_group(self.counts),
            "sample": sparse_group(self.sample.matrix) | along("row", per_row),
        }

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot) -> Self:
        """Rebuild what `groups` described."""
        labels, features, sample = (snapshot.arrays(name) for name in ("labels", "features", "sample"))
        counts = sparse_from(snapshot.arrays("counts"), len(labels["rows"]))
        kept = Sample(sparse_from(sample, counts.shape[0]), *(sample[name] for name in _SAMPLE_ARRAYS))
        ids, vocabulary = Ids.from_arrays(labels), Features.from_arrays(features)
        return cls(ids, vocabulary, labels["rows"], features["rows"], counts, kept)


def row_weights(matrix: Any, damped: bool) -> np.ndarray:
    """Return the weight of each row's terms: 1, or if `damped` 1 / sqrt(number of terms)."""
    if not damped:
        return np.ones(matrix.shape[0])
    # Multiples of a power of two add without rounding, so the order of additions can't matter.
    return np.ceil(2.0**20 / np.sqrt(np.maximum(matrix.sum(axis=1), 1.0))) / 2.0**20


def added(*parts: ClassCounts) -> ClassCounts:
    """Return the counts of all the rows behind `parts`."""
    if len(parts) == 1:
        return parts[0]
    labels = Ids.encode([label for part in parts for label in part.labels.labels.tolist()])[0]
    features, positions = united([part.features for part in parts])
    class_rows, feature_rows = np.zeros(len(labels), np.int64), np.zeros(len(features.keys), np.int64)
    cells, samples = [], []
    for part, at in zip(parts, positions, strict=True):
        codes, counts, sample = labels.codes(part.labels.labels), part.counts.tocoo(), part.sample
        class_rows[codes] += part.class_rows
        feature_rows[at] += part.feature_rows
        cells.append((counts.data, at[counts.row], codes[counts.col]))
        matrix = renumbered(sample.matrix, at, len(feature_rows))
        samples.append(sample._replace(matrix=matrix, labels=codes[sample.labels]))
    values, rows, columns = map(np.concatenate, zip(*cells, strict=True))
    matrices, *per_row = zip(*samples, strict=True)
    pooled = Sample(vstack(matrices, format="csr"), *map(np.concatenate, per_row))
    counts = csr_array((values, (rows, columns)), (len(feature_rows), len(labels)))
    return ClassCounts(labels, features, class_rows, feature_rows, counts, pooled.thinned())


@dataclass(frozen=True)
class Counter:
    """Turns labelled data into counts, on threads or on Dask."""

    encoder: Encoder
    damped: bool

    def count(self, data: Any, labels: Any, cores: int | None = 1, client: Any = None) -> ClassCounts:
        """Count `data`, in memory or a Dask collection, whose rows have `labels`."""
        if hasattr(data, "to_delayed") or hasattr(labels, "to_delayed"):
            return self._of_partitions(data, labels, client)
        pieces = self.encoder.pieces(data)
        ids, codes = _encoded(labels)
        ends = np.cumsum([len(piece) for piece in pieces])
        if ends[-1] != len(codes):
            raise InputError(
                f"There are {ends[-1]:,} rows but {len(codes):,} labels. Give each row one label."
            )
        tasks = zip(pieces, np.split(codes, ends[:-1]), strict=True)
        return added(*parallel_map(self._of_piece, ids, tasks, cores=cores, client=client))

    def _of_piece(self, labels: Ids, task: tuple[Any, np.ndarray]) -> ClassCounts:
        return ClassCounts.of(self.encoder.bags(task[0]), labels, task[1], self.damped)

    def _of_partitions(self, data: Any, labels: Any, client: Any) -> ClassCounts:
        from dask import delayed

        if getattr(data, "npartitions", None) != getattr(labels, "npartitions", None):
            raise InputError(
                "The data and the labels must be Dask collections with the same partitions, "
                "such as columns of one Dask DataFrame."
            )
        partitions = zip(data.to_delayed(), labels.to_delayed(), strict=True)
        level = [delayed(self.count)(*partition) for partition in partitions]
        while len(level) > 1:
            level = [delayed(added)(*level[part]) for part in batches(len(level), _FAN_IN)]
        return level[0].compute(scheduler=client)


def _encoded(labels: Any) -> tuple[Ids, np.ndarray]:
    if not pd.api.types.is_list_like(labels):
        raise InputError(f"Labels must be a list or a column with one label a row, not {labels!r:.80}.")
    try:
        return Ids.encode(labels)
    except InputError as problem:
        raise InputError(f"These labels can't serve as the ids of classes. {problem}") from None


def _changes(ordered: np.ndarray) -> np.ndarray:
    return np.r_[True, ordered[1:] != ordered[:-1]][: len(ordered)]


def renumbered(matrix: csr_array, positions: np.ndarray, n_columns: int) -> csr_array:
    """Move each column of `matrix` to its place in `positions`, among `n_columns`."""
    return csr_array((matrix.data, positions[matrix.indices], matrix.indptr), (matrix.shape[0], n_columns))


def along(dimension: str, arrays: dict[str, np.ndarray]) -> dict[str, Variable]:
    """Return flat `arrays` as variables of a snapshot."""
    return {name: ((dimension,), array) for name, array in arrays.items()}


def sparse_group(matrix: csr_array) -> dict[str, Variable]:
    """Return `matrix` as a group of a snapshot."""
    entries = {"value": matrix.data, "column": matrix.indices}
    return along("entry", entries) | along("bound", {"row_start": matrix.indptr})


def sparse_from(arrays: dict[str, np.ndarray], n_columns: int) -> csr_array:
    """Rebuild what `sparse_group` described, refusing positions that lie outside the matrix."""
    parts = tuple(np.array(arrays[name]) for name in ("value", "column", "row_start"))
    matrix = csr_array(parts, (len(parts[2]) - 1, n_columns))
    matrix.check_format(full_check=True)
    return matrix
