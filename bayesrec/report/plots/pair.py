"""Everything that a fit believes about one rating."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesrec.data.readers import read_pairs
from bayesrec.evaluation.held_out import require_rating_fit
from bayesrec.posterior.intervals import CI_KIND, CI_PROB, Interval
from bayesrec.rating.fit import RatingFit
from bayesrec.rating.predictive import LevelDistribution, NormalMixture
from bayesrec.report.plots.style import EXPECTED, NEXT_RATING, canvas, label, legend_below
from bayesrec.report.titles import titled

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def rating_distribution(
    fit: RatingFit,
    user: Any,
    item: Any,
    *,
    titles: Any = None,
    ci_prob: float = CI_PROB,
    ci_kind: str = CI_KIND,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the distribution of one pair's next rating, and below it the interval of its expected rating.

    Parameters
    ----------
    fit : RatingFit
    user, item : id
    titles : Series or dict, optional
        Items' titles by id.
    ci_prob, ci_kind
        As in ``predict``.
    ax : matplotlib.axes.Axes, optional
    """
    require_rating_fit(fit, "rating_distribution")
    interval, name = Interval(ci_prob, ci_kind), titled([item], titles)[0]
    pair = fit.coded(read_pairs({"user": [user], "item": [item]}))
    (expected, predictive, _), draws = fit.forecast(pair), fit.expected_draws(pair)
    ax = canvas(ax, (6.0, 4.2))
    if isinstance(predictive, LevelDistribution):
        peak, height = _bars(ax, predictive), "Probability"
    else:
        peak, height = _curve(ax, predictive), "Density"
    floor = -0.08 * peak
    ax.hlines(
        floor, *interval.of(draws), EXPECTED, lw=3, capstyle="round", label=f"Expected rating: {interval}"
    )
    ax.plot(expected, floor, "o", color=EXPECTED, markerfacecolor="white", markeredgewidth=1.8)
    ax.set_yticks([tick for tick in ax.get_yticks() if 0 <= tick <= 1.1 * peak])
    ax.set_ylim(2 * floor, 1.1 * peak)
    label(ax, f"User {user}, item {name}", fit.axis_name, height)
    legend_below(ax)
    return ax


def _bars(ax: "Axes", predictive: LevelDistribution) -> float:
    levels, probabilities = predictive.levels, predictive.probabilities[0]
    ax.bar(levels, probabilities, 0.7 * np.diff(levels).min(), color=NEXT_RATING, label="Next rating")
    ax.set_xticks(levels[:: 1 + len(levels) // 12])
    return probabilities.max()


def _curve(ax: "Axes", predictive: NormalMixture) -> float:
    grid = np.linspace(predictive.quantile(0.001)[0], predictive.quantile(0.999)[0], 200)
    density = np.exp(predictive.log_score(grid))
    ax.fill_between(grid, density, color=NEXT_RATING, lw=0, label="Next rating")
    return density.max()
