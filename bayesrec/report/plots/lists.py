"""Plots with a line for each item or word."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesrec.errors import InputError
from bayesrec.evaluation.held_out import require_rating_fit
from bayesrec.posterior.intervals import CI_KIND, CI_PROB, Interval
from bayesrec.ranking.recommender import Recommender
from bayesrec.rating.fit import RatingFit
from bayesrec.report.lists import described_list
from bayesrec.report.plots.style import (
    EXPECTED,
    GUIDE,
    NEXT_RATING,
    canvas,
    label_rows,
    legend_below,
    list_size,
)
from bayesrec.runtime.limits import require_choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_ANNOTATED = 15


def top_n(
    fit: RatingFit,
    user: Any,
    n: int = 10,
    by: str = "expected",
    *,
    titles: Any = None,
    ci_prob: float = CI_PROB,
    ci_kind: str = CI_KIND,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a user's list as a forest plot, with each item's chance of being among their best `n`.

    Parameters
    ----------
    fit : RatingFit
    user : id
    n, by, ci_prob, ci_kind
        As in ``recommend``.
    titles : Series or dict, optional
        Items' titles by id.
    ax : matplotlib.axes.Axes, optional
    """
    interval = Interval(ci_prob, ci_kind)
    table = _listed(fit, user, n, by, titles, interval)
    ax, rows = canvas(ax, list_size(len(table))), np.arange(len(table))
    if "rating_lower" in table:
        ends, name = (table["rating_lower"], table["rating_upper"]), f"Next rating: {interval}"
        ax.hlines(rows, *ends, NEXT_RATING, lw=9, alpha=0.3, capstyle="round", label=name)
    _forest(
        ax,
        table["expected"],
        table,
        f"{'Expected rating' if 'rating_lower' in table else 'Probability'}: {interval}",
    )
    label_rows(ax, list(table["title"]), f"Top {len(table)} for user {user}, by “{by}”")
    ax.set_xlabel(fit.axis_name)
    chances = ax.secondary_yaxis("right")
    chances.set_ticks(rows, [f"{chance:.0%}" for chance in table["p_top"]], usetex=False)
    chances.set_ylabel(f"P(among their best {len(table)})")
    chances.tick_params(length=0)
    chances.spines["right"].set_visible(False)
    legend_below(ax)
    return ax


def rank_probabilities(
    fit: RatingFit,
    user: Any,
    n: int = 10,
    by: str = "expected",
    *,
    titles: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw each listed item's posterior probability of each place, by expected rating, among unrated items.

    The parameters are those of `top_n`. The last column holds all later places.
    """
    from matplotlib.colors import LinearSegmentedColormap

    table = _listed(fit, user, n, by, titles, Interval())
    n = len(table)
    places = np.minimum(fit.ranks(user, table["item"]).to_numpy().reshape(fit.run.total, -1), n + 1)
    shares = np.array([np.bincount(drawn, minlength=n + 2)[1:] for drawn in places.T]) / len(places)
    ax, darkest = canvas(ax, list_size(n)), max(shares[:, :n].max(), 0.1)
    colours = LinearSegmentedColormap.from_list("places", ["white", EXPECTED])
    # Later places are left unshaded: together they would outweigh every single one.
    shaded = np.ma.masked_array(shares, np.broadcast_to(np.arange(n + 1) == n, shares.shape))
    edges = np.arange(n + 2) + 0.5, np.arange(n + 1) - 0.5
    mesh = ax.pcolormesh(*edges, shaded, cmap=colours, vmin=0, vmax=darkest, edgecolors="white", lw=0.5)
    for (row, column), share in np.ndenumerate(shares):
        if share >= 0.005 and (n <= _MAX_ANNOTATED or column == n):
            ink = "white" if share > 0.6 * darkest else "black"
            options: dict[str, Any] = {"color": ink} if column < n else {}
            ax.text(column + 1, row, f"{100 * share:.0f}", ha="center", va="center", size="small", **options)
    if n > _MAX_ANNOTATED:
        ax.figure.colorbar(mesh, ax=ax, label="Probability")
    ticks = range(1, n + 1, 1 + n // (_MAX_ANNOTATED + 1))
    ax.set_xticks([*ticks, n + 1], [*map(str, ticks), "later"])
    ax.set_xlabel(f"Place by expected {fit.axis_name.lower()} (probability in percent)")
    label_rows(ax, list(table["title"]), f"Where each item may rank for user {user}")
    return ax


def telling_words(
    fit: Any,
    label: Any = None,
    n: int = 10,
    *,
    ci_prob: float = CI_PROB,
    ci_kind: str = CI_KIND,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the `n` words or values that speak most for `label`, or for each label.

    Parameters
    ----------
    fit : classifier's fit, or DataFrame
        A table from a classifier's ``top_words`` or ``explain`` is drawn as it is.
    label, n, ci_prob, ci_kind
        As in ``top_words``.
    ax : matplotlib.axes.Axes, optional
    """
    table = fit.top_words(label, n, ci_prob=ci_prob, ci_kind=ci_kind) if hasattr(fit, "top_words") else fit
    if not isinstance(table, pd.DataFrame) or not {"label", "word", "weight", "lower", "upper"} <= set(table):
        raise InputError(
            f"telling_words needs a classifier's fit, or its top_words or explain, not {type(fit).__name__}."
        )
    if table.empty:
        raise InputError("There are no words to draw: none of them was seen in training.")
    interval = Interval(table.attrs.get("ci_prob", ci_prob), table.attrs.get("ci_kind", ci_kind))
    ax, words, labels = canvas(ax, list_size(len(table))), list(map(str, table["word"])), list(table["label"])
    _forest(ax, table["weight"], table, f"Weight: {interval}")
    ax.axvline(0, color="grey", lw=0.8)
    if len(set(labels)) == 1:
        label_rows(ax, words, f"What speaks for {labels[0]}")
    else:
        named = [f"{word}  →  {label}" for word, label in zip(words, labels, strict=True)]
        label_rows(ax, named, "What speaks for each label")
        for row in np.flatnonzero(np.diff(pd.factorize(table["label"])[0])):
            ax.axhline(row + 0.5, color="grey", lw=0.5, alpha=0.5)
    ax.set_xlabel("Log odds against the other labels")
    legend_below(ax)
    return ax


def _listed(fit: RatingFit, user: Any, n: int, by: str, titles: Any, interval: Interval) -> pd.DataFrame:
    if not isinstance(fit, Recommender):
        require_rating_fit(fit, "This plot")
    table = described_list(fit, user, n, by, titles, interval)
    if table.empty:
        raise InputError(f"User {user!r} has rated every item, so there is no list to draw.")
    return table


def effects(
    fit: Any, terms: Any = None, *, ci_prob: float = CI_PROB, ci_kind: str = CI_KIND, ax: "Axes | None" = None
) -> "Axes":
    """Draw ``fit.effects()`` as a forest plot: all of it, or only the `terms` named."""
    if not hasattr(fit, "effects"):
        raise InputError(
            f"A {type(fit).__name__} has no effects. Use MatrixFactorization or ContentRegression."
        )
    table = fit.effects(ci_prob=ci_prob, ci_kind=ci_kind)
    if terms is not None:
        terms = [terms] if isinstance(terms, str) else list(terms)
        for term in terms:
            require_choice("A term", term, table["term"].unique())
        table = table[table["term"].isin(terms)]
    ax = canvas(ax, list_size(len(table)))
    ax.axvline(0, color=GUIDE, lw=1)
    _forest(ax, table["effect"], table, f"Effect: {Interval(ci_prob, ci_kind)}")
    names = [
        f"{term}: {level}" if level != "" else f"{term} (+1)"
        for term, level in zip(table["term"], table["level"], strict=True)
    ]
    label_rows(ax, names, "Effects on the expected rating")
    ax.set_xlabel("Ratings")
    legend_below(ax)
    return ax


def _forest(ax: "Axes", centers: pd.Series, table: pd.DataFrame, legend: str) -> None:
    rows = np.arange(len(table))
    ax.hlines(rows, table["lower"], table["upper"], EXPECTED, lw=2.5, capstyle="round", label=legend)
    ax.plot(centers, rows, "o", color=EXPECTED, markerfacecolor="white", markeredgewidth=1.8)
    ax.grid(axis="x", alpha=0.25)
    ax.set_axisbelow(True)
