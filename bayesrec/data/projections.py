"""Free text and long vectors as a few numbers each, by truncated singular value decompositions."""

from typing import Any

import numpy as np
import pandas as pd

from bayesrec.runtime.workers import single_threaded_blas

N_COMPONENTS = 48  # twice as many lowered the validation RMSE on films' plots by only 0.001
_MAX_TERMS = 10_000  # which bounds the size of a saved fit
_STEPS = 127  # loadings are whole numbers up to this, so that they save small and exactly


def learn_terms(texts: pd.Series) -> dict[str, list]:
    """Return the words that some but not most of `texts` share, with their inverse document frequencies."""
    words, counts = _word_counts(texts)
    frequency = pd.Series(np.bincount(counts.indices, minlength=len(words)), words).sort_index()
    is_useful = frequency.between(3, 0.8 * len(texts)) & frequency.index.astype(str).str.isalnum()
    frequency = frequency[is_useful].nlargest(_MAX_TERMS)
    return {"terms": frequency.index.tolist(), "idf": np.log(len(texts) / frequency).round(3).tolist()}


def tf_idf(texts: pd.Series, terms: list[str], idf: list[float]) -> Any:
    """Return a sparse row of unit length for each text, of ``(1 + log count) * idf``."""
    from scipy.sparse import csr_array

    words, counts = _word_counts(texts)
    entries = counts.tocoo()
    columns = pd.Index(terms, dtype=object).get_indexer(words)[entries.col]
    rows, columns, counts = (array[columns >= 0] for array in (entries.row, columns, entries.data))
    weights = (1 + np.log(counts)) * np.array(idf)[columns]
    weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
    return csr_array((weights, (rows, columns)), shape=(len(texts), len(terms)))


def principal_loadings(matrix: Any) -> np.ndarray:
    """Return the leading principal directions (columns, components) of a dense or sparse `matrix`."""
    rank = min(N_COMPONENTS, matrix.shape[1], matrix.shape[0] - 1)
    if rank < 1:
        return np.empty((matrix.shape[1], 0), int)
    # Subspace iteration from a fixed start, which never makes the centred matrix dense.
    mean, basis = matrix.mean(axis=0), np.random.default_rng(0).standard_normal((matrix.shape[1], 2 * rank))
    with single_threaded_blas():
        for _ in range(6):
            basis = np.linalg.qr(matrix.T @ (matrix @ basis - mean @ basis))[0]
        _, sizes, rotation = np.linalg.svd(matrix @ basis - mean @ basis, full_matrices=False)
        loadings = basis @ rotation[:rank][sizes[:rank] > 1e-6 * max(sizes[0], np.abs(mean).max())].T
    loadings *= np.sign(loadings[np.abs(loadings).argmax(axis=0), np.arange(loadings.shape[1])])
    return np.round(loadings * _STEPS / np.abs(loadings).max(initial=1e-300)).astype(int)


def _word_counts(texts: pd.Series) -> tuple[pd.Index, Any]:
    from scipy.sparse import csr_array

    from bayesrec.data.tokens import tokenize_all

    words, codes, bounds = tokenize_all(texts.tolist())
    counts = csr_array((np.ones(len(codes)), codes, bounds), shape=(len(texts), len(words)))
    counts.sum_duplicates()
    return pd.Index(words, dtype=object), counts
