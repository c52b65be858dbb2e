"""What the default and the textbook factorization share: the sampler and the PyMC twin."""

import dataclasses
import hashlib
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesrec.data.ratings import Ratings, as_ratings
from bayesrec.errors import InputError
from bayesrec.factor.chains import sample_on_cluster, sample_on_threads
from bayesrec.factor.design import Design
from bayesrec.factor.draw_store import Checkpoint
from bayesrec.factor.fit import FactorFit
from bayesrec.factor.parts import Part
from bayesrec.factor.priors import FEW_RATINGS
from bayesrec.factor.trace import Trace
from bayesrec.posterior.diagnostics import warn_unless_converged
from bayesrec.posterior.model import Model, Run, Seed
from bayesrec.posterior.storage import FilePath
from bayesrec.runtime.limits import require_count, require_memory
from bayesrec.runtime.workers import resolve_cores

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

MAX_RANK = 512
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
        usual = (100, 150, 3) if len(ratings) >= LARGE else (150, 200, 8 if len(ratings) < FEW_RATINGS else 4)
        asked = {"draws": draws, "tune": tune, "thin": thin, "seed": random_seed}
        sizes = dict(zip(asked, (*usual, None), strict=True)) | (keeper.run if keeper else {})
        sizes |= {name: value for name, value in asked.items() if value is not None}
        run = Run.checked(sizes["draws"], chains, sizes["seed"], sizes["tune"], sizes["thin"])
        model = self.resolved(ratings)
        model.require_room(ratings, run)
        design = Design.of(ratings, user_features, item_features)
        parts = model.parts(design, threads)
        if keeper is not None:
            parts = keeper.claim(self._identity(design, run), parts)
        if client is None:
            kept, n_kept = sample_on_threads(design, parts, run, threads, progressbar, keeper)
        else:
            kept, n_kept = sample_on_cluster(design, parts, run, client), run.draws
        kept = {name: _joined(array, n_kept, keeper is None) for name, array in kept.items()}
        run, interrupted = replace(run, draws=n_kept), n_kept < run.draws
        parts = [part.with_draws(design, run, kept) for part in parts]
        return self._finished(design, run, parts, cores=cores, interrupted=interrupted)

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
        return self._finished(design, trace.run, [part for part in parts if part is not None])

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
        per_chain = 12 * len(ratings) + 20 * n_ids * (settings["rank"] + 8)
        shared = 40 * len(ratings) + 30 * n_ids * min(settings.get("pattern_rank", 0), ratings.n_items)
        require_memory(
            run.chains * per_chain + shared, f"{run.chains} chains", "Lower chains, rank or pattern_rank."
        )

    def _finished(self, design: Design, run: Run, parts: list[Any], **details: Any) -> FactorFit:
        fit = FactorFit(
            model=self,
            run=run,
            ratings=design.ratings,
            likelihood=parts[0],
            terms=tuple(parts[1:]),
            **details,
        )
        warn_unless_converged(fit.diagnose(), run)
        return fit

    def _identity(self, design: Design, run: Run) -> dict[str, Any]:
        tables = (side.features.matrix.astype(np.float32) for side in design.sides.values() if side.features)
        return {
            "ratings": design.ratings.checksum(),
            "features": hashlib.sha256(b"".join(table.tobytes() for table in tables)).hexdigest(),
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
