"""Every metric of one fit on one test set, in one table."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import pandas as pd

from bayesrec.choice.fit import ChoiceFit
from bayesrec.data.ids import Ids
from bayesrec.data.ratings import Ratings
from bayesrec.data.scale import Scale
from bayesrec.errors import InputError, Keyword
from bayesrec.evaluation.held_out import (
    checked_test,
    outcomes,
    require_rating_fit,
    score_kind,
)
from bayesrec.evaluation.list_metrics import ListTest
from bayesrec.evaluation.picks import pick_scores
from bayesrec.evaluation.rating_metrics import mean_baseline
from bayesrec.evaluation.scores import ScoreColumns, Scores
from bayesrec.posterior.model import resolve_seed
from bayesrec.rating.fit import RatingFit
from bayesrec.rating.policies import POLICIES
from bayesrec.runtime.limits import require_choice, require_count


def evaluate(
    fit: RatingFit | ChoiceFit,
    test: Any,
    n: int = 10,
    by: str = "expected",
    ranking: bool = True,
    like_threshold: float | None = None,
    baselines: bool = True,
    random_seed: int = 0,
    *,
    among: str = "catalogue",
    candidates: Any = None,
    lists: Any = None,
    newcomers: bool = False,
) -> pd.DataFrame:
    """Score a fit's predictions and lists on ratings or events that it has not seen.

    Parameters
    ----------
    fit : RatingFit or ChoiceFit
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
    candidates : list of item ids, or DataFrame with columns user and item, optional
        For picks: the only items to rank. Picks outside them are skipped.
    lists : DataFrame, or dict of them by name, optional
        For picks: lists from elsewhere, to score in columns of their own. They have ``user`` and ``item``,
        and go by ``position``, by falling ``score`` or by their rows' order.
    newcomers : bool
        For picks: also score users that the fit does not know, and count unknown items as misses.

    Returns
    -------
    DataFrame
        A row per metric: ``rmse, mae, bias, log_loss, crps, coverage_50, coverage_90, error_ordering, ndcg,
        precision, recall, catalogue_coverage``. Columns: ``value``; ``se``, clustered by user; ``n``, the
        ratings or lists scored; ``mean_baseline``; ``popularity_baseline``; ``users_scored``; and
        ``users_skipped``, who liked no test item and so can't judge a list. Two more rows judge a policy by
        the question that it answers: ``ndcg_expected`` orders the items that a user went on to rate, and
        ``ndcg_relevance`` looks for the liked ones in the whole catalogue.

        For picks the rows are ``hit_rate, ndcg, precision, recall, catalogue_coverage, log_loss,
        promised_hits, promised_less_real``, and the baselines popular, popular lately and own picks.

    Examples
    --------
    >>> train, test = bayesrec.datasets.simulate().split()
    >>> bayesrec.evaluate(bayesrec.NaiveBayesCF().fit(train), test).loc["rmse", "value"]
    """
    for_picks = {"candidates": candidates, "lists": lists, "newcomers": newcomers}
    if isinstance(fit, ChoiceFit):
        refuse_unless_default(
            "ratings",
            like_threshold=(like_threshold, None),
            among=(among, "catalogue"),
            ranking=(ranking, True),
        )
        return pick_scores(
            fit, test, n, by, baselines=baselines, random_seed=random_seed, **for_picks
        ).table()
    require_rating_fit(fit, "evaluate")
    refuse_unless_default(
        "picks", candidates=(candidates, None), lists=(lists, None), newcomers=(newcomers, False)
    )
    scale = fit.ratings.scale
    evaluator = Evaluator.checked(scale, n, by, ranking, like_threshold, baselines, random_seed, among)
    test = checked_test(fit, test)
    return evaluator.scores(fit, test, test.users).table()


def refuse_unless_default(kind: str, **options: tuple[Any, Any]) -> None:
    """Refuse options, each given as (value, default), that only a model of this `kind` has a use for."""
    for name, (value, default) in options.items():
        if value is not None if default is None else value != default:
            raise InputError(Keyword(name), f" is for a model of {kind}. Leave it out.")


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
        codes, lists, questions = users.codes(test.users.labels), None, {}
        overall = mean_baseline(fit.ratings, test.values) if self.baselines else {}

        @cache
        def listed(by: str, among: str) -> ScoreColumns:
            judge = ListTest(fit, test, self.n, self.like_threshold, among)
            popular = judge.judged(judge.popular()) if self.baselines else {}
            return ScoreColumns(codes[judge.users], judge.judged(judge.recommended(by, self.seed)), popular)

        if self.ranking:
            lists, questions = listed(self.by, self.among), {"expected": listed("expected", "test")}
            if fit.has_history and self.among == "catalogue":
                questions["relevance"] = listed("relevance", "catalogue")
        attrs = {"n": self.n, "by": self.by, "like_threshold": self.like_threshold, "among": self.among}
        ratings = ScoreColumns(codes[test.user_codes], outcomes(fit, test, self.like_threshold), overall)
        return Scores(ratings, lists, {"log_loss": score_kind(fit), **attrs}, questions)
