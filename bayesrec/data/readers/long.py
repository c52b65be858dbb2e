"""Ratings with a row for each, to the checked fields of `Ratings`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesrec.data.ids import pair_keys
from bayesrec.data.readers.cells import encode_ids, listed, to_numbers, with_ids
from bayesrec.data.readers.extras import extra_fields
from bayesrec.data.readers.table import Table
from bayesrec.data.readers.times import date_range, to_times
from bayesrec.data.readers.values import checked_scale
from bayesrec.data.scale import Scale, level_words
from bayesrec.errors import InputError, Keyword
from bayesrec.runtime.limits import require_choice

DUPLICATES = ("latest", "first", "last", "mean", "error")
_SAMPLE = 100_000  # rows that show what a column is


def long_ratings(
    table: Table,
    columns: Mapping[str, Any],
    levels: Any,
    missing: Any,
    duplicates: str = "latest",
    skip_missing_ids: bool = False,
) -> dict[str, Any]:
    """Return the fields of the ratings in `table`; see `read_ratings`. `levels` may also be a `Scale`."""
    require_choice("duplicates", duplicates, DUPLICATES)
    where = _locate(table, columns)
    pa.default_memory_pool().release_unused()  # what parsing left behind would add to the peak
    table = with_ids(table, where, "user", "item") if skip_missing_ids else table
    values = to_numbers(table, table.column(where["rating"]), missing, level_words(levels))
    if (blank := np.isnan(values)).any():
        _refuse_headings(table, where, blank)
        table, values = table.rows(~blank), values[~blank]
    is_named = columns.get("rating") is not None
    times = to_times(table, where["time"], columns.get("time") is not None) if "time" in where else None
    scale = checked_scale(
        values, table.column(where["rating"]), levels, listed(missing), table.error, is_named
    )
    found: dict[str, Any] = {
        "values": values,
        "times": None if times is None or np.isnan(times).all() else times,
    }
    for role in ("user", "item"):
        found[f"{role}s"], found[f"{role}_codes"] = encode_ids(
            table, where[role], role, skip_missing_ids=True
        )
        if not is_named and levels is None and (table.others(where) or (values[:_SAMPLE] % 0.5).any()):
            _refuse_attribute(table, where, role, found[f"{role}_codes"][:_SAMPLE], values[:_SAMPLE])
    found |= extra_fields(table, where)
    del times, values  # so that each array is freed as it is replaced below
    if (kept := _settle_repeats(table, where, found, duplicates)) is not None:
        for name in found:
            if isinstance(found[name], np.ndarray | pd.DataFrame):
                found[name] = (
                    found[name][kept].reset_index(drop=True) if name == "context" else found[name][kept]
                )
        scale = levels if isinstance(levels, Scale) else Scale.infer(found["values"], levels)
        scale.check(found["values"])
    if blank.any():
        table.warn(f"{blank.sum():,} blank rating{'s' * int(blank.sum() > 1)} left out as unrated.")
    if n_repeats := len(table) - len(found["values"]):
        table.warn(
            f"{n_repeats:,} repeated rating{'s' * (n_repeats > 1)} left out (",
            Keyword("duplicates", duplicates),
            ").",
        )
    return found | {"scale": scale, "origin": table.report(where, str(scale), date_range(found["times"]))}


def _locate(table: Table, columns: Mapping[str, Any]) -> dict[str, int]:
    roles, width = ["user", "item", "rating"], len(table.names)
    chosen = {role: column for role, column in columns.items() if role != "context"}
    chosen |= {f"context {number}": name for number, name in enumerate(listed(columns.get("context")), 1)}
    try:
        if table.has_header or all(chosen.get(role) is not None for role in roles):
            return table.locate(
                roles, ["time"] * (table.has_header or (width == 4 and chosen["rating"] in (2, "2"))), chosen
            )
        first = to_numbers(table, table.column(0).iloc[:_SAMPLE]) if width else np.empty(0)
        if width > 4 or (
            width == 4 and len(table) > 5 and np.array_equal(first, first[0] + np.arange(len(first)))
        ):
            problem = f"its {width} columns have no names, so their roles are ambiguous. Number them with"
            raise table.error(
                (problem, " ", Keyword("user"), ", ", Keyword("item"), " and ", Keyword("rating"), ".")
            )
        return table.locate(roles, ["time"], chosen)
    except InputError as problem:
        if width <= 3 or any(column is not None for column in chosen.values()):
            raise
        raise InputError(
            problem, " If each item has a column, pass ", Keyword("layout", "wide"), "."
        ) from None


def _refuse_headings(table: Table, where: Mapping[str, int], blank: np.ndarray) -> None:
    """Refuse a lone cell between rows of data: it may head a block, whose rows then mean something else."""
    rows = np.flatnonzero(blank[: len(blank) - blank[::-1].argmin()])
    cells = table.frame.iloc[rows[:_SAMPLE]].astype(str).fillna("")
    alone = (cells.iloc[:, 1:] == "").all(axis=1) & ~cells.iloc[:, 0].str.startswith("#")
    if table.is_text and not table.has_header and alone.any():
        row = rows[alone.to_numpy().argmax()]
        raise table.error(
            f"{table.cell(row, 0)} stands alone among rows of {len(table.names)} cells. "
            "Give every row its user, item and rating.",
            row,
        )


def _refuse_attribute(
    table: Table, where: Mapping[str, int], role: str, codes: np.ndarray, values: np.ndarray
) -> None:
    """Refuse ratings that never vary within a user or an item, such as its average."""
    groups = pd.Series(values).groupby(codes).nunique()
    if len(codes) - len(groups) > 3 and len(groups) > 1 and (groups == 1).all():
        problem = f"{table.described(where['rating'])} is the same throughout each {role}, unlike a rating."
        raise table.error(f"{problem} Name the column of ratings with", rating=None)


def _settle_repeats(
    table: Table, where: Mapping[str, int], found: dict[str, Any], rule: str
) -> np.ndarray | None:
    """Return a mask with one row for each pair, or None if none repeats. Means are written into `values`."""
    values, times = found["values"], found["times"]
    keys = pair_keys(found["user_codes"], found["item_codes"])
    keys.sort()
    repeated = keys[1:][keys[1:] == keys[:-1]]
    if len(repeated) == 0:
        return None
    keys = pair_keys(found["user_codes"], found["item_codes"])
    rows = np.flatnonzero(pd.Series(keys, copy=False).isin(repeated))
    repeats = pd.DataFrame({"pair": keys[rows], "value": values[rows]}, index=rows)

    if rule == "mean":
        values[rows] = repeats.groupby("pair")["value"].transform("mean")
    if rule in ("latest", "mean") and times is not None:
        time = pd.Series(times[rows], index=rows)
        # An unknown time might be the latest, so its row stays in the running, behind the dated ones.
        running = time[~(time < time.groupby(repeats["pair"]).transform("max"))]
        repeats = repeats.loc[running.index[np.argsort(running.isna().to_numpy(), kind="stable")]]
    if rule in ("latest", "error"):
        rivals = repeats if rule == "error" else repeats.drop_duplicates()
        clashes = rivals[rivals["pair"].duplicated()]
        if len(clashes):
            first, second = sorted(rivals.index[rivals["pair"] == clashes["pair"].iloc[0]][:2])
            problem = (
                f"user {table.cell(second, where['user'])} rates item {table.cell(second, where['item'])} "
                f"{values[second]:g} here and {values[first]:g} in row {table.row_name(first)}. "
                "Remove one, or keep the first, the last or their mean, as with"
            )
            raise table.error(problem, second, duplicates="last")

    kept = np.ones(len(values), bool)
    kept[rows] = False
    kept[repeats.drop_duplicates("pair", keep="last" if rule == "last" else "first").index] = True
    return kept
