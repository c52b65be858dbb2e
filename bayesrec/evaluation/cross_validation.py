"""Fitting and scoring a model on each fold."""

import warnings
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bayesrec.data.splits import Folds, folds
from bayesrec.errors import ConvergenceWarning, InputError
from bayesrec.evaluation.held_out import has_mixed, require_rating_fit
from bayesrec.evaluation.scorecard import Evaluator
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
        A model of ratings, not its fit.
    ratings : Ratings or DataFrame
    k : int
    split_by : {"rating", "per_user", "time", "user", "item"}
        What a fold holds out, as in `Ratings.split`. By "time", each period is tested on its past.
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
    table = Scores.pooled(list(scores)).table()
    table.insert(2, "fold_sd", pd.concat([fold.table()["value"] for fold in scores], axis=1).std(axis=1))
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
