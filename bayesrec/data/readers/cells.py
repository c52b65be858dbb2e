"""Turning a column's cells into ids or numbers. Text is parsed once for each distinct cell."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesrec.data.ids import INTEGER, Ids
from bayesrec.data.readers.table import Table

BLANKS = frozenset({"", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat", "\\n"})
_DECIMAL = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?"
_WITH_COMMA = r"[+-]?[0-9]*,[0-9]+(?:e[+-]?[0-9]+)?"
_GROUPED = r"[+-]?[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]+)?"
_GROUPED_BY_SPACES = r"[+-]?[1-9][0-9]{0,2}(?: [0-9]{3})+(?:[.,][0-9]+)?"
_GROUPED_BY_POINTS = r"[+-]?[1-9][0-9]{0,2}(?:(?:[ .][0-9]{3})+,[0-9]+|(?: [0-9]{3})+)"


def distinct_cells(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Return positions into the column's distinct cells, and those as stripped text; "" where missing."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        positions, cells = column.array.codes, column.cat.categories
    else:
        positions, cells = pd.factorize(
            column.map(str, na_action="ignore") if column.dtype == object else column
        )
    # The cell added at the end is what position -1, a missing value, picks.
    texts = pd.concat([pd.Series(cells).astype("string[pyarrow]"), pd.Series([""], dtype="string[pyarrow]")])
    return positions, texts.str.strip().reset_index(drop=True)


def is_blank(texts: pd.Series) -> np.ndarray:
    """Tell which of the stripped `texts` stand for no value."""
    return texts.str.lower().isin(BLANKS).to_numpy(bool)


def parse_numbers(texts: pd.Series, decimal_comma: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers that stripped `texts` spell, NaN where none, and which texts are ambiguous.

    ``1,250`` is ambiguous unless the file's format or another cell shows what a comma means, and so
    is ``1.250`` where commas are decimal.
    """
    if texts.str.contains("[^ -~]").any():  # full-width digits, hard spaces, a typeset minus
        texts = texts.str.normalize("NFKC").str.replace("−", "-")
    texts = texts.str.lower().replace({"true": "1", "false": "0"})
    was_comma = texts.str.contains(",", regex=False).to_numpy(bool)
    if (spaced := texts.str.fullmatch(_GROUPED_BY_POINTS if decimal_comma else _GROUPED_BY_SPACES)).any():
        texts = texts.mask(spaced, texts.str.replace("[ .]" if decimal_comma else " ", "", regex=True))
    ambiguous = np.zeros(len(texts), bool)
    if texts.str.contains(",", regex=False).any():
        decimal, grouped = (texts.str.fullmatch(form).to_numpy(bool) for form in (_WITH_COMMA, _GROUPED))
        if (grouped & ~decimal).any():
            texts = texts.mask(grouped, texts.str.replace(",", ""))
        elif decimal_comma or (decimal & ~grouped).any():
            texts = texts.mask(decimal, texts.str.replace(",", "."))
        else:
            ambiguous = decimal
    if (
        decimal_comma
        and (pointed := texts.str.contains(".", regex=False).to_numpy(bool) & ~was_comma).any()
        and texts[pointed].str.fullmatch(r"[+-]?[1-9][0-9]{0,2}(?:\.[0-9]{3})+").all()
    ):
        texts = texts.mask(pointed, texts.str.replace(".", "") if was_comma.any() else "")
        ambiguous = pointed & ~was_comma.any()
    numbers = texts.where(texts.str.fullmatch(_DECIMAL)).astype("float64[pyarrow]")
    return numbers.to_numpy(float, na_value=np.nan, copy=True), ambiguous


def listed(given: Any) -> list[Any]:
    """Return None, one value or several as a list."""
    return [] if given is None else list(given) if pd.api.types.is_list_like(given) else [given]


def to_texts(table: Table, position: int) -> pd.Series:
    """Return a column as stripped text; "" where missing."""
    positions, texts = distinct_cells(table.column(position))
    return pd.Series(texts.astype(str).array.take(positions))


def to_numbers(table: Table, column: pd.Series, missing: Any = None, words: Any = None) -> np.ndarray:
    """Return a new float64 array: NaN where blank or marked as `missing`, and inf where it is no number.

    `words` maps words, in lower case, to the numbers that they stand for.
    """
    markers = pd.Series([str(marker).strip() for marker in listed(missing)], dtype=object)
    if column.dtype.kind in "iufb":
        positions, numbers = slice(None), column.to_numpy(float, na_value=np.nan, copy=True)
    else:
        positions, texts = distinct_cells(column)  # type: ignore[assignment]
        numbers = np.nan_to_num(parse_numbers(texts, table.decimal_comma)[0], nan=np.inf, posinf=np.inf)
        numbers[is_blank(texts) | texts.isin(markers).to_numpy(bool)] = np.nan
        for word, number in (words or {}).items():
            numbers[(texts.str.lower() == word).to_numpy(bool)] = number
    numbers[np.isin(numbers, pd.to_numeric(markers, errors="coerce").to_numpy(float))] = np.nan
    return numbers[positions]


