"""Convergence, judged on predictions and noise scales: raw factors rotate between draws."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from bayesrec.errors import ConvergenceWarning, Keyword
from bayesrec.posterior.model import Run
from bayesrec.runtime.streams import generator

MONITORED = 200  # enough for a 95th percentile, and quick
MAX_R_HAT = 1.05
MIN_ESS = 100  # the Monte Carlo error of a mean is then a tenth of its posterior sd
_MIN_DRAWS = 4  # per chain, for ArviZ


def monitored_rows(count: int) -> np.ndarray:
    """Return up to a few hundred of `count` training rows, the same ones for every fit of the same data."""
    return np.sort(generator(0).choice(count, min(count, MONITORED), replace=False))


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


def diagnosis(quantities: dict[str, np.ndarray], chains: int) -> pd.DataFrame:
    """Return a row for each named array of draws (quantities, draws)."""
    rows = {}
    for name, draws in quantities.items():
        r_hat, ess = (pd.Series(values) for values in r_hat_and_ess(draws[:MONITORED], chains))
        rows[name] = {
            "monitored": len(draws[:MONITORED]),
            "r_hat": r_hat.quantile(0.95),
            "ess_bulk": ess.median(),
        }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("quantity")
    table["converged"] = (table["r_hat"] <= MAX_R_HAT) & (table["ess_bulk"] >= MIN_ESS)
    table.attrs = {"r_hat": "95th percentile", "ess_bulk": "median"}
    return table


def convergence_line(table: pd.DataFrame) -> str:
    """Say how the monitored predictions mixed, given the table of `diagnosis`."""
    row = table.loc["predictions"]
    if np.isnan(row["r_hat"]):
        return "too few draws to judge"
    return (
        f"R-hat {row['r_hat']:.3f} (95th percentile), bulk ESS {row['ess_bulk']:.0f} (median) of predictions"
    )


def warn_unless_converged(table: pd.DataFrame, run: Run) -> None:
    """Warn, and say what to change, if the monitored predictions have not mixed."""
    if table.loc["predictions", "converged"]:
        return
    warnings.warn(
        ConvergenceWarning(
            f"The fit has not converged: {convergence_line(table)}; R-hat should be at most "
            f"{MAX_R_HAT} and ESS at least {MIN_ESS}. Its intervals may be off. Run longer, for "
            "example with ",
            Keyword("tune", max(2 * run.tune, 200)),
            ", ",
            Keyword("draws", max(run.draws, 150)),
            ", ",
            Keyword("thin", 2 * run.thin),
            ", ",
            Keyword("chains", max(run.chains, 2)),
            ".",
        ),
        skip_file_prefixes=(str(Path(__file__).parents[1]),),
    )
