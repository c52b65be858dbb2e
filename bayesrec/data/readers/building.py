"""From a table of cells to the checked fields of `Ratings`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesrec.data.ids import pair_keys
from bayesrec.data.readers.cells import encode_ids, to_ratings
from bayesrec.data.readers.extras import extra_fields, listed
from bayesrec.data.readers.table import Table
from bayesrec.data.readers.times import to_times
from bayesrec.data.scale import Scale
from bayesrec.errors import InputError, Keyword
from bayesrec.runtime.limits import require_choice

DUPLICATES = ("latest", "first", "last", "mean", "error")
_WIDE_HINT = (
    "If the table has a column for each item or user, pass ",
    Keyword("layout", "users_by_items"),
    " or 'items_by_users'.",
)


def ratings_from_table(
    table: Table,
    columns: Mapping[str, Any],
    *,
    levels: Any = None,
    missing: Any = None,
    duplicates: str = "latest",
) -> dict[str, Any]:
    """Return the ratings in `table`; see `read_ratings`. `levels` may also be a `Scale` to adopt."""
    require_choice("duplicates", duplicates, DUPLICATES)
    table = table.with_index_as_columns()
    names = listed(columns.get("context"))
    columns = {role: column for role, column in columns.items() if role != "context"}
    where = _locate(table, columns | {f"context {number}": name for number, name in enumerate(names)})
    values = to_ratings(table.column(where["rating"]), missing, table.decimal_comma, table.error)
    if n_blank := int(np.isnan(values).sum()):
        table, values = table.rows(~np.isnan(values)), values[~np.isnan(values)]
    if not table.has_header and columns.get("rating") is None and len(values) and values.min() > 1e8:
        raise table.error(
            (f"the rating {values[0]:.0f} looks like a time. Give its column with ", Keyword("rating"), "."),
            0,
        )
    users, user_codes = encode_ids(table, where["user"], "user")
    items, item_codes = encode_ids(table, where["item"], "item")
    times = to_times(table, where["time"]) if "time" in where else None
    if times is not None and np.isnan(times).all():
        times = None

    kept = _settle_repeats(table, where, user_codes, item_codes, values, times, duplicates)
    if kept is not None:
        user_codes, item_codes, values = user_codes[kept], item_codes[kept], values[kept]
        times = None if times is None else times[kept]
    extras = extra_fields(table if kept is None else table.rows(kept), where)
    scale = find_scale(
        table,
        values,
        levels,
        lambda problem, row: (table if kept is None else table.rows(kept)).error(problem, row),
    )
    if n_blank:
        table.warn(f"{n_blank:,} blank rating{'s' * (n_blank > 1)} left out as unrated.")
    if n_repeats := len(table) - len(values):
        table.warn(
            (
                f"{n_repeats:,} repeated rating{'s' * (n_repeats > 1)} left out (",
                Keyword("duplicates", duplicates),
                ").",
            ),
        )
    return {
        "users": users,
        "items": items,
        "user_codes": user_codes,
        "item_codes": item_codes,
        "values": values,
        "times": times,
        "scale": scale,
    } | extras


def find_scale(
    table: Table, values: np.ndarray, levels: Any, error: Callable[[Any, int], InputError]
) -> Scale:
    """Infer or adopt the scale. `error` makes the exception from a problem and its position in `values`."""
    if len(values) == 0:
        raise table.error("there are no ratings in it.")
    if levels is None:
        try:
            return Scale.infer(values)
        except InputError as problem:
            raise table.error(problem) from None
    scale = levels if isinstance(levels, Scale) else Scale.infer([], levels)
    if len(stray := scale.strays(values)):
        raise error((f"the rating {stray[0]:.10g} ", scale.complaint), int((values == stray[0]).argmax()))
    return scale


def _locate(table: Table, columns: Mapping[str, Any]) -> dict[str, int]:
    roles, width = ["user", "item", "rating"], len(table.names)
    if not table.has_header and width > 4:
        if any(columns.get(role) is None for role in roles):
            raise table.error(
                (
                    f"its {width} columns have no names, so their roles are ambiguous. Give their "
                    "positions, from 0, with ",
                    Keyword("user"),
                    ", ",
                    Keyword("item"),
                    " and ",
                    Keyword("rating"),
                    ". ",
                    _WIDE_HINT,
                )
            )
        return table.locate(roles, [], columns)
    try:
        return table.locate(roles, ["time"], columns)
    except InputError as problem:
        if width <= 3 or any(column is not None for column in columns.values()):
            raise
        raise InputError(problem, " ", _WIDE_HINT) from None


def _settle_repeats(
    table: Table,
    where: Mapping[str, int],
    user_codes: np.ndarray,
    item_codes: np.ndarray,
    values: np.ndarray,
    times: np.ndarray | None,
    rule: str,
) -> np.ndarray | None:
    """Return a mask with one row for each pair, or None if none repeats. Means are written into `values`."""
    keys = pair_keys(user_codes, item_codes)
    keys.sort()
    repeated = keys[1:][keys[1:] == keys[:-1]]
    if len(repeated) == 0:
        return None
    keys = pair_keys(user_codes, item_codes)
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
            both = sorted(rivals.index[rivals["pair"] == clashes["pair"].iloc[0]][:2])
            raise _repeat_error(table, where, values, both, rule)

    kept = np.ones(len(values), bool)
    kept[rows] = False
    kept[repeats.drop_duplicates("pair", keep="last" if rule == "last" else "first").index] = True
    return kept


def _repeat_error(
    table: Table, where: Mapping[str, int], values: np.ndarray, rows: list[int], rule: str
) -> InputError:
    user, item = (str(table.column(where[role]).iloc[rows[1]]) for role in ("user", "item"))
    doubt = ", and no time tells which is later" if rule == "latest" else ""
    return table.error(
        (
            f"user {user!r} rates item {item!r} {values[rows[1]]:g} here and {values[rows[0]]:g} in "
            f"row {table.row_name(rows[0])}{doubt}. Remove one, or pass ",
            Keyword("duplicates", "last"),
            ", 'first' or 'mean'.",
        ),
        rows[1],
    )
