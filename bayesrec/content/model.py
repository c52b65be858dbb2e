"""Regression of each user's ratings on item features."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesrec.content.conditionals import Conditionals
from bayesrec.content.design import Design, designed
from bayesrec.content.fit import ContentFit
from bayesrec.content.gaussian import Gaussian, textbook_posterior, textbook_prior
from bayesrec.content.pooling import pooled_posterior, variances_of
from bayesrec.data.ratings import Ratings, as_ratings
from bayesrec.errors import InputError, Keyword
from bayesrec.posterior.model import Model, Run, Seed
from bayesrec.rating.missed_taste import twin_share
from bayesrec.runtime.limits import require_choice, require_memory, require_positive
from bayesrec.runtime.workers import resolve_cores, single_threaded_blas

if TYPE_CHECKING:
    import pymc as pm

_MATRICES_PER_USER = 2  # of weights x weights numbers: the fit's, and an update's


@dataclass(frozen=True, repr=False)
class ContentRegression(Model):
    """Each user's ratings as a linear function of the items' features.

    By default users' weights share a prior learnt from all users, each user has a noise level, and each
    item has an effect of its own. An item without ratings is predicted from its features.

    Parameters
    ----------
    penalty : float, optional
        Fit each user alone, with this ridge penalty and unit noise, as `textbook` does.
    intercept : bool
        Whether each user has an intercept. Only the textbook form can do without.

    Examples
    --------
    >>> import bayesrec as br
    >>> movies, features = br.datasets.five_movies(), br.datasets.five_movies_features()
    >>> fit = br.ContentRegression.textbook().fit(movies, item_features=features)
    >>> fit.weights("Alice")["weight"].round(4).tolist()
    [2.5059, 1.6598, -1.7504]
    """

    fit_class = ContentFit

    penalty: float | None = None
    intercept: bool = True

    def __post_init__(self) -> None:
        require_choice("intercept", self.intercept, (True, False))
        if self.penalty is not None:
            object.__setattr__(self, "penalty", require_positive("penalty", self.penalty))
        elif not self.intercept:
            raise InputError(
                "intercept=False needs a penalty: use ContentRegression.textbook(intercept=False)."
            )

    @classmethod
    def textbook(cls, penalty: float = 1.0, intercept: bool = True) -> Self:
        """Return a ridge regression for each user, whose intercept is unpenalised."""
        return cls(require_positive("penalty", penalty), intercept)

    @property
    def pooled(self) -> bool:
        """Whether the priors are learnt from all users."""
        return self.penalty is None

    def fit(
        self,
        ratings: Any,
        *,
        user_features: Any = None,
        item_features: Any = None,
        draws: int = 250,
        chains: int = 2,
        cores: int | None = None,
        random_seed: Seed = None,
        progressbar: bool = True,
    ) -> ContentFit:
        """Return the Gaussian posterior.

        Parameters
        ----------
        ratings : Ratings or DataFrame
        item_features : DataFrame indexed by item
            Required. Items that are only here, without ratings, can be predicted and recommended.
        user_features : None
            To regress on users' features, fit ``ratings.T`` with those as `item_features`.
        draws, chains : int
            Intervals and ranks use ``chains * draws`` independent draws, made on demand.
        cores : int, optional
            Threads; all by default.
        random_seed : int, optional
            Changes the draws, and nothing else.
        progressbar : bool
            Accepted like every model's; there is no sampling to show.
        """
        if user_features is not None:
            raise InputError(
                "ContentRegression can't use user_features. Leave them out, or fit ratings.T with them as "
                "item_features, or use MatrixFactorization."
            )
        run = Run.checked(draws, chains, random_seed)
        resolve_cores(cores)
        data, design, encoders = designed(
            as_ratings(ratings), item_features, self.intercept, standardize=self.pooled
        )
        gaussian = self.posterior(data, design, cores)
        return ContentFit(
            model=self,
            run=run,
            cores=cores,
            ratings=data,
            encoders=encoders,
            design=design,
            gaussian=gaussian,
            learns_taste=self.pooled,
        )

    def posterior(self, ratings: Ratings, design: Design, cores: int | None) -> Gaussian:
        """Solve the regression for coded ratings and features."""
        _require_room(ratings, design)
        with single_threaded_blas():
            if self.penalty is None:
                return pooled_posterior(ratings, design, cores)
            try:
                return textbook_posterior(
                    ratings, design.matrix, design.featureless(ratings), self.penalty, self.intercept
                )
            except np.linalg.LinAlgError:
                raise InputError(
                    Keyword("penalty", self.penalty),
                    f" is lost to rounding beside features as large as {np.abs(design.matrix).max():g}. "
                    "Raise the penalty, or rescale the features.",
                ) from None

    def to_pymc(self, ratings: Any, *, item_features: Any = None) -> "pm.Model":
        """Return the same model in PyMC, with ``weights`` of dims (user, feature).

        The default's learnt variances enter as constants, as they do in `fit`.
        """
        import pymc as pm

        data, design, _ = designed(
            as_ratings(ratings), item_features, self.intercept, standardize=self.pooled
        )
        _require_room(data, design)
        users, items, dims = data.user_codes, data.item_codes, ("user", "feature")
        with pm.Model(
            coords={"user": data.users.labels, "item": data.items.labels, "feature": design.names}
        ) as model:
            if self.penalty is None:
                learnt = variances_of(self.posterior(data, design, None))
                sides = Conditionals(data, design.matrix, None)
                shared = pm.MvNormal(
                    "shared_weights", sides.prior_mean, tau=sides.shared_precision, dims="feature"
                )
                # An unknown user's covariance also holds the average user's uncertainty.
                taste = learnt.taste / (1 + 1 / np.count_nonzero(sides.counts))
                weights = pm.MvNormal("weights", shared, taste, dims=dims)
                effects = pm.Normal("item_effects", 0.0, np.sqrt(learnt.effect), dims="item")[items]
                noise = np.sqrt(learnt.noise[:-1])
                pm.Deterministic("missed_taste_sd", twin_share() ** 0.5 * noise, dims="user")
                noise = noise[users]
            else:
                means, precisions = textbook_prior(data, len(design.names), self.penalty, self.intercept)
                weights, effects, noise = pm.Flat("weights", dims=dims), 0.0, np.ones(len(users))
                pm.Potential("prior", -0.5 * (precisions[:-1] * (weights - means[:-1]) ** 2).sum())
            model.add_coord("pair", range(len(data)))
            scores = (weights[users] * design.matrix[items]).sum(axis=1) + effects
            pm.Normal("rating", scores, noise, observed=data.values, dims="pair")
        return model

    def describe(self) -> dict[str, str]:
        """Return the lines that printing shows."""
        if self.penalty is None:
            return {
                "likelihood": "Normal(user's weights . item's features + item's effect, user's noise)",
                "weights' prior": "Normal, with mean and covariance learnt from all users",
                "effects' prior": "Normal(0, learnt)",
                "noise": "learnt for each user, pooled; a share of it is missed taste",
            }
        return {
            "likelihood": "Normal(user's weights . item's features, 1)",
            "weights' prior": f"Normal(0, variance 1/{self.penalty:g})"
            + "; flat for the intercept" * self.intercept,
        }


def _require_room(ratings: Ratings, design: Design) -> None:
    width = len(design.names)
    require_memory(
        8 * _MATRICES_PER_USER * (ratings.n_users + 1) * width**2,
        f"A covariance of {width:,} weights for each of {ratings.n_users:,} users",
        "Use fewer features, such as their leading principal components, or use MatrixFactorization.",
    )
