"""How ratings map to the latent scale and back."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Self

import numpy as np

from bayesrec.data.ratings import Ratings
from bayesrec.data.scale import Scale
from bayesrec.factor.priors import PINNED_SD

_TYPICAL_LATENT_SD = 1.3  # signal and noise together, in units of the noise


@dataclass(frozen=True)
class Link:
    """The likelihood's fixed parts.

    A user's *style* is a vector: the logs of the gaps between their cutpoints, then of their noise sd.

    Attributes
    ----------
    n_levels : int
        Of the ordinal likelihood; 0 for the Gaussian.
    user_noise : bool
    anchor : int
        The cutpoint that is the same for every user, the one nearest the median rating.
    center : float
        Ordinal: that cutpoint's place. Gaussian: the rating at latent 0.
    unit : float
        Gaussian: ratings per latent unit.
    bounded : bool
        Whether predictions are held inside the scale.
    """

    n_levels: int
    user_noise: bool
    anchor: int = 0
    center: float = 0.0
    unit: float = 1.0
    bounded: bool = True

    @classmethod
    def ordinal(cls, ratings: Ratings, user_noise: bool) -> Self:
        """Return the ordered-probit link for `ratings`."""
        cutpoints = marginal_cutpoints(ratings)
        anchor = int(np.abs(cutpoints).argmin())
        return cls(len(cutpoints) + 1, user_noise, anchor, float(cutpoints[anchor]))

    @classmethod
    def gaussian(cls, ratings: Ratings, user_noise: bool) -> Self:
        """Return the link that standardises `ratings`."""
        unit = float(ratings.values.std()) or (ratings.scale.high - ratings.scale.low) / 4
        return cls(0, user_noise, center=float(ratings.values.mean()), unit=unit)

    @property
    def is_ordinal(self) -> bool:
        """Whether the likelihood is ordered probit."""
        return self.n_levels > 0

    @property
    def n_gaps(self) -> int:
        """The number of gaps between cutpoints."""
        return max(self.n_levels - 2, 0)

    @property
    def n_personal(self) -> int:
        """How many leading entries of a style differ between users."""
        return self.n_gaps + self.user_noise

    @cached_property
    def gap_signs(self) -> np.ndarray:
        """The matrix (cutpoints, gaps) of 0 and ±1 with ``cutpoints = center + gap_signs @ gaps``."""
        below = np.tri(max(self.n_levels - 1, 0), self.n_gaps, -1)
        return below - below[self.anchor] if self.is_ordinal else below

    def style_mean_prior(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the means and sds of the normal prior on the personal entries of the average style."""
        means, sds = np.full(self.n_gaps + 1, np.log(4 / max(self.n_levels, 1))), np.ones(self.n_gaps + 1)
        means[-1], sds[-1] = (0.0, PINNED_SD) if self.is_ordinal else (np.log(0.7), 1.0)
        return means[: self.n_personal], sds[: self.n_personal]

    def observed(self, values: np.ndarray, scale: Scale) -> np.ndarray:
        """Return ratings as the likelihood sees them: level codes, or standardised."""
        return scale.codes(values) if self.is_ordinal else (values - self.center) / self.unit


def marginal_cutpoints(ratings: Ratings) -> np.ndarray:
    """Return the cutpoints that give the levels their overall shares."""
    assert ratings.scale.levels is not None
    counts = np.bincount(ratings.scale.codes(ratings.values), minlength=len(ratings.scale.levels)) + 1.0
    shares = counts.cumsum()[:-1] / counts.sum()
    return _TYPICAL_LATENT_SD * np.array([NormalDist().inv_cdf(share) for share in shares])
