"""What the default and the textbook factorization share: the sampler and the PyMC twin."""

import dataclasses
import hashlib
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesrec.data.ratings import Ratings, as_ratings
from bayesrec.errors import InputError, Keyword
from bayesrec.factor.chains import Sampler
from bayesrec.factor.checkpoint import Checkpoint
from bayesrec.factor.design import Design
from bayesrec.factor.fit import FactorFit
from bayesrec.factor.parts import Part
from bayesrec.factor.priors import FEW_RATINGS
from bayesrec.factor.trace import Trace
from bayesrec.posterior.diagnostics import warn_unless_converged
from bayesrec.posterior.model import Model, Run, Seed
from bayesrec.posterior.storage import FilePath
from bayesrec.runtime.limits import require_choice, require_count, require_memory
from bayesrec.runtime.workers import resolve_cores

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

MAX_RANK = 512
_TUNE, _WARM_TUNE, _THIN = 70, 16, 2  # sweeps; validation errors stop falling at about half of the first two
LARGE = 300_000  # ratings, from which more factors and components pay, and draws grow costly


@dataclass(frozen=True, repr=False)
class FactorModel(Model):
    """A likelihood and a list of terms, which subclasses give as `parts`."""

    fit_class = FactorFit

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
        compact: bool | None = None,
        start: FactorFit | None = None,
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
            `draws` is 150, or 100 from 300,000 ratings, and the chains go on only if that could mend
            `diagnose`.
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
        compact : bool, optional
            Whether to build ``fit.compact()`` as the chains run, without holding the draws. That is the
            default where they would pass 1 GB.
        start : FactorFit, optional
            An earlier fit of similar ratings, whose draws the chains start from. They then settle sooner.

        Warns
        -----
        ConvergenceWarning
        """
        if checkpoint is not None and client is not None:
            raise InputError("Pass checkpoint or client, not both: Dask reruns a lost chain by itself.")
        if not isinstance(start, FactorFit | None):
            raise InputError(
                Keyword("start"), f" takes the fit of a factor model, not a {type(start).__name__}."
            )
        require_choice("compact", compact, (None, True, False))
        threads, ratings = resolve_cores(cores), as_ratings(ratings)
        model = self.resolved(ratings)
        start = start if start and model.can_start_from(start, ratings) else None
        with nullcontext() if checkpoint is None else Checkpoint(checkpoint, checkpoint_every) as keeper:
            began = keeper.header["identity"]["run"] if keeper and keeper.header else {}
            seed = began.get("seed") if random_seed is None else random_seed
            plan = _usual_stages(len(ratings), start is not None, tune, thin)
            if keeper and keeper.header and (tune, thin) == (None, None):
                plan = keeper.header["stages"]
            draws = began.get("draws", 100 if len(ratings) >= LARGE else 150) if draws is None else draws
            stages = _runs(Run.checked(draws, chains, seed), plan)
            model.require_room(ratings, stages[0])
            design = Design.of(ratings, user_features, item_features)
            parts = model.parts(design, threads)
            if keeper:
                parts = keeper.claim(self._identity(design, stages[0]), parts, plan)
            sampler = Sampler(self, design, parts, start, cores)
            if client is None:
                return _checked(sampler.on_threads(stages, compact, threads, progressbar, keeper))
            return _checked(sampler.on_cluster(stages, compact, client))

    def continued(self, fit: FactorFit, ratings: Ratings) -> FactorFit:
        """Return the fit of `ratings`, which extend those of `fit`, by running its chains on."""
        features = {
            f"{name[:-1]}_features": fit.embeddings.features(name, getattr(ratings, name))
            for name in ("users", "items")
        }
        run, model = fit.run, replace(self, rank=fit.embeddings.rank)  # type: ignore[call-arg]
        sizes: dict[str, Any] = {
            "draws": run.draws,
            "chains": run.chains,
            "tune": _WARM_TUNE,
            "thin": min(run.thin, _THIN),
            "random_seed": run.seed,
        }
        found = model.fit(
            ratings,
            **features,
            **sizes,
            cores=fit.cores,
            progressbar=False,
            compact=fit.is_compact,
            start=fit,
        )
        return replace(found, model=self, encoders=fit.encoders)

    def can_start_from(self, fit: FactorFit, ratings: Ratings) -> bool:
        """Tell whether `fit` is near enough to this resolved model's posterior to shorten the tuning."""
        same = type(fit.model) is type(self) and fit.embeddings.rank == self.settings()["rank"]
        if not same or fit.ratings.scale.levels != ratings.scale.levels:
            return False
        users, items = (
            getattr(fit.ratings, name).codes(getattr(ratings, name).labels) >= 0
            for name in ("users", "items")
        )
        return bool(np.mean(users[ratings.user_codes] & items[ratings.item_codes]) > 0.5)

    def to_pymc(self, ratings: Any, *, user_features: Any = None, item_features: Any = None) -> "pm.Model":
        """Return the same model in PyMC, with named coordinates, to inspect, sample or edit."""
        from bayesrec.factor.twin import twin

        design = Design.of(as_ratings(ratings), user_features, item_features)
        return twin(design, self.resolved(design.ratings).parts(design))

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
        design = Design.of(as_ratings(ratings), user_features, item_features)
        trace = Trace(tree, design, random_seed)
        parts = (part.from_trace(trace) for part in self.resolved(design.ratings).parts(design))
        fit = Sampler(self, design, [part for part in parts if part is not None]).wrapped(trace.run)
        if "missed_taste_share" in trace:
            fit = replace(fit, recorded=fit.records | {"shares": trace["missed_taste_share"][None]})
        return _checked(fit)

    def resolved(self, ratings: Ratings) -> Self:
        """Return the model with every automatic choice made for `ratings`."""
        return self

    def parts(self, design: Design, cores: int | None = None) -> list[Part]:
        """Return this resolved model's likelihood, then its terms, the embeddings last."""
        raise NotImplementedError

    def part_classes(self) -> list[type[Part]]:
        """Return the classes that `parts` may use, and so that a saved fit may name."""
        raise NotImplementedError

    def require_room(self, ratings: Ratings, run: Run) -> None:
        """Refuse chains whose working arrays would not fit in memory."""
        settings, n_ids = self.settings(), ratings.n_users + ratings.n_items
        per_chain = 9 * len(ratings) + 20 * n_ids * (settings["rank"] + 8)
        shared = 34 * len(ratings) + 12 * n_ids * min(settings.get("pattern_rank", 0), ratings.n_items)
        require_memory(
            run.chains * per_chain + shared, f"{run.chains} chains", "Lower chains, rank or pattern_rank."
        )

    def _identity(self, design: Design, run: Run) -> dict[str, Any]:
        tables = (side.features.matrix.astype(np.float32) for side in design.sides.values() if side.features)
        return {
            "ratings": design.ratings.checksum(),
            "features": hashlib.sha256(b"".join(table.tobytes() for table in tables)).hexdigest(),
            "settings": self.settings(),
            "run": dataclasses.asdict(run),
        }


