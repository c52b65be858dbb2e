"""The commands fit, predict, recommend and similar."""

import dataclasses
import os
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import bayesrec
from bayesrec.cli import inputs, logs
from bayesrec.cli.fitting import Source
from bayesrec.cli.messages import note
from bayesrec.cli.options import (
    Count,
    Intervals,
    LikeThreshold,
    Modelling,
    Offering,
    Output,
    Policy,
    RatingsOrFit,
    Reading,
    Running,
    Titles,
    Users,
    argument,
    option,
)
from bayesrec.cli.output import interval_name, say, show
from bayesrec.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_PICK = "the probability of a pick"


def fit(
    file: Annotated[Path, argument("A table of users, items and ratings, or a log of events.", "FILE")],
    out: Annotated[
        Path, option("Where to save the fit, such as movies.nc.", "FILE", "--out", "--output", "-o")
    ],
    keep_draws: Annotated[
        bool, option("Save every draw, and not the far smaller compact fit.", None, "--keep-draws")
    ] = False,
    history: Annotated[bool, option("Save who rated what.")] = True,
    start: Annotated[Path | None, option("An earlier fit for the chains to start from.", "FILE")] = None,
    *,
    modelling: Modelling,
    running: Running,
    reading: Reading,
) -> None:
    """Fit a model to ratings or events and save it.

    Without --no-history, the saved fit holds who rated what: share it as you would share the ratings.
    """
    source = Source.opened(file, reading, modelling, running)
    if source.saved is not None:
        raise InputError(f"{file} is a fit already. Name a ratings file, or pass it to `bayesrec recommend`.")
    can_compact = hasattr(source.model.fit_class, "compact")
    if start is not None and not can_compact:
        raise InputError(f"--start is for a sampler, and {type(source.model).__name__} has a closed form.")
    if can_compact:
        source.keywords.update(compact=False if keep_draws else None, start=start and bayesrec.load(start))
    with source.fitted() as (result, _, interrupted):
        result = result.compact() if can_compact and not keep_draws else result
        if interrupted and out.exists():  # part of a run must not replace a whole one
            names = (out.with_stem(f"{out.stem}-interrupted-{number}") for number in count(1))
            out = next(name for name in names if not os.path.lexists(name))
        result.save(out, history=history)
        note(f"Saved the fit to {out}.")
        say([repr(result)])


def predict(
    file: RatingsOrFit,
    pairs: Annotated[Path | None, argument("A table of users and items, and perhaps times.", "PAIRS")] = None,
    users: Annotated[
        list[str] | None, option("Instead of PAIRS, a user; repeat for several.", "ID", "--user", "-u")
    ] = None,
    item_ids: Annotated[
        list[str] | None,
        option("An item to predict for each --user; repeat for several.", "ID", "--item", "-i"),
    ] = None,
    proba: Annotated[bool, option("Give the probability of each rating level.", None, "--proba")] = False,
    *,
    titles: Titles,
    output: Output,
    intervals: Intervals,
    modelling: Modelling,
    running: Running,
    reading: Reading,
) -> None:
    """Predict ratings, with intervals."""
    from bayesrec.data.readers import read_pairs

    if not (bool(users) == bool(item_ids) == (pairs is None)):
        raise InputError("Say what to predict: either a file of pairs, or both --user and --item.")
    source = Source.opened(file, reading, modelling, running)
    names = inputs.titles_in(titles, reading.encoding, reading.id_column)
    if proba and source.is_log:
        raise InputError("--proba is for ratings. The choice model's predictions are probabilities already.")
    if pairs is not None:
        asked = read_pairs(
            pairs,
            context=None if source.is_log else source.ratings.extras.get("context"),
            **inputs.pair_columns(reading),
            **inputs.file_keywords(reading),
        )
    with source.fitted() as (result, _, _):
        if users and item_ids:
            known = result.seen
            items = inputs.as_in(known.items, item_ids, "item")
            asked = read_pairs(
                [(user, item) for user in inputs.as_in(known.users, users, "user") for item in items]
            )
        if proba:
            table = asked[["user", "item"]].join(result.predict_proba(asked).add_prefix("p_"))
            legend = "p_LEVEL: the probability that the next rating is LEVEL."
        else:
            table = result.predict(asked, **dataclasses.asdict(intervals))
            legend = (
                f"lower, upper: {interval_name(table)} of the expected rating.\n"
                "rating_lower, rating_upper: that of the next rating, with the user's own noise."
            )
        if source.is_log:
            legend = f"lower, upper: {interval_name(table)} of {_PICK}."
        show(inputs.with_titles(table, names), output, legend, source.decimals)


