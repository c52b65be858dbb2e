"""A table of cells that knows where it came from, so that errors can name the file and the row."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import pandas as pd

from bayesrec.data.ids import quote_some
from bayesrec.data.readers.names import best_matches, normalized
from bayesrec.errors import DataWarning, InputError, Keyword

Column = str | int | None


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of cells, addressed by position.

    Attributes
    ----------
    frame : DataFrame
        For a file, its index holds row numbers as an editor shows them.
    source : str
        What messages call the table.
    has_header : bool
        False if the columns are only numbered.
    is_text : bool
        True if the format has no types, so that every cell is text.
    decimal_comma : bool
        True if the format suggests that ``1,250`` is less than two.
    """

    frame: pd.DataFrame
    source: str = "DataFrame"
    has_header: bool = True
    is_text: bool = False
    decimal_comma: bool = False

    @classmethod
    def from_frame(cls, frame: Any) -> Self:
        """Wrap a pandas or polars DataFrame, which is never changed."""
        if not is_frame(frame):
            raise InputError(f"Expected a pandas or polars DataFrame, not {type(frame).__name__}.")
        if not isinstance(frame, pd.DataFrame):
            frame = frame.to_pandas()
        return cls(frame, has_header=frame.columns.tolist() != list(range(frame.shape[1])))

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def names(self) -> list[Any]:
        """The columns' names."""
        return self.frame.columns.tolist()

    def column(self, position: int) -> pd.Series:
        """Return the cells of one column."""
        return self.frame.iloc[:, position]

    def rows(self, mask: Any) -> Self:
        """Return the table with only the rows in `mask`, or in a slice."""
        return replace(self, frame=self.frame[mask])

    def without(self, position: int) -> Self:
        """Return the table without one column."""
        return replace(
            self, frame=self.frame.iloc[:, [at for at in range(len(self.names)) if at != position]]
        )

    def with_index_as_columns(self) -> Self:
        """Return the table with any named index, as ``groupby`` leaves behind, among its columns."""
        levels = [name for name in self.frame.index.names if name is not None and name not in self.names]
        if not levels:
            return self
        return replace(
            self,
            frame=self.frame.assign(
                **{str(name): self.frame.index.get_level_values(name) for name in levels}
            ),
        )

    def error(self, problem: object, row: int | None = None) -> InputError:
        """Return an error that names this table and, given its position, a row."""
        place = self.source if row is None else f"{self.source}, row {self.row_name(row)}"
        return InputError(f"{place}: ", problem)

    def warn(self, message: object) -> None:
        """Say what was left out of this table, pointing at the caller's own line."""
        package = str(Path(__file__).parents[2] / "_")[:-1]
        warnings.warn(DataWarning(f"{self.source}: ", message), stacklevel=2, skip_file_prefixes=(package,))

    def row_name(self, row: int) -> str:
        """Spell the row at a position as its owner knows it."""
        return quote_some(self.frame.index[[row]])

    def locate(self, required: list[str], optional: list[str], chosen: Mapping[str, Any]) -> dict[str, int]:
        """Find the position of the column that plays each role, such as "user" or "time".

        `chosen` gives a role's column by name or 0-based position, or False for none. Other roles are found
        by their usual names or, without a header, in the order given.
        """
        found = {
            role: self.position(role, column)
            for role, column in chosen.items()
            if column is not None and not isinstance(column, bool)
        }
        if len(set(found.values())) < len(found):
            raise self.error(f"one column was named for two roles in {dict(chosen)}. Give each its own.")
        for role in required + optional:
            if role in found or (role in optional and chosen.get(role) is False):
                continue
            free = {
                position: name for position, name in enumerate(self.names) if position not in found.values()
            }
            matches = best_matches(role, free) if self.has_header else list(free)[:1]
            if len(matches) > 1:
                raise self.error(
                    (
                        f"the {role} column is ambiguous: it could be any of "
                        f"{quote_some([free[match] for match in matches], 6)}. Name it with ",
                        Keyword(role),
                        ".",
                    )
                )
            if matches:
                found[role] = matches[0]
            elif role in required or chosen.get(role) is True:
                raise self.error(
                    (
                        f"there is no {role} column {self._among()}. Add one, or name it with ",
                        Keyword(role),
                        ".",
                    )
                )
        return found

    def position(self, role: str, column: Any) -> int:
        """Return the position of the column that the caller gave for `role`, by name or by number."""
        names = self.names
        matches = [position for position, name in enumerate(names) if name == column] or [
            position for position, name in enumerate(names) if normalized(name) == normalized(column)
        ]
        if len(matches) > 1:
            raise self.error(
                (Keyword(role, column), f" is ambiguous. Give one of the positions {matches} instead.")
            )
        if matches:
            return matches[0]
        if (isinstance(column, Integral) or str(column).isdecimal()) and 0 <= int(column) < len(names):
            return int(column)
        raise self.error((Keyword(role, column), f" is not {self._among()}."))

    def _among(self) -> str:
        if self.has_header:
            return f"among the columns {quote_some(self.names, 12)}"
        return f"among the {len(self.names)} unnamed columns, which are numbered from 0"


def is_frame(data: Any) -> bool:
    """Tell whether `data` is a pandas or polars DataFrame, without importing polars."""
    return isinstance(data, pd.DataFrame) or (hasattr(data, "to_pandas") and hasattr(data, "columns"))
