"""The commands effects, explain and top."""

import dataclasses
from typing import Annotated, Any

from bayesrec.cli import inputs
from bayesrec.cli.fitting import Source
from bayesrec.cli.options import (
    Count,
    Intervals,
    Modelling,
    Output,
    RatingsOrFit,
    Reading,
    Running,
    Titles,
    option,
)
from bayesrec.cli.output import interval_name, show
from bayesrec.errors import InputError


def effects(
    file: RatingsOrFit,
    *,
    output: Output,
    intervals: Intervals,
    modelling: Modelling,
    running: Running,
    reading: Reading,
) -> None:
    """Say what features and context do to the rating."""
    source = _offering("effects", Source.opened(file, reading, modelling, running))
    with source.fitted() as (fit, _, _):
        table = fit.effects(**dataclasses.asdict(intervals))
        legend = "effect: in ratings, for one unit of a number or beside the average level."
        show(table, output, f"{legend}\nlower, upper: its {interval_name(table)}.")


def explain(
    file: RatingsOrFit,
    user: Annotated[str, option("Whose prediction to explain.", "ID", "--user", "-u")],
    item: Annotated[str, option("The item that it is of.", "ID", "--item", "-i")],
    n: Count = 10,
    *,
    titles: Titles,
    output: Output,
    modelling: Modelling,
    running: Running,
    reading: Reading,
) -> None:
    """List what weighed most on one prediction."""
    source = _offering("explain", Source.opened(file, reading, modelling, running))
    names = inputs.titles_in(titles, reading.encoding, reading.id_column)
    with source.fitted() as (fit, _, _):
        table = fit.explain(
            *inputs.as_in(fit.seen.users, [user], "user"), *inputs.as_in(fit.seen.items, [item], "item"), n
        )
        legend = "effect: how much lower the prediction would be without this."
        if parts := table.attrs.get("parts"):
            legend += f"\nexpected {sum(parts.values()):.2f} = " + ", ".join(
                f"{name} {value:+.2f}" for name, value in parts.items()
            )
        show(inputs.with_titles(table, names) if "item" in table else table, output, legend)


def top(
    file: RatingsOrFit,
    item: Annotated[
        str | None, option("List the best users for this item instead.", "ID", "--item", "-i")
    ] = None,
    n: Count = 10,
    *,
    titles: Titles,
    output: Output,
    intervals: Intervals,
    modelling: Modelling,
    running: Running,
    reading: Reading,
) -> None:
    """List the best items for users as a whole."""
    source = _offering(
        "top_items" if item is None else "top_users", Source.opened(file, reading, modelling, running)
    )
    names = inputs.titles_in(titles, reading.encoding, reading.id_column)
    interval = dataclasses.asdict(intervals)
    with source.fitted() as (fit, _, _):
        if item is None:
            table = inputs.with_titles(fit.top_items(n, **interval), names)
        else:
            table = fit.top_users(*inputs.as_in(fit.seen.items, [item], "item"), n, **interval)
        show(
            table,
            output,
            f"lower, upper: {interval_name(table)}.\np_top: the chance of being in the top {n}.",
        )


def _offering(method: str, source: Any) -> Any:
    """Refuse, before the fit, a model whose fits lack `method`."""
    if not hasattr(source.model.fit_class, method):
        raise InputError(
            f"{type(source.model).__name__} has no {method.replace('_', ' ')}. Use --model factor."
        )
    return source
