"""A table of cells that knows where it came from, so that messages can name the file and the row."""

import logging
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd
import pyarrow as pa

from bayesrec.data.ids import quote_some
from bayesrec.data.readers.names import best_matches, normalized
from bayesrec.errors import DataWarning, InputError, Keyword

Column = str | int | None
FRAME = "DataFrame"  # what messages call a table that is no file


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of cells, addressed by position. For a file, the frame's index holds its row numbers."""

    frame: pd.DataFrame
    source: str = FRAME
    has_header: bool = True  # whether the columns' names can tell their roles
    is_text: bool = False  # whether the format has no types, so that every cell is text
    decimal_comma: bool = False  # whether the format suggests that 1,250 is less than two

    @classmethod
    def from_frame(cls, frame: Any, source: str = FRAME) -> Self:
        """Wrap a pandas DataFrame, which is never changed, or any frame with the Arrow interface."""
        if not is_frame(frame):
            raise InputError(f"Expected a DataFrame, not {type(frame).__name__}.")
        if not isinstance(frame, pd.DataFrame):
            cells = pa.table(frame.collect() if hasattr(type(frame), "collect") else frame)
            frame = cells.to_pandas(integer_object_nulls=True)  # as floats, long ids would lose digits
        return cls(frame, source, list(map(str, frame.columns)) != list(map(str, range(frame.shape[1]))))

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def names(self) -> list[Any]:
        """The columns' names."""
        return self.frame.columns.tolist()

    def column(self, position: int) -> pd.Series:
        """Return the cells of one column."""
        return self.frame.iloc[:, position]

    def cell(self, row: int, position: int) -> str:
        """Quote a cell, or the start of a long one."""
        return repr(str(self.column(position).iloc[row]).strip()[:40])

    def rows(self, mask: Any) -> Self:
        """Return the table with only the rows in `mask`, or in a slice."""
        return replace(self, frame=self.frame.iloc[mask])

    def others(self, where: Mapping[str, int]) -> dict[int, Any]:
        """Return the names, by position, of the columns that have no role in `where`."""
        return {at: name for at, name in enumerate(self.names) if at not in where.values()}

    def with_index_as_columns(self) -> Self:
        """Return the table with any named index, as ``groupby`` leaves behind, among its columns."""
        index = self.frame.index
        named = {
            str(name): index.get_level_values(name) for name in index.names if name not in (None, *self.names)
        }
        return replace(self, frame=self.frame.assign(**named)) if named else self

    def error(self, problem: object, row: Any = None, /, **ways_out: Any) -> InputError:
        """Return an error that names this table and a row, and ends with keywords that would each mend it."""
        place = self.source if row is None else f"{self.source}, row {self.row_name(row)}"
        ways = [(" or " if at else " ", Keyword(*way)) for at, way in enumerate(ways_out.items())]
        return InputError(f"{place}: ", problem, *ways, "." * bool(ways))

    def warn(self, *message: object) -> None:
        """Say what was left out of this table, pointing at the caller's own line."""
        package = str(Path(__file__).parents[2] / "_")[:-1]
        warnings.warn(DataWarning(f"{self.source}: ", *message), stacklevel=2, skip_file_prefixes=(package,))

    def report(self, where: Mapping[str, int], *remarks: str, rest: str = "unused") -> str:
        """Say which column took which role and which are the `rest`. For a file, log that too."""
        roles = [f"{role} from {self.described(at)}" for role, at in where.items()]
        others = quote_some(list(self.others(where).values()), 12)
        text = "; ".join(filter(None, [", ".join(roles), others and f"{rest}: columns {others}"]))
        if self.source != FRAME:
            logging.getLogger("bayesrec").info(
                "Read %s: %s.", self.source, "; ".join(filter(None, [text, *remarks]))
            )
        return text

    def described(self, position: int) -> str:
        """Name a column, with its first cell."""
        return f"column {self.names[position]!r}" + (f" ({self.cell(0, position)})" if len(self) else "")

    def row_name(self, row: int) -> str:
        """Spell the row at a position as its owner knows it."""
        return quote_some(self.frame.index[[row]])

    def locate(self, required: list[str], optional: list[str], chosen: Mapping[str, Any]) -> dict[str, int]:
        """Find the position of the column that plays each role, such as "user" or "time".

        `chosen` gives a role's column by name or 0-based position, or False for none. Other roles are found
        by their usual names or, without a header, in the order given.
        """
        named = {role: one for role, one in chosen.items() if one is not None and not isinstance(one, bool)}
        found = {role: self.position(role, column) for role, column in named.items()}
        if len(set(found.values())) < len(found):
            raise self.error(f"one column was named for two roles in {named}. Give each its own.")
        for role in required + [role for role in optional if chosen.get(role) is not False]:
            free = self.others(found)
            matches = (
                [found[role]]
                if role in found
                else best_matches(role, free)
                if self.has_header
                else [*free][:1]
            )
            if len(matches) > 1:
                rivals = " or ".join(map(self.described, matches[:6]))
                raise self.error(
                    f"the {role} is ambiguous: it could be {rivals}. Name it with", **{role: None}
                )
            if matches:
                found[role] = matches[0]
            elif role in required or chosen.get(role) is True:
                raise self.error(
                    f"there is no {role} column {self._among()}. Add one, or name it with", **{role: None}
                )
        return {role: found[role] for role in (*required, *found)}

    def position(self, role: str, column: Any) -> int:
        """Return the position of the column that the caller gave for `role`, by name or by number."""
        matches = [at for at, name in enumerate(self.names) if name == column]
        matches = matches or [
            at for at, name in enumerate(self.names) if normalized(name) == normalized(column)
        ]
        if not matches and str(column).isdecimal() and int(column) < len(self.names):
            return int(column)
        if len(matches) != 1:
            problem = (
                f"is ambiguous. Give one of the positions {matches}" if matches else f"is not {self._among()}"
            )
            raise self.error((Keyword(role.split()[0], column), f" {problem}."))
        return matches[0]

    def _among(self) -> str:
        shown = [self.described(at).removeprefix("column ") for at in range(min(len(self.names), 12))]
        return f"among the {len(self.names)} columns {', '.join(shown)}"


def is_frame(data: Any) -> bool:
    """Tell whether `data` is a table: from pandas, with the Arrow interface, or a lazy one of polars."""
    offers = set(dir(type(data)))
    return isinstance(data, pd.DataFrame) or bool(
        {"__arrow_c_stream__", "collect_schema"} & offers and "dtype" not in offers
    )
