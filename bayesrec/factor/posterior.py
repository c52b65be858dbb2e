"""From a factor model's draws to scores and ratings."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesrec.errors import InputError, Keyword
from bayesrec.factor.draws import PopulationDraws
from bayesrec.factor.likelihoods.base import Latent, Likelihood
from bayesrec.factor.likelihoods.gaussian import Gaussian
from bayesrec.factor.parts import Term
from bayesrec.factor.shortlist import shortlist
from bayesrec.posterior.storage import Variable
from bayesrec.ranking.pairs import Pairs
from bayesrec.ranking.scorer import ALL_DRAWS, Block, Grid
from bayesrec.rating.fit import RatingFit
from bayesrec.rating.missed_taste import MissedTaste, rated_rows
from bayesrec.rating.prediction import Forecast
from bayesrec.rating.predictive import Predictive
from bayesrec.runtime.simd import padded

_DRIFT_STREAM = 3005


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FactorPosterior(RatingFit):
    """Draws of a likelihood's parameters and of the terms of the latent score, the embeddings last.

    Attributes
    ----------
    taste_given_rating : bool
        Whether a rated pair's missed taste is conditional on its rating.
    recorded : dict
        Those of `records` that are known already. They outlive the draws and ratings that gave them.
    """

    has_chains = True

    likelihood: Likelihood
    terms: tuple[Term, ...]
    taste_given_rating: bool = True
    recorded: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def parts(self) -> list[Any]:
        """The likelihood, then the terms."""
        return [self.likelihood, *self.terms]

    def with_parts(self, parts: list[Any]) -> Self:
        """Return this fit with other `parts`."""
        return replace(self, likelihood=parts[0], terms=tuple(parts[1:]))

    @property
    def embeddings(self) -> Any:
        """The term of users' and items' factors and biases."""
        return self.terms[-1]

    @property
    def users(self) -> PopulationDraws:
        """The draws of users' embeddings."""
        return self.embeddings.sides["users"]

    @property
    def items(self) -> PopulationDraws:
        """The draws of items' embeddings."""
        return self.embeddings.sides["items"]

    @property
    def is_compact(self) -> bool:
        """Whether each user and item is one normal, and not draws."""
        return self.embeddings.spread is not None

    @property
    def has_joint_draws(self) -> bool:
        """Whether the fit holds the chains' own draws."""
        return not self.is_compact

    def require_joint_draws(self, what: str) -> None:
        """Refuse `what` on a compact fit."""
        if self.is_compact:
            raise InputError(
                f"{what} needs the chains' joint draws, and this fit is compact. Fit again with ",
                Keyword("compact", False),
                ", or score the fit on held-out ratings.",
            )

    @cached_property
    def records(self) -> dict[str, np.ndarray]:
        """What the real chains say of the model as a whole, as matrices.

        ``predictions`` has the monitored pairs' draws, ``scales`` those of the likelihood's `user_scales`,
        and ``unexplained`` the one factor on the prior of missed taste. A twin's trace adds its ``shares``.
        """
        return self.recorded or self.draw_records(self.monitored_pairs()) | {
            "unexplained": self.unexplained()
        }

    def draw_records(self, monitored: Pairs) -> dict[str, np.ndarray]:
        """Return the records that have a column for each draw."""
        scales = self.likelihood.user_scales(self.ratings, np.arange(self.run.total))
        return {"predictions": np.array(self.chain_draws(monitored), np.float32), "scales": scales}

    def unexplained(self) -> np.ndarray:
        """Return the factor on the prior of missed taste, of shape (1, 1)."""
        users = self.monitored_pairs().users
        noise = np.exp(2 * self.likelihood.responses.take(users, self._numbers[:64])[:, :, -1].mean())
        return np.full((1, 1), self.embeddings.unexplained(self.ratings, self.run.total, noise))

    @cached_property
    def taste(self) -> MissedTaste:
        """The term for taste beyond the factors."""
        return MissedTaste(self.run, self.records["unexplained"].item(), self.records.get("shares"))

    def latent(self, pairs: Pairs, draws: np.ndarray) -> Latent:
        """Return the pairs on the latent scale in the chosen `draws`, with missed taste counted as noise."""
        if self.ratings.assigned is not None and pairs.assigned is None and len(self.ratings):
            rows = rated_rows(self.ratings, pairs)
            pairs = replace(pairs, assigned=(rows < 0) | self.ratings.assigned[rows])
        scores = np.zeros((len(pairs), padded(len(draws))), np.float32)
        unknown = [effect for term in self.terms if (effect := term.add_scores(pairs, draws, scores))]
        return self.likelihood.latent(pairs.users, draws, scores, unknown)

    def chain_draws(self, pairs: Pairs, draws: slice = ALL_DRAWS) -> np.ndarray:
        """Return expected ratings (pairs, draws) with missed taste averaged out: what the chains sampled."""
        return self.likelihood.expected_draws(self.latent(pairs, self._numbers[draws]), self.ratings.scale)

    def monitored_draws(self) -> np.ndarray:
        """Return the real chains' draws. Missed taste is independent noise, and would flatter them."""
        return self.records["predictions"]

    def expected_draws(self, pairs: Pairs, draws: slice = ALL_DRAWS) -> np.ndarray:
        """Return the expected ratings in the chosen draws, of shape (pairs, draws)."""
        chosen = self._numbers[draws]
        return self.likelihood.expected_draws(
            self._with_taste(self.latent(pairs, chosen), pairs, chosen), self.ratings.scale
        )

    def forecast(self, pairs: Pairs, with_draws: bool = False) -> Forecast:
        """Return the expected ratings and the predictive. Those need only rated pairs' taste."""
        latent, scale, draws = self.latent(pairs, self._numbers), self.ratings.scale, None
        if with_draws:
            draws = self.likelihood.expected_draws(
                self._with_taste(latent.copy(), pairs, self._numbers), scale
            )
        if (rated := self._rated_rows(pairs) >= 0).any():
            latent = self._with_taste(latent, pairs, self._numbers, np.flatnonzero(rated))
        return self.likelihood.forecast(latent, scale)._replace(draws=draws)

    def forecast_with_draws(self, pairs: Pairs) -> Forecast:
        """Return the forecast and the expected ratings' draws, from one pass over the stored draws."""
        return self.forecast(pairs, with_draws=True)

    def draw_predictive(self, pairs: Pairs) -> Predictive:
        """Return the next rating's distribution given each draw, with missed taste integrated out."""
        return self.likelihood.draw_predictive(self.latent(pairs, self._numbers), self.ratings.scale)

    def rating_sds(self, pairs: Pairs, predictive: Predictive) -> np.ndarray:
        """Return the next ratings' sds. A Gaussian likelihood's are unrounded, like its means."""
        if not isinstance(self.likelihood, Gaussian) or self.ratings.scale.levels is None:
            return predictive.sd()
        latent = self._with_taste(self.latent(pairs, self._numbers), pairs, self._numbers)
        continuous = replace(self.ratings.scale, levels=None)
        return self.likelihood.draw_predictive(latent, continuous).mixed(self.run.total).sd()

    def predictive_given_taste(self, pairs: Pairs) -> Predictive:
        """Return the next rating's distribution given each draw and its missed taste."""
        latent = self._with_taste(self.latent(pairs, self._numbers), pairs, self._numbers)
        return self.likelihood.draw_predictive(latent, self.ratings.scale)

    @cached_property
    def _numbers(self) -> np.ndarray:
        return np.arange(self.run.total)

    def _rated_rows(self, pairs: Pairs) -> np.ndarray:
        if self.taste_given_rating and self.taste.unexplained and len(self.ratings):
            return rated_rows(self.ratings, pairs)
        return np.full(len(pairs), -1)

    def _with_taste(self, latent: Latent, pairs: Pairs, draws: np.ndarray, at: Any = slice(None)) -> Latent:
        """Move the lasting part of the noise of the pairs `at` into their scores, which this changes."""
        pairs, slots, count = pairs[at], latent.slots[at], len(draws)
        variances = np.zeros_like(latent.sds)
        variances[:, :count] = self.taste.shares[draws] * latent.sizes[:, -1, :count] ** 2
        shifts = self._taste_normals(pairs, draws)
        shifts *= np.sqrt(variances[:, :count])[slots]
        if latent.lasting.any():  # a user's future level is the same for all their items
            levels = self.taste.normals(Pairs(pairs.users, np.zeros_like(pairs.users)), draws, _DRIFT_STREAM)
            shifts += levels * np.sqrt(latent.lasting[:, :count])[slots]
        latent.scores[at, :count] += shifts
        sds = np.sqrt(latent.sds**2 - variances - latent.lasting)
        if isinstance(at, slice):
            return latent._replace(sds=sds)
        slots = latent.slots.copy()
        slots[at] += len(sds)
        return latent._replace(
            slots=slots, sizes=np.tile(latent.sizes, (2, 1, 1)), sds=np.vstack([latent.sds, sds])
        )

    def _taste_normals(self, pairs: Pairs, draws: np.ndarray) -> np.ndarray:
        normals, rows = self.taste.normals(pairs, draws), self._rated_rows(pairs)
        if len(rated := np.flatnonzero(rows >= 0)):
            own = Pairs.of(self.ratings, rows[rated])
            latent, values = self.latent(own, draws), self.ratings.values[rows[rated]].repeat(len(draws))
            shares = (
                self.taste.shares[draws] * (latent.sizes[:, -1] / latent.sds)[latent.slots, : len(draws)] ** 2
            )
            ends = self.likelihood.draw_predictive(latent, self.ratings.scale).below_and_up_to(values)
            normals[rated] = self.taste.given_ratings(
                own, draws, ends[0].reshape(shares.shape), ends[1].reshape(shares.shape), shares
            )
        return normals

    def score_grid(self, users: np.ndarray, items: np.ndarray) -> Grid:
        """Return a function from draws to latent scores (draws, users, items), without the users' levels."""
        return self.block_grid(Block(users, items, np.ones((len(users), len(items)), bool)))

    def block_grid(self, block: Block) -> Grid:
        """Add missed taste to the terms. Only eligible rated pairs' is conditional on their ratings."""
        (users, items, eligible), fitted = block, self._fitted_grid(block)
        if not self.taste.unexplained:
            return fitted
        noise = self.likelihood.responses.take(users, self._numbers)[:, :, -1]
        sds = np.sqrt(self.taste.shares)[:, None] * np.exp(noise)
        rows, columns = self.seen.cells_of(users, items)
        rows, columns = rows[eligible[rows, columns]], columns[eligible[rows, columns]]
        rated = Pairs(users[rows], items[columns])

        def grid(draws: slice) -> np.ndarray:
            scores, chosen = np.ascontiguousarray(fitted(draws)), self._numbers[draws]
            self.taste.add_to_grid(users, items, chosen, sds[draws], scores)
            if len(rated):
                change = self._taste_normals(rated, chosen) - self.taste.normals(rated, chosen)
                scores[:, rows, columns] += change.T * sds[draws][:, rows]
            return scores

        return grid

    def _fitted_grid(self, block: Block) -> Grid:
        products = self.embeddings.grid(block.users, block.items)

        def grid(draws: slice) -> np.ndarray:
            scores = products(self._numbers[draws])
            for term in self.terms:
                term.add_to_grid(block.users, block.items, self._numbers[draws], scores)
            return scores

        return grid

    def shortlist(self, block: Block, n: int, n_sds: float) -> np.ndarray:
        """Narrow the block's mask to the items that a few draws can't rule out."""
        rows, columns = self.seen.cells_of(block.users, block.items)
        if n_sds or block.eligible[rows, columns].any():
            return shortlist(self, self.block_grid(block), self.expected_draws, self.users, block, n, n_sds)
        return shortlist(self, self._fitted_grid(block), self.chain_draws, self.users, block, n, n_sds)

    def parameter_draws(self) -> dict[str, Variable]:
        """Return the sizes of the noise and of the terms, in ratings, and the sd of users' log noise."""
        unit, noise, spread = self.records["scales"]
        found = {"noise_sd": noise, "user_noise_spread": spread}
        found |= {name: draws * unit for term in self.terms for name, draws in term.scales().items()}
        return {name: (("draw",), draws) for name, draws in found.items() if np.ptp(draws) > 0}
