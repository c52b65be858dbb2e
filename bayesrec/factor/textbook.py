"""The classic regularised factorization, exactly as the textbooks write it."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesrec.data.ids import Ids
from bayesrec.data.ratings import Ratings, as_ratings
from bayesrec.errors import ConvergenceWarning, InputError
from bayesrec.factor.base import FactorModel, checked_rank
from bayesrec.factor.design import Design
from bayesrec.factor.likelihoods import Gaussian
from bayesrec.factor.parts import Part
from bayesrec.factor.terms.penalized import PenalizedEmbeddings, item_means
from bayesrec.posterior.model import Seed, resolve_seed
from bayesrec.runtime.compiled import kernel
from bayesrec.runtime.limits import require_choice, require_memory, require_positive
from bayesrec.runtime.streams import generator
from bayesrec.runtime.workers import single_threaded_blas

_MAX_ITERATIONS = 10_000  # MovieLens 100K takes a few hundred


@dataclass(frozen=True, eq=False)
class MapEstimate:
    """The factors that minimise the cost.

    Attributes
    ----------
    user_factors, item_factors : DataFrame
        A row per id, a column per factor.
    item_means : Series
        What mean normalisation took from each item's ratings.
    cost : float
    """

    user_factors: pd.DataFrame
    item_factors: pd.DataFrame
    item_means: pd.Series
    cost: float

    def matrix(self) -> pd.DataFrame:
        """Return every predicted rating, users by items."""
        return self.predict_from(self.user_factors)

    def predict_from(self, user_factors: Any) -> Any:
        """Predict every item's rating for stated tastes.

        One vector of factors gives a Series by item. A DataFrame, matrix or dict of vectors gives a
        DataFrame of users by items.
        """
        if isinstance(user_factors, Mapping):
            user_factors = pd.DataFrame.from_dict(dict(user_factors), orient="index")
        tastes, rank = np.asarray(user_factors, np.float64), self.item_factors.shape[1]
        if tastes.ndim not in (1, 2) or tastes.shape[-1] != rank:
            raise InputError(f"Each user needs {rank} factors, but user_factors has shape {tastes.shape}.")
        require_memory(
            16 * tastes.size / rank * len(self.item_means), "This matrix", "Pass fewer users to predict_from."
        )
        ratings = tastes @ self.item_factors.to_numpy().T + self.item_means.to_numpy()
        if tastes.ndim == 1:
            return pd.Series(ratings, self.item_means.index, name="expected")
        return pd.DataFrame(
            ratings,
            user_factors.index if isinstance(user_factors, pd.DataFrame) else None,
            self.item_means.index,
        )


@dataclass(frozen=True, repr=False)
class TextbookFactorization(FactorModel):
    """Factorization with unit noise and fixed normal priors, whose negative log posterior is `cost`.

    ``J = ½ Σ (θᵤ·xᵢ + μᵢ − rᵤᵢ)² + penalty / 2 · (Σ‖xᵢ‖² + Σ‖θᵤ‖²)``, over the observed ratings.

    Parameters
    ----------
    rank : int
    penalty : float
    center : bool
        Whether μᵢ is the item's mean rating (the mean of all ratings, for an item with none) or 0.
    """

    rank: int = 10
    penalty: float = 1.0
    center: bool = True

    def __post_init__(self) -> None:
        checked_rank(self.rank)
        if self.penalty != 0:
            require_positive("penalty", self.penalty)
        require_choice("center", self.center, (True, False))

    def cost(self, ratings: Any, user_factors: Any, item_factors: Any) -> float:
        """Return J. Factors are DataFrames indexed by id, or arrays in the order of the ratings' ids."""
        return self._evaluated(_plain(ratings), user_factors, item_factors)[0]

    def gradient(
        self, ratings: Any, user_factors: Any, item_factors: Any
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the derivatives of J in the users' factors and in the items'."""
        ratings = _plain(ratings)
        return _labelled(ratings, self._evaluated(ratings, user_factors, item_factors)[1])

    def find_map(self, ratings: Any, *, random_seed: Seed = 0) -> MapEstimate:
        """Minimise J over both sets of factors by L-BFGS, from small random values."""
        from scipy.optimize import minimize

        ratings = _plain(ratings)
        data = self._arrays(ratings)
        counts = np.bincount(np.concatenate(data[:2]), minlength=ratings.n_users + ratings.n_items)[:, None]
        require_memory(300 * len(counts) * self.rank, "find_map", "Lower rank.")
        # Rows with many ratings are far more curved than the rest; this evens that out.
        units = np.where(counts > 0, 1 / np.sqrt(np.maximum(counts, 1) * 0.2 + self.penalty), 0.0)
        start = 0.1 * generator(resolve_seed(random_seed)).standard_normal((len(counts), self.rank))

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            cost, slopes = _cost_and_gradient(*data, point.reshape(start.shape) * units)
            return cost, (slopes * units).ravel()

        with single_threaded_blas():
            options = {"maxiter": _MAX_ITERATIONS, "ftol": 1e-13, "gtol": 1e-7, "maxcor": 5}
            found = minimize(objective, start.ravel(), jac=True, method="L-BFGS-B", options=options)
        if found.nit >= _MAX_ITERATIONS:
            warnings.warn(
                "find_map stopped short of the minimum. Raise penalty or lower rank.",
                ConvergenceWarning,
                stacklevel=2,
            )
        means = pd.Series(
            self.center * item_means(ratings)[:-1], ratings.items.labels.rename("item"), name="mean"
        )
        return MapEstimate(*_labelled(ratings, found.x.reshape(start.shape) * units), means, float(found.fun))

    def parts(self, design: Design, cores: int | None = None) -> list[Part]:
        """Return unit noise and the penalised factors."""
        _plain(design.ratings)
        if any(side.features for side in design.sides.values()):
            raise InputError("The textbook factorization takes no features. Use MatrixFactorization().")
        return [Gaussian(user_noise=False, textbook=True), *PenalizedEmbeddings.of(design, self, cores)]

    def part_classes(self) -> list[type[Part]]:
        """Return the classes of `parts`."""
        return [Gaussian, PenalizedEmbeddings]

    def describe(self) -> dict[str, str]:
        """Return the likelihood and the prior."""
        mean = f"user factors · item factors (rank {self.rank})" + " + item mean" * bool(self.center)
        return {"likelihood": f"Normal({mean}, sd 1)", "factors": f"Normal(0, variance 1 / {self.penalty:g})"}

    def _arrays(self, ratings: Ratings) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """Return the arguments of `_cost_and_gradient`, for users' factors stacked on items'."""
        centered = ratings.values - self.center * item_means(ratings)[ratings.item_codes]
        return (
            ratings.user_codes.astype(np.int64),
            ratings.item_codes.astype(np.int64) + ratings.n_users,
            centered,
            float(self.penalty),
        )

    def _evaluated(self, ratings: Ratings, user_factors: Any, item_factors: Any) -> tuple[float, np.ndarray]:
        sides = (
            self._aligned("user", user_factors, ratings.users),
            self._aligned("item", item_factors, ratings.items),
        )
        return _cost_and_gradient(*self._arrays(ratings), np.ascontiguousarray(np.vstack(sides)))

    def _aligned(self, side: str, factors: Any, ids: Ids) -> np.ndarray:
        matrix = np.asarray(factors, np.float64)
        if isinstance(factors, pd.DataFrame):
            rows = Ids.from_labels(factors.index).codes(ids.labels)
            if rows.min() < 0:
                raise InputError(
                    f"{side}_factors has no row for the {side} {ids.texts[np.argmax(rows < 0)]!r}."
                )
            matrix = matrix[rows]
        if matrix.shape != (len(ids), self.rank):
            raise InputError(f"{side}_factors must have shape {(len(ids), self.rank)}, not {matrix.shape}.")
        return matrix


def _labelled(ratings: Ratings, stacked: np.ndarray) -> tuple[pd.DataFrame, pd.DataFrame]:
    columns = pd.RangeIndex(stacked.shape[1], name="factor")
    return (
        pd.DataFrame(stacked[: ratings.n_users], ratings.users.labels.rename("user"), columns),
        pd.DataFrame(stacked[ratings.n_users :], ratings.items.labels.rename("item"), columns),
    )


@kernel
def _cost_and_gradient(
    users: np.ndarray, items: np.ndarray, centered: np.ndarray, penalty: float, factors: np.ndarray
) -> tuple[float, np.ndarray]:
    slopes, squares = np.empty_like(factors), 0.0
    for row in range(len(factors)):
        for column in range(factors.shape[1]):
            slopes[row, column] = penalty * factors[row, column]
            squares += penalty * factors[row, column] ** 2
    for rating in range(len(centered)):
        user, item, error = np.uint64(users[rating]), np.uint64(items[rating]), -centered[rating]
        for column in range(factors.shape[1]):
            error += factors[user, column] * factors[item, column]
        squares += error * error
        for column in range(factors.shape[1]):
            slopes[user, column] += error * factors[item, column]
            slopes[item, column] += error * factors[user, column]
    return squares / 2, slopes


def _plain(ratings: Any) -> Ratings:
    return as_ratings(ratings).plain("The textbook factorization")
