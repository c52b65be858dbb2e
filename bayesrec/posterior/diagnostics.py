"""Convergence, judged on predictions and noise scales: raw factors rotate between draws."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesrec.errors import ConvergenceWarning
from bayesrec.posterior.pairs import Pairs
from bayesrec.runtime.streams import generator

if TYPE_CHECKING:
    from bayesrec.posterior.rating_fit import RatingFit

MONITORED = 200
MAX_R_HAT = 1.05
MIN_ESS = 100
_MIN_DRAWS = 4  # per chain, for ArviZ


def monitored_rows(fit: "RatingFit") -> np.ndarray:
    """Return up to a few hundred training rows, the same ones for every fit of the same data."""
    count = len(fit.ratings)
    return np.sort(generator(0).choice(count, min(count, MONITORED), replace=False))


def monitored_pairs(fit: "RatingFit") -> Pairs:
    """Pair users and items of the monitored rows at random: each turns up as often as it has ratings."""
    pairs = fit.training_pairs(monitored_rows(fit))
    return Pairs(pairs.users, generator(1).permutation(pairs.items))


def r_hat_and_ess(draws: np.ndarray, chains: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the R-hat and bulk ESS of each row of `draws` (quantities, draws) that varies."""
    from arviz_stats.base import array_stats

    draws = draws[np.ptp(draws, axis=1) > 0].astype(np.float64)
    if chains == 1:  # its halves stand in for two chains
        chains, draws = 2, draws[:, draws.shape[1] % 2 :]
    if len(draws) == 0 or draws.shape[1] < _MIN_DRAWS * chains:
        return np.full(1, np.nan), np.full(1, np.nan)
    by_chain = draws.reshape(len(draws), chains, -1)
    with np.errstate(all="ignore"):
        return array_stats.rhat(by_chain), array_stats.ess(by_chain, method="bulk")


def diagnosis(fit: "RatingFit") -> pd.DataFrame:
    """Return a row for the monitored predictions and one for each exported parameter."""
    quantities = {"predictions": fit.expected_draws(monitored_pairs(fit))}
    for name, (_, draws) in fit.parameter_draws().items():
        quantities[name] = draws.reshape(len(draws), -1).T[:MONITORED]
    rows = {}
    for name, draws in quantities.items():
        r_hat, ess = (pd.Series(values) for values in r_hat_and_ess(draws, fit.run.chains))
        rows[name] = {"monitored": len(draws), "r_hat": r_hat.quantile(0.95), "ess_bulk": ess.median()}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("quantity")
    table["converged"] = (table["r_hat"] <= MAX_R_HAT) & (table["ess_bulk"] >= MIN_ESS)
    table.attrs = {"r_hat": "95th percentile", "ess_bulk": "median"}
    return table


def convergence_line(fit: "RatingFit") -> str:
    """Say how the monitored predictions mixed."""
    row = fit.diagnose().loc["predictions"]
    if np.isnan(row["r_hat"]):
        return "too few draws to judge"
    return (
        f"R-hat {row['r_hat']:.3f} (95th percentile), bulk ESS {row['ess_bulk']:.0f} (median) of predictions"
    )


def warn_unless_converged(fit: "RatingFit") -> None:
    """Warn, and say what to change, if the monitored predictions have not mixed."""
    if fit.diagnose().loc["predictions", "converged"]:
        return
    run = fit.run
    warnings.warn(
        f"The fit has not converged: {convergence_line(fit)}; R-hat should be at most {MAX_R_HAT} and ESS "
        f"at least {MIN_ESS}. Its intervals may be off. Run longer, for example with "
        f"tune={max(2 * run.tune, 200)}, draws={max(run.draws, 150)}, thin={2 * run.thin}, "
        f"chains={max(run.chains, 2)}.",
        ConvergenceWarning,
        skip_file_prefixes=(str(Path(__file__).parents[1]),),
    )
