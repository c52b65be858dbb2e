"""Matrix factorization: the default model and the textbook one."""

import dataclasses
import hashlib
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesrec.data.ratings import Ratings, as_ratings
from bayesrec.data.scale import MAX_SEEN_LEVELS
from bayesrec.errors import InputError
from bayesrec.factor import chains as sampling
from bayesrec.factor.draw_store import Arrays, Checkpoint, allocated
from bayesrec.factor.fit import FactorFit
from bayesrec.factor.link import Link
from bayesrec.factor.preparation import Prepared
from bayesrec.factor.priors import FEW_RATINGS, FactorPriors
from bayesrec.posterior.diagnostics import warn_unless_converged
from bayesrec.posterior.model import Model, Run, Seed
from bayesrec.posterior.storage import FilePath
from bayesrec.runtime.limits import require_choice, require_count, require_memory
from bayesrec.runtime.workers import resolve_cores

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

    from bayesrec.factor.textbook import TextbookFactorization

MAX_RANK = 512
_LARGE = 300_000  # ratings, from which more factors and pattern components pay, and draws grow costly


@dataclass(frozen=True, repr=False)
class FactorModel(Model):
    """What the default and the textbook factorization share: the sampler and the PyMC twin."""

    def fit(
        self,
        ratings: Any,
        *,
        user_features: Any = None,
        item_features: Any = None,
        draws: int | None = None,
        tune: int | None = None,
        thin: int | None = None,
        chains: int = 4,
        cores: int | None = None,
        random_seed: Seed = None,
        progressbar: bool = True,
        checkpoint: FilePath | None = None,
        checkpoint_every: float = 60.0,
        client: Any = None,
    ) -> FactorFit:
        """Sample the posterior by blocked Gibbs. Ctrl-C keeps the finished draws.

        Parameters
        ----------
        ratings : Ratings or DataFrame
        user_features, item_features : DataFrame indexed by id, optional
            Numeric, categorical and multi-label columns; values may be missing. An id found only
            here is predicted from its features, and can be recommended.
        draws, tune, thin, chains : int
            Each chain discards `tune` sweeps, then keeps every `thin`-th until it has `draws`. By default
            200, 4 and 150; from 300,000 ratings, 150, 3 and 100; below 200, `thin` is 8.
        cores : int, optional
            Threads; all by default. It changes no result.
        random_seed : int or Generator, optional
        progressbar : bool
        checkpoint : folder, optional
            Holds the run as it goes. The same call then resumes a killed run, to the same draws.
        checkpoint_every : float
            Seconds between checkpoints.
        client : dask.distributed.Client, optional
            Runs each chain on a worker.

        Warns
        -----
        ConvergenceWarning
        """
        if checkpoint is not None and client is not None:
            raise InputError("Pass checkpoint or client, not both: Dask reruns a lost chain by itself.")
        keeper = None if checkpoint is None else Checkpoint(checkpoint, checkpoint_every)
        threads, ratings = resolve_cores(cores), as_ratings(ratings)
        usual = (
            (100, 150, 3) if len(ratings) >= _LARGE else (150, 200, 8 if len(ratings) < FEW_RATINGS else 4)
        )
        draws, tune, thin = (
            default if given is None else given
            for given, default in zip((draws, tune, thin), usual, strict=True)
        )
        run = Run.checked(
            draws, chains, keeper.seed if keeper and random_seed is None else random_seed, tune, thin
        )
        model = self.resolved(ratings)
        model.require_room(ratings, run)
        data = model.prepared(ratings, user_features, item_features, threads)
        if sizes := keeper and keeper.sizes:  # a run of format 1 goes on as the model it began as
            data = data.limited(amplitudes=sizes["styles_coefficients"] > 1, sittings="sitting_sd" in sizes)
        job = model.job(data, run)
        shapes = job.shapes(run.chains, run.draws)
        kept = allocated(shapes) if keeper is None else keeper.opened(self._identity(data, run), shapes)
        if client is None:
            run = replace(run, draws=sampling.sample_on_threads(job, kept, threads, progressbar, keeper))
        else:
            sampling.sample_on_cluster(job, kept, client)
        kept = {name: _joined(array, run.draws, keeper is None) for name, array in kept.items()}
        return self._finished(data, run, kept, cores=cores, interrupted=run.draws < draws)

    def to_pymc(self, ratings: Any, *, user_features: Any = None, item_features: Any = None) -> "pm.Model":
        """Return the same model in PyMC, with named coordinates, to inspect, sample or edit."""
        ratings = as_ratings(ratings)
        model = self.resolved(ratings)
        return model.twin(model.prepared(ratings, user_features, item_features))

    def from_arviz(
        self,
        tree: "xr.DataTree",
        ratings: Any,
        *,
        user_features: Any = None,
        item_features: Any = None,
        random_seed: Seed = 0,
    ) -> FactorFit:
        """Turn a trace of `to_pymc`, or of a copy with other priors, into an ordinary fit.

        The trace must keep the twin's variables that enter the likelihood, and that likelihood.
        `random_seed` keys the draws of unknown users and items.
        """
        from bayesrec.factor.trace import draws_of_trace

        ratings = as_ratings(ratings)
        data = self.resolved(ratings).prepared(ratings, user_features, item_features)
        return self._finished(*draws_of_trace(tree, data, self.fixed_precision, random_seed))

    @property
    def fixed_precision(self) -> float | None:
        """The factors' prior precision, where it is not learnt."""
        return None

    def fixed_item_biases(self, ratings: Ratings) -> np.ndarray | None:
        """Return each item's bias and, last, an unknown item's, where they are not learnt."""
        return None

    def resolved(self, ratings: Ratings) -> Self:
        """Return the model with every automatic choice made for `ratings`."""
        return self

    def prepared(
        self, ratings: Ratings, user_features: Any, item_features: Any, cores: int | None = None
    ) -> Prepared:
        """Return the data as this resolved model sees it."""
        raise NotImplementedError

    def job(self, data: Prepared, run: Run) -> sampling.Job:
        """Return this resolved model's work for the chains."""
        raise NotImplementedError

    def twin(self, data: Prepared) -> "pm.Model":
        """Return this resolved model in PyMC."""
        raise NotImplementedError

    def require_room(self, ratings: Ratings, run: Run) -> None:
        """Refuse chains whose working arrays would not fit in memory."""
        settings = self.settings()
        per_chain = 12 * len(ratings) + 20 * (ratings.n_users + ratings.n_items) * (settings["rank"] + 8)
        shared = 40 * len(ratings) + 30 * (ratings.n_users + ratings.n_items) * min(
            settings.get("pattern_rank", 0), ratings.n_items
        )
        require_memory(
            run.chains * per_chain + shared, f"{run.chains} chains", "Lower chains, rank or pattern_rank."
        )

    def _finished(self, data: Prepared, run: Run, draws: Arrays, **details: Any) -> FactorFit:
        fit, biases = data.fit(self, run, draws, **details), self.fixed_item_biases(data.ratings)
        if biases is not None:
            fit.items.rows.stored[:, :, -1], fit.items.coefficients[:, 0, -1] = biases[:-1], biases[-1]
        warn_unless_converged(fit.diagnose(), run)
        return fit

    def _identity(self, data: Prepared, run: Run) -> dict[str, Any]:
        features = hashlib.sha256(
            data.user_covariates.features.tobytes() + data.item_covariates.features.tobytes()
        )
        return {
            "ratings": data.ratings.checksum(),
            "features": features.hexdigest(),
            "settings": self.settings(),
            "run": dataclasses.asdict(run),
        }


