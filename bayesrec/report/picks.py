"""The report's sections for a choice model."""

from typing import Any

import numpy as np
import pandas as pd

from bayesrec.choice.fit import ChoiceFit
from bayesrec.evaluation.picks import pick_scores
from bayesrec.posterior.intervals import Interval
from bayesrec.ranking.eligibility import distinct_ids
from bayesrec.report.lists import described_list
from bayesrec.report.markup import Markup, facts, note, number, picture, section, table, tag
from bayesrec.report.plots.picks import draw_promises
from bayesrec.report.titles import titled

_METRICS = {
    "hit_rate": ("Hit rate", "lists with a pick"),
    "recall": ("Recall", "picks that were listed"),
    "promised_hits": ("Promised", "should be near the recall"),
    "ndcg": ("nDCG", "higher is better"),
    "precision": ("Precision", "higher is better"),
    "log_loss": ("Log loss", "lower is better"),
    "catalogue_coverage": ("Catalogue coverage", "share of items listed"),
}
_COLUMNS = {
    "value": "This fit",
    "se": "Standard error",
    "popularity_baseline": "Popular",
    "popular_lately_baseline": "Popular lately",
    "own_picks_baseline": "Own picks",
}


def data_summary(fit: ChoiceFit) -> Markup:
    """Return the log's sizes, and which pick is meant."""
    events, described = fit.events, fit.describe()
    lines = {"Events": f"{len(events):,}, of which {events.in_favour.sum():,} count in favour"}
    for name, codes, ids in (
        ("Users", events.user_codes, events.users),
        ("Items", events.item_codes, events.items),
    ):
        counts = np.bincount(codes, minlength=max(len(ids), 1))
        lines[name] = (
            f"{len(ids):,}, with {counts.min():,} to {counts.max():,} events, median {np.median(counts):,.0f}"
        )
    if events.times is not None and events.span:
        first, last = pd.to_datetime([np.nanmin(events.times), np.nanmax(events.times)], unit="s")
        lines["Dates"] = f"{first:%Y-%m-%d} to {last:%Y-%m-%d}"
    return section("Data", facts(lines | {"Predicts": described["pick"], "Repeats": described["repeats"]}))


def held_out(fit: ChoiceFit, test: Any, n: int, by: str) -> Markup:
    """Return the metrics beside the baselines, and the promised hits against the real ones."""
    name = "Hits, promised and real"
    if test is None:
        return section(name, note("No test events were given, so these are unchecked."))
    scored = pick_scores(fit, test, n, by)
    scores = scored.table()
    columns = [column for column in _COLUMNS if column in scores]
    rows = [
        (tag("span", label, " ", tag("small", hint)), *map(number, scores.loc[metric, columns]))
        for metric, (label, hint) in _METRICS.items()
    ]
    n_scored, n_skipped = scores.attrs["picks_scored"], scores.attrs["picks_skipped"]
    text = (
        f"Lists of {n}, ranked by “{by}”, for {len(scored.users):,} users with {n_scored:,} test picks. "
        f"{n_skipped:,} other picks could not have been listed: their user or item was unknown"
    ) + ("." if fit.repeats else ", or the user had seen the item.")
    plot = picture(
        draw_promises, scored.promises(), caption="On the diagonal, lists hit as often as they say."
    )
    numbers = table(("Metric", *(_COLUMNS[column] for column in columns)), rows)
    return section(name, numbers, note(text), tag("div", plot, tag("div"), class_="columns"))


def example_lists(fit: ChoiceFit, users: Any, n: int, by: str, titles: Any, interval: Interval) -> Markup:
    """Return a few users' lists, and that of a visitor without a history."""
    ids, log = fit.seen.users, fit.histories
    if users is None:
        places = (np.array([0.1, 0.5, 0.9])[: len(ids)] * len(ids)).astype(int)
        users = ids.labels[np.argsort(log.lengths, kind="stable")[places]]
    parts = [
        note(
            f"Ranked by “{by}”. Each item has the probability of being the user's pick, with its {interval}. "
            "P(top) is the probability that the item belongs on a list of this length."
        )
    ]
    for code, user in zip(*distinct_ids(ids, users), strict=True):
        own = log.take(np.array([code])).items
        latest = "; ".join(titled(fit.seen.items.labels[pd.unique(own[::-1])[:3]], titles))
        history = f"Events: {len(own):,}. Latest: {latest}. " if len(own) else "No events. "
        parts += [
            tag("h3", f"User {user}"),
            *_list(described_list(fit, user, n, by, titles, interval), history),
        ]
    popular = fit.top_items(n, **interval.attrs)
    parts += [
        tag("h3", "A visitor without a history"),
        *_list(popular.assign(title=titled(popular["item"], titles)), ""),
    ]
    return section("Example lists", *parts)


def _list(listed: pd.DataFrame, history: str) -> list[Markup]:
    rows = [
        (
            row.position,
            row.title,
            tag("span", f"{row.expected:.2%} ", tag("small", f"{row.lower:.2%} to {row.upper:.2%}")),
            f"{row.p_top:.0%}",
            f"{row.position_lower:,} to {row.position_upper:,}",
        )
        for row in listed.itertuples()
    ]
    promise = f"{history}The chance that this list holds their pick is {listed['expected'].sum():.0%}."
    return [note(promise), table(("#", "Item", "P(pick)", "P(top)", "Rank"), rows, "list")]
