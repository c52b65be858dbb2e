"""A linear regression as a term. Its coefficients are one Gibbs block with the users' biases."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bayesrec.factor.design import Design
from bayesrec.factor.parts import OffsetStep, Term, Unknown
from bayesrec.factor.sweep import Arrays, Chain, Step
from bayesrec.posterior.model import Run
from bayesrec.ranking.pairs import Pairs
from bayesrec.runtime.compiled import kernel

# A pooled group's variance is inverse gamma with this shape and scale. Unlike a half-normal sd it stays clear
# of 0, so that a real effect among a few levels is not shrunk away.
POOLED_SHAPE, POOLED_SCALE = 1.0, 0.05


class Columns(NamedTuple):
    """A sparse matrix, of which each row has the `values` (rows, n) in the columns `index` (rows, n)."""

    index: np.ndarray  # type: ignore[assignment]
    values: np.ndarray

    def matrix(self, width: int) -> Any:
        """Return it as a SciPy array."""
        from scipy.sparse import csr_array

        starts = np.arange(len(self.index) + 1) * self.index.shape[1]
        return csr_array((self.values.ravel(), self.index.ravel(), starts), (len(self.index), width))


@dataclass(frozen=True, kw_only=True, eq=False)
class Regression(Term):
    """Adds ``columns(pairs) @ transform @ coefficients``.

    Coefficients of group -1 are Normal(0, `prior_sd`). Those of any other group are pooled: they share a
    learnt sd. A subclass defines `columns` and `coefficient_groups`.
    """

    prior_sd: float = 0.5

    def columns(self, pairs: Pairs) -> Columns:
        """Return the pairs' rows of the design matrix."""
        raise NotImplementedError

    @property
    def coefficient_groups(self) -> np.ndarray:
        """Each coefficient's group."""
        raise NotImplementedError

    @cached_property
    def transform(self) -> np.ndarray:
        """The matrix (columns, coefficients) that, for instance, centres indicators and keeps them sparse."""
        return np.eye(len(self.coefficient_groups))

    @property
    def coefficients(self) -> np.ndarray:
        """The draws (draws, coefficients)."""
        return self.draws[f"{self.name}_coefficients"]

    def step(self, chain: Chain) -> Step:
        """Start from no effect."""
        return _Step(chain, self)

    def add_scores(self, pairs: Pairs, draws: np.ndarray, scores: np.ndarray) -> Unknown | None:
        """Add the linear predictor."""
        weights = (self.transform @ self.coefficients[draws].T).astype(np.float32)
        scores[:, : len(draws)] += self.columns(pairs).matrix(len(weights)) @ weights
        return None

    def twin(self, design: Design) -> Any:
        """Add the coefficients, non-centred."""
        import pymc as pm
        import pytensor.tensor as pt

        groups, sds = self.coefficient_groups, pt.as_tensor([self.prior_sd])
        if groups.max() >= 0:
            variances = pm.InverseGamma(
                f"{self.name}_variances", POOLED_SHAPE, POOLED_SCALE, shape=int(groups.max()) + 1
            )
            sds = pt.concatenate([pm.Deterministic(f"{self.name}_sds", pt.sqrt(variances)), sds])
        offsets = pm.Normal(f"{self.name}_offsets", shape=len(groups))
        weights = self.transform @ pm.Deterministic(f"{self.name}_coefficients", sds[groups] * offsets)
        index, values = self.columns(design.pairs)
        return (weights[index] * values).sum(axis=1)

    def from_trace(self, trace: Any) -> Self:
        """Read the coefficients, and the pooled groups' sds."""
        names = [
            f"{self.name}_coefficients",
            *[f"{self.name}_sds"] * bool(self.coefficient_groups.max() >= 0),
        ]
        return replace(self, draws={name: trace[name] for name in names})

    def with_prior_draws(self, run: Run, random: np.random.Generator) -> Self:
        """Draw the sds and the coefficients."""
        groups = self.coefficient_groups
        sds = random.gamma(POOLED_SHAPE, 1 / POOLED_SCALE, (run.total, groups.max() + 1)) ** -0.5
        coefficients = random.normal(0, np.c_[sds, np.full(run.total, self.prior_sd)][:, groups])
        return replace(self, draws={f"{self.name}_coefficients": coefficients, f"{self.name}_sds": sds})

    def log_prior(self) -> Arrays:
        """Return the log prior of the slopes and of the pooled variances."""
        density = (
            -0.5 * (self.coefficients[:, self.coefficient_groups < 0] ** 2).sum(axis=1) / self.prior_sd**2
        )
        if (sds := self.draws.get(f"{self.name}_sds")) is not None:
            density -= ((POOLED_SHAPE + 1) * np.log(sds**2) + POOLED_SCALE / sds**2).sum(axis=1)
        return {self.name: density}

    def settings(self) -> dict[str, Any]:
        """Add the prior."""
        return super().settings() | {"prior_sd": self.prior_sd}


