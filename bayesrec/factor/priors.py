"""The priors of the factor model."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from bayesrec.errors import InputError
from bayesrec.runtime.limits import require_choice, require_positive

SHRINKAGE_SHAPE = (
    2.0  # of each covariate's shrinkage around its group's level; above 1, so that none goes free
)
LEVEL_SHAPE = 0.5  # of a group's level; below 1, so that a useless group can vanish
FEW_RATINGS = 200  # below it, factors can fit every rating exactly
FIXED = 1e20  # the precision of something that does not vary
# No continuous rating counts as more exact than this share of the ratings' sd. Without such a floor, a user
# who always gives one value has a noise of zero, and their weight swamps everyone else's.
RESOLUTION = 0.01
# The mean log noise (ordinal) or log amplitude (Gaussian) only sets the latent unit. With this much slack the
# noise can move against the scores without waiting for all of them.
UNIT_SD = 0.1


def factor_scale_shape(n_ratings: int) -> float:
    """Return the shape of the Gamma prior, of mean 1, on the multiplier of the factors' expected variance.

    A handful of ratings can be fitted perfectly and then put no bound on it, so there it is held near 1.
    """
    return 3.0 if n_ratings >= FEW_RATINGS else 30.0


@dataclass(frozen=True)
class FactorPriors:
    """Priors on the latent scale, whose unit is the typical noise (ordinal) or the ratings' sd (Gaussian).

    Every spread is learnt from the data; these say where it is expected to be.

    Attributes
    ----------
    interaction_sd : float
        Of the product of a user's and an item's factors.
    bias_sd : float
        Of users' and of items' biases.
    strength : float
        How many users or items the two above are worth.
    style_sd : float
        Of users' log noise, and of their log gaps between cutpoints or their log amplitude.
    day_sd : float
        Scale of the half-normal prior on the sd of days' effects, and on that of sessions'.
    drift_sd : float
        Scale of the half-normal prior on the sd of one month's drift in a user's level.
    context_sd : float
        Of the slope of a number in the context, for one sd of it, and of the terms that correct for
        selection.
    noise_shape, noise_rate : float
        Of the Gamma prior on the one noise precision of ``likelihood="gaussian", user_noise=False``.
    """

    interaction_sd: float = 0.5
    bias_sd: float = 0.5
    strength: float = 8.0
    style_sd: float = 0.3
    day_sd: float = 0.3
    noise_shape: float = 2.0
    noise_rate: float = 1.0
    drift_sd: float = 0.2
    context_sd: float = 0.5

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, require_positive(field.name, getattr(self, field.name)))

    @classmethod
    def of(cls, priors: Any) -> Self:
        """Accept priors as they are, or as a mapping of some of their fields."""
        if isinstance(priors, cls):
            return priors
        if not isinstance(priors, Mapping):
            raise InputError(f"priors must be FactorPriors or a dict of its fields, not {priors!r}.")
        for name in priors:
            require_choice("A prior's name", name, [field.name for field in fields(cls)])
        return cls(**priors)

    def row_variances(self, rank: int, factor_scale: float = 1.0) -> np.ndarray:
        """Return the expected variances of a row's factors and, last, its bias."""
        return np.append(np.full(rank, factor_scale * self.interaction_sd / np.sqrt(rank)), self.bias_sd**2)

    def wishart(self, variances: np.ndarray) -> tuple[int, np.ndarray]:
        """Return the degrees of freedom and inverse scale of the Wishart whose inverse has that mean."""
        excess = max(1, round(self.strength))
        return len(variances) + 1 + excess, np.diag(excess * variances)

    def wishart_draws(self, variances: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
        """Return precisions (count, n, n) from that Wishart."""
        degrees, inverse_scale = self.wishart(variances)
        normals = random.standard_normal((count, degrees, len(variances))) / np.sqrt(inverse_scale.diagonal())
        return normals.mT @ normals

    def wishart_log_density(self, variances: np.ndarray, precisions: np.ndarray) -> np.ndarray:
        """Return that Wishart's log density at `precisions` (draws, n, n), up to a constant."""
        degrees, inverse_scale = self.wishart(variances)
        logs = np.linalg.slogdet(precisions.astype(np.float64))[1]
        return ((degrees - len(variances) - 1) * logs - np.einsum("ab,dab->d", inverse_scale, precisions)) / 2
