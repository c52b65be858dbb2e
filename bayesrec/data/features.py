"""From a table about users or items to a matrix of numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesrec.data.ids import Ids, quote_some
from bayesrec.data.readers.cells import distinct_cells, is_blank, parse_numbers
from bayesrec.data.readers.names import best_matches, id_matches
from bayesrec.data.readers.table import Table, is_frame
from bayesrec.data.readers.times import AmbiguousDate, parse_dates, seconds
from bayesrec.errors import InputError
from bayesrec.runtime.limits import require_memory

MAX_COLUMNS = 200
_YEAR = 365.2425 * 86_400


@dataclass(frozen=True, eq=False)
class Features:
    """Features as numbers.

    Attributes
    ----------
    matrix : ndarray of float64, shape (len(ids), p)
    names : list of str, length p
        Such as ``age``, ``age (missing)`` or ``genres=Comedy``.
    sources : ndarray of int64, shape (p,)
        The position, among the table's columns other than its ids, that each feature came from.
    ids : Ids
        The ids asked for, then those that only the table has.
    units : ndarray of float64, shape (p,)
        How much of the user's own units (years, for dates) one encoded unit is, near the column's median.
        It is 1 for indicators.
    """

    matrix: np.ndarray
    names: list[str]
    sources: np.ndarray
    ids: Ids
    units: np.ndarray


def encode_features(table: Any, ids: Ids, *, standardize: bool = True) -> Features:
    """Encode a table of features, joined to `ids`.

    Numbers, booleans and dates (as years) give one column each. Categories, and labels such as
    ``Action|Comedy``, give an indicator each; rare ones share one, to keep within about 200.
    A missing value, or an id that the table lacks, gets the column's mean and an indicator.

    Parameters
    ----------
    table : DataFrame
        Indexed by id, or with a column of ids under a usual name.
    ids : Ids
    standardize : bool
        Centre every column, pull in outliers, scale numbers (not indicators) to unit variance, and drop
        constant columns and free text. If False, numbers stay as given and no column is dropped.
    """
    frame, labels = split_off_ids(table, ids)
    own = Ids.from_labels(labels)
    if len(ids) and not (ids.codes(own.labels) >= 0).any():
        raise InputError(
            f"The feature table's ids ({quote_some(own.labels) or 'none'}) match none in the ratings "
            f"({quote_some(ids.labels)}). Index the table by id, spelt as in the ratings."
        )
    ids = ids.extended(own.labels)
    rows = ids.codes(own.labels)
    order = rows.argsort()  # so that sums, and hence the result, don't depend on the table's row order
    frame, rows = frame.iloc[order], rows[order]
    parsed = [parsed_column(frame.iloc[:, source].set_axis(rows)) for source in range(frame.shape[1])]
    if standardize:
        parsed = [column if _is_informative(column) else column[:0] for column in parsed]
    kept_labels = _choose_labels(parsed, standardize)
    width = len(parsed) + sum(map(len, kept_labels))
    require_memory(24 * len(ids) * width, "The features", "Pass fewer columns.")

    names, sources, columns, units, gaps_seen = [], [], [], [], set()
    for source, (name, column, kept) in enumerate(zip(frame.columns, parsed, kept_labels, strict=True)):
        if standardize and column.empty:
            continue
        gaps = np.ones(len(ids), bool)
        gaps[column.index] = False
        encoded = {"": column} if column.dtype == float else _indicators(column, kept)
        for suffix, values in encoded.items():
            if standardize and values.min() == values.max():
                continue
            full = np.zeros(len(ids))
            full[values.index], unit = _standardized(values.to_numpy()) if standardize else (values, 1.0)
            units.append(unit)
            if not standardize and len(values):
                full[gaps] = values.mean()
            names.append(f"{name}{suffix}")
            sources.append(source)
            columns.append(full)
        # Ids that the table lacks leave the same gaps in every column, and one indicator serves them all.
        if gaps.any() and (pattern := np.packbits(gaps).tobytes()) not in gaps_seen:
            gaps_seen.add(pattern)
            units.append(1.0)
            names.append(f"{name} (missing)")
            sources.append(source)
            columns.append(gaps - gaps.mean() * standardize)
    matrix = np.column_stack(columns) if columns else np.empty((len(ids), 0))
    return Features(matrix, names, np.array(sources, np.int64), ids, np.array(units))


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


def parsed_column(column: pd.Series) -> pd.Series:
    """Return a column without its gaps, as floats or else as text with one entry for each label."""
    column = column.dropna()
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if column.dtype == object:
        column = column.infer_objects()
        if column.map(pd.api.types.is_list_like).any():
            return column.explode().fillna("(none)").map(str).astype(object)
    if column.dtype.kind == "M":
        return pd.Series(1970 + seconds(column) / _YEAR, column.index)
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    if column.dtype.kind in "iufb":
        numbers = column.astype(float)
        if np.isinf(numbers).any():
            raise InputError(f"The feature {column.name!r} holds inf. Correct it, or make it NaN if unknown.")
        return numbers
    is_typed = pd.api.types.infer_dtype(column) in ("decimal", "mixed-integer-float")
    positions, texts = distinct_cells(column)
    cells = pd.Series(texts.to_numpy(object)[positions], column.index, object)[~is_blank(texts)[positions]]
    codes, distinct = pd.factorize(cells)
    distinct = pd.Series(distinct, dtype="string[pyarrow]")
    if len(cells) and not is_categorical:
        numbers = parse_numbers(distinct, decimal_comma=False)[0]
        # A few numbers written as text are taken for codes, many for measurements.
        if np.isfinite(numbers).all() and (is_typed or len(distinct) > 30):
            return pd.Series(numbers[codes], cells.index)
        if (times := _dates(distinct, column.name)) is not None:
            return pd.Series(1970 + times[codes] / _YEAR, cells.index)
    return _split_labels(cells)


def _dates(texts: pd.Series, name: Any) -> np.ndarray | None:
    if texts.str.len().max() > 40 or not texts.str.contains("[0-9]{4}|[0-9]/[0-9]+/[0-9]").all():
        return None
    try:
        times = parse_dates(texts)
    except AmbiguousDate as doubt:
        raise InputError(
            f"The date {doubt.args[0]!r} of the feature {name!r} is ambiguous: the day or the month "
            "could come first. Write dates as 2024-01-31."
        ) from None
    return None if np.isnan(times).any() else times


def _split_labels(cells: pd.Series) -> pd.Series:
    """Split at bars; at other marks only if that leaves fewer distinct labels, as in lists."""
    if cells.str.fullmatch(r"[\[{].*[]}]").all():  # as Python, JSON or SQL writes a list
        labels = cells.str.findall(r"""'[^']*'|"[^"]*"|[^][{},\s][^][{},]*""").explode().fillna("(none)")
        return labels.str.strip().str.replace(r"""^(['"])(.*)\1$""", r"\2", regex=True).astype(object)
    for separator in "|;,/":
        if cells.str.contains(separator, regex=False).any():
            labels = cells.str.split(separator, regex=False).explode().str.strip()
            if separator == "|" or labels.nunique() < cells.nunique():
                return labels[labels != ""].astype(object)
    return cells


