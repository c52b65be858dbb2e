"""The Gibbs steps of the embeddings: one Gaussian regression for each user and item, and their priors."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesrec.factor.covariates import Covariates
from bayesrec.factor.kernels import embeddings, grams, population, rescaling, scores
from bayesrec.factor.priors import FactorPriors, factor_scale_shape
from bayesrec.factor.sweep import Chain, Step

_OTHER = {"users": "items", "items": "users"}
_CHUNK = 2**13  # ratings whose products stay in the cache
_SPARSE = 50  # ratings for each id. With more, the factors' scale mixes well on a quarter of the moves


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


class Population:
    """One side's embeddings `rows` (rows, size), and the priors of the free ones, which come first.

    Those are normal, with `means` (copies, free rows of a copy, size) and `precisions` (copies, size, size).
    """

    def __init__(self, rows: np.ndarray, means: np.ndarray, precisions: np.ndarray) -> None:
        self.rows, self.means, self.precisions = rows, means, precisions
        self._prior_of = np.tile(np.arange(len(means)), means.shape[1])
        self._prior: RowPrior | None = None

    def prior(self, has_moved: bool) -> RowPrior:
        """Return the priors as the kernels read them."""
        if has_moved or self._prior is None:
            precisions = self.precisions.astype(np.float32, order="C")
            self._prior = RowPrior(precisions, self._prior_of, _interleaved(self.means @ precisions))
        return self._prior

    def deviations(self) -> np.ndarray:
        """Return the free rows less their prior means."""
        return self.rows[: len(self._prior_of)] - _interleaved(self.means)

    def bias_deviations(self) -> np.ndarray:
        """Return how far each free row's bias is from its prior mean given its factors."""
        slopes = (self.precisions[:, -1] / self.precisions[:, -1, -1:]).astype(np.float32)[:, :, None]
        rows = self.rows[: len(self._prior_of)].reshape(-1, *slopes.shape[:2]).transpose(1, 0, 2)
        return _interleaved(rows @ slopes - self.means @ slopes).ravel()

    def set_bias_variance(self, variance: float) -> None:
        """Change the prior variance of a bias given the factors, and nothing else."""
        line = self.precisions[0, -1].copy()
        self.precisions[0] += (1 / (variance * line[-1]) - 1) * np.outer(line, line) / line[-1]


