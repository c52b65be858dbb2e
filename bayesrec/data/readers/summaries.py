"""The totals and averages that spreadsheets add below a table, or to the right of a matrix.

A label alone could be someone's id, so a line is a summary only if its numbers bear the label out.
"""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from bayesrec.data.readers.cells import distinct_cells, parse_numbers
from bayesrec.data.readers.names import normalized
from bayesrec.data.readers.table import Table

_STATISTICS: dict[str, Callable[[np.ndarray], float]] = {
    **dict.fromkeys(("total", "totals", "grandtotal", "sum", "合计", "总计", "总和", "汇总"), np.sum),
    **dict.fromkeys(("average", "averages", "avg", "mean", "平均", "平均值", "平均分", "均值"), np.mean),
}
_MOST_LINES = 4
_CHECKED_ROWS = 20  # of a summary column


def without_summary_rows(table: Table) -> Table:
    """Leave out last rows that are labelled, in their first cell, as totals or averages and are so."""
    if not table.names:
        return table
    labels = _last_labels(table.column(0).iloc[-_MOST_LINES:].tolist())
    n_data = len(table) - len(labels)
    if not labels or table.column(0).iloc[:n_data].isin(labels).any():
        return table
    columns = (_numbers(table, table.column(at)) for at in range(1, len(table.names)))
    if not _borne_out(labels, columns):
        return table
    table.warn(f"the summary {' and '.join(map(repr, labels))} below the data was left out.")
    return table.rows(slice(n_data))


def without_summary_columns(table: Table) -> Table:
    """Leave out a matrix's last columns that are named as totals or averages and are so."""
    labels = _last_labels(table.names[-_MOST_LINES:])
    if not labels:
        return table
    rows = [_numbers(table, row) for _, row in table.frame.iloc[:_CHECKED_ROWS].astype(object).iterrows()]
    if not _borne_out(labels, rows + [row[1:] for row in rows]):  # the first column may hold ids
        return table
    table.warn(f"the summary {' and '.join(map(repr, labels))} beside the data was left out.")
    for _ in labels:
        table = table.without(len(table.names) - 1)
    return table


def _last_labels(cells: list) -> list[str]:
    """Return the run of distinct summary labels that ends `cells`."""
    labels: list[str] = []
    for cell in reversed(cells):
        if not isinstance(cell, str) or normalized(cell) not in _STATISTICS or cell in labels:
            break
        labels.insert(0, cell)
    return labels


def _numbers(table: Table, cells: pd.Series) -> np.ndarray:
    positions, texts = distinct_cells(cells)
    return parse_numbers(texts, table.decimal_comma)[0][positions]


def _borne_out(labels: list[str], lines: Iterable[np.ndarray]) -> bool:
    """Tell whether one of the `lines` ends in a statistic that its label names, to the digits shown."""
    for line in lines:
        data, shown = np.split(line, [-len(labels)])
        data = data[np.isfinite(data)]
        if len(data) < 2:
            continue
        for label, value in zip(labels, shown, strict=True):
            exact = _STATISTICS[normalized(label)](data)
            digits = len(np.format_float_positional(value).partition(".")[2])
            if np.isclose(value, exact, atol=0.5 * 10.0**-digits):
                return True
    return False
