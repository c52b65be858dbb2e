"""Every metric of one fit on one test set, in one table."""

from typing import Any

import numpy as np
import pandas as pd

from bayesrec.evaluation.estimates import Estimate
from bayesrec.evaluation.held_out import checked_test, outcomes, require_rating_fit
from bayesrec.evaluation.list_metrics import ListTest
from bayesrec.evaluation.rating_metrics import mean_baseline, rating_metrics
from bayesrec.posterior.intervals import Interval
from bayesrec.posterior.ranking import Request
from bayesrec.posterior.rating_fit import RatingFit
from bayesrec.runtime.limits import require_choice

BASELINES = ["mean_baseline", "popularity_baseline"]


def evaluate(
    fit: RatingFit,
    test: Any,
    n: int = 10,
    by: str = "expected",
    ranking: bool = True,
    like_threshold: float | None = None,
    baselines: bool = True,
    random_seed: int = 0,
    *,
    among: str = "catalogue",
) -> pd.DataFrame:
    """Score a fit's predictions and lists on ratings that it has not seen.

    Parameters
    ----------
    fit : RatingFit
    test : Ratings or DataFrame
    n, by
        The length of the lists and their policy, as in ``recommend``.
    ranking : bool
        False leaves out the metrics of lists, which take most of the time.
    like_threshold : float, optional
        The lowest test rating that is a hit; three quarters of the way up the scale by default.
    baselines : bool
        Whether to score two baselines too: the training ratings' overall mean and distribution, and
        lists of the most liked items.
    random_seed : int
        Picks the draws of ``by="thompson"``. Nothing else is random.
    among : {"catalogue", "test"}
        Rank all items that the user did not rate in training, or only the user's test items. The second
        suits test items that were assigned at random.

    Returns
    -------
    DataFrame
        A row per metric: ``rmse, mae, log_loss, crps, coverage_50, coverage_90, error_ordering, ndcg,
        precision, recall, catalogue_coverage``. Columns: ``value``; ``se``, clustered by user; ``n``, the
        ratings or lists scored; ``mean_baseline``; ``popularity_baseline``; ``users_scored``; and
        ``users_skipped``, who liked no test item and so can't judge a list.

    Examples
    --------
    >>> train, test = bayesrec.datasets.simulate().split()
    >>> bayesrec.evaluate(bayesrec.NaiveBayesCF().fit(train), test).loc["rmse", "value"]
    """
    require_rating_fit(fit, "evaluate")
    require_choice("among", among, ("catalogue", "test"))
    like_threshold = Request.checked(
        fit,
        n=n,
        by=by,
        candidates=None,
        exclude=None,
        include_rated=False,
        like_threshold=like_threshold,
        uncertainty=False,
        interval=Interval(),
        random_seed=random_seed,
    ).like_threshold
    test = checked_test(fit, test)
    n_users = np.count_nonzero(np.bincount(test.user_codes))

    own = rating_metrics(outcomes(fit, test), test.user_codes)
    others: dict[str, dict[str, Estimate]] = {name: {} for name in BASELINES if baselines}
    if baselines:
        others["mean_baseline"] = rating_metrics(mean_baseline(fit.ratings, test.values), test.user_codes)
    counts = dict.fromkeys(own, (len(test), n_users))
    if ranking:
        judge = ListTest(fit, test, n, like_threshold, among)
        of_lists = judge.metrics(judge.recommended(by, random_seed))
        own |= of_lists
        counts |= dict.fromkeys(of_lists, (len(judge.users), len(judge.users)))
        if baselines:
            others["popularity_baseline"] = judge.metrics(judge.popular())

    table = pd.DataFrame(own.values(), pd.Index(own, name="metric"))
    table["n"], scored = np.transpose(list(counts.values()))
    for name, metrics in others.items():
        table[name] = pd.Series({metric: found.value for metric, found in metrics.items()}, dtype=float)
    table["users_scored"], table["users_skipped"] = scored, n_users - scored
    table.attrs = {"log_loss": score_kind(fit), "n": n, "by": by, "like_threshold": like_threshold}
    return table


def score_kind(fit: RatingFit) -> str:
    """Say whether the fit's log scores are of a "probability" or of a "density"."""
    return "density" if fit.ratings.scale.levels is None else "probability"
