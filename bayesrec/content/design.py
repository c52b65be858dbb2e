"""The items' features as a design matrix."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesrec.data.features import Encoder, encode_features
from bayesrec.data.ratings import Ratings
from bayesrec.errors import InputError, Keyword


@dataclass(frozen=True, eq=False)
class Design:
    """A row for each item, and a last one for every unknown item.

    Attributes
    ----------
    names : tuple of str, one for each weight
    matrix : ndarray (items + 1, weights)
    described : ndarray of bool (items + 1,)
        False for items that came after the features did. They get the average features.
    """

    names: tuple[str, ...]
    matrix: np.ndarray
    described: np.ndarray

    def extended(self, n_items: int) -> "Design":
        """Return the design for `n_items` items, of which the added ones have no features."""
        rows = np.minimum(np.arange(n_items + 1), len(self.matrix) - 1)
        return Design(self.names, self.matrix[rows], self.described[rows])

    def featureless(self, ratings: Ratings) -> np.ndarray:
        """Tell which items have neither features nor ratings."""
        return ~self.described & (np.bincount(ratings.item_codes, minlength=len(self.matrix)) == 0)


def designed(
    ratings: Ratings, item_features: Any, intercept: bool, standardize: bool
) -> tuple[Ratings, Design, dict[str, Encoder]]:
    """Return `ratings` with the items that only `item_features` has, the design and the encoder."""
    ratings.plain("ContentRegression")
    if item_features is None:
        raise InputError(
            "ContentRegression needs ",
            Keyword("item_features"),
            ", a DataFrame indexed by item. Without features, use MatrixFactorization or NaiveBayesCF.",
        )
    features = encode_features(item_features, ratings.items, standardize=standardize)
    if not features.names:
        raise InputError("No column of item_features tells items apart. Pass numbers, categories or labels.")
    matrix = np.hstack([np.ones((len(features.ids), int(intercept))), features.matrix])
    names = ("intercept",) * intercept + tuple(features.names)
    design = Design(names, np.vstack([matrix, matrix.mean(axis=0)]), np.arange(len(matrix) + 1) < len(matrix))
    return (
        ratings.with_ids(items=features.ids),
        design,
        {"items": features.encoder} if features.encoder else {},
    )
