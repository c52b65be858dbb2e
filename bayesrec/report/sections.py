"""The sections of the report."""

from typing import Any

import numpy as np
import pandas as pd

from bayesrec.data.ratings import Ratings
from bayesrec.data.scale import Scale
from bayesrec.errors import InputError
from bayesrec.evaluation.held_out import has_mixed
from bayesrec.evaluation.scorecard import Evaluator
from bayesrec.posterior.diagnostics import MAX_R_HAT, MIN_ESS, convergence_line
from bayesrec.posterior.intervals import Interval
from bayesrec.ranking.eligibility import distinct_ids
from bayesrec.ranking.recommender import Recommender
from bayesrec.rating.fit import RatingFit
from bayesrec.report import plots
from bayesrec.report.lists import described_list
from bayesrec.report.markup import Markup, facts, note, number, picture, section, table, tag
from bayesrec.report.plots.checks import draw_coverage, draw_errors, draw_likes
from bayesrec.report.titles import titled

_METRICS = {
    "rmse": ("RMSE", "lower is better"),
    "mae": ("MAE", "lower is better"),
    "bias": ("Bias", "predicted less actual; should be near 0"),
    "log_loss": ("Log loss", "lower is better"),
    "crps": ("CRPS", "lower is better"),
    "coverage_50": ("50% coverage", "ideally 0.5"),
    "coverage_90": ("90% coverage", "ideally 0.9"),
    "error_ordering": ("Error ordering", "higher is better"),
    "ndcg": ("nDCG", "higher is better"),
    "precision": ("Precision", "higher is better"),
    "recall": ("Recall", "higher is better"),
    "ndcg_expected": ("nDCG of “expected”", "how would they rate it: among the items they rated"),
    "ndcg_relevance": ("nDCG of “relevance”", "what will they pick and like: among all items"),
    "catalogue_coverage": ("Catalogue coverage", "share of items listed"),
}
_MAX_BARS, _MAX_EFFECTS = 12, 25


def heading(fit: Any, title: str) -> Markup:
    """Return the title, with a warning if the chains have not mixed."""
    parts = [tag("h1", title), note(f"{type(fit.model).__name__} on {fit.describe()['data']}")]
    if not has_mixed(fit):
        text = f"This fit has not converged: {convergence_line(fit.diagnose())}. "
        text += "Its intervals may be off; run it longer."
        parts.append(tag("p", text, class_="warning"))
    return tag("header", *parts)


def data_summary(ratings: Ratings) -> Markup:
    """Return the sizes of the training data and the distribution of its ratings."""

    def with_counts(codes: np.ndarray, n_ids: int) -> str:
        counts = np.bincount(codes, minlength=n_ids)
        return (
            f"{n_ids:,}, with {counts.min():,} to {counts.max():,} ratings (median {np.median(counts):,.0f})"
        )

    density = len(ratings) / (ratings.n_users * ratings.n_items)
    lines = {
        "Ratings": f"{len(ratings):,}, or {100 * density:.3g}% of pairs",
        "Users": with_counts(ratings.user_codes, ratings.n_users),
        "Items": with_counts(ratings.item_codes, ratings.n_items),
        "Scale": ratings.scale,
        "Mean rating": f"{ratings.values.mean():.2f} (sd {ratings.values.std():.2f})",
    }
    return section("Data", tag("div", facts(lines), _histogram(ratings), class_="columns"))


def held_out(fit: RatingFit, test: Ratings | None, n: int, by: str, interval: Interval) -> Markup:
    """Return the metrics and the calibration plots."""
    name = "Accuracy and calibration"
    if test is None:
        return section(name, note("No test ratings were given, so these are unchecked."))
    evaluator = Evaluator.checked(fit.ratings.scale, n, by)
    scored = evaluator.scores(fit, test, test.users)
    scores, outcome = scored.table(), (scored.ratings.own, test)
    columns = ["value", "se", "mean_baseline", "popularity_baseline"]
    rows = [
        (tag("span", _METRICS[metric][0], " ", tag("small", _METRICS[metric][1])), *map(number, values))
        for metric, *values in scores[columns].itertuples()
    ]
    scored, skipped = scores.loc["ndcg", ["users_scored", "users_skipped"]].astype(int)
    pictures = (
        picture(
            draw_likes,
            *outcome,
            evaluator.like_threshold,
            interval.prob,
            caption="On the diagonal, likes come as often as the fit says.",
        ),
        picture(
            draw_coverage, *outcome, interval.prob, caption="Below the diagonal, intervals are too narrow."
        ),
        picture(
            draw_errors,
            *outcome,
            interval.prob,
            caption="A rising line means the fit knows when it is unsure.",
        ),
    )
    return section(
        name,
        table(("Metric", "This fit", "Standard error", "Mean baseline", "Popularity baseline"), rows),
        note(
            f"On {len(test):,} test ratings. Lists of {n}, ranked by “{by}”, were scored for the "
            f"{scored:,} users who rated a test item {scores.attrs['like_threshold']:.4g} or more; "
            f"{skipped:,} others were skipped. Standard errors are clustered by user."
        ),
        tag("div", *pictures, class_="columns"),
    )


def example_lists(fit: RatingFit, users: Any, n: int, by: str, titles: Any, interval: Interval) -> Markup:
    """Return a few users' lists, with both kinds of interval."""
    data = fit.ratings
    if users is None:
        by_activity = np.argsort(np.diff(data.by_user.starts), kind="stable")
        users = data.users.labels[by_activity[(np.array([0.1, 0.5, 0.9]) * data.n_users).astype(int)]]
    parts = [
        note(
            f"Ranked by “{by}”. Blue is the expected rating, which more data could settle. Orange is the "
            f"next rating, with the user's own noise. Each is the {interval}. P(top) is the probability that "
            "the item belongs on a list of this length. Rank is its rank's interval."
        )
    ]
    for code, user in zip(*distinct_ids(data.users, users), strict=True):
        listed = described_list(fit, user, n, by, titles, interval)
        parts += [tag("h3", f"User {user}"), note(_history(data, code, titles)), _list(listed, data.scale)]
    return section("Example lists", *parts) if len(parts) > 1 else Markup()


def chart(fit: RatingFit, n: int, titles: Any, interval: Interval) -> Markup:
    """Return the best items for users as a whole."""
    best = fit.top_items(n, **interval.attrs)
    rows = [
        (
            row.position,
            title,
            tag("span", f"{row.expected:.2f} ", tag("small", f"{row.lower:.2f} to {row.upper:.2f}")),
            f"{row.p_top:.0%}",
            f"{row.position_lower:,} to {row.position_upper:,}",
        )
        for row, title in zip(best.itertuples(), titled(best["item"], titles), strict=True)
    ]
    text = "By expected rating, averaged over all users. An item with few ratings has a wide range of ranks."
    return section(
        "Best items overall", note(text), table(("#", "Item", "Expected", "P(top)", "Rank"), rows, "list")
    )


def effects(fit: Any, interval: Interval) -> Markup:
    """Return the clearest effects of features and context, where the fit has any."""
    try:
        found = fit.effects(**interval.attrs)
    except (AttributeError, InputError):
        return Markup()
    clearest = (found["effect"].abs() / found["sd"]).nlargest(_MAX_EFFECTS).index.sort_values()
    rows = [
        (f"{row.term} {row.level}", f"{row.effect:+.3f}", f"{row.lower:+.3f} to {row.upper:+.3f}")
        for row in found.loc[clearest].itertuples()
    ]
    text = f"The {len(rows)} clearest of {len(found)}, in ratings: "
    text += "for one unit of a number, or beside the average level."
    return section("Effects", note(text), table(("Term", "Effect", str(interval).capitalize()), rows))


