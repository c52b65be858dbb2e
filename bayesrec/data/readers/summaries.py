"""The totals and averages that spreadsheets add below a table, or to the right of a grid."""

from typing import Any

import numpy as np

from bayesrec.data.readers.cells import to_numbers
from bayesrec.data.readers.names import normalized
from bayesrec.data.readers.table import Table

_LABELS = (
    "total totals grandtotal sum all average averages avg mean count "
    "合计 总计 总和 汇总 平均 平均值 平均分 均值"
)
_MOST = 4  # summaries in a row


def without_summary_rows(table: Table) -> Table:
    """Leave out last rows that are labelled, in their first cell, as totals or averages and are so."""
    if len(table.names) < 2 or not len(table) or not is_label(table.column(0).iloc[-1]):
        return table
    labels = table.column(0).iloc[-_MOST:].tolist()
    cells = np.array([to_numbers(table, table.column(at)) for at in range(1, len(table.names))])
    count = count_summaries(cells, labels)
    for at in range(len(table.names) * bool(count)):
        column = table.column(at).astype(str)
        is_word = np.isinf(to_numbers(table, column.iloc[-count:]))
        if column.iloc[:-count].isin(column.iloc[-count:][is_word]).any():  # someone's id
            return table
    if count:
        table.warn(f"the summary {' and '.join(map(repr, labels[-count:]))} below the data was left out.")
    return table.rows(slice(len(table) - count))


def count_summaries(lines: np.ndarray, labels: list[Any]) -> int:
    """Count the last entries, which have the last `labels`, that sum up nearly every one of the `lines`."""
    for count in range(min(_MOST, lines.shape[1] - 2), 0, -1):
        data = np.ma.masked_invalid(lines[:, :-count])
        if all(_sums_up(lines[:, at], data, is_label(labels[at])) for at in range(-count, 0)):
            return count
    return 0


def is_label(cell: Any) -> bool:
    """Tell whether `cell` is a usual label of a summary."""
    return normalized(cell) in _LABELS.split()


def _sums_up(shown: np.ndarray, data: np.ma.MaskedArray, is_labelled: bool) -> bool:
    """Tell whether `shown` holds the lines' sums, means or counts, to the digits shown."""
    filled = np.isfinite(shown) & (data.count(axis=1) > 0)
    shown, data = shown[filled], data[filled]
    if not len(shown):
        return False
    # What could be one more rating must agree exactly, and without a label it proves nothing.
    could_be_data = np.isin(np.unique(shown)[:100], data.compressed()).all()
    if not is_labelled and (could_be_data or len(shown) < 3):
        return False
    digits = next((digits for digits in range(2) if (shown.round(digits) == shown).all()), 2)
    tolerance = 1e-9 + (0 if could_be_data else 0.5 * 10.0**-digits)
    if not is_labelled:  # rounding that hides how the lines differ proves nothing either
        tolerance = min(tolerance, 1e-9 * np.abs(shown).max() + 0.1 * shown.std())
    misses = min(
        (np.abs(exact - shown) > tolerance).sum()
        for exact in (data.sum(axis=1), data.mean(axis=1), data.count(axis=1))
    )
    return misses <= max(
        len(shown) // 10, is_labelled and len(shown) > 3
    )  # where two margins meet may differ
