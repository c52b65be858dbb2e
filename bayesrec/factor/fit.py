"""The posterior of a factor model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from bayesrec.data.ratings import Ratings
from bayesrec.factor import analysis
from bayesrec.factor.compact import Compactor
from bayesrec.factor.fold_in import folded_in, plan_update
from bayesrec.factor.posterior import FactorPosterior
from bayesrec.factor.similar import similar_items
from bayesrec.posterior.intervals import CI_KIND, CI_PROB, Interval
from bayesrec.posterior.model import Run
from bayesrec.posterior.storage import Snapshot
from bayesrec.ranking.recommender import VISITOR
from bayesrec.runtime.streams import generator
from bayesrec.runtime.workers import single_threaded_blas

if TYPE_CHECKING:
    import xarray as xr

_PRIOR_STREAM = 2**32 + 3  # beyond any chain's


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FactorFit(FactorPosterior):
    """What `MatrixFactorization.fit` returns.

    Attributes
    ----------
    pending : int array (items,), or None
        Each item's ratings that came with updates since its embedding was last drawn.
    """

    pending: np.ndarray | None = None

    def similar_items(
        self,
        item: Any,
        n: int = 5,
        *,
        candidates: Any = None,
        exclude: Any = None,
        ci_prob: float = CI_PROB,
        ci_kind: str = CI_KIND,
    ) -> pd.DataFrame:
        """List the `n` items whose factors are nearest to those of `item`, or of each in a list of items.

        Factors rotate between draws, so distance is taken within each draw. `candidates` and `exclude` are
        lists of items, as in `recommend`.

        Returns
        -------
        DataFrame
            ``position, item, distance, lower, upper, p_top``: the mean distance, its interval, and the
            posterior probability of being among the nearest `n`. For a list, the first column is ``query``.
        """
        return similar_items(
            self, self.items, item, n, self.eligibility(candidates, exclude), Interval(ci_prob, ci_kind)
        )

    def effects(self, *, ci_prob: float = CI_PROB, ci_kind: str = CI_KIND) -> pd.DataFrame:
        """Say what each context column and each feature does to the expected rating, in rating units.

        A number's effect is for one of its own units, and a category's level is compared with the average. A
        feature's effect is its coefficient in the regression of items' (or users') average rating on all
        their features, so it describes the population of items and is no experiment.

        Returns
        -------
        DataFrame
            ``term, level, effect, sd, lower, upper, r_hat, ess_bulk``.
        """
        return analysis.effects(self, Interval(ci_prob, ci_kind))

    def explain(self, user: Any, item: Any, n: int | None = 10) -> pd.DataFrame:
        """List the `n` ratings by `user` that weighed most on their prediction for `item`, or all of them.

        Returns
        -------
        DataFrame
            ``item, rating, effect``: by about how much the expected rating would be lower without that
            rating. ``attrs["parts"]`` splits the expected rating into ``average``, ``user``, ``item`` and
            ``taste``, which is the rest.
        """
        return analysis.explain(self, user, item, n)

    def item_average_draws(self, items: np.ndarray) -> np.ndarray:
        """Return the items' expected ratings averaged over all users, of shape (items, draws)."""
        return analysis.item_average_draws(self, items)

    def to_arviz(
        self, pairs: Any = None, log_likelihood: bool = False, *, predictive: bool = True, prior: bool = False
    ) -> "xr.DataTree":
        """Return the posterior as a DataTree for ArviZ; see `RatingFit.to_arviz`.

        `prior` adds the groups ``prior``, ``prior_predictive`` and ``log_prior``, and the log likelihood of
        the pairs if they have ratings, for ``az.plot_prior_posterior`` and ``az.psense_summary``.
        """
        if log_likelihood or prior:
            self.require_joint_draws("prior=True" if prior else "The log likelihood")
        if not prior:
            return super().to_arviz(pairs, log_likelihood, predictive=predictive)
        rated = pairs is None or isinstance(pairs, Ratings) or "rating" in getattr(pairs, "columns", ())
        tree = super().to_arviz(pairs, rated, predictive=predictive)
        random = generator(self.run.seed, _PRIOR_STREAM)
        parts = [part.with_prior_draws(self.run, random) for part in self.parts]
        unfitted = replace(self.with_parts(parts), recorded={}, taste_given_rating=False)
        return analysis.with_priors(tree, unfitted.to_arviz(pairs, pairs is None), self)

    def compact(self) -> Self:
        """Return this fit with one normal for each user and item in place of their draws.

        It answers the same questions and is tens of times smaller. It reports the real chains' diagnostics.
        What needs the joint draws, such as `bayesrec.loo`, is refused.
        """
        if self.is_compact:
            return self
        compactor = Compactor(self.ratings, self.parts, self.run)
        with single_threaded_blas():
            for draw, chain in np.ndindex(self.run.draws, self.run.chains):
                compactor.add(self.parts, chain * self.run.draws + draw)
        return self.compacted(compactor, self.run, self.records)

    def compacted(self, compactor: Compactor, run: Run, records: dict[str, np.ndarray]) -> Self:
        """Return the compact fit of a `run` whose draws went into `compactor`, and gave these `records`."""
        parts, units = compactor.finished(self.parts, run)
        records = records | {"scales": records["scales"] * [units, *np.ones((2, run.total))]}
        fit = replace(self.with_parts(parts), run=run, recorded=records)
        # Without the correlations between rows the spread is a little off, and one factor restores it.
        real, own = records["predictions"].std(axis=1), fit.chain_draws(self.monitored_pairs()).std(axis=1)
        varies = (real > 0) & (own > 0)
        factor = float(np.median(real[varies] / own[varies])) if varies.any() else 1.0
        return fit.with_parts([*parts[:-1], parts[-1].widened(factor)])

    def folded_in(self, merged: Ratings, new: Ratings) -> Self:
        """Redraw the users in `new` and the items with enough news, or sample on if that is cheaper."""
        design, pending = plan_update(self, merged, new, self.pending)
        if design is None:
            return self.model.continued(self, merged)
        parts = folded_in(self.parts, design, self.run, self.users.size, self.is_compact, self.cores)
        return replace(self.with_parts(parts), ratings=merged, pending=pending, recorded=self.records)

    def with_features(self, ratings: Ratings, side: str, codes: np.ndarray, matrix: np.ndarray) -> Self:
        """Give the ids that the sampler never saw their features, and those without ratings draws."""
        known, sides = getattr(self.seen, f"known_{side}"), self.embeddings.sides
        described = sides[side].with_features(codes, matrix, np.isin(codes, np.flatnonzero(known)))
        fit = self.with_parts([*self.parts[:-1], self.embeddings.with_sides(sides | {side: described})])
        return replace(fit, ratings=ratings, recorded=self.records)

    def with_visitor(self, history: Any) -> tuple[Self, Any]:
        """Fold the visitor into a copy that has no other users, which is quick whatever the data's size."""
        return self._anonymous.update(self.visitor_ratings(history, VISITOR)), VISITOR

    @cached_property
    def _anonymous(self) -> Self:
        return self.without_history().without_users(np.arange(self.ratings.n_users))

    def without_users(self, codes: np.ndarray) -> Self:
        """Erase those users' ids, ratings and parameters."""
        kept = np.setdiff1d(np.arange(self.ratings.n_users), codes)
        fit = super().without_users(codes).with_parts([part.of_users(kept) for part in self.parts])
        return replace(fit, recorded=self.records)

    def without_history(self) -> Self:
        """Leave out the ratings, their days, and what sums up who rated what."""
        fit = super().without_history().with_parts([part.without_history() for part in self.parts])
        return replace(fit, recorded=self.records, pending=None)

    def describe(self) -> dict[str, str]:
        """Return the lines that printing shows."""
        run, lines = self.run, super().describe()
        chosen = self.model.resolved(self.ratings).describe() if self.has_history else {}
        draws = f"{lines['draws']}; {run.tune} sweeps to settle, then {run.thin} per draw"
        return lines | chosen | {"draws": draws + "; kept as one normal for each id" * self.is_compact}

    def snapshot(self) -> Snapshot:
        """Return the training data and every draw."""
        snapshot, records = super().snapshot(), self.records
        snapshot.header["parts"] = [part.settings() for part in self.parts]
        snapshot.header["taste"] = {"given_rating": self.taste_given_rating}
        snapshot.groups |= {name: group for part in self.parts for name, group in part.groups().items()}
        snapshot.groups["records"] = {
            name: ((f"{name}_row", f"{name}_column"), array) for name, array in records.items()
        }
        if self.pending is not None:
            snapshot.groups["updates"] = {"pending": (("item",), self.pending)}
        return snapshot

    @classmethod
    def restored_fields(cls, snapshot: Snapshot, model: Any) -> dict[str, Any]:
        """Return the training data and every draw."""
        run = Run(**snapshot.header["manifest"]["run"])
        kinds = {kind.__name__: kind for kind in model.part_classes()}
        parts = [kinds[part.pop("kind")].restored(snapshot, run, **part) for part in snapshot.header["parts"]]
        if hasattr(model, "priors"):
            parts = [
                replace(part, priors=model.priors) if hasattr(part, "priors") else part for part in parts
            ]
        return super().restored_fields(snapshot, model) | {
            "likelihood": parts[0],
            "terms": tuple(parts[1:]),
            "taste_given_rating": snapshot.header["taste"]["given_rating"],
            "recorded": snapshot.arrays("records"),
            "pending": snapshot.arrays("updates")["pending"] if "updates" in snapshot.groups else None,
        }