def recommend(
    file: RatingsOrFit,
    users: Users = None,
    n: Count = 10,
    by: Policy = "expected",
    like_threshold: LikeThreshold = None,
    rated: Annotated[
        Path | None,
        option("Ratings or events to take in first. Lists are then for their users.", "FILE"),
    ] = None,
    history: Annotated[
        list[str] | None,
        option("For the choice model, an item that a visitor picked; repeat, oldest first.", "ID"),
    ] = None,
    include_rated: Annotated[bool, option("Let rated items be listed.", None, "--include-rated")] = False,
    uncertainty: Annotated[bool, option("Give intervals and p_top. It is faster without.")] = True,
    categories: Annotated[Path | None, option("A table of items and their categories.", "FILE")] = None,
    max_per_category: Annotated[
        int | None, option("The most items of one category in a list.", "N", min=1)
    ] = None,
    *,
    offering: Offering,
    titles: Titles,
    output: Output,
    intervals: Intervals,
    modelling: Modelling,
    running: Running,
    reading: Reading,
) -> None:
    """List each user's best items, and how sure that is."""
    require_policy(by)
    source = Source.opened(file, reading, modelling, running)
    names = inputs.titles_in(titles, reading.encoding, reading.id_column)
    offered = inputs.offered_in(offering, reading.encoding)
    kinds = categories and inputs.categories_in(categories, reading)
    if history and (users or rated or not source.is_log):
        raise InputError("--history is for the choice model, in place of --user and --rated.")
    new: Any = None
    if rated is not None and source.is_log:
        from bayesrec.data.events import Events

        new = Events.from_table(logs.new_events_in(rated, reading, users))
    elif rated is not None:
        new = inputs.new_ratings_in(rated, reading, source.ratings, users)
    with source.fitted() as (result, client, _):
        chosen = None
        if new is not None:
            inputs.warn_of_unknown(result.seen.items, new.items.labels, "item", "--rated")
            result, chosen = result.update(new), new.users.labels
        inputs.warn_of_unknown_offers(result.seen.items, offered)
        table = result.recommend(
            inputs.as_in(result.seen.users, users, "user") if users else chosen,
            n,
            by,
            history=history or None,
            **offered,
            **dataclasses.asdict(intervals),
            categories=kinds,
            max_per_category=max_per_category,
            include_rated=include_rated,
            like_threshold=like_threshold,
            uncertainty=uncertainty,
            random_seed=running.seed,
            client=client,
        )
        legend = list_legend(table, _PICK if source.is_log else "the expected rating")
        if source.is_log:
            legend = f"expected: the probability of being {result.describe()['pick']}.\n{legend}"
        show(inputs.with_titles(table, names), output, legend, source.decimals)


def similar(
    file: RatingsOrFit,
    item_ids: Annotated[
        list[str], option("An item to find others like; repeat for several.", "ID", "--item", "-i")
    ],
    n: Count = 5,
    *,
    offering: Offering,
    titles: Titles,
    output: Output,
    intervals: Intervals,
    modelling: Modelling,
    running: Running,
    reading: Reading,
) -> None:
    """List the items most like one item."""
    source = Source.opened(file, reading, modelling, running)
    if not hasattr(source.model.fit_class, "similar_items"):
        raise InputError(
            f"Similar items need factors, and {type(source.model).__name__} has none. Use --model factor."
        )
    names = inputs.titles_in(titles, reading.encoding, reading.id_column)
    with source.fitted() as (result, _, _):
        asked = item_ids if len(item_ids) > 1 else item_ids[0]
        table = result.similar_items(
            asked, n, **inputs.offered_in(offering, reading.encoding), **dataclasses.asdict(intervals)
        )
        measure = (
            f"{_PICK} by someone who picked that item" if source.is_log else "the distance between factors"
        )
        legend = (
            f"lower, upper: {interval_name(table)} of {measure}.\n"
            f"p_top: the probability of being among the nearest {table.attrs['n']}."
        )
        show(inputs.with_titles(table, names), output, legend, source.decimals)


def require_policy(by: str) -> None:
    """Refuse an unknown policy before the fit."""
    from bayesrec.rating.policies import POLICIES
    from bayesrec.runtime.limits import require_choice

    require_choice("--by", by, POLICIES)


def list_legend(table: "pd.DataFrame", quantity: str) -> str:
    """Explain the uncertainty in top-N lists of `quantity`."""
    if "p_top" not in table:
        return ""
    return (
        f"lower, upper: {interval_name(table)} of {quantity}, or position.\n"
        f"p_top: the probability that the item is truly among the user's best {table.attrs['n']}."
    )
