"""Results on standard output or in a file: a table or CSV for people, exact JSON for programs."""

import csv
import io
import json
import math
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from itertools import batched, chain
from typing import TYPE_CHECKING, Any

import typer

from bayesrec.cli.layout import table_lines
from bayesrec.cli.messages import note
from bayesrec.cli.options import Output
from bayesrec.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

PIPE_CLOSED = 141  # as a shell reports it
_FORMULA = re.compile(r"\s*[-=+@＝＋－＠]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
_BATCH_ROWS = 10_000


def show(frame: "pd.DataFrame", output: Output, legend: str = "", decimals: int = 3) -> None:
    """Write `frame` as `output` asks. A table's `legend` goes to standard error."""
    from bayesrec.posterior.storage import replacing

    form = output.format or (output.out.suffix.lower()[1:] if output.out else "table")
    if form in ("csv", "json"):
        lines = csv_lines(frame) if form == "csv" else json_lines(frame)
    else:
        on_screen = output.out is None and sys.stdout.isatty()
        lines = table_lines(frame, shutil.get_terminal_size().columns if on_screen else None, decimals)
    if output.out is not None:
        with replacing(output.out) as scratch, scratch.open("w", encoding="utf-8") as stream:
            stream.writelines(f"{line}\n" for line in lines)
        note(f"Wrote {len(frame):,} rows to {output.out}.")
        return
    say(lines)
    if form == "table":
        for line in legend.splitlines():
            note(line)


def say(lines: Iterable[str]) -> None:
    """Write `lines` to standard output, and end quietly if nobody reads them any more."""
    try:
        sys.stdout.writelines(f"{line}\n" for line in lines)
        sys.stdout.flush()
    except OSError as error:
        # Or Python would try again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise typer.Exit(PIPE_CLOSED) from None
        raise InputError(f"Can't write to standard output: {error.strerror}.") from error


def interval_name(frame: "pd.DataFrame") -> str:
    """Say which intervals `frame` holds."""
    from bayesrec.posterior.intervals import Interval

    return str(Interval(frame.attrs["ci_prob"], frame.attrs["ci_kind"]))


def csv_lines(frame: "pd.DataFrame") -> Iterator[str]:
    """Yield `frame` as CSV, many lines at a time, in which no text is a formula to a spreadsheet."""
    from bayesrec.posterior.display import printable

    def inert(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        is_formula = _FORMULA.match(value) and not _NEGATIVE_NUMBER.fullmatch(value)
        return "'" * bool(is_formula) + printable(value)

    for rows in batched(chain([frame.columns.tolist()], _rows(frame)), _BATCH_ROWS):
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(map(inert, row) for row in rows)
        yield text.getvalue().removesuffix("\n")


def json_lines(frame: "pd.DataFrame") -> Iterator[str]:
    """Yield `frame` as a JSON list with an object for each row."""
    names = [str(name) for name in frame.columns]
    encode = json.JSONEncoder(default=str).encode  # ids may be dates
    yield "["
    for number, row in enumerate(_rows(frame), 1):
        yield encode(dict(zip(names, row, strict=True))) + "," * (number < len(frame))
    yield "]"


def _rows(frame: "pd.DataFrame") -> Iterator[tuple[Any, ...]]:
    """Yield rows of plain Python values, with None for what is missing or infinite."""
    for start in range(0, len(frame), _BATCH_ROWS):
        part = frame.iloc[start : start + _BATCH_ROWS]
        absent = part.isna() | part.isin([math.inf, -math.inf])
        yield from part.astype(object).mask(absent, None).itertuples(index=False, name=None)
