"""Plots that check a fit: against held-out data, and against its own chains."""

from collections.abc import Callable
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesrec.data.ids import Ids
from bayesrec.data.ratings import Ratings
from bayesrec.errors import InputError
from bayesrec.evaluation.estimates import Estimate, clustered_mean, root_mean_square
from bayesrec.evaluation.held_out import (
    are_liked,
    checked_test,
    coded_pairs,
    covered,
    like_chances,
    outcomes,
    require_rating_fit,
)
from bayesrec.naive_bayes.classifier import ClassifierFit
from bayesrec.posterior.diagnostics import MAX_R_HAT, MIN_ESS, r_hat_and_ess
from bayesrec.posterior.intervals import CI_PROB, Interval
from bayesrec.rating.fit import RatingFit
from bayesrec.report.plots.style import EXPECTED, GUIDE, NEXT_RATING, canvas, label, legend_below
from bayesrec.runtime.limits import require_count
from bayesrec.runtime.workers import Columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type Summary = Callable[[np.ndarray, np.ndarray], Estimate]

_MIN_PER_BIN = 20


def calibration(
    fit: Any,
    test: Any,
    labels: Any = None,
    *,
    like_threshold: float | None = None,
    bins: int = 10,
    ci_prob: float = CI_PROB,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw how often things happened against the probability that the fit gave them.

    For ratings, that is the probability of a like. For a classifier, it is that of the predicted label.

    Parameters
    ----------
    fit : RatingFit, or a classifier's fit
    test : Ratings or DataFrame; for a classifier, texts or a table
    labels : sequence, optional
        For a classifier, the true labels of `test`.
    like_threshold : float, optional
        As in ``recommend``.
    bins : int
        The most groups of equal size to average over.
    ci_prob : float
        The probability of the confidence intervals, which are clustered by user.
    ax : matplotlib.axes.Axes, optional
    """
    if not isinstance(fit, ClassifierFit):
        require_rating_fit(fit, "calibration")
        test, threshold = checked_test(fit, test), fit.ratings.scale.checked_threshold(like_threshold)
        outcome = fit.by_pair(
            lambda pairs, _: like_chances(fit.predictive(pairs), threshold), coded_pairs(fit, test)
        )
        return draw_likes(outcome, test, threshold, ci_prob, ax, bins)
    predicted = fit.predict(test)
    if labels is None or len(labels) != len(predicted):
        raise InputError(f"Give the true label of each of the {len(predicted):,} test rows as labels=.")
    ids, truth = Ids.encode(labels)
    stated, happened = predicted["probability"].to_numpy(), ids.codes(predicted["label"]) == truth
    points = _binned(stated, happened, np.arange(len(stated)), bins, clustered_mean)
    names = "Do the probabilities hold?", "Probability of the predicted label", "Share that were right"
    return _shares_against_diagonal(ax, *points, ci_prob, names)


def draw_likes(
    outcome: Columns, test: Ratings, threshold: float, ci_prob: float, ax: "Axes | None", bins: int = 10
) -> "Axes":
    """Draw `calibration` from a fit's `outcome` on `test`."""
    points = _binned(outcome["like"], are_liked(test, threshold), test.user_codes, bins, clustered_mean)
    names = f"Predicted P(next rating ≥ {threshold:.4g})", f"Share of test ratings ≥ {threshold:.4g}"
    return _shares_against_diagonal(ax, *points, ci_prob, ("Do the probabilities hold?", *names))


def coverage(fit: RatingFit, test: Any, *, ci_prob: float = CI_PROB, ax: "Axes | None" = None) -> "Axes":
    """Draw the share of test ratings inside the next rating's central intervals, against their probability.

    Points below the diagonal mean overconfidence. The parameters are those of `calibration`.
    """
    require_rating_fit(fit, "coverage")
    test = checked_test(fit, test)
    return draw_coverage(outcomes(fit, test), test, ci_prob, ax)


def draw_coverage(outcome: Columns, test: Ratings, ci_prob: float, ax: "Axes | None") -> "Axes":
    """Draw `coverage` from a fit's `outcome` on `test`."""
    stated = np.r_[np.arange(1, 10) / 10, 0.95]
    found = [clustered_mean(covered(outcome, prob), test.user_codes) for prob in stated]
    names = "Probability of the next rating's interval", "Share of test ratings inside"
    return _shares_against_diagonal(ax, stated, found, ci_prob, ("Do the intervals cover?", *names))


def error_against_uncertainty(
    fit: RatingFit, test: Any, *, bins: int = 10, ci_prob: float = CI_PROB, ax: "Axes | None" = None
) -> "Axes":
    """Draw the RMSE of test ratings, grouped by the next rating's predicted standard deviation.

    Points on the diagonal mean that errors are as large as predicted. The parameters are those of
    `calibration`.
    """
    require_rating_fit(fit, "error_against_uncertainty")
    test = checked_test(fit, test)
    return draw_errors(outcomes(fit, test), test, ci_prob, ax, bins)


def draw_errors(outcome: Columns, test: Ratings, ci_prob: float, ax: "Axes | None", bins: int = 10) -> "Axes":
    """Draw `error_against_uncertainty` from a fit's `outcome` on `test`."""
    points = _binned(outcome["rating_sd"], outcome["error"], test.user_codes, bins, root_mean_square)
    ax = _against_diagonal(ax, *points, ci_prob)
    label(ax, "Are errors as large as predicted?", "Predicted sd of the next rating", "RMSE of test ratings")
    return ax


def convergence(fit: RatingFit, *, ax: "Axes | None" = None) -> "Axes":
    """Draw ArviZ's R-hat against bulk ESS for the predictions that ``diagnose`` monitors."""
    require_rating_fit(fit, "convergence")
    r_hat, ess = r_hat_and_ess(fit.monitored_draws(), fit.run.chains)
    ax = canvas(ax)
    ax.scatter(ess, r_hat, 14, EXPECTED, alpha=0.55, lw=0, label="Expected rating of a monitored pair")
    ax.axhline(MAX_R_HAT, color=GUIDE, ls="--", lw=1, label=f"95% should have R-hat ≤ {MAX_R_HAT}")
    ax.axvline(MIN_ESS, color=GUIDE, ls=":", lw=1.2, label=f"Half should have ESS ≥ {MIN_ESS}")
    ax.set_xlim(left=0)
    title = "Too few draws to judge" if np.isnan(r_hat).all() else "Have the chains mixed?"
    label(ax, title, "Bulk effective sample size", "R-hat")
    legend_below(ax)
    return ax


def _binned(
    stated: np.ndarray, found: np.ndarray, clusters: np.ndarray, bins: int, summary: Summary
) -> tuple[np.ndarray, list[Estimate]]:
    """Summarise both in groups of about equal size by `stated`. Equal values share a group."""
    bins = min(require_count("bins", bins), max(len(stated) // _MIN_PER_BIN, 1))
    group = np.searchsorted(np.quantile(stated, np.arange(1, bins) / bins), stated)
    masks = [group == number for number in np.unique(group)]
    centers = [summary(stated[mask], clusters[mask]).value for mask in masks]
    return np.array(centers), [summary(found[mask], clusters[mask]) for mask in masks]


def _shares_against_diagonal(
    ax: "Axes | None", stated: np.ndarray, found: list[Estimate], ci_prob: float, names: tuple[str, str, str]
) -> "Axes":
    ax = _against_diagonal(ax, stated, found, ci_prob)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    label(ax, *names)
    return ax


def _against_diagonal(ax: "Axes | None", stated: np.ndarray, found: list[Estimate], ci_prob: float) -> "Axes":
    values, errors = np.transpose(found)
    reach = NormalDist().inv_cdf(Interval(ci_prob).tails[1]) * errors
    ax = canvas(ax)
    legend = f"Observed: {100 * ci_prob:g}% confidence interval"
    ax.errorbar(stated, values, reach, fmt="o-", color=NEXT_RATING, ms=4.5, lw=1.3, label=legend)
    ax.axline((stated[0], stated[0]), slope=1, color=GUIDE, ls="--", lw=1, zorder=1, label="Ideal")
    legend_below(ax)
    return ax