def _interleaved(by_copy: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(by_copy.transpose(1, 0, 2), np.float32).reshape(-1, by_copy.shape[2])


class EmbeddingStep(Step):
    """Draws the users' embeddings, then the items', under given priors."""

    def __init__(self, chain: Chain, sides: dict[str, Population]) -> None:
        super().__init__(chain, **{f"{name}_rows": side.rows for name, side in sides.items()})
        design, rank = chain.design, sides["users"].rows.shape[1] - 1
        self.sides, self.by_id = sides, {f"{name}_rows": side for name, side in design.sides.items()}
        self.roots = {"users": chain.roots, "items": np.ones(len(sides["items"].rows), np.float32)}
        self.packed, self.parts = {}, {}
        for name, (batches, sources, _) in design.regressions.items():
            self.packed[name] = grams.Regressors.empty(len(self.roots[_OTHER[name]][sources]), rank)
            self.parts[name] = chain.shares(batches.work(24 + rank))  # a solve costs so many neighbours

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
        for name, (batches, sources, roots) in chain.design.regressions.items():
            side, other, packed = self.sides[name], _OTHER[name], self.packed[name]
            grams.pack(self.sides[other].rows[sources], self.roots[other][sources] * roots, packed)
            regression = (
                batches,
                targets,
                packed,
                self.roots[name],
                side.prior(chain.learns),
                chain.relaxation,
            )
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
        sides = {}
        for name, side in chain.design.sides.items():
            rows = sds * chain.random.standard_normal((len(side.codes), rank + 1), np.float32)
            sides[name] = Population(rows, np.zeros_like(rows)[None], np.diag(1 / variances)[None])
        super().__init__(chain, sides)
        self.covariates, self.rank, self.priors = covariates, rank, priors
        self.state["factor_scale"] = np.ones(1)
        for name in sides:
            count = len(covariates[name].groups)
            self.state[f"{name}_coefficients"] = np.zeros((count, rank + 1))
            self.state[f"{name}_precision"] = sides[name].precisions[0]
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
        design, sweeps = self.chain.design, self.chain.sweeps
        is_due = len(design) < _SPARSE * (design.users.n_free + design.items.n_free) or sweeps % 8 < 2
        # The move can cost more than the rest of a plain BPMF sweep, which is chosen for speed.
        if is_due and self.chain.relaxation and self.chain.likelihood.likelihood.n_personal:
            self._rescale("items" if sweeps % 2 else "users")
        super().draw()

    def bias_variance_prior(self) -> tuple[float, float, float]:
        """Return the log prior of log v, a bias's variance given the factors, as weights on log v, v, 1/v."""
        (degrees, scatter), line = self._precision_prior("users"), self.state["users_precision"][-1]
        return -(degrees + self.rank) / 2, 0.0, -(line @ scatter @ line) / line[-1] ** 2 / 2

    def _precision_prior(self, name: str) -> tuple[int, np.ndarray]:
        """Return the Wishart of a side's precision given its coefficients, but not its rows."""
        (degrees, inverse_scale), coefficients = self._wishart(), self.state[f"{name}_coefficients"]
        return degrees + len(coefficients), inverse_scale + coefficients.T * self.state[
            f"{name}_shrinkage"
        ] @ coefficients

    def _rescale(self, name: str) -> None:
        """Multiply one side's deviations from their prior means, and their prior sd, in each direction.

        The directions are the other side's principal ones, which this leaves as they are. Along the weak
        ones the ratings allow large moves.
        """
        chain, design, side, rank = self.chain, self.chain.design, self.sides[name], self.rank
        others = self.sides[_OTHER[name]].rows[:, :-1]
        basis = np.linalg.eigh(others.T @ others)[1]
        deviations = side.deviations()[:, :-1] @ basis
        factors = (deviations, others @ basis)[:: 1 if name == "users" else -1]

        def gram(first: int, last: int) -> None:
            columns = rescaling.products(
                first,
                last,
                design.starts,
                design.item_of,
                *factors,
                chain.latent,
                chain.scores,
                chain.roots,
                design.weights,
            )
            grams[first] = columns.T @ columns

        grams: dict[int, np.ndarray] = {}
        chain.pool.run(gram, design.spans(_CHUNK))
        frame = np.eye(rank + 1)
        frame[:-1, :-1] = basis
        frame += frame @ (np.eye(rank + 1) - frame.T @ frame) / 2  # orthogonal beyond float32
        (degrees, scatter), precision = self._precision_prior(name), frame.T @ side.precisions[0] @ frame
        summed = np.sum([grams[first] for first in sorted(grams)], axis=0, dtype=np.float64)
        multipliers = rescaling.draw_multipliers(
            chain.key("factor multipliers"), summed, frame.T @ scatter @ frame * precision, degrees
        )
        side.rows[:, :-1] += deviations @ (basis * np.float32(multipliers[:-1] - 1)).T
        side.precisions[0] = frame / multipliers @ precision @ (frame / multipliers).T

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
        degrees = degrees + sum(covariates.rated.shape)
        scatter = inverse_scale + rows.T @ rows + half + half.T
        precision[:] = population.draw_wishart(chain.key(f"{name} precision"), degrees, scatter)
        key = chain.key(f"{name} coefficients")
        population.draw_coefficients(key, gram, cross, precision, shrinkage, chain.relaxation, coefficients)
        squares = (coefficients @ precision * coefficients).sum(axis=1)
        key = chain.key(f"{name} shrinkage")
        population.draw_shrinkage(key, squares, self.rank + 1, covariates.groups, shrinkage)
        # Unlike @, this uses BLAS even for a single covariate.
        np.dot(covariates.rated, coefficients.astype(np.float32), out=self.sides[name].means[0])
