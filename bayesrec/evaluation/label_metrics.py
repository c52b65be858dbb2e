"""How right and how honest a classifier's probabilities are."""

from typing import Any

import numpy as np
import pandas as pd

from bayesrec.data.ids import Ids
from bayesrec.errors import InputError
from bayesrec.evaluation.estimates import Estimate, clustered_mean

_BINS = 15


def classifier_scores(fit: Any, data: Any, labels: pd.Series) -> pd.DataFrame:
    """Return the accuracy, the log loss and the expected calibration error, with standard errors."""
    probabilities, truth = fit.predict_proba(data).to_numpy(), Ids(fit.labels).codes(labels)
    if (truth < 0).any():
        raise InputError(
            f"The test label {labels.tolist()[truth.argmin()]!r} never occurs in training, so it can't be "
            "scored. Add examples of it, or drop its rows."
        )
    rows = np.arange(len(truth))
    right, confidence = probabilities.argmax(axis=1) == truth, probabilities.max(axis=1)
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    losses = -np.log(np.maximum(probabilities[rows, truth], np.finfo(float).tiny))
    metrics = {
        "accuracy": clustered_mean(right.astype(float), rows),
        "log_loss": clustered_mean(losses, rows),
        "ece": Estimate(float(np.abs(np.bincount(bins, right - confidence)).sum() / len(rows))),
    }
    return pd.DataFrame(metrics.values(), pd.Index(metrics, name="metric")).assign(n=len(rows))
