"""One self-contained HTML page about a fit."""

from importlib import resources
from typing import Any

from bayesrec.choice.fit import ChoiceFit
from bayesrec.evaluation.held_out import checked_test, require_rating_fit
from bayesrec.posterior.intervals import CI_KIND, CI_PROB, Interval
from bayesrec.posterior.storage import FilePath, replacing, require_writable
from bayesrec.rating.fit import RatingFit
from bayesrec.report import picks, sections
from bayesrec.report.markup import Markup, tag

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"  # no script runs, nothing is fetched


def write_report(
    fit: RatingFit | ChoiceFit,
    path: FilePath,
    test: Any = None,
    titles: Any = None,
    *,
    users: Any = None,
    n: int = 10,
    by: str = "expected",
    title: str = "Recommendation report",
    ci_prob: float = CI_PROB,
    ci_kind: str = CI_KIND,
) -> None:
    """Write a page with the data summary, the model, diagnostics, held-out checks and example lists.

    The page needs no other file and no network. It names the example users and their favourite items.
    An old file at `path` stays whole until the new one is.

    Parameters
    ----------
    fit : RatingFit or ChoiceFit
    path : path
    test : Ratings or DataFrame, optional
        Held-out ratings or events. Without them the page has no metrics and no calibration.
    titles : Series or dict, optional
        Items' titles by id.
    users : id or list of ids, optional
        Whose lists to show. By default a user with few ratings, a typical one, and one with many.
    n, by, ci_prob, ci_kind
        As in ``recommend``.
    title : str
    """
    if not isinstance(fit, ChoiceFit):
        require_rating_fit(fit, "The report")
    interval = Interval(ci_prob, ci_kind)
    require_writable(path)
    options = test, titles, users, n, by, interval
    parts = _of_picks(fit, *options) if isinstance(fit, ChoiceFit) else _of_ratings(fit, *options)
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", Markup(resources.files("bayesrec.report").joinpath("page.css").read_text("utf-8"))),
    )
    main = tag(
        "main",
        sections.heading(fit, title),
        *parts,
        sections.model(fit),
    )
    with replacing(path) as scratch:
        scratch.write_text(f"<!DOCTYPE html>\n{tag('html', head, tag('body', main), lang='en')}\n", "utf-8")


def _of_ratings(
    fit: RatingFit, test: Any, titles: Any, users: Any, n: int, by: str, interval: Interval
) -> list[Markup]:
    test = None if test is None else checked_test(fit, test)
    lists = sections.example_lists(fit, users, n, by, titles, interval)  # first, as it checks the options
    return [
        sections.data_summary(fit.ratings),
        sections.held_out(fit, test, n, by, interval),
        lists,
        sections.chart(fit, n, titles, interval),
        sections.effects(fit, interval),
        sections.diagnostics(fit),
    ]


def _of_picks(
    fit: ChoiceFit, test: Any, titles: Any, users: Any, n: int, by: str, interval: Interval
) -> list[Markup]:
    lists = picks.example_lists(fit, users, n, by, titles, interval)
    return [picks.data_summary(fit), picks.held_out(fit, test, n, by), lists]
