"""The Dirichlet-multinomial: counts, their posterior, its draws and the marginal likelihood.

A table holds counts with the outcomes along its last axis. Under a Dirichlet(`alpha`) prior each row's
posterior is Dirichlet(`alpha` + counts). The ``inline`` functions are for other kernels to call.
"""

import math

import numpy as np

from bayesrec.runtime.compiled import inline, kernel
from bayesrec.runtime.streams import branch, log_gamma_variate


def count_table(codes: tuple[np.ndarray, ...], shape: tuple[int, ...]) -> np.ndarray:
    """Count how often each combination of `codes`, one array (observations,) per axis of `shape`, occurs."""
    return np.bincount(np.ravel_multi_index(codes, shape), minlength=math.prod(shape)).reshape(shape)


@inline
def smoothed_share(count: float, total: float, alpha: float, n_outcomes: float) -> float:
    """Return the posterior mean probability of an outcome seen `count` times in `total`."""
    return (count + alpha) / (total + n_outcomes * alpha)


def posterior_mean(counts: np.ndarray, alpha: float) -> np.ndarray:
    """Return the posterior mean of each row of `counts` (..., outcomes): Laplace smoothing."""
    return smoothed_share.py_func(counts, counts.sum(axis=-1, keepdims=True), alpha, counts.shape[-1])


def log_marginal_likelihood(counts: np.ndarray, alpha: float | np.ndarray) -> float:
    """Return the log probability of the observed sequence, with the shares integrated out.

    Parameters
    ----------
    counts : ndarray (..., outcomes)
        Rows are independent, so their terms add.
    alpha : float or ndarray that broadcasts to `counts`
    """
    from scipy.special import gammaln

    prior = np.broadcast_to(alpha, counts.shape)
    seen = counts > 0
    cells = gammaln(counts[seen] + prior[seen]) - gammaln(prior[seen])
    used = seen.any(axis=-1)
    strength, totals = prior.sum(axis=-1)[used], counts.sum(axis=-1)[used]
    return float(cells.sum() + (gammaln(strength) - gammaln(strength + totals)).sum())


@inline
def log_dirichlet_variate(key: np.uint64, concentration: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` (outcomes,) with the log of a Dirichlet draw. `out` may be `concentration` itself."""
    largest = -np.inf
    for outcome in range(len(out)):
        out[outcome] = log_gamma_variate(branch(key, outcome), concentration[outcome])
        largest = max(largest, out[outcome])
    total = 0.0
    for outcome in range(len(out)):
        total += np.exp(out[outcome] - largest)
    log_total = largest + np.log(total)
    for outcome in range(len(out)):
        out[outcome] -= log_total


@kernel
def _draw_rows(key: np.uint64, concentration: np.ndarray, out: np.ndarray) -> None:
    for draw in range(out.shape[0]):
        for row in range(out.shape[1]):
            log_dirichlet_variate(branch(branch(key, draw), row), concentration[row], out[draw, row])


def draw_log_shares(key: np.uint64, concentration: np.ndarray, n_draws: int) -> np.ndarray:
    """Return log Dirichlet draws (draws, ..., outcomes) of each row of `concentration` (..., outcomes).

    Draw d of row r, counting rows in C order, is ``log_dirichlet_variate(branch(branch(key, d), r), ...)``.
    """
    rows = np.array(concentration, dtype=np.float64, order="C").reshape(-1, concentration.shape[-1])
    out = np.empty((n_draws, *rows.shape))
    _draw_rows(key, rows, out)
    return out.reshape(n_draws, *concentration.shape)
