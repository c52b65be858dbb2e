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

    A user's *style* is a vector: the logs of their *stretches*, then of their noise sd. The stretches are
    the gaps between their cutpoints (ordinal), or the amplitude that multiplies their latent values.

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
    user_amplitude : bool
        Gaussian, with `user_noise`: whether each user has an amplitude of their own.
    """

    n_levels: int
    user_noise: bool
    anchor: int = 0
    center: float = 0.0
    unit: float = 1.0
    bounded: bool = True
    user_amplitude: bool = False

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
        return cls(0, user_noise, center=float(ratings.values.mean()), unit=unit, user_amplitude=user_noise)

    @property
    def is_ordinal(self) -> bool:
        """Whether the likelihood is ordered probit."""
        return self.n_levels > 0

    @property
    def n_gaps(self) -> int:
        """The number of gaps between cutpoints."""
        return max(self.n_levels - 2, 0)

    @property
    def style_size(self) -> int:
        """The length of a style."""
        return self.n_gaps + self.user_amplitude + 1

    @property
    def n_personal(self) -> int:
        """How many leading entries of a style differ between users."""
        return self.style_size - 1 + self.user_noise

    @cached_property
    def gap_signs(self) -> np.ndarray:
        """The matrix (cutpoints, gaps) of 0 and ±1 with ``cutpoints = center + gap_signs @ gaps``."""
        below = np.tri(max(self.n_levels - 1, 0), self.n_gaps, -1)
        return below - below[self.anchor] if self.is_ordinal else below

    def style_mean_prior(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the means and sds of the normal prior on the personal entries of the average style."""
        pinned = (0.0, PINNED_SD)
        if self.is_ordinal:
            entries = [(np.log(4 / self.n_levels), 1.0)] * self.n_gaps + [pinned]
        else:
            entries = [pinned] * self.user_amplitude + [(np.log(0.7), 1.0)]
        means, sds = np.transpose(entries)[:, : self.n_personal]
        return means, sds

    def observed(self, values: np.ndarray, scale: Scale) -> np.ndarray:
        """Return ratings as the likelihood sees them: level codes, or standardised."""
        return scale.codes(values) if self.is_ordinal else (values - self.center) / self.unit


def marginal_cutpoints(ratings: Ratings) -> np.ndarray:
    """Return the cutpoints that give the levels their overall shares."""
    assert ratings.scale.levels is not None
    counts = np.bincount(ratings.scale.codes(ratings.values), minlength=len(ratings.scale.levels)) + 1.0
    shares = counts.cumsum()[:-1] / counts.sum()
    return _TYPICAL_LATENT_SD * np.array([NormalDist().inv_cdf(share) for share in shares])
