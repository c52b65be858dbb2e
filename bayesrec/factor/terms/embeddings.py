"""The term ``user factors · item factors + user bias + item bias``. An embedding is factors, then a bias."""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Self

import numpy as np

from bayesrec.factor.covariates import Covariates, covariates_of
from bayesrec.factor.design import Design
from bayesrec.factor.draws import CELLS, PopulationDraws
from bayesrec.factor.kernels.scores import factors_of, score_pairs
from bayesrec.factor.parts import Term
from bayesrec.factor.priors import LEVEL_SHAPE, SHRINKAGE_SHAPE, FactorPriors, factor_scale_shape
from bayesrec.factor.sweep import Arrays, Chain, Step
from bayesrec.factor.terms.embedding_steps import EmbeddingStep, HierarchicalStep, Population
from bayesrec.factor.trace import Trace, as_kept, empirical_prior
from bayesrec.posterior.model import Run
from bayesrec.posterior.storage import Groups, Snapshot
from bayesrec.ranking.pairs import Pairs
from bayesrec.runtime.workers import batches


@dataclass(frozen=True, kw_only=True, eq=False)
class Embeddings(Term):
    """Each side's embeddings ~ Normal(covariates @ coefficients, precision⁻¹), with a Wishart precision.

    `covariates` and, once fitted, `sides` have an entry for "users" and one for "items".
    """

    rank: int
    priors: FactorPriors = field(default_factory=FactorPriors)
    covariates: dict[str, Covariates]
    sides: dict[str, PopulationDraws] = field(default_factory=dict)

    @classmethod
    def of(cls, design: Design, model: Any, cores: int | None) -> list[Self]:
        """Return the one term, with both sides' covariates."""
        covariates = covariates_of(design, model.pattern_rank, cores)
        return [cls(name="embeddings", rank=model.rank, priors=model.priors, covariates=covariates)]

    def step(self, chain: Chain) -> Step:
        """Start from small random factors."""
        return HierarchicalStep(chain, self.covariates, self.rank, self.priors)

    def update_step(self, chain: Chain) -> Step:
        """Start from the stored embeddings, under the stored priors."""
        design, draws, sides = chain.design, chain.draws, {}
        assert draws is not None
        for name, side in design.sides.items():
            stored = self.sides[name]
            means = stored.covariates.of_newly_rated(design, name) @ stored.coefficients[draws]
            sides[name] = Population(stored.side_by_side(side.codes, draws), means, stored.precisions[draws])
        return EmbeddingStep(chain, sides)

    def started_from(self, old: Any, codes: dict[str, np.ndarray], draw: int, state: Arrays) -> None:
        """Take the embeddings, and fit their priors anew, since the covariates have changed."""
        for name, covariates in self.covariates.items():
            rows, ridge = old.sides[name].take(codes[name], np.array([draw]))[0], state[f"{name}_shrinkage"]
            state[f"{name}_rows"][:], state[f"{name}_precision"][:] = rows, old.sides[name].precisions[draw]
            coefficients = np.linalg.solve(covariates.gram + np.diag(ridge), covariates.rated.T @ rows)
            state[f"{name}_coefficients"][:] = coefficients
            squares = (coefficients @ state[f"{name}_precision"] * coefficients).sum(axis=1)
            ridge[1:] = (self.rank + 1) / np.maximum(squares[1:], 1e-6)
        variances = [1 / state[f"{name}_precision"].diagonal()[:-1] for name in self.covariates]
        state["factor_scale"][:] = np.mean(variances) / self.priors.row_variances(self.rank)[0]

    def folded_in(self, design: Design, redrawn: list[Arrays]) -> Self:
        """Replace the embeddings that were redrawn."""
        sides = {
            name: self.sides[name].with_copies(side, [part[f"{name}_rows"] for part in redrawn])
            for name, side in design.sides.items()
        }
        return replace(self, sides=sides)

    def with_draws(self, design: Design, run: Run, draws: Arrays) -> Self:
        """Keep both populations."""
        sides = {name: PopulationDraws.of(name, draws, self.covariates[name], run) for name in design.sides}
        return replace(self, sides=sides)

    def add_scores(self, pairs: Pairs, draws: np.ndarray, scores: np.ndarray) -> None:
        """Add the products and the biases."""
        users, items = self.sides["users"], self.sides["items"]
        n_unstored = users.count_unstored(pairs.users) + items.count_unstored(pairs.items)
        for part in batches(len(draws), CELLS // (1 + n_unstored * users.size)):
            sources = users.sources(pairs.users, draws[part]), items.sources(pairs.items, draws[part])
            for left, right in product(*sources):
                at = np.flatnonzero(left.chosen & right.chosen)
                rows = *left[1:3], left.slots[at], *right[1:3], right.slots[at]
                score_pairs(*rows, factors_of(left.array), at, part.start, scores)

    def twin(self, design: Design) -> Any:
        """Add both sides' priors and embeddings."""
        import pymc as pm
        import pytensor.tensor as pt

        rank, shape = self.rank, factor_scale_shape(len(design))
        pm.modelcontext(None).add_coords({"factor": range(rank), "entry": [*map(str, range(rank)), "bias"]})
        stretch = pt.concatenate(
            [pt.full((rank,), pt.sqrt(pm.Gamma("factor_scale", shape, shape))), pt.ones(1)]
        )
        (users, user_bias), (items, item_bias) = (self._twin_side(side, stretch) for side in ("user", "item"))
        user_of, item_of = design.user_of, design.item_of
        return (users[user_of] * items[item_of]).sum(axis=1) + user_bias[user_of] + item_bias[item_of]

    def _twin_side(self, side: str, stretch: Any) -> tuple[Any, Any]:
        import pymc as pm
        import pytensor.tensor as pt

        from bayesrec.factor.twin import wishart_root

        covariates, dims = self.covariates[f"{side}s"], (f"{side}_covariate", "entry")
        pm.modelcontext(None).add_coord(dims[0], np.arange(len(covariates.groups)))
        root = wishart_root(f"{side}_precision", self.priors.row_variances(self.rank), self.priors, stretch)
        shrinkage, groups = pt.ones(1), covariates.groups[1:] - 1
        if len(groups):
            level = pm.Gamma(f"{side}_shrinkage_level", LEVEL_SHAPE, np.bincount(groups) * (groups[-1] + 1))
            relative = pm.Gamma(f"{side}_relative_shrinkage", SHRINKAGE_SHAPE, 1, shape=len(groups))
            shrinkage = pt.concatenate([shrinkage, relative / level[groups]])
        offsets = pm.Normal(f"{side}_coefficient_offset", dims=dims) / pt.sqrt(shrinkage)[:, None]
        means = covariates.rated.astype(np.float64) @ pm.Deterministic(
            f"{side}_coefficients", offsets @ root, dims=dims
        )
        rows = means + pm.Normal(f"{side}_offset", dims=(side, "entry")) @ root
        factors = pm.Deterministic(f"{side}_factors", rows[:, :-1], dims=(side, "factor"))
        return factors, pm.Deterministic(f"{side}_bias", rows[:, -1], dims=side)

    def from_trace(self, trace: Trace) -> Self:
        """Read the embeddings and, unless they were edited away, their priors."""
        draws: Arrays = {}
        for name, side in trace.design.sides.items():
            one = name.removesuffix("s")
            bias = trace[f"{one}_bias"] - (trace.user_shift if one == "user" else 0.0)
            rows = np.dstack([trace[f"{one}_factors"], bias])
            if f"{one}_coefficients" in trace and f"{one}_precision" in trace:
                prior = trace[f"{one}_coefficients"], trace[f"{one}_precision"]
            else:
                prior = empirical_prior(rows, len(self.covariates[name].groups))
            draws |= as_kept(name, side, rows, *prior)
        return self.with_draws(trace.design, trace.run, draws)

    def groups(self) -> Groups:
        """Return the arrays to save."""
        return {f"draws_of_{name}": side.variables() for name, side in self.sides.items()}

    @classmethod
    def restored(cls, snapshot: Snapshot, run: Run, **settings: Any) -> Self:
        """Undo `groups`."""
        sides = {name: PopulationDraws.restored(name, snapshot, run) for name in ("users", "items")}
        if sides["users"].size != sides["items"].size:
            raise ValueError("its draws don't fit together")
        covariates = {name: side.covariates for name, side in sides.items()}
        return cls(**settings, rank=sides["users"].size - 1, covariates=covariates, sides=sides)