def _is_informative(column: pd.Series) -> bool:
    """Tell a feature from a constant, or from text such as titles that hardly any rows share."""
    if column.dtype != float and column.duplicated(keep=False).sum() < 0.2 * column.index.nunique():
        return False
    return column.nunique() > 1


def _choose_labels(parsed: list[pd.Series], standardize: bool) -> list[list[str]]:
    """Choose the labels that get their own indicator: each column's commonest, in turn, while room lasts."""
    ranked = []
    for source, column in enumerate(parsed):
        if column.dtype != float:
            counts = column.value_counts().sort_index().sort_values(ascending=False, kind="stable")
            fewest = 1 if not standardize else 2 if len(column) < 500 else 5
            ranked += [
                (rank, source, label)
                for rank, label in enumerate(counts.index[counts >= fewest][:MAX_COLUMNS])
            ]
    room = max(MAX_COLUMNS - len(parsed), MAX_COLUMNS // 4)
    chosen = sorted(ranked)[:room]
    return [sorted(label for _, owner, label in chosen if owner == source) for source in range(len(parsed))]


def _indicators(labels: pd.Series, kept: list[str]) -> dict[str, pd.Series]:
    positions, rows = pd.factorize(labels.index)
    flags = np.zeros((len(kept) + 1, len(rows)), bool)
    flags[pd.Index(kept, dtype=object).get_indexer(labels), positions] = True  # others land in the last
    suffixes = [f"={label}" for label in kept] + [" (other)"] * bool(flags[-1].any())
    return {suffix: pd.Series(flag, rows) for suffix, flag in zip(suffixes, flags, strict=False)}


def _standardized(values: np.ndarray) -> tuple[np.ndarray, float]:
    """Centre `values`. Two-valued ones stay one apart, so that a rare label gets no extra leverage."""
    is_top = values == values.max()
    if (is_top | (values == values.min())).all():
        return is_top - is_top.mean(), float(values.max()) - float(values.min())
    deviations = values - np.median(values)
    typical = np.quantile(np.abs(deviations[deviations != 0]), 0.5, method="lower")
    sizes = np.abs(deviations) / typical
    # Beyond 4 typical deviations the scale turns logarithmic, and it ends at 8.
    tamed = np.sign(deviations) * np.minimum(np.minimum(sizes, 4) + np.log1p(np.maximum(sizes - 4, 0)), 8)
    return (tamed - tamed.mean()) / tamed.std(), typical * tamed.std()
