"""Every metric of one fit on one test set, in one table."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from bayesrec.data.ids import Ids
from bayesrec.data.ratings import Ratings
from bayesrec.data.scale import Scale
from bayesrec.evaluation.held_out import (
    checked_test,
    outcomes,
    require_rating_fit,
    score_kind,
)
from bayesrec.evaluation.list_metrics import ListTest
from bayesrec.evaluation.rating_metrics import mean_baseline
from bayesrec.evaluation.scores import ScoreColumns, Scores
from bayesrec.posterior.model import resolve_seed
from bayesrec.rating.fit import RatingFit
from bayesrec.rating.policies import POLICIES
from bayesrec.runtime.limits import require_choice, require_count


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
        A row per metric: ``rmse, mae, bias, log_loss, crps, coverage_50, coverage_90, error_ordering, ndcg,
        precision, recall, catalogue_coverage``. Columns: ``value``; ``se``, clustered by user; ``n``, the
        ratings or lists scored; ``mean_baseline``; ``popularity_baseline``; ``users_scored``; and
        ``users_skipped``, who liked no test item and so can't judge a list.

    Examples
    --------
    >>> train, test = bayesrec.datasets.simulate().split()
    >>> bayesrec.evaluate(bayesrec.NaiveBayesCF().fit(train), test).loc["rmse", "value"]
    """
    require_rating_fit(fit, "evaluate")
    scale = fit.ratings.scale
    evaluator = Evaluator.checked(scale, n, by, ranking, like_threshold, baselines, random_seed, among)
    test = checked_test(fit, test)
    return evaluator.scores(fit, test, test.users).table()


@dataclass(frozen=True)
class Evaluator:
    """The checked options of `evaluate`."""

    n: int
    by: str
    ranking: bool
    like_threshold: float
    baselines: bool
    seed: int
    among: str

    @classmethod
    def checked(
        cls,
        scale: Scale,
        n: int,
        by: str,
        ranking: bool = True,
        like_threshold: float | None = None,
        baselines: bool = True,
        random_seed: int = 0,
        among: str = "catalogue",
    ) -> Self:
        """Refuse bad options before any work is spent."""
        require_choice("by", by, POLICIES)
        require_choice("among", among, ("catalogue", "test"))
        like_threshold = scale.checked_threshold(like_threshold)
        seed = resolve_seed(random_seed)
        return cls(require_count("n", n), by, ranking, like_threshold, baselines, seed, among)

    def scores(self, fit: RatingFit, test: Ratings, users: Ids) -> Scores:
        """Score `fit` on `test`, naming users by their codes in `users`."""
        codes, lists = users.codes(test.users.labels), None
        overall = mean_baseline(fit.ratings, test.values) if self.baselines else {}
        if self.ranking:
            judge = ListTest(fit, test, self.n, self.like_threshold, self.among)
            popular = judge.judged(judge.popular()) if self.baselines else {}
            lists = ScoreColumns(
                codes[judge.users], judge.judged(judge.recommended(self.by, self.seed)), popular
            )
        attrs = {"n": self.n, "by": self.by, "like_threshold": self.like_threshold, "among": self.among}
        ratings = ScoreColumns(codes[test.user_codes], outcomes(fit, test, self.like_threshold), overall)
        return Scores(ratings, lists, {"log_loss": score_kind(fit), **attrs})
