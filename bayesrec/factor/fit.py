"""The posterior of a factor model."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesrec.data.ratings import Ratings
from bayesrec.factor.design import Design
from bayesrec.factor.draws import PopulationDraws, read_only
from bayesrec.factor.fold_in import folded_in
from bayesrec.factor.kernels.scores import factors_of, score_catalogue
from bayesrec.factor.likelihoods.base import Latent, Likelihood
from bayesrec.factor.parts import Term
from bayesrec.factor.shortlist import shortlist
from bayesrec.factor.similar import similar_items
from bayesrec.posterior.intervals import CI_KIND, CI_PROB, Interval
from bayesrec.posterior.model import Run
from bayesrec.posterior.storage import Snapshot, Variable
from bayesrec.ranking.pairs import Pairs
from bayesrec.ranking.scorer import ALL_DRAWS, Block, Grid
from bayesrec.rating.fit import RatingFit
from bayesrec.rating.prediction import Forecast
from bayesrec.rating.predictive import Predictive
from bayesrec.runtime.limits import require_memory
from bayesrec.runtime.simd import padded


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FactorFit(RatingFit):
    """Draws of a likelihood's parameters and of the terms of the latent score, the embeddings last."""

    has_chains = True

    likelihood: Likelihood
    terms: tuple[Term, ...]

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

    def similar_items(
        self, item: Any, n: int = 5, *, ci_prob: float = CI_PROB, ci_kind: str = CI_KIND
    ) -> pd.DataFrame:
        """List the `n` items whose factors are nearest to those of `item`.

        Factors rotate between draws, so distance is taken within each draw.

        Returns
        -------
        DataFrame
            ``position, item, distance, lower, upper, p_top``: the mean distance, its interval, and the
            posterior probability of being among the nearest `n`.
        """
        return similar_items(self, self.items, item, n, Interval(ci_prob, ci_kind))

    def expected_draws(self, pairs: Pairs, draws: slice = ALL_DRAWS) -> np.ndarray:
        """Return the expected ratings in the chosen draws, of shape (pairs, draws)."""
        return self.likelihood.expected_draws(self._latent(pairs, draws), self.ratings.scale)

    def forecast(self, pairs: Pairs) -> Forecast:
        """Return expected ratings, their draws and the predictive, from one pass over the draws."""
        return self.likelihood.forecast(self._latent(pairs), self.ratings.scale)

    def draw_predictive(self, pairs: Pairs) -> Predictive:
        """Return the next rating's distribution given each draw; row ``pair * draws + draw``."""
        return self.likelihood.draw_predictive(self._latent(pairs), self.ratings.scale)

    def _latent(self, pairs: Pairs, draws: slice = ALL_DRAWS) -> Latent:
        chosen = np.arange(*draws.indices(self.run.total))
        scores = np.zeros((len(pairs), padded(len(chosen))), np.float32)
        unknown = [effect for term in self.terms if (effect := term.add_scores(pairs, chosen, scores))]
        return self.likelihood.latent(pairs.users, chosen, scores, unknown)

    def score_grid(self, users: np.ndarray, items: np.ndarray) -> Grid:
        """Return a function from draws to latent scores (draws, users, items), without the users' biases."""
        stored = self.items.rows.stored
        as_stored = len(self.items.rows.codes) == 0 and np.array_equal(items, np.arange(stored.shape[1]))

        def grid(draws: slice) -> np.ndarray:
            chosen = np.arange(*draws.indices(self.run.total))
            user_rows = self.users.take(users, chosen)
            item_rows = stored[draws] if as_stored else self.items.take(items, chosen)
            if len(users) <= 2 and item_rows.flags.c_contiguous:
                user_rows[:, :, -1] = 0
                return score_catalogue(user_rows, read_only(item_rows), factors_of(stored))
            user_rows[:, :, -1] = 1
            return user_rows @ item_rows.transpose(0, 2, 1)

        return grid

    def shortlist(self, block: Block, n: int, n_sds: float) -> np.ndarray:
        """Narrow the block's mask to the items that a few draws can't rule out."""
        return shortlist(self, self.users, block, n, n_sds)

    def folded_in(self, merged: Ratings, new: Ratings) -> Self:
        """Redraw the users in `new`, its items that the sampler never saw, and all who rated those."""
        users, items = np.zeros(merged.n_users, bool), np.zeros(merged.n_items, bool)
        users[merged.user_codes[-len(new) :]] = items[merged.item_codes[-len(new) :]] = True
        items[np.flatnonzero(self.items.covariates.was_rated)] = False
        if items.any():
            users[merged.user_codes[items[merged.item_codes]]] = True
        size = self.users.size
        require_memory(
            12 * self.run.total * (users.sum() + items.sum()) * size, "This update", "Refit instead."
        )
        design = Design.around(merged, users, items)
        likelihood, *terms = folded_in([self.likelihood, *self.terms], design, self.run, size, self.cores)
        return replace(self, ratings=merged, likelihood=likelihood, terms=tuple(terms))

    def parameter_draws(self) -> dict[str, Variable]:
        """Return the sizes of the noise and of the terms, in ratings, and the sd of users' log noise."""
        scale = self.ratings.scale
        unit, found = self.likelihood.rating_unit(scale), self.likelihood.parameters(scale)
        found |= {name: draws * unit for term in self.terms for name, draws in term.scales().items()}
        return {name: (("draw",), draws) for name, draws in found.items() if np.ptp(draws) > 0}

    def describe(self) -> dict[str, str]:
        """Return the lines that printing shows."""
        run, lines = self.run, super().describe()
        chosen = self.model.resolved(self.ratings).describe()
        draws = f"{lines['draws']}; {run.tune} sweeps to settle, then {run.thin} per draw"
        return lines | chosen | {"draws": draws}

    def snapshot(self) -> Snapshot:
        """Return the training data and every draw."""
        snapshot, parts = super().snapshot(), (self.likelihood, *self.terms)
        snapshot.header["parts"] = [part.settings() for part in parts]
        snapshot.groups |= {name: group for part in parts for name, group in part.groups().items()}
        return snapshot

    @classmethod
    def restored_fields(cls, snapshot: Snapshot, model: Any) -> dict[str, Any]:
        """Return the training data and every draw."""
        run, kinds = (
            Run(**snapshot.header["manifest"]["run"]),
            {kind.__name__: kind for kind in model.part_classes()},
        )
        likelihood, *terms = (
            kinds[part.pop("kind")].restored(snapshot, run, **part) for part in snapshot.header["parts"]
        )
        return super().restored_fields(snapshot, model) | {"likelihood": likelihood, "terms": tuple(terms)}
