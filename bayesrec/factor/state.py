"""What a chain is sampling from, and where it stands."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from bayesrec.factor.covariates import Covariates
from bayesrec.factor.layout import Layout
from bayesrec.factor.link import Link
from bayesrec.factor.priors import FactorPriors
from bayesrec.runtime.streams import generator

FIXED = 1e20  # the precision of something that does not vary


@dataclass(frozen=True)
class Problem:
    """The data and the priors, over the users and items that have ratings. All chains share one.

    Attributes
    ----------
    penalty : float or None
        The fixed precision of the textbook model's factors; None where the priors are learnt.
    initial_style : float array (style size,)
    """

    layout: Layout
    link: Link
    rank: int
    priors: FactorPriors
    penalty: float | None
    user_covariates: Covariates
    item_covariates: Covariates
    initial_style: np.ndarray


class RowPrior(NamedTuple):
    """Rows' normal priors, as the kernels read them.

    A chain has one *world*. An update runs many stored draws side by side, each a world.

    Attributes
    ----------
    precisions : float32 array (worlds, size, size)
    worlds : int64 array (rows,)
    pulls : float32 array (rows, size)
        Each row's prior mean times its precision.
    """

    precisions: np.ndarray
    worlds: np.ndarray
    pulls: np.ndarray

    @classmethod
    def of(cls, covariates: np.ndarray, coefficients: np.ndarray, precisions: np.ndarray) -> Self:
        """Give each row of `covariates` a prior in each world of `coefficients` and `precisions`."""
        if len(covariates) < covariates.shape[1]:  # the cheaper order
            pulls = (covariates @ coefficients @ precisions).astype(np.float32)
        else:
            covariates = covariates.astype(np.float32, copy=False)
            pulls = np.empty((len(precisions), len(covariates), precisions.shape[-1]), np.float32)
            for weights, out in zip((coefficients @ precisions).astype(np.float32), pulls, strict=True):
                # Unlike @, this uses BLAS even for a single covariate.
                np.dot(covariates, weights, out=out)
        return cls(
            precisions.astype(np.float32, order="C"),
            worlds_of(len(precisions), len(covariates)),
            pulls.reshape(-1, pulls.shape[-1]),
        )


class StylePrior(NamedTuple):
    """The precisions (worlds, n, n) and means (worlds, n) of styles' n personal entries; users' worlds."""

    precisions: np.ndarray
    worlds: np.ndarray
    means: np.ndarray

    @classmethod
    def of(cls, n_users: int, means: np.ndarray, precisions: np.ndarray, n_personal: int) -> Self:
        """Give `n_users` users a prior in each world."""
        return cls(
            np.ascontiguousarray(precisions[:, :n_personal, :n_personal], np.float64),
            worlds_of(len(means), n_users),
            np.ascontiguousarray(means[:, 0, :n_personal], np.float64),
        )


def worlds_of(n_worlds: int, n_rows: int) -> np.ndarray:
    """Return the world of each row, when `n_rows` rows are repeated for each world."""
    return np.arange(n_worlds).repeat(n_rows)


@dataclass
class Population:
    """Rows drawn around ``covariates @ coefficients`` with one precision.

    Attributes
    ----------
    rows : float32 array (rows, size)
    coefficients : array (covariates, size)
    precision : array (size, size)
    shrinkage : array (covariates,)
    """

    rows: np.ndarray
    coefficients: np.ndarray
    precision: np.ndarray
    shrinkage: np.ndarray


class Effects(NamedTuple):
    """The effects (occasions,) of one kind of occasion, and their sd in each world."""

    values: np.ndarray
    sds: np.ndarray


@dataclass
class State:
    """A chain's position: users' and items' factors and bias, users' styles, and occasions' effects."""

    users: Population
    items: Population
    styles: Population
    effects: dict[str, Effects]
    factor_scale: np.ndarray = field(default_factory=lambda: np.ones(1))

    @classmethod
    def initial(cls, problem: Problem, seed: int, chain: int) -> Self:
        """Start a chain from small random factors."""
        random, layout, priors = generator(seed, chain), problem.layout, problem.priors
        variances = priors.row_variances(problem.rank)
        if problem.penalty is not None:
            variances = np.append(np.full(problem.rank, 1 / problem.penalty), 1 / FIXED)

        def side(covariates: Covariates) -> Population:
            n_rows, n_covariates = covariates.rated.shape
            rows = random.standard_normal((n_rows, len(variances)), np.float32)
            rows *= np.sqrt(np.minimum(variances, 1)).astype(np.float32)
            shrinkage = np.append(1.0, np.full(n_covariates - 1, 2.0 * n_covariates))
            return Population(
                rows, np.zeros((n_covariates, len(variances))), np.diag(1 / variances), shrinkage
            )

        style, personal = (
            problem.initial_style,
            np.arange(len(problem.initial_style)) < problem.link.n_personal,
        )
        style_rows = style + priors.style_sd * personal * random.standard_normal(
            (len(layout.users.rows), len(style))
        )
        style_precision = np.diag(np.where(personal, priors.style_sd**-2, FIXED))
        return cls(
            side(problem.user_covariates),
            side(problem.item_covariates),
            Population(style_rows.astype(np.float32), style[None].copy(), style_precision, np.ones(1)),
            {
                kind: Effects(np.zeros(len(grouping.counts), np.float32), np.array([priors.day_sd]))
                for kind, grouping in layout.occasions.items()
            },
        )

    def arrays(self) -> dict[str, np.ndarray]:
        """Return every array by name. Writing into them moves the chain."""
        arrays = {"factor_scale": self.factor_scale}
        for kind, (values, sds) in self.effects.items():
            arrays |= {f"{kind}_effects": values, f"{kind}_sd": sds}
        for name in ("users", "items", "styles"):
            arrays |= {f"{name}_{part}": array for part, array in vars(getattr(self, name)).items()}
        return arrays
