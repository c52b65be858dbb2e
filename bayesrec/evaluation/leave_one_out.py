"""PSIS-LOO through ArviZ, a batch of ratings at a time."""

import warnings
from typing import Any

import numpy as np

from bayesrec.errors import InputError
from bayesrec.evaluation.estimates import clustered_mean
from bayesrec.evaluation.held_out import require_rating_fit
from bayesrec.ranking.pairs import Pairs
from bayesrec.rating.export import log_likelihood_draws
from bayesrec.rating.fit import RatingFit
from bayesrec.runtime.limits import require_count
from bayesrec.runtime.streams import generator
from bayesrec.runtime.workers import Columns, joined

_MIN_TAIL, _MIN_DRAWS = 5, 25  # what ArviZ needs to fit a Pareto tail


def loo(fit: RatingFit, max_ratings: int | None = None, random_seed: int = 0) -> Any:
    """Estimate how well each training rating is predicted from the others (Vehtari et al., 2017).

    It never holds the log likelihood of all ratings in all draws.

    Parameters
    ----------
    fit : RatingFit
        A factor or regression fit.
    max_ratings : int, optional
        Score only this many ratings, picked by `random_seed`; the totals are then of those alone.
        Fits to the same data get the same ones.
    random_seed : int

    Returns
    -------
    arviz_stats.utils.ELPDDataLOO
        What ``az.loo`` returns, for ``az.compare`` and ``az.plot_khat``. It prints the counts of Pareto k.
        ``elpd_i`` and ``pareto_k`` are indexed by row of ``fit.ratings``. ``se`` takes ratings as
        independent, as ArviZ does.
    """
    import xarray as xr
    from arviz_stats.utils import ELPDDataLOO

    _require_suitable(fit)
    rows, n_draws = np.arange(len(fit.ratings)), fit.run.total
    if max_ratings is not None and require_count("max_ratings", max_ratings) < len(rows):
        rng = generator(require_count("random_seed", random_seed, minimum=0))
        rows = np.sort(rng.choice(len(rows), max_ratings, replace=False))
    efficiency = 1.0
    if fit.has_chains:
        efficiency = float(np.fmin(fit.diagnose().loc["predictions", "ess_bulk"] / n_draws, 1.0))
    values = fit.ratings.values[rows]

    def smoothed(batch: Pairs, part: slice) -> Columns:
        return _pointwise(
            log_likelihood_draws(fit.draw_predictive(batch), values[part], fit.run.total), efficiency
        )

    found = joined(fit.in_batches(smoothed, Pairs.of(fit.ratings, rows)))
    good_k = min(1 - 1 / np.log10(n_draws), 0.7)
    if unreliable := int(np.sum(found["pareto_k"] > good_k)):
        warnings.warn(
            f"Pareto k is above {good_k:.2f} for {unreliable:,} of {len(rows):,} ratings, whose estimates "
            "are too hopeful. If they are many, use more draws, or cross_validate.",
            stacklevel=2,
        )
    return ELPDDataLOO(
        elpd=float(found["elpd_i"].sum()),
        se=len(rows) * clustered_mean(found["elpd_i"], np.arange(len(rows))).se,
        p=float(found["p"].sum()),
        n_samples=n_draws,
        n_data_points=len(rows),
        scale="log",
        warning=unreliable > 0,
        good_k=good_k,
        elpd_i=xr.DataArray(found["elpd_i"], {"pair": rows}, "pair"),
        pareto_k=xr.DataArray(found["pareto_k"], {"pair": rows}, "pair"),
    )


def _require_suitable(fit: RatingFit) -> None:
    require_rating_fit(fit, "loo")
    fit.require_history("loo")
    fit.require_joint_draws("loo")
    if not fit.has_pointwise_likelihood:
        raise InputError(
            "loo does not suit naive Bayes, where a rating is also evidence for the user's other ratings. "
            "Use cross_validate, or compare on a test set."
        )
    if fit.run.total < _MIN_DRAWS:
        raise InputError(
            f"loo needs at least {_MIN_DRAWS} draws, and this fit has {fit.run.total}. Raise draws."
        )


def _pointwise(log_likelihood: np.ndarray, efficiency: float) -> Columns:
    """Return the estimates for each row of `log_likelihood` (ratings, draws)."""
    from arviz_stats.base import array_stats
    from scipy.special import logsumexp

    # A tail of equal weights can't be smoothed: plain importance sampling is exact if all are equal.
    lowest = np.partition(log_likelihood, _MIN_TAIL, axis=1)[:, :_MIN_TAIL]
    varies, share = np.ptp(lowest, axis=1) > 0, 1 / log_likelihood.shape[1]
    elpd = -logsumexp(-log_likelihood, axis=1, b=share)
    pareto_k = np.where(np.ptp(log_likelihood, axis=1) > 1e-6, np.inf, 0.0)
    if varies.any():
        with np.errstate(all="ignore"):
            elpd[varies], pareto_k[varies], _ = array_stats.loo(
                log_likelihood[varies, None, :], r_eff=efficiency
            )
    return {"elpd_i": elpd, "pareto_k": pareto_k, "p": logsumexp(log_likelihood, axis=1, b=share) - elpd}
