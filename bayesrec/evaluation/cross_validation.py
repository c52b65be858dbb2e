"""Fitting and scoring a model on each fold."""

import warnings
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bayesrec.choice.model import ChoiceModel
from bayesrec.data.splits import Folds, folds
from bayesrec.errors import ConvergenceWarning, InputError
from bayesrec.evaluation.held_out import has_mixed, require_rating_fit
from bayesrec.evaluation.pick_metrics import PickScores
from bayesrec.evaluation.picks import rolling_scores
from bayesrec.evaluation.scorecard import Evaluator, refuse_unless_default
from bayesrec.evaluation.scores import Scores
from bayesrec.posterior.model import Model, Seed, resolve_seed
from bayesrec.runtime.workers import parallel_map


def cross_validate(
    model: Any,
    ratings: Any,
    k: int = 5,
    split_by: str = "rating",
    *,
    n: int = 10,
    by: str = "expected",
    ranking: bool = True,
    like_threshold: float | None = None,
    baselines: bool = True,
    among: str = "catalogue",
    random_seed: Seed = 0,
    client: Any = None,
    **fit_options: Any,
) -> pd.DataFrame:
    """Fit `model` to each of `k` folds, and score all the held-out ratings together.

    Parameters
    ----------
    model : Model
        A model of ratings or a `ChoiceModel`, not its fit.
    ratings : Ratings or DataFrame
        For a `ChoiceModel`, events. Its folds are rolling windows: each of the last `k` periods, or of users'
        last `k` baskets, is tested on what came before.
    k : int
    split_by : {"rating", "per_user", "time", "user", "item"}
        What a fold holds out, as in `Ratings.split`. By "time", each period is tested on its past.
        For a `ChoiceModel`, a period such as "14D", or "last"; its horizon by default.
    n, by, ranking, like_threshold, baselines, among
        As in `evaluate`.
    random_seed : int
        Seeds the folds and the fits. Give two models the same one to test them on the same folds.
    client : dask.distributed.Client, optional
        Runs the folds on its workers, with the same result.
    **fit_options
        Passed to ``model.fit``: ``draws``, ``item_features`` and so on.

    Returns
    -------
    DataFrame
        The table of `evaluate`, and ``fold_sd``: each metric's standard deviation over the folds. ``se``
        is clustered by user across folds, since folds that share users are not independent.
    """
    if not isinstance(model, Model):
        raise InputError(
            f"cross_validate needs a model, such as MatrixFactorization(), not {type(model).__name__}. "
            "For a fit, pass fit.model."
        )
    seed = resolve_seed(random_seed)
    if isinstance(model, ChoiceModel):
        refuse_unless_default("ratings", like_threshold=(like_threshold, None), among=(among, "catalogue"))
        options = {"n": n, "by": by, "baselines": baselines, "random_seed": seed}
        at = None if split_by in ("rating", "time") else split_by
        parts = rolling_scores(
            model, ratings, k, at, options, {**fit_options, "random_seed": seed, "client": client}
        )
        return _with_fold_sd(PickScores.pooled(parts), parts, k, at)
    splits = folds(ratings, k, split_by, seed)
    evaluator = Evaluator.checked(
        splits.ratings.scale, n, by, ranking, like_threshold, baselines, seed, among
    )
    study = _Study(model, splits, evaluator, {"progressbar": False, **fit_options, "random_seed": seed})
    # Locally the folds take turns: a fit uses every core already, and holds much memory.
    scores, mixed = zip(
        *parallel_map(_fitted_and_scored, study, range(k), cores=1, client=client), strict=True
    )
    if client is not None and not all(mixed):  # the fits' own warnings stay on the workers
        warnings.warn(
            f"{mixed.count(False)} of the {k} fits have not converged. Raise tune, draws or thin.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return _with_fold_sd(Scores.pooled(list(scores)), scores, k, split_by)


def _with_fold_sd(pooled: Scores | PickScores, folds: Any, k: int, split_by: str | None) -> pd.DataFrame:
    table = pooled.table()
    table.insert(2, "fold_sd", pd.concat([fold.table()["value"] for fold in folds], axis=1).std(axis=1))
    table.attrs |= {"k": k, "split_by": split_by}
    return table


@dataclass(frozen=True)
class _Study:
    model: Any
    splits: Folds
    evaluator: Evaluator
    fit_options: dict[str, Any]


def _fitted_and_scored(study: _Study, fold: int) -> tuple[Scores, bool]:
    """Return one fold's scores, and whether its chains mixed."""
    train, test = study.splits[fold]
    fit = study.model.fit(train, **study.fit_options)
    require_rating_fit(fit, "cross_validate")
    if fit.interrupted:
        raise KeyboardInterrupt
    return study.evaluator.scores(fit, test, study.splits.ratings.users), has_mixed(fit)
