"""Logs of events on the command line: reading one, and telling one from a table of ratings."""

import dataclasses
import logging
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesrec.cli import inputs
from bayesrec.cli.options import Reading
from bayesrec.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_FOR_EVENTS = ("event_column", "count_column", "order_column")
_FOR_RATINGS = (
    "rating_column",
    "context_column",
    "weight_column",
    "assigned_column",
    "levels",
    "missing",
    "duplicates",
    "layout",
)


def given_options(reading: Reading, for_events: bool) -> list[str]:
    """Return the flags that were given and only make sense for events, or only for ratings."""
    names, usual = _FOR_EVENTS if for_events else _FOR_RATINGS, Reading()
    return [f"--{name.replace('_', '-')}" for name in names if getattr(reading, name) != getattr(usual, name)]


def events_in(path: Any, reading: Reading) -> "pd.DataFrame":
    """Read a log as the options say."""
    from bayesrec.data.readers import read_events

    for flag in given_options(reading, for_events=False):
        raise InputError(f"{flag} is for ratings, and the choice model reads events. Leave it out.")
    columns = {name.removesuffix("_column"): inputs.column(getattr(reading, name)) for name in _FOR_EVENTS}
    columns |= inputs.pair_columns(reading) | inputs.file_keywords(reading)
    return read_events(path, **columns, skip_missing_ids=reading.skip_missing_ids)


def is_log(path: Path, reading: Reading, refusal: InputError) -> bool:
    """Say whether a file that was refused as ratings is plainly a log.

    A column that plays no part may be ratings under an unusual name, unless the log has kinds or counts.
    """
    if given_options(reading, for_events=False) or not (
        "rating" in refusal.parameters or "ChoiceModel" in str(refusal)
    ):
        return False
    logging.disable()  # the reading that counts comes later, and says what it read
    try:
        with warnings.catch_warnings(action="ignore"):
            table = _table(path, reading)
            log = events_in(table, reading)
    except InputError:
        return False
    finally:
        logging.disable(logging.NOTSET)
    if not table.has_header and log["user"].astype(str).str.contains(" ").any():  # a second delimiter
        return False
    return len(log.columns) == len(table.names) or "event" in log or "count" in log


def new_events_in(path: Path, reading: Reading, users: list[str] | None) -> "pd.DataFrame":
    """Read events to add to a fit. A table without a column of users is one user's."""
    from bayesrec.data.readers.names import best_matches

    table = _table(path, reading)
    has_users = best_matches("user", table.others({})) if table.has_header else len(table.names) > 1
    if has_users or reading.user_column is not None:
        return events_in(table, reading)
    if users and len(users) > 1:
        raise table.error("it has no column of users, so it holds one user's events. Give one --user.")
    table = dataclasses.replace(table, frame=table.frame.assign(user=users[0] if users else "newcomer"))
    return events_in(table, dataclasses.replace(reading, user_column="user"))


def _table(path: Path, reading: Reading) -> Any:
    from bayesrec.data.readers.tables import read_table

    return read_table(
        path, "records", [reading.user_column, reading.item_column], **inputs.file_keywords(reading)
    )
