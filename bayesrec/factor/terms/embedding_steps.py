"""The Gibbs steps of the embeddings: one Gaussian regression for each user and item, and their priors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from bayesrec.factor.covariates import Covariates
from bayesrec.factor.kernels import embeddings, grams, population, scores
from bayesrec.factor.priors import FactorPriors, factor_scale_shape
from bayesrec.factor.sweep import Chain, Step


class RowPrior(NamedTuple):
    """Embeddings' normal priors, as the kernels read them.

    Attributes
    ----------
    precisions : float32 array (copies, size, size)
    prior_of : int64 array (rows,)
        Which of those each row has.
    weighted_means : float32 array (rows, size)
        Each row's prior mean times its precision.
    """

    precisions: np.ndarray
    prior_of: np.ndarray
    weighted_means: np.ndarray

    @classmethod
    def of(cls, covariates: np.ndarray, coefficients: np.ndarray, precisions: np.ndarray) -> Self:
        """Give each row of `covariates` a copy for each of `coefficients` and `precisions`."""
        n_copies, size = precisions.shape[:2]
        if len(covariates) < covariates.shape[1]:  # the cheaper order
            weighted = (covariates @ coefficients @ precisions).transpose(1, 0, 2)
        else:
            weights = np.hstack(list(coefficients @ precisions), dtype=np.float32)
            weighted = np.dot(
                covariates.astype(np.float32, copy=False), weights
            )  # @ skips BLAS for one column
        return cls(
            precisions.astype(np.float32, order="C"),
            np.tile(np.arange(n_copies), len(covariates)),
            np.ascontiguousarray(weighted.reshape(-1, size), np.float32),
        )


@dataclass
class Population:
    """One side's embeddings (rows, rank + 1), and the prior of those that are redrawn."""

    rows: np.ndarray
    prior: Any = None


class EmbeddingStep(Step):
    """Draws the users' embeddings, then the items', under given priors."""

    def __init__(self, chain: Chain, sides: dict[str, Population]) -> None:
        super().__init__(chain, **{f"{name}_rows": side.rows for name, side in sides.items()})
        design, rank = chain.design, sides["users"].rows.shape[1] - 1
        self.sides, self.by_id = sides, {f"{name}_rows": side for name, side in design.sides.items()}
        self.roots = {"users": chain.roots, "items": np.ones(len(sides["items"].rows), np.float32)}
        self.packed = {name: grams.Regressors.empty(len(side.rows), rank) for name, side in sides.items()}
        # Solving a row costs about as much as summing 24 + rank neighbours.
        self.parts = {name: chain.shares(batches.work(24 + rank)) for name, batches in design.batches.items()}

    def set_scores(self, first: int, last: int) -> None:
        """Start the scores of the ratings by users `first` to `last` from this term."""
        design, (users, items) = self.chain.design, (side.rows for side in self.sides.values())
        factors = scores.factors_of(users)
        scores.score_ratings(
            first, last, design.starts, design.item_of, users, items, factors, self.chain.scores
        )

    def draw(self) -> None:
        """Regress what the other terms leave of the latent ratings. This uses up the scores."""
        chain = self.chain
        targets = chain.scores if chain.others else chain.latent

        def subtract_others(first: int, last: int) -> None:
            span = slice(chain.design.starts[first], chain.design.starts[last])
            targets[span] = chain.latent[span]
            for step in chain.others:
                step.add_scores(first, last, -1.0, targets)

        if chain.others:
            chain.pool.run(subtract_others, chain.by_users)
        for name, batches in chain.design.batches.items():
            side, other = self.sides[name], "items" if name == "users" else "users"
            grams.pack(self.sides[other].rows, self.roots[other], self.packed[other])
            regression = batches, targets, self.packed[other], self.roots[name], side.prior, chain.relaxation
            key = chain.key(name)
            chain.pool.run(
                embeddings.draw_embeddings,
                [(key, *part, *regression, side.rows) for part in self.parts[name]],
            )


class HierarchicalStep(EmbeddingStep):
    """Also draws each side's Normal-Wishart prior, whose mean is linear in the covariates."""

    unsaved = ("factor_scale", "users_shrinkage", "items_shrinkage")

    def __init__(
        self, chain: Chain, covariates: dict[str, Covariates], rank: int, priors: FactorPriors
    ) -> None:
        variances = priors.row_variances(rank)
        sds = np.sqrt(np.minimum(variances, 1), dtype=np.float32)
        sides = {
            name: Population(sds * chain.random.standard_normal((len(side.codes), rank + 1), np.float32))
            for name, side in chain.design.sides.items()
        }
        super().__init__(chain, sides)
        self.covariates, self.rank, self.priors = covariates, rank, priors
        self.state["factor_scale"] = np.ones(1)
        for name, side in covariates.items():
            count = len(side.groups)
            self.state[f"{name}_coefficients"] = np.zeros((count, rank + 1))
            self.state[f"{name}_precision"] = np.diag(1 / variances)
            self.state[f"{name}_shrinkage"] = np.append(1.0, np.full(count - 1, 2.0 * count))

    def prior_draws(self) -> list[Callable[[], None]]:
        """Return a draw of each side's prior."""
        return [partial(self._draw_prior, name) for name in self.sides]

    def draw(self) -> None:
        """Draw the multiplier of the factors' prior variance, and then the embeddings."""
        state, rank, (degrees, inverse_scale) = self.state, self.rank, self._wishart()
        trace = (state["users_precision"] + state["items_precision"])[:rank, :rank].trace()
        shape = factor_scale_shape(len(self.chain.design))
        rate = shape + trace * inverse_scale[0, 0] / state["factor_scale"][0] / 2
        state["factor_scale"][0] = population.draw_gamma(
            self.chain.key("factor scale"), shape + degrees * rank, rate
        )
        super().draw()

    def _wishart(self) -> tuple[int, np.ndarray]:
        return self.priors.wishart(self.priors.row_variances(self.rank, self.state["factor_scale"][0]))

    def _draw_prior(self, name: str) -> None:
        chain, rows, covariates = self.chain, self.sides[name].rows, self.covariates[name]
        coefficients, precision, shrinkage = (
            self.state[f"{name}_{part}"] for part in ("coefficients", "precision", "shrinkage")
        )
        gram, cross = covariates.gram, (covariates.rated.T @ rows).astype(np.float64)
        # The residuals' scatter and the coefficients' own, from moments, without forming the residuals.
        half = coefficients.T @ ((gram @ coefficients + shrinkage[:, None] * coefficients) / 2 - cross)
        degrees, inverse_scale = self._wishart()
        degrees, scatter = (
            degrees + sum(covariates.rated.shape),
            inverse_scale + rows.T @ rows + half + half.T,
        )
        precision[:] = population.draw_wishart(chain.key(f"{name} precision"), degrees, scatter)
        key = chain.key(f"{name} coefficients")
        population.draw_coefficients(key, gram, cross, precision, shrinkage, chain.relaxation, coefficients)
        squares = (coefficients @ precision * coefficients).sum(axis=1)
        key = chain.key(f"{name} shrinkage")
        population.draw_shrinkage(key, squares, self.rank + 1, covariates.groups, shrinkage)
        self.sides[name].prior = RowPrior.of(covariates.rated, coefficients[None], precision[None])