def _usual_stages(n_ratings: int, is_warm: bool, tune: int | None, thin: int | None) -> list[tuple[int, int]]:
    """Return each stage's tuning sweeps and thinning. Given either, there is one stage."""
    usual = _WARM_TUNE if is_warm else _TUNE
    if (tune, thin) != (None, None):
        return [(usual if tune is None else tune, _THIN if thin is None else thin)]
    if n_ratings < FEW_RATINGS:  # sweeps cost nothing, and the posterior has heavy tails
        return [(2 * usual, 8)]
    return [(usual, 1), (0, 2 if n_ratings >= LARGE else 3)]


def _runs(run: Run, plan: list[tuple[int, int]]) -> list[Run]:
    """Return each stage as the run that would give its draws at one go."""
    runs = [Run.checked(run.draws, run.chains, run.seed, *plan[0])]
    for tune, thin in plan[1:]:
        runs.append(replace(run, tune=runs[-1].n_sweeps + tune, thin=thin))
    return runs


def _checked(fit: FactorFit) -> FactorFit:
    warn_unless_converged(fit.diagnose(), fit.run)
    return fit


def checked_rank(rank: Any) -> int:
    """Return `rank` if it is a whole number within the limit."""
    if require_count("rank", rank) > MAX_RANK:
        raise InputError(
            Keyword("rank", rank),
            f" is past the limit of {MAX_RANK}: memory grows with its square and time with "
            "its cube. Use a lower rank; 16 to 64 suit most data.",
        )
    return int(rank)