def _joined(draws: np.ndarray, n_kept: int, may_overwrite: bool) -> np.ndarray:
    """Join the first `n_kept` draws of each chain end to end, in place where that is allowed."""
    if not may_overwrite or n_kept == draws.shape[1]:
        return draws[:, :n_kept].reshape(-1, *draws.shape[2:])
    joined = draws.reshape(-1, *draws.shape[2:])
    for place, (chain, draw) in enumerate(np.ndindex(len(draws), n_kept)):
        joined[place] = draws[chain, draw]
    return joined[: len(draws) * n_kept]


def checked_rank(rank: Any) -> int:
    """Return `rank` if it is a whole number within the limit."""
    if require_count("rank", rank) > MAX_RANK:
        raise InputError(
            f"rank={rank} is past the limit of {MAX_RANK}: memory grows with its square and time with "
            "its cube. Use a lower rank; 16 to 64 suit most data."
        )
    return int(rank)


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
        Whether, given times, a user's ratings on one day share an effect, and those of one sitting another.
    priors : FactorPriors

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

    def __post_init__(self) -> None:
        if self.rank is not None:
            checked_rank(self.rank)
        if self.pattern_rank is not None:
            require_count("pattern_rank", self.pattern_rank, minimum=0)
        require_choice("likelihood", self.likelihood, ("auto", "ordinal", "gaussian"))
        require_choice("user_noise", self.user_noise, (True, False))
        require_choice("day_effect", self.day_effect, (True, False))
        object.__setattr__(self, "priors", FactorPriors.of(self.priors))

    @staticmethod
    def textbook(rank: int = 10, penalty: float = 1.0, center: bool = True) -> "TextbookFactorization":
        """Return the classic regularised factorization, with `cost`, `gradient` and `find_map`."""
        from bayesrec.factor.textbook import TextbookFactorization

        return TextbookFactorization(rank, penalty, center)

    def resolved(self, ratings: Ratings) -> Self:
        """Return the model with every automatic choice made for `ratings`."""
        levels, large = ratings.scale.levels, len(ratings) >= _LARGE
        if self.likelihood == "ordinal" and levels is None:
            raise InputError(
                f'likelihood="ordinal" needs ratings on levels, and these are {ratings.scale}. '
                'Use "gaussian", or round the ratings and declare levels=.'
            )
        suited = "ordinal" if levels is not None and len(levels) <= MAX_SEEN_LEVELS else "gaussian"
        return replace(
            self,
            rank=self.rank or (32 if large else min(16, max(2, round(len(ratings) ** 0.5 / 2)))),
            likelihood=suited if self.likelihood == "auto" else self.likelihood,
            pattern_rank=(256 if large else 64) if self.pattern_rank is None else self.pattern_rank,
            day_effect=self.day_effect and ratings.times is not None,
        )

    def prepared(
        self, ratings: Ratings, user_features: Any, item_features: Any, cores: int | None = None
    ) -> Prepared:
        """Return the data as this resolved model sees it."""
        link = (Link.ordinal if self.likelihood == "ordinal" else Link.gaussian)(
            ratings, bool(self.user_noise)
        )
        return Prepared.of(
            ratings, link, self.pattern_rank or 0, self.day_effect, user_features, item_features, cores
        )

    def job(self, data: Prepared, run: Run) -> sampling.Job:
        """Return this resolved model's work for the chains."""
        return data.job(run, checked_rank(self.rank), self.priors)

    def twin(self, data: Prepared) -> "pm.Model":
        """Return this resolved model in PyMC."""
        from bayesrec.factor.twin import hierarchical_twin

        return hierarchical_twin(data, checked_rank(self.rank), self.priors)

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
            f"for days and any sittings, Normal(0, sd), sd ~ HalfNormal({priors.day_sd:g})"
            if self.day_effect
            else "none"
        )
        return lines
