"""The library's readers, called as the options say."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesrec.cli.messages import note
from bayesrec.cli.options import Files, Modelling, Offering, Reading, Titles
from bayesrec.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from bayesrec.data.ids import Ids
    from bayesrec.data.ratings import Ratings


def file_keywords(files: Files) -> dict[str, Any]:
    """Return the keywords that every reader takes."""
    return {"encoding": files.encoding, "header": files.header, "sheet": files.sheet}


def column(given: str | None) -> Any:
    """Return a column option as the readers take it: "false" says that there is no such column."""
    return False if given in ("false", "False") else given


def pair_columns(reading: Reading) -> dict[str, Any]:
    """Return the columns of user, item and time."""
    time = False if reading.no_times else column(reading.time_column)
    return {"user": column(reading.user_column), "item": column(reading.item_column), "time": time}


def ratings_in(path: Any, reading: Reading, train: "Ratings | None" = None) -> "Ratings":
    """Read ratings, like a fit's `train` ratings if they are to test or update it."""
    from bayesrec.data.ratings import ratings_like, read_ratings

    options = pair_columns(reading) | file_keywords(reading)
    options |= {"rating": reading.rating_column, "layout": reading.layout}
    options |= {"missing": reading.missing or None, "duplicates": reading.duplicates}
    options["skip_missing_ids"] = reading.skip_missing_ids
    if train is not None:
        return ratings_like(train, path, **options)
    options |= {"context": reading.context_column, "weight": reading.weight_column}
    levels = reading.levels if reading.levels in (None, "continuous") else str(reading.levels).split(",")
    return read_ratings(path, **options, assigned=reading.assigned_column, levels=levels)


def new_ratings_in(path: Path, reading: Reading, train: "Ratings", users: list[str] | None) -> "Ratings":
    """Read ratings to add to a fit. A table without a column of users is one user's."""
    from bayesrec.data.readers.names import best_matches
    from bayesrec.data.readers.tables import read_table

    if reading.layout != "long":
        return ratings_in(path, reading, train)
    table = read_table(
        path, "records", [reading.item_column, reading.rating_column], **file_keywords(reading)
    )
    has_users = best_matches("user", table.others({})) if table.has_header else len(table.names) > 2
    if has_users or reading.user_column is not None:
        return ratings_in(table, reading, train)
    if users and len(users) > 1:
        raise table.error("it has no column of users, so it holds one user's ratings. Give one --user.")
    table = dataclasses.replace(table, frame=table.frame.assign(user=users[0] if users else "newcomer"))
    new = ratings_in(table, dataclasses.replace(reading, user_column="user"), train)
    if reading.item_column is None and train.items.codes(new.items.labels).max() < 0:
        raise table.error(
            f"the fit has none of its items, such as {new.items.texts[0]!r}. Name their column with",
            item=None,
        )
    return new


def features_in(modelling: Modelling, reading: Reading) -> dict[str, Any]:
    """Read the tables of features, as keywords of ``fit``."""
    from bayesrec.data.readers import read_features

    paths = {"user_features": modelling.user_features, "item_features": modelling.item_features}
    return {
        name: read_features(path, id=column(reading.id_column), encoding=reading.encoding)
        for name, path in paths.items()
        if path is not None
    }


def titles_in(titles: Titles, encoding: str, id_column: str | None = None) -> "pd.Series | None":
    """Read the titles, if there are any."""
    if titles.items is None:
        return None
    from bayesrec.data.readers import read_titles

    return read_titles(
        titles.items, id=id_column, title=titles.title_column, encoding=titles.items_encoding or encoding
    )


def with_titles(table: "pd.DataFrame", titles: "pd.Series | None") -> "pd.DataFrame":
    """Return `table` with a title beside each item that has one."""
    if titles is None:
        return table
    from bayesrec.data.ids import quote_some, titles_of

    found = titles_of(table["item"], titles)
    if len(found) and found.isna().all():
        note(
            f"Warning: none of these items has a title in --items, whose ids are {quote_some(titles.index)}. "
            "If that is the wrong column, name the right one with --id-column."
        )
    table = table.copy()
    table.insert(table.columns.tolist().index("item") + 1, "title", found.to_numpy())
    return table


def categories_in(path: Path, reading: Reading) -> "pd.Series":
    """Read a table of items and one column of categories."""
    from bayesrec.data.readers import read_features

    table = read_features(path, id=column(reading.id_column), encoding=reading.encoding)
    if table.shape[1] != 1:
        raise InputError(
            f"{path} must have a column of items and one of categories, and has {table.shape[1] + 1}."
        )
    return table.iloc[:, 0]


def offered_in(offering: Offering, encoding: str) -> dict[str, Any]:
    """Read the candidates and exclusions, as keywords of ``recommend``."""
    paths = dataclasses.asdict(offering)
    return {name: _items_or_pairs(path, encoding) for name, path in paths.items() if path is not None}


def as_in(ids: "Ids", typed: list[str], role: str) -> list[Any]:
    """Return ids from the command line in the types that the fit has them in."""
    warn_of_unknown(ids, typed, role, f"--{role}")
    codes = ids.codes(typed)
    return [text if code < 0 else ids.labels[[code]].item() for text, code in zip(typed, codes, strict=True)]


def warn_of_unknown(ids: "Ids", given: Iterable[Any], role: str, flag: str) -> None:
    """Name the ids that the fit lacks, since a mistyped one would otherwise pass for a new one."""
    from bayesrec.data.ids import quote_some

    distinct = list(dict.fromkeys(given))
    if unknown := [label for label, code in zip(distinct, ids.codes(distinct), strict=True) if code < 0]:
        note(
            f"Warning: {flag}: the fit has no {role} {quote_some(unknown)}, and takes "
            f"{'it' if len(unknown) == 1 else f'these {len(unknown):,}'} as new. "
            f"Its {role}s are spelt like {quote_some(ids.labels[:3])}."
        )


def warn_of_unknown_offers(items: "Ids", offered: dict[str, Any]) -> None:
    """Name the candidates and exclusions that the fit lacks."""
    for name, given in offered.items():
        warn_of_unknown(items, given["item"] if given.ndim == 2 else given, "item", f"--{name}")


def _items_or_pairs(path: Path, encoding: str) -> Any:
    import pandas as pd

    from bayesrec.data.readers.cells import id_column
    from bayesrec.data.readers.tables import read_table

    try:
        table = read_table(path, "prose", encoding=encoding)  # an id may hold spaces
    except InputError as doubt:
        if "header" not in doubt.parameters:  # --header is for the data, so it would not help
            raise
        raise InputError(
            f"{path}: its first row could be a header. Start it with the row user,item."
        ) from None
    if len(table.names) == 1:
        where = {"item": 0}
    else:
        where = table.locate(["item"], ["user"], {}) if table.has_header else {"user": 0, "item": 1}
    table.report(where)
    columns = {role: id_column(table, position, role) for role, position in where.items()}
    return pd.DataFrame(columns) if "user" in columns else columns["item"]
