"""From ratings and feature tables to a problem for the sampler, and from its draws to a fit."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayesrec.data.features import encode_features
from bayesrec.data.ratings import Ratings
from bayesrec.factor.chains import Job
from bayesrec.factor.covariates import Covariates, pattern_loadings
from bayesrec.factor.draw_store import Arrays
from bayesrec.factor.draws import EffectDraws, Patched, PopulationDraws
from bayesrec.factor.fit import FactorFit, prior_key
from bayesrec.factor.layout import Layout
from bayesrec.factor.link import Link, marginal_cutpoints
from bayesrec.factor.occasions import Occasions, useful_occasions
from bayesrec.factor.priors import FactorPriors
from bayesrec.factor.state import Problem
from bayesrec.posterior.model import Model, Run
from bayesrec.runtime.workers import single_threaded_blas


@dataclass(frozen=True)
class Prepared:
    """The data as the sampler and its PyMC twin both see it.

    Rows without ratings would only slow the mixing, so the model is over the *rated* users and items,
    and the others are drawn from the prior afterwards.

    Attributes
    ----------
    ratings : Ratings
        With the ids that only the feature tables have.
    rated_users, rated_items : bool arrays
    users, items : int32 arrays (ratings,)
        Codes among the rated rows.
    observed : array (ratings,)
    occasions : dict
        For each kind of occasion that has effects.
    """

    ratings: Ratings
    link: Link
    rated_users: np.ndarray
    rated_items: np.ndarray
    users: np.ndarray
    items: np.ndarray
    observed: np.ndarray
    user_covariates: Covariates
    item_covariates: Covariates
    occasions: dict[str, Occasions]

    @classmethod
    def of(
        cls,
        ratings: Ratings,
        link: Link,
        pattern_rank: int = 0,
        day_effect: bool = False,
        user_features: Any = None,
        item_features: Any = None,
        cores: int | None = None,
    ) -> Self:
        """Code the ratings and build both sides' covariates."""
        of_users = None if user_features is None else encode_features(user_features, ratings.users)
        of_items = None if item_features is None else encode_features(item_features, ratings.items)
        ratings = ratings.with_ids(of_users and of_users.ids, of_items and of_items.ids)
        user_counts, users = _among_rated(ratings.user_codes, ratings.n_users)
        item_counts, items = _among_rated(ratings.item_codes, ratings.n_items)
        with single_threaded_blas():
            pattern = ratings.pattern() if pattern_rank else None
            item_loadings, user_loadings = (
                (None, None) if pattern is None else pattern_loadings(pattern, pattern_rank, cores)
            )
            user_covariates = Covariates.of(pattern, item_loadings, of_users, user_counts, cores)
            item_covariates = Covariates.of(
                None if pattern is None else pattern.T, user_loadings, of_items, item_counts, cores
            )
        occasions = {}
        if day_effect and ratings.times is not None:
            occasions = useful_occasions(ratings.user_codes, ratings.times)
        observed = link.observed(ratings.values, ratings.scale).astype(np.float32)
        return cls(
            ratings,
            link,
            user_counts > 0,
            item_counts > 0,
            users,
            items,
            observed,
            user_covariates,
            item_covariates,
            occasions,
        )

    def limited(self, amplitudes: bool, sittings: bool) -> Self:
        """Return the data for draws that were made elsewhere, which may lack amplitudes or sittings."""
        link = replace(self.link, user_amplitude=self.link.user_amplitude and amplitudes)
        kept = {kind: found for kind, found in self.occasions.items() if sittings or kind != "sitting"}
        return replace(self, link=link, occasions=kept)

    def job(self, run: Run, rank: int, priors: FactorPriors, penalty: float | None = None) -> Job:
        """Return what the chains need."""
        shape = int(self.rated_users.sum()), int(self.rated_items.sum())
        numbers = {kind: occasions.of_rating for kind, occasions in self.occasions.items()}
        layout = Layout.of(self.users, self.items, shape, self.observed, numbers)
        style = np.zeros(self.link.style_size)
        if self.link.is_ordinal:
            style[:-1] = np.log(np.diff(marginal_cutpoints(self.ratings)))
        problem = Problem(
            layout, self.link, rank, priors, penalty, self.user_covariates, self.item_covariates, style
        )
        return Job(problem, run, self.rated_users, self.rated_items)

    def fit(self, model: Model, run: Run, draws: Arrays, **details: Any) -> FactorFit:
        """Wrap `draws` (all draws, ...), filling in the rows without ratings. `details` go to the fit."""
        styles = Covariates.of(None, None, None, self.rated_users.astype(np.int64))
        sides = {
            "users": (self.user_covariates, self.rated_users),
            "items": (self.item_covariates, self.rated_items),
            "styles": (styles, self.rated_users),
        }
        populations: dict[str, Any] = {}
        for name, (covariates, rated) in sides.items():
            shared = draws[f"{name}_coefficients"], draws[f"{name}_precision"]
            populations[name] = PopulationDraws(
                Patched.of(draws[f"{name}_rows"]), *shared, covariates, prior_key(run.seed, name)
            )
            with single_threaded_blas():
                populations[name].fill_unrated(np.flatnonzero(~rated))
        effects = {
            kind: EffectDraws(
                Patched.of(draws[f"{kind}_effects"][:, :, None]), keys, draws[f"{kind}_sd"][:, 0]
            )
            for kind, (keys, _) in self.occasions.items()
        }
        return FactorFit(
            model=model,
            run=run,
            ratings=self.ratings,
            link=self.link,
            effects=effects,
            **populations,
            **details,
        )


def _among_rated(codes: np.ndarray, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    counts = np.bincount(codes, minlength=n_rows)
    return counts, codes if counts.all() else (np.cumsum(counts > 0, dtype=np.int32) - 1)[codes]
