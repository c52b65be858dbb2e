"""What rows share: their precision, the map from covariates to their mean, and that map's shrinkage."""

import numpy as np

from bayesrec.factor.kernels.triangular import factorize, solve_lower, solve_upper
from bayesrec.factor.priors import LEVEL_SHAPE, SHRINKAGE_SHAPE
from bayesrec.runtime.compiled import kernel
from bayesrec.runtime.normal import normals
from bayesrec.runtime.simd import LANES, store
from bayesrec.runtime.streams import branch, log_gamma_variate


@kernel
def _standard_normals(key: np.uint64, count: int) -> np.ndarray:
    values = np.empty(count + LANES, np.float32)
    for at in range(0, count, LANES):
        store(values, at, normals(key, at))
    return values


@kernel
def draw_gamma(key: np.uint64, shape: float, rate: float) -> float:
    """Return a draw from the Gamma distribution."""
    return np.exp(log_gamma_variate(key, shape)) / rate


@kernel
def draw_wishart(key: np.uint64, degrees: float, inverse_scale: np.ndarray) -> np.ndarray:
    """Return a draw from the Wishart distribution, by Bartlett's decomposition."""
    size = len(inverse_scale)
    lower = inverse_scale.copy()
    factorize(lower)
    noise = _standard_normals(branch(key, size), size * size)
    precision, line = np.zeros((size, size)), np.empty(size)
    for column in range(size):
        for row in range(size):
            line[row] = noise[column * size + row] if row > column else 0.0
        line[column] = np.sqrt(draw_gamma(branch(key, column), (degrees - column) / 2, 0.5))
        solve_upper(lower, line)
        for row in range(size):
            entry = line[row]
            for other in range(size):
                precision[row, other] += entry * line[other]
    return precision


@kernel
def draw_coefficients(
    key: np.uint64,
    gram: np.ndarray,
    cross: np.ndarray,
    precision: np.ndarray,
    shrinkage: np.ndarray,
    relaxation: float,
    coefficients: np.ndarray,
) -> None:
    """Redraw `coefficients` (covariates, size) one covariate at a time, overrelaxed by `relaxation`.

    `gram` is XᵀX for the covariates X, and `cross` is Xᵀ times the rows. A covariate's coefficients
    have the prior precision ``shrinkage[covariate] * precision``.
    """
    count, size = coefficients.shape
    lower = precision.copy()
    factorize(lower)
    noise, mean, deviation = _standard_normals(key, count * size), np.empty(size), np.empty(size)
    for covariate in range(count):
        weight = gram[covariate, covariate] + shrinkage[covariate]
        for column in range(size):
            mean[column], deviation[column] = cross[covariate, column], noise[covariate * size + column]
        for other in range(count):
            overlap = gram[covariate, other] if other != covariate else 0.0
            for column in range(size):
                mean[column] -= overlap * coefficients[other, column]
        solve_upper(lower, deviation)
        spread = np.sqrt((1.0 - relaxation * relaxation) / weight)
        for column in range(size):
            fresh = (1.0 - relaxation) * mean[column] / weight + spread * deviation[column]
            coefficients[covariate, column] = relaxation * coefficients[covariate, column] + fresh


@kernel
def draw_shrinkage(
    key: np.uint64, squares: np.ndarray, size: int, groups: np.ndarray, shrinkage: np.ndarray
) -> None:
    """Draw each group's level, then its covariates' `shrinkage`; the constant's stays as it is.

    `squares` holds each covariate's bᵀΛb, for its `size` coefficients b and the rows' precision Λ.
    """
    for group in range(1, groups[-1] + 1):
        members, summed = 0, 0.0
        for covariate in range(len(groups)):
            if groups[covariate] == group:
                members, summed = members + 1, summed + shrinkage[covariate]
        level = draw_gamma(
            branch(key, -group), LEVEL_SHAPE + SHRINKAGE_SHAPE * members, members * groups[-1] + summed
        )
        for covariate in range(len(groups)):
            if groups[covariate] == group:
                shape, rate = SHRINKAGE_SHAPE + size / 2, level + squares[covariate] / 2
                shrinkage[covariate] = draw_gamma(branch(key, covariate), shape, rate)


@kernel
def draw_gaussian(key: np.uint64, precision: np.ndarray, weighted_mean: np.ndarray) -> np.ndarray:
    """Return a draw from the normal with this precision and the mean ``precision⁻¹ weighted_mean``."""
    lower, result = precision.copy(), weighted_mean.copy()
    factorize(lower)
    solve_lower(lower, result)
    noise = _standard_normals(key, len(weighted_mean))
    for entry in range(len(weighted_mean)):
        result[entry] += noise[entry]
    solve_upper(lower, result)
    return result
