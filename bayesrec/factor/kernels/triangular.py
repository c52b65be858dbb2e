"""Small dense solves inside kernels, where a call to LAPACK would cost more than the work."""

import numpy as np

from bayesrec.runtime.compiled import inline


@inline
def factorize(matrix: np.ndarray) -> None:
    """Overwrite the lower triangle of a positive definite `matrix` with its Cholesky factor L."""
    for row in range(len(matrix)):
        for column in range(row + 1):
            value = matrix[row, column]
            for inner in range(column):
                value -= matrix[row, inner] * matrix[column, inner]
            if column < row:
                matrix[row, column] = value / matrix[column, column]
            else:
                matrix[row, row] = np.sqrt(max(value, 1e-12 * abs(matrix[row, row])))


@inline
def solve_lower(lower: np.ndarray, vector: np.ndarray) -> None:
    """Overwrite `vector` with L⁻¹ times it."""
    for row in range(len(lower)):
        value = vector[row]
        for column in range(row):
            value -= lower[row, column] * vector[column]
        vector[row] = value / lower[row, row]


@inline
def solve_upper(lower: np.ndarray, vector: np.ndarray) -> None:
    """Overwrite `vector` with L⁻ᵀ times it."""
    for row in range(len(lower) - 1, -1, -1):
        value = vector[row] / lower[row, row]
        vector[row] = value
        for column in range(row):
            vector[column] -= lower[row, column] * value
