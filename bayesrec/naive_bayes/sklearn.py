"""The text classifier as a scikit-learn estimator. It needs the ``sklearn`` extra."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from bayesrec.data.tokens import Tokenizer
from bayesrec.naive_bayes.text import TextNaiveBayes


class TextClassifier(ClassifierMixin, BaseEstimator):
    """`TextNaiveBayes`, with the same parameters, for ``Pipeline`` and ``cross_val_score``.

    Attributes
    ----------
    posterior_ : TextFit
        The fit itself, for intervals and top words.
    classes_ : ndarray (classes,)
    """

    def __init__(
        self,
        alpha: float | None = None,
        ngrams: int = 2,
        binary: bool = True,
        calibrate: bool = True,
        tokenizer: Tokenizer | None = None,
    ) -> None:
        self.alpha = alpha
        self.ngrams = ngrams
        self.binary = binary
        self.calibrate = calibrate
        self.tokenizer = tokenizer

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to the texts `X` and their labels `y`."""
        self.posterior_ = TextNaiveBayes(**self.get_params(deep=False)).fit(X, y, random_seed=0)
        self.classes_ = np.unique(y)  # scikit-learn's metrics assume this order
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return probabilities (texts, classes) in the order of `classes_`."""
        check_is_fitted(self)
        columns = self.posterior_.scorer.training.labels.codes(self.classes_)
        return self.posterior_.predict_proba(X).to_numpy()[:, columns]

    def predict(self, X: Any) -> np.ndarray:
        """Return each text's most probable label."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags
