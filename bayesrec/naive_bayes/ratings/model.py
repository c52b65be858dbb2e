"""Naive Bayes collaborative filtering."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesrec.data.ratings import Ratings, as_ratings
from bayesrec.errors import InputError, Keyword
from bayesrec.naive_bayes.ratings.fit import NaiveBayesFit
from bayesrec.naive_bayes.ratings.scores import LevelScorer
from bayesrec.posterior.model import Model, Run, Seed
from bayesrec.rating.missed_taste import twin_share
from bayesrec.runtime.limits import require_choice, require_memory, require_positive
from bayesrec.runtime.workers import resolve_cores

if TYPE_CHECKING:
    import pymc as pm

_EVIDENCE = {
    "items": "the user's ratings of other items",
    "users": "other users' ratings of the item",
    "both": "the user's ratings of other items, and other users' ratings of the item",
}
_BYTES_PER_RATING = 60  # two sparse indexes, and the copies made while sorting them


@dataclass(frozen=True, repr=False)
class NaiveBayesCF(Model):
    """Naive Bayes over rating levels, with Dirichlet priors on its tables.

    Parameters
    ----------
    alpha : float
        The prior's pseudo-count for a level. With `calibrate` it is their average: commoner levels get more.
    evidence : {"both", "items", "users"}
        Predict from the user's ratings of other items, from other users' ratings of the item, or from both.
    calibrate : bool
        Temper the evidence with weights learnt by leave-one-out. Without it the model is overconfident.

    Examples
    --------
    >>> import bayesrec as br
    >>> fit = br.NaiveBayesCF.textbook().fit(br.datasets.five_movies())
    >>> round(float(fit.predict_proba([("Alice", "Cute puppies of love")]).loc[0, 4]), 6)
    0.657034
    """

    fit_class = NaiveBayesFit

    alpha: float = 1.0
    evidence: str = "both"
    calibrate: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "alpha", require_positive("alpha", self.alpha))
        require_choice("evidence", self.evidence, _EVIDENCE)
        require_choice("calibrate", self.calibrate, (True, False))

    @classmethod
    def textbook(cls, alpha: float = 1.0) -> Self:
        """Return the classic formula: Laplace smoothing, the user's own ratings as evidence, no tempering."""
        return cls(alpha, evidence="items", calibrate=False)

    def fit(
        self,
        ratings: Any,
        *,
        user_features: Any = None,
        item_features: Any = None,
        draws: int = 200,
        chains: int = 2,
        cores: int | None = None,
        random_seed: Seed = None,
        progressbar: bool = True,
        client: Any = None,
    ) -> NaiveBayesFit:
        """Return the posterior, which is closed form.

        Parameters
        ----------
        ratings : Ratings, or a pandas, polars or Dask DataFrame
            Ratings on levels.
        user_features, item_features : None
            This model takes none.
        draws, chains : int
            Intervals and ranks use ``chains * draws`` independent draws, made on demand.
        cores : int, optional
            Threads; all by default.
        random_seed : int, optional
            Changes the draws, and nothing else.
        progressbar : bool
            Accepted like every model's; there is no sampling to show.
        client : dask.distributed.Client, optional
            Reads a Dask DataFrame's partitions, and counts co-ratings, on its workers.
        """
        if user_features is not None or item_features is not None:
            raise InputError(
                f"NaiveBayesCF can't use {'item' if user_features is None else 'user'}_features. "
                "Leave them out, or use MatrixFactorization or ContentRegression."
            )
        run = Run.checked(draws, chains, random_seed)
        resolve_cores(cores)
        data = _gathered(ratings, client)
        scorer = self.scorer(data, cores, client)
        return NaiveBayesFit(
            model=self, run=run, cores=cores, ratings=data, scorer=scorer, holds_out=self.calibrate
        )

    def counted(self, ratings: Ratings) -> LevelScorer:
        """Return the counts of `ratings` under this model's prior, untempered."""
        if ratings.scale.levels is None:
            raise InputError(
                f"NaiveBayesCF needs ratings on levels, and these are {ratings.scale}. Bin them first, "
                'for example with frame["rating"] = pd.cut(frame["rating"], 5, labels=False) + 1, or '
                "declare their levels with ",
                Keyword("levels"),
                ", or use MatrixFactorization.",
            )
        n_levels = len(ratings.scale.levels)
        n_ids = (self.evidence != "users") * ratings.n_items + (self.evidence != "items") * ratings.n_users
        require_memory(
            _BYTES_PER_RATING * len(ratings) + 8 * n_ids * n_levels**2,
            f"Counting {n_levels} levels for {n_ids:,} users and items",
            "Bin the ratings into fewer levels, or use MatrixFactorization.",
        )
        return LevelScorer.counted(ratings, self.alpha, self.evidence, centered=self.calibrate)

    def scorer(self, ratings: Ratings, cores: int | None = None, client: Any = None) -> LevelScorer:
        """Return the counts of `ratings`, tempered if this model is calibrated."""
        scorer = self.counted(ratings)
        return scorer.tempered(ratings, cores, client) if self.calibrate else scorer

    def to_pymc(self, ratings: Any) -> "pm.Model":
        """Return the Dirichlet priors and multinomial counts as a PyMC model, for a small catalogue.

        ``item_shares`` and ``item_tables`` have the posteriors that ``fit.dirichlet(item)`` gives, and
        ``user_shares`` and ``user_tables`` those of the transposed model. An item's table of itself
        keeps its prior. Tempering weighs these posteriors afterwards, and is no part of the model. The
        default has the prior of ``missed_taste_share`` too, on which no count bears.
        """
        import pymc as pm

        data = as_ratings(ratings).plain("NaiveBayesCF")
        sides = self.counted(data).sides
        require_memory(
            sum(64 * (side.counts.n_items * side.counts.n_levels) ** 2 for side in sides),
            "Every table of counts at once",
            "Pass the ratings of fewer users and items, or look at one with fit.dirichlet(item).",
        )
        with pm.Model(coords={"rating": data.scale.levels, "other_rating": data.scale.levels}) as model:
            if self.calibrate:
                twin_share()
            for kind, counts in sides:
                labels = (data.items if kind == "item" else data.users).labels
                model.add_coords({kind: labels, f"other_{kind}": labels})
                tables = np.stack([counts.tables(code)[:, :-1] for code in range(len(labels))])
                for name, observed, dims in (
                    ("shares", counts.level_counts[:-1], (kind, "rating")),
                    ("tables", tables, (kind, "rating", f"other_{kind}", "other_rating")),
                ):
                    shares = pm.Dirichlet(
                        f"{kind}_{name}", np.broadcast_to(counts.prior, observed.shape), dims=dims
                    )
                    pm.Multinomial(
                        f"{kind}_{name}_counts", observed.sum(axis=-1), shares, observed=observed, dims=dims
                    )
        return model

    def describe(self) -> dict[str, str]:
        """Return the lines that printing shows."""
        spread = "a level on average, spread much as all ratings are" if self.calibrate else "for each level"
        return {
            "likelihood": "categorical; pieces of evidence are independent given the level",
            "evidence": _EVIDENCE[self.evidence],
            "prior": f"Dirichlet, {self.alpha:g} {spread}",
            "tempering": "learnt by leave-one-out" if self.calibrate else "none",
        }


def _gathered(ratings: Any, client: Any) -> Ratings:
    """Bring a Dask DataFrame's partitions together, since repeats and the scale span them."""
    dask = sys.modules.get("dask")
    if dask is not None and dask.is_dask_collection(ratings):
        ratings = ratings.compute(scheduler=client)
    return as_ratings(ratings).plain("NaiveBayesCF")
