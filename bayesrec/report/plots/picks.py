"""Whether lists hit as often as they promise."""

from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayesrec.choice.fit import ChoiceFit
from bayesrec.evaluation.picks import check_promises
from bayesrec.posterior.intervals import Interval
from bayesrec.report.plots.style import EXPECTED, GUIDE, canvas, label, legend_below

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def promises(fit: ChoiceFit, test: Any, n: int = 10, groups: int = 5, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the share of test picks that lists held against the share they promised; see `check_promises`."""
    return draw_promises(check_promises(fit, test, n, groups), ax=ax)


def draw_promises(table: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """Draw a table from `check_promises`."""
    ax, interval = canvas(ax), Interval()
    errors = table["se"].fillna(0) * NormalDist().inv_cdf(interval.tails[1])
    top = 1.05 * max(table["promised"].max(), (table["real"] + errors).max())
    ax.plot([0, top], [0, top], color=GUIDE, lw=1, label="As promised")
    name = f"Equal groups of users, with {interval.prob:.0%} intervals"
    ax.errorbar(table["promised"], table["real"], errors, fmt="o", color=EXPECTED, label=name)
    ax.set(xlim=(0, top), ylim=(0, top))
    label(ax, "Promised and real hits", "Chance that the list holds a pick", "Share of picks that it held")
    legend_below(ax)
    return ax