def diagnostics(fit: RatingFit) -> Markup:
    """Return R-hat and ESS for a sampler's fit."""
    if not fit.has_chains:
        return section("Diagnostics", tag("p", f"No chains to diagnose: {fit.describe()['diagnostics']}."))
    rows = [
        (name, number(row.r_hat), number(row.ess_bulk, 0), "yes" if row.converged else "no")
        for name, row in fit.diagnose().iterrows()
    ]
    numbers = tag(
        "div",
        table(("Quantity", "R-hat", "Bulk ESS", "Converged"), rows),
        note(f"R-hat is the 95th percentile and should be at most {MAX_R_HAT}."),
        note(f"ESS is the median and should be at least {MIN_ESS}."),
    )
    plot = picture(plots.convergence, fit, caption="Factors rotate between draws, so predictions are judged.")
    return section("Diagnostics", tag("div", numbers, plot, class_="columns"))


def model(fit: Recommender) -> Markup:
    """Return the priors, and what it takes to reproduce the fit."""
    versions = ", ".join(f"{name} {version}" for name, version in fit.versions.items())
    return section(
        "Model", facts(fit.describe() | {"data SHA-256": fit.data_checksum(), "software": versions})
    )


def _histogram(ratings: Ratings) -> Markup:
    scale = ratings.scale
    if scale.levels is not None and len(scale.levels) <= _MAX_BARS:
        marks = np.array(scale.levels)
        counts = np.bincount(scale.codes(ratings.values), None, len(scale.levels))
    else:
        counts, edges = np.histogram(ratings.values, 10)
        marks = (edges[:-1] + edges[1:]) / 2
    bars = (
        tag(
            "div",
            tag("small", f"{count / len(ratings):.0%}"),
            tag("span", style=f"height:{70 * count / counts.max():.1f}%"),
            f"{mark:.3g}",
        )
        for mark, count in zip(marks, counts, strict=True)
    )
    return tag("div", *bars, class_="shares", role="img", aria_label="The share of each rating")


def _history(ratings: Ratings, user: int, titles: Any) -> str:
    rows = np.flatnonzero(ratings.user_codes == np.int64(user))
    if len(rows) == 0:
        return "No ratings, so this is the prior's list."
    best = rows[np.argsort(-ratings.values[rows], kind="stable")[:3]]
    favourites = titled(ratings.items.labels[ratings.item_codes[best]], titles)
    return f"Ratings: {len(rows):,}. Rated highest: {'; '.join(favourites)}."


def _list(listed: pd.DataFrame, scale: Scale) -> Markup:
    if listed.empty:
        return tag("p", "This user has rated every item.")
    rows = [
        (
            row.position,
            row.title,
            _track(row, scale),
            tag("span", f"{row.expected:.2f} ", tag("small", f"{row.lower:.2f} to {row.upper:.2f}")),
            f"{row.p_top:.0%}",
            f"{row.position_lower:,} to {row.position_upper:,}",
        )
        for row in listed.itertuples()
    ]
    return table(
        ("#", "Item", f"From {scale.low:.3g} to {scale.high:.3g}", "Expected", "P(top)", "Rank"),
        rows,
        "list",
    )


def _track(row: Any, scale: Scale) -> Markup:
    """Draw one item's intervals in HTML, beside a title that the reader's own fonts can show."""

    def percent(rating: float) -> float:
        return 100 * np.clip((rating - scale.low) / (scale.high - scale.low), 0, 1)

    def span(kind: str, lower: float, upper: float) -> Markup:
        return tag("span", class_=kind, style=f"left:{percent(lower):.1f}%;right:{100 - percent(upper):.1f}%")

    return tag(
        "div",
        span("next", row.rating_lower, row.rating_upper),
        span("expected", row.lower, row.upper),
        tag("span", class_="dot", style=f"left:{percent(row.expected):.1f}%"),
        class_="track",
        title=f"Next rating: {row.rating_lower:.3g} to {row.rating_upper:.3g}",
    )
