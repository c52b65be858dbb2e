"""The default matrix factorization."""

from dataclasses import dataclass, field, replace
from typing import Self

from bayesrec.data.ratings import Ratings
from bayesrec.data.scale import MAX_SEEN_LEVELS
from bayesrec.errors import InputError, Keyword
from bayesrec.factor.base import LARGE, FactorModel, checked_rank
from bayesrec.factor.design import Design
from bayesrec.factor.likelihoods import LIKELIHOODS
from bayesrec.factor.parts import Part, Term
from bayesrec.factor.priors import FactorPriors
from bayesrec.factor.terms import TERMS, Embeddings
from bayesrec.factor.textbook import TextbookFactorization
from bayesrec.runtime.limits import require_choice, require_count


@dataclass(frozen=True, repr=False)
class MatrixFactorization(FactorModel):
    """Bayesian matrix factorization with nothing to tune.

    A rating depends on the latent score ``user factors · item factors + user bias + item bias``.
    Each side's factors and bias share a learnt Normal-Wishart prior (Salakhutdinov and Mnih, 2008).

    Parameters
    ----------
    rank : int, optional
        The number of factors: 16; fewer below 1,000 ratings and 32 from 300,000. Spare factors shrink away.
    likelihood : {"auto", "ordinal", "gaussian"}
        "ordinal" is an ordered probit with cutpoints per user; "auto" takes it for up to 21 levels.
    user_noise : bool
        Whether each user has a noise level of their own and, under the Gaussian likelihood, an amplitude.
    pattern_rank : int, optional
        Components of who rated what that inform a row's prior mean; 0 for none.
    day_effect : bool
        Whether, given times, a user's ratings on one day share an effect, and those of one session another.
    priors : FactorPriors
    drift : bool
        Whether, with day effects, a user's level also wanders from day to day.

    Examples
    --------
    >>> fit = MatrixFactorization().fit(bayesrec.datasets.five_movies(), random_seed=0)
    >>> fit.recommend("Eve", n=3)
    """

    rank: int | None = None
    likelihood: str = "auto"
    user_noise: bool = True
    pattern_rank: int | None = None
    day_effect: bool = True
    priors: FactorPriors = field(default_factory=FactorPriors)
    drift: bool = True

    def __post_init__(self) -> None:
        if self.rank is not None:
            checked_rank(self.rank)
        if self.pattern_rank is not None:
            require_count("pattern_rank", self.pattern_rank, minimum=0)
        require_choice("likelihood", self.likelihood, ("auto", "ordinal", "gaussian"))
        require_choice("user_noise", self.user_noise, (True, False))
        require_choice("day_effect", self.day_effect, (True, False))
        require_choice("drift", self.drift, (True, False))
        object.__setattr__(self, "priors", FactorPriors.of(self.priors))

    @staticmethod
    def textbook(rank: int = 10, penalty: float = 1.0, center: bool = True) -> TextbookFactorization:
        """Return the classic regularised factorization, with `cost`, `gradient` and `find_map`."""
        return TextbookFactorization(rank, penalty, center)

    def resolved(self, ratings: Ratings) -> Self:
        """Return the model with every automatic choice made for `ratings`."""
        levels, large = ratings.scale.levels, len(ratings) >= LARGE
        if self.likelihood == "ordinal" and levels is None:
            raise InputError(
                Keyword("likelihood", "ordinal"),
                f" needs ratings on levels, and these are {ratings.scale}. "
                'Use "gaussian", or round the ratings and declare ',
                Keyword("levels"),
                ".",
            )
        suited = "ordinal" if levels is not None and len(levels) <= MAX_SEEN_LEVELS else "gaussian"
        return replace(
            self,
            rank=self.rank or (32 if large else min(16, max(2, round(len(ratings) ** 0.5 / 2)))),
            likelihood=suited if self.likelihood == "auto" else self.likelihood,
            pattern_rank=(256 if large else 64) if self.pattern_rank is None else self.pattern_rank,
            day_effect=self.day_effect and ratings.times is not None,
        )

    def parts(self, design: Design, cores: int | None = None) -> list[Part]:
        """Return this resolved model's likelihood, then its terms, the embeddings last."""
        likelihood = LIKELIHOODS[self.likelihood].of(
            design.ratings, user_noise=bool(self.user_noise), priors=self.priors
        )
        kinds: list[type[Term]] = [*TERMS, Embeddings]
        return [likelihood, *(term for kind in kinds for term in kind.of(design, self, cores))]

    def part_classes(self) -> list[type[Part]]:
        """Return the likelihoods and the registered terms."""
        return [*LIKELIHOODS.values(), *TERMS, Embeddings]

    def describe(self) -> dict[str, str]:
        """Return the likelihood and every prior."""
        priors = self.priors
        likelihoods = {
            "auto": "ordered probit on levels, otherwise Gaussian",
            "ordinal": "ordered probit",
            "gaussian": "Gaussian, on standardised ratings",
        }
        pooled = f"log-normal, pooled over users, sd near {priors.style_sd:g}"
        components = "automatic" if self.pattern_rank is None else self.pattern_rank
        lines = {
            "likelihood": likelihoods[self.likelihood],
            "score": f"user factors · item factors (rank {self.rank or 'automatic'}) + user bias + item bias",
            "factors, biases": f"Normal-Wishart: product sd near {priors.interaction_sd:g}, bias sd near "
            f"{priors.bias_sd:g}, worth {priors.strength:g} rows",
            "prior mean": "linear in any features"
            + (f", the log count and who rated what ({components} components)" if components else ""),
            "noise": f"per user, {pooled}" if self.user_noise else "one for all users",
        }
        if self.likelihood != "gaussian":
            lines["cutpoint gaps"] = f"per user, {pooled}"
        elif self.user_noise:
            lines["amplitude"] = f"per user, {pooled}"
        else:
            lines["noise"] += f", precision ~ Gamma({priors.noise_shape:g}, {priors.noise_rate:g})"
        lines["day effect"] = (
            f"for days and any sessions, Normal(0, sd), sd ~ HalfNormal({priors.day_sd:g})"
            if self.day_effect
            else "none"
        )
        if self.day_effect and self.drift:
            lines["drift"] = (
                f"a random walk in each user's level, sd a month ~ HalfNormal({priors.drift_sd:g})"
            )
        return lines
