"""Turning a column's cells into ids or numbers. Text is parsed once for each distinct cell."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bayesrec.data.ids import INTEGER, Ids
from bayesrec.data.readers.table import Table
from bayesrec.errors import InputError, Keyword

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

    ``1,250`` is ambiguous unless the file's format or another cell shows what a comma means.
    """
    if texts.str.contains("[^ -~]").any():  # full-width digits, hard spaces, a typeset minus
        texts = texts.str.normalize("NFKC").str.replace("−", "-")
    texts = texts.str.lower().replace({"true": "1", "false": "0"})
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
    numbers = texts.where(texts.str.fullmatch(_DECIMAL)).astype("float64[pyarrow]")
    return numbers.to_numpy(float, na_value=np.nan, copy=True), ambiguous


def first_row(flags: np.ndarray, positions: np.ndarray) -> int | None:
    """Return the first row whose distinct cell is flagged, if there is one."""
    if not flags.any():
        return None
    rows = flags[positions]
    return int(rows.argmax()) if rows.any() else None


def to_ratings(
    column: pd.Series, missing: Any, decimal_comma: bool, error: Callable[[Any, int], InputError]
) -> np.ndarray:
    """Return a new float64 array of ratings: NaN where blank or marked as `missing`.

    `error` makes the exception from a problem and the position of its cell.
    """
    markers = [] if missing is None else list(missing) if pd.api.types.is_list_like(missing) else [missing]
    marker_texts = pd.Series([str(marker).strip() for marker in markers], dtype="string[pyarrow]")
    marker_numbers = pd.to_numeric(marker_texts.astype(object), errors="coerce").to_numpy(float)
    if column.dtype.kind in "iufb":
        values = column.to_numpy(float, na_value=np.nan, copy=True)
        values[np.isin(values, marker_numbers)] = np.nan
        if (infinite := np.isinf(values)).any():
            row = int(infinite.argmax())
            raise error(f"the rating {values[row]} is not a finite number. Correct it or drop it.", row)
        return values
    positions, texts = distinct_cells(column)
    numbers, ambiguous = parse_numbers(texts, decimal_comma)
    unrated = is_blank(texts) | texts.isin(marker_texts).to_numpy(bool) | np.isin(numbers, marker_numbers)
    if (bad := first_row(~np.isfinite(numbers) & ~unrated, positions)) is not None:
        cell = texts[positions[bad] % len(texts)]
        if ambiguous[positions[bad]]:
            raise error(f"the rating {cell!r} is ambiguous. Write a decimal point, or no comma.", bad)
        raise error(
            (
                f"the rating {cell!r} is not a finite number. Correct it or, if it means unrated, pass ",
                Keyword("missing", cell),
                ".",
            ),
            bad,
        )
    numbers[unrated] = np.nan
    return numbers[positions]


def id_column(table: Table, position: int, role: str) -> pd.Series:
    """Return a column of ids, with none missing. Ids from a text file are integers if they all can be."""
    column = table.column(position)
    if table.is_text:
        positions, labels = _text_ids(table, position, role)
        return pd.Series(labels.take(positions), index=column.index)
    if (absent := column.isna().to_numpy()).any():
        raise _no_id(table, role, int(absent.argmax()))
    return column


def encode_ids(table: Table, position: int, role: str) -> tuple[Ids, np.ndarray]:
    """Return a column's distinct ids and each row's code."""
    if not table.is_text:
        return Ids.encode(id_column(table, position, role))
    positions, labels = _text_ids(table, position, role)
    ids, codes = Ids.encode(labels)
    return ids, codes[positions]


def typed_labels(texts: Any) -> pd.Index:
    """Return `texts` as int64 if that loses nothing, and otherwise as they are."""
    texts = pd.Series(texts, dtype="string[pyarrow]")
    # A trailing ".0" is what pandas writes for integers that once shared a column with a blank.
    if texts.str.fullmatch(rf"(?:{INTEGER})(?:\.0)?").all():
        whole = texts.str.removesuffix(".0")
        if all(-(2**63) <= int(text[:21]) < 2**63 for text in whole[whole.str.len() > 18]):
            return pd.Index(whole.astype("int64[pyarrow]").to_numpy(np.int64))
    return pd.Index(texts.tolist())


def _text_ids(table: Table, position: int, role: str) -> tuple[np.ndarray, pd.Index]:
    positions, texts = distinct_cells(table.column(position))
    if (row := first_row((texts == "").to_numpy(bool), positions)) is not None:
        raise _no_id(table, role, row)
    used = np.zeros(len(texts), bool)
    used[positions] = True
    if not used[:-1].all():
        positions = (np.cumsum(used, dtype=np.int32) - 1)[positions]
    return positions, typed_labels(texts[used])


def _no_id(table: Table, role: str, row: int) -> InputError:
    return table.error(f"the {role} is missing. Fill it in or drop the row.", row)


def typed_column(table: Table, position: int) -> Any:
    """Return a column of text as numbers if it all is. Leading zeros, as in postcodes, keep it text."""
    if not table.is_text:
        return table.column(position).infer_objects().array
    positions, texts = distinct_cells(table.column(position))
    used = np.isin(np.arange(len(texts)), positions)
    blank = is_blank(texts)
    numbers, ambiguous = parse_numbers(texts.where(used, "").str.strip("$€£¥ "), table.decimal_comma)
    if not texts[used].str.match("0[0-9]").any():
        strays = (~(np.isfinite(numbers) | blank | ambiguous))[positions]
        if not strays.any():
            if ambiguous.any():
                raise table.error(
                    f"the number {texts[ambiguous.argmax()]!r} is ambiguous. "
                    "Write a decimal point, or no comma.",
                    int(np.argmax(positions == ambiguous.argmax())),
                )
            return numbers[positions]
        if strays.sum() < np.isfinite(numbers)[positions].sum():
            row = int(strays.argmax())
            table.warn(
                f"column {table.names[position]!r} is read as categories, because {texts[positions[row]]!r} "
                f"in row {table.row_name(row)} is not a number. Correct or blank that cell to get numbers.",
            )
    return np.where(blank, np.nan, texts.to_numpy(object))[positions]