def require_cells(table: Table, position: int, is_right: np.ndarray, what: str, **ways_out: Any) -> None:
    """Refuse the first cell of a column that is not `what` it should be."""
    if not is_right.all():
        problem = f"{table.cell(row := int(is_right.argmin()), position)} in column {table.names[position]!r}"
        raise table.error(
            f"{problem} is not {what}. Correct it{', or pass' if ways_out else '.'}", row, **ways_out
        )


def lacks_id(table: Table, position: int) -> np.ndarray:
    """Tell which rows have no id. ``NA`` and its kin are ids, unless all the others are numbers."""
    column = table.column(position)
    if not table.is_text:
        return column.isna().to_numpy()
    positions, texts = distinct_cells(column)
    blank = is_blank(texts)
    is_numbered = not blank.all() and texts[~blank].str.fullmatch(r"[0-9]+(\.0)?").all()
    return (blank if is_numbered else (texts == "").to_numpy(bool))[positions]


def with_ids(table: Table, where: Mapping[str, int], *roles: str) -> Table:
    """Leave out the rows that have no id for one of the `roles`."""
    for role in roles:
        if (absent := lacks_id(table, where[role])).any():
            table.warn(f"left out {absent.sum():,} of {len(table):,} rows, which have no {role}.")
            table = table.rows(~absent)
    return table


def encode_ids(table: Table, position: int, role: str, **ways_out: Any) -> tuple[Ids, np.ndarray]:
    """Return a column's distinct ids and each row's code. Text is integers if all of it can be."""
    column = table.column(position)
    if table.is_text and not isinstance(column.dtype, pd.CategoricalDtype):
        column = pd.Series(pa.chunked_array(pa.array(column)).dictionary_encode().to_pandas())
    if (absent := lacks_id(replace(table, frame=column.to_frame()), 0)).any():
        problem = f"the {role} is missing. Fill it in{', or pass' if ways_out else ' or drop the row.'}"
        raise table.error(problem, absent.argmax(), **ways_out)
    if not table.is_text:
        return Ids.encode(column)
    positions, texts = distinct_cells(column)
    if (rounded := texts.str.fullmatch(r"[0-9]([.,][0-9]+)?E\+[0-9]+").to_numpy(bool)).any():
        require_cells(table, position, ~rounded[positions], "a whole id: a spreadsheet has rounded it")
    used, recode = np.zeros(len(texts), bool), np.zeros(len(texts), np.int32)
    used[positions] = True
    ids, recode[used] = Ids.encode(typed_labels(texts[used]))
    return ids, recode[positions]


def id_column(table: Table, position: int, role: str) -> pd.Series:
    """Return a column of ids, with none missing."""
    if not table.is_text and not lacks_id(table, position).any():
        return table.column(position).reset_index(drop=True)
    ids, codes = encode_ids(table, position, role)
    return pd.Series(ids.labels.take(codes))


def typed_labels(texts: Any) -> pd.Index:
    """Return `texts` as int64 if that loses nothing, and otherwise as they are."""
    texts = pd.Series(texts, dtype="string[pyarrow]")
    if texts.str.fullmatch("[0-9０-９]+").all() and texts.str.contains("[０-９]").any():
        texts = texts.str.normalize("NFKC")
    # A trailing ".0" is what pandas writes for integers that once shared a column with a blank.
    if texts.str.fullmatch(rf"(?:{INTEGER})(?:\.0)?").all():
        whole = texts.str.removesuffix(".0")
        if all(-(2**63) <= int(text[:21]) < 2**63 for text in whole[whole.str.len() > 18]):
            return pd.Index(whole.astype("int64[pyarrow]").to_numpy(np.int64))
    return pd.Index(texts.tolist())


def typed_column(table: Table, position: int) -> Any:
    """Return a column of text as numbers if it all is. Leading zeros, as in postcodes, keep it text."""
    if not table.is_text:
        return table.column(position).infer_objects().array
    positions, texts = distinct_cells(table.column(position))
    texts = texts.where(np.isin(np.arange(len(texts)), positions), "")  # of rows that were left out
    numbers = to_numbers(table, texts.str.strip("$€£¥ "))[positions]
    strays, has_zeros = np.isinf(numbers), texts.str.match("0[0-9]").to_numpy(bool)[positions].any()
    if not has_zeros:
        is_clear = ~parse_numbers(texts.str.strip("$€£¥ "), table.decimal_comma)[1][positions]
        if not (strays & is_clear).any():
            require_cells(table, position, is_clear, "clear: its comma or point is ambiguous")
            return numbers
        if strays.sum() < np.isfinite(numbers).sum():
            row = int(strays.argmax())
            table.warn(
                f"column {table.names[position]!r} is read as categories, as {table.cell(row, position)} "
                f"in row {table.row_name(row)} is not a number. Correct or blank that cell to get numbers.",
            )
    return np.where(is_blank(texts), np.nan, texts.to_numpy(object))[positions]