class _Sums(NamedTuple):
    """Each user's weighted sums: of the columns (users, width), and of their products in `cells`."""

    columns: Columns
    firsts: Any
    seconds: Any
    cells: np.ndarray

    @classmethod
    def of(cls, design: Design, term: Regression) -> Self:
        from scipy.sparse import csr_array

        (index, values), width, users = term.columns(design.pairs), len(term.transform), design.user_of
        weighted = values * design.weights[: len(design), None] if len(design.weights) else values
        n_users = len(design.users.codes)
        seconds: Any = 0
        firsts = csr_array(
            (weighted.ravel(), (users.repeat(index.shape[1]), index.ravel())), (n_users, width), float
        )
        for one, other in zip(*np.tril_indices(index.shape[1]), strict=True):
            products = weighted[:, one] * values[:, other] / (1 + (one == other))
            seconds += csr_array(
                (products, (users, index[:, one] * width + index[:, other])), (n_users, width**2), float
            )
        cells, numbers = np.unique(seconds.indices, return_inverse=True)
        seconds = csr_array((seconds.data, numbers, seconds.indptr), (n_users, len(cells))).T.tocsr()
        dense = firsts.nnz > 0.1 * n_users * width
        return cls(Columns(index, values), firsts.toarray() if dense else firsts, seconds, cells)


class _Step(OffsetStep):
    def __init__(self, chain: Chain, term: Regression) -> None:
        self.term, groups = term, term.coefficient_groups
        self.coefficients, self.sds = np.zeros(len(groups)), np.full(groups.max() + 1, term.prior_sd)
        state = {f"{term.name}_coefficients": self.coefficients} | (
            {f"{term.name}_sds": self.sds} if len(self.sds) else {}
        )
        super().__init__(chain, **state)
        if term.name not in chain.design.memo:
            chain.design.memo[term.name] = _Sums.of(chain.design, term)
        self.sums = chain.design.memo[term.name]

    def refresh(self) -> None:
        self._move(np.zeros(len(self.chain.roots)))

    def _move(self, shifts: np.ndarray) -> None:
        chain, weights = self.chain, (self.term.transform @ self.coefficients).astype(np.float32)
        arrays = chain.design.starts, *self.sums.columns, weights, shifts, self.share, chain.scores
        chain.pool.run(_set_share, [(*part, *arrays) for part in chain.by_users])

    def draw(self) -> None:
        from scipy.linalg import cho_solve, solve_triangular

        chain, term, sums, users = self.chain, self.term, self.sums, self.chain.embeddings.sides["users"]
        random, groups, transform = (
            np.random.default_rng(chain.key(term.name)),
            term.coefficient_groups,
            term.transform,
        )
        if len(self.sds):
            squares = np.bincount(groups + 1, self.coefficients**2)[1:]
            shapes = POOLED_SHAPE + np.bincount(groups + 1)[1:] / 2
            self.sds[:] = np.sqrt((POOLED_SCALE + squares / 2) / random.gamma(shapes))
        precisions, design = chain.roots.astype(float) ** 2, chain.design
        by_column, by_user = _residual_sums(
            design.starts,
            *sums.columns,
            chain.latent,
            chain.scores,
            design.weights,
            precisions,
            len(transform),
        )

        # The change in the coefficients has the users' biases integrated out, and those then follow it.
        bias_precision = users.precisions[0, -1, -1]
        variances = 1 / (bias_precision + precisions * design.user_counts)
        by_user -= bias_precision * users.bias_deviations()
        gram = np.zeros((len(transform), len(transform)))
        gram.flat[sums.cells] = sums.seconds @ precisions
        gram += gram.T - (sums.firsts.T * (precisions**2 * variances)) @ sums.firsts
        prior = np.append(self.sds, term.prior_sd)[groups] ** -2
        root = np.linalg.cholesky(transform.T @ gram @ transform + np.diag(prior))
        slope = (
            transform.T @ (by_column - sums.firsts.T @ (precisions * variances * by_user))
            - prior * self.coefficients
        )
        change = cho_solve((root, True), slope) + solve_triangular(root.T, random.standard_normal(len(slope)))
        shifts = variances * (by_user - precisions * (sums.firsts @ (transform @ change)))
        shifts += np.sqrt(variances) * random.standard_normal(len(shifts))
        self.coefficients += change
        users.rows[:, -1] += shifts
        self._move(shifts)


@kernel
def _residual_sums(
    starts: np.ndarray,
    index: np.ndarray,
    values: np.ndarray,
    latent: np.ndarray,
    scores: np.ndarray,
    weights: np.ndarray,
    precisions: np.ndarray,
    width: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted residuals times each column, and their sum for each user."""
    by_column, by_user = np.zeros((4, width)), np.empty(len(precisions))  # four sums take turns, to overlap
    for user in range(len(precisions)):
        summed = 0.0
        for at in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
            residual = precisions[user] * (latent[at] - scores[at]) * (weights[at] if len(weights) else 1.0)
            summed += residual
            for column in range(index.shape[1]):
                by_column[at & np.uint64(3), np.uint32(index[at, column])] += residual * values[at, column]
        by_user[user] = summed
    for column in range(width):
        by_column[0, column] += by_column[1, column] + by_column[2, column] + by_column[3, column]
    return by_column[0], by_user


@kernel
def _set_share(
    first: int,
    last: int,
    starts: np.ndarray,
    index: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    shifts: np.ndarray,
    share: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Set the `share` to the columns times `weights`. Move `scores` with it, and by the users' `shifts`."""
    for user in range(first, last):
        shift = np.float32(shifts[user])
        for at in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
            value = np.float32(0)
            for column in range(index.shape[1]):
                value += weights[np.uint32(index[at, column])] * values[at, column]
            scores[at] += value - share[at] + shift
            share[at] = value
