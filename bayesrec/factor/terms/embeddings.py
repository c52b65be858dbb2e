"""The term ``user factors · item factors + user bias + item bias``. An embedding is factors, then a bias."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, ClassVar, Self

import numpy as np

from bayesrec.data.features import Features
from bayesrec.data.ids import Ids
from bayesrec.data.ratings import Ratings
from bayesrec.factor.covariates import Covariates, covariates_of
from bayesrec.factor.design import Design
from bayesrec.factor.draws import CELLS, Patched, PopulationDraws, read_only
from bayesrec.factor.kernels.scores import factors_of, score_catalogue, score_pairs
from bayesrec.factor.parts import Term
from bayesrec.factor.priors import LEVEL_SHAPE, SHRINKAGE_SHAPE, FactorPriors, factor_scale_shape
from bayesrec.factor.sweep import Arrays, Chain, Step
from bayesrec.factor.terms.embedding_steps import EmbeddingStep, HierarchicalStep, Population
from bayesrec.factor.terms.spread import Spread
from bayesrec.factor.trace import Trace, as_kept, empirical_prior
from bayesrec.posterior.model import Run
from bayesrec.posterior.storage import Groups, Snapshot
from bayesrec.ranking.pairs import Pairs
from bayesrec.rating.missed_taste import twin_share
from bayesrec.runtime.streams import generator
from bayesrec.runtime.workers import batches

# From these on, the prior of missed taste is whole. They and the cube were chosen on simulations.
_FLAT, _FAINT = 0.5, 0.42
_SPECTRUM_DRAWS, _SPECTRUM_ROWS = 16, 4000  # enough to know the factors' variances to a few percent


@dataclass(frozen=True, kw_only=True, eq=False)
class Embeddings(Term):
    """Each side's embeddings ~ Normal(covariates @ coefficients, precision⁻¹), with a Wishart precision.

    `covariates` and, once fitted, `sides` have an entry for "users" and one for "items".
    """

    priors_are_learnt: ClassVar[bool] = True

    rank: int
    priors: FactorPriors = field(default_factory=FactorPriors)
    covariates: dict[str, Covariates]
    scale_shape: float = 3.0
    labels: dict[str, list] = field(default_factory=dict)  # each feature's name and unit, by side
    sides: dict[str, PopulationDraws] = field(default_factory=dict)
    spread: Spread | None = None  # of a compact fit's scores

    @classmethod
    def of(cls, design: Design, model: Any, cores: int | None) -> list[Self]:
        """Return the one term, with both sides' covariates."""
        covariates = covariates_of(design, model.pattern_rank, cores)
        labels = {
            name: list(zip(side.features.names, side.features.units, strict=True))
            for name, side in design.sides.items()
            if side.features
        }
        settings = {
            "rank": model.rank,
            "priors": model.priors,
            "scale_shape": factor_scale_shape(len(design)),
        }
        return [cls(name="embeddings", covariates=covariates, labels=labels, **settings)]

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
        n_unstored = users.count_unstored(pairs.users) + items.count_unstored(pairs.items) * (
            not items.rows.normals
        )
        for part in batches(len(draws), CELLS // (1 + n_unstored * users.size)):
            sources = (
                users.sources(pairs.users, draws[part]),
                items.sources(pairs.items, draws[part], at_means=True),
            )
            for left, right in product(*sources):
                at = np.flatnonzero(left.chosen & right.chosen)
                rows = *left[1:3], left.slots[at], *right[1:3], right.slots[at]
                score_pairs(*rows, factors_of(left.array), at, part.start, scores)
        if self.spread is not None:
            self.spread.add_scores(self.sides, pairs, draws, scores)

    def grid(self, users: np.ndarray, items: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function from evenly spaced draws to scores (draws, users, items), less users' biases."""
        own, others = self.sides["users"], self.sides["items"]
        stored = others.rows.stored
        as_stored = len(others.rows.codes) == 0 and np.array_equal(items, np.arange(stored.shape[1]))
        if self.spread is not None:
            return self.spread.grid(self.sides, users, items)

        def grid(draws: np.ndarray) -> np.ndarray:
            user_rows, span = own.take(users, draws), slice(draws[0], draws[-1] + 1, np.ptp(draws[:2]) or 1)
            item_rows = stored[span] if as_stored else others.take(items, draws)
            if len(users) <= 2 and item_rows.flags.c_contiguous:
                user_rows[:, :, -1] = 0
                return score_catalogue(user_rows, read_only(item_rows), factors_of(stored))
            user_rows[:, :, -1] = 1
            return user_rows @ item_rows.transpose(0, 2, 1)

        return grid

    def unexplained(self, ratings: Ratings, n_draws: int, noise: float) -> float:
        """Return how much of the prior's missed taste the fitted factors leave room for, from 0 to 1.

        There is room if their variances fall slowly, so that more would follow; or if much of their variance
        is near the least that the ratings could detect beside the `noise` variance, so that more may hide.
        """
        draws, spectra = np.arange(0, n_draws, max(n_draws // _SPECTRUM_DRAWS, 1)), []
        rows = generator(0).integers(len(ratings), size=_SPECTRUM_ROWS)
        for name, codes in (("users", ratings.user_codes), ("items", ratings.item_codes)):
            factors = self.sides[name].take(codes[rows].astype(np.int64), draws)[:, :, :-1].astype(np.float64)
            factors -= factors.mean(axis=1, keepdims=True)
            spectra.append(factors.mT @ factors / _SPECTRUM_ROWS)
        variances = np.sort(np.linalg.eigvals(spectra[0] @ spectra[1]).real.clip(1e-30), axis=1).mean(axis=0)
        n_users, n_items = (side.covariates.was_rated.sum() for side in self.sides.values())
        detectable = noise * np.sqrt(n_users * n_items) / len(ratings)  # Baik, Ben Arous and Péché (2005)
        faint = np.average(detectable / (detectable + variances), weights=variances)
        return float(min(max(np.median(variances) / variances.mean() / _FLAT, faint / _FAINT), 1.0) ** 3)

    def with_prior_draws(self, run: Run, random: np.random.Generator) -> Self:
        """Draw both sides' precisions and coefficients."""
        size, sides = self.rank + 1, {}
        stretch = np.ones((run.total, size))
        stretch[:, :-1] = np.sqrt(random.gamma(self.scale_shape, 1 / self.scale_shape, (run.total, 1)))
        for name, side in self.sides.items():
            precisions = self.priors.wishart_draws(self.priors.row_variances(self.rank), run.total, random)
            precisions /= stretch[:, :, None] * stretch[:, None]
            groups = side.covariates.groups
            levels = random.gamma(
                LEVEL_SHAPE, 1 / (np.bincount(groups) * max(groups[-1], 1)), (run.total, groups[-1] + 1)
            )
            variances = np.where(
                groups > 0,
                levels[:, groups] / random.gamma(SHRINKAGE_SHAPE, 1, (run.total, len(groups))),
                1.0,
            )
            offsets = np.sqrt(variances)[:, :, None] * random.standard_normal((run.total, len(groups), size))
            sides[name] = side.with_prior(offsets @ np.linalg.inv(np.linalg.cholesky(precisions)), precisions)
        return replace(self, sides=sides, spread=None)

    def log_prior(self) -> Arrays:
        """Return the log prior of the two precisions, with the multiplier that they share integrated out."""
        variances, rank = self.priors.row_variances(self.rank), self.rank
        degrees, inverse_scale = self.priors.wishart(variances)
        precisions = [side.precisions for side in self.sides.values()]
        factors = (
            sum(each[:, :rank, :rank].trace(axis1=1, axis2=2, dtype=float) for each in precisions)
            * inverse_scale[0, 0]
            / 2
        )
        density = sum(self.priors.wishart_log_density(variances, each) for each in precisions) + factors
        return {
            "precisions": density - (self.scale_shape + degrees * rank) * np.log(self.scale_shape + factors)
        }

    def of_users(self, kept: np.ndarray) -> Self:
        """Keep those users' embeddings, and their part in items' implicit feedback."""
        users, items = self.sides["users"].of_ids(kept), self.sides["items"]
        loadings = items.covariates.loadings
        items = replace(
            items, covariates=replace(items.covariates, loadings=loadings[kept[kept < len(loadings)]])
        )
        return self.with_sides(
            {"users": users, "items": items}, spread=self.spread and self.spread.of_users(kept)
        )

    def without_history(self) -> Self:
        """Drop what sums up each user's implicit feedback."""
        users, items = (
            replace(side, covariates=side.covariates.slimmed(linked=False)) for side in self.sides.values()
        )
        items = replace(items, covariates=replace(items.covariates, loadings=items.covariates.loadings[:0]))
        return self.with_sides({"users": users, "items": items})

    def widened(self, factor: float) -> Self:
        """Return this compact term with the sds of all embeddings multiplied."""
        sides = {
            name: replace(side, rows=Patched.compact(side.rows.normals.widened(factor), len(side.precisions)))  # type: ignore[union-attr]
            for name, side in self.sides.items()
        }
        return self.with_sides(sides)

    def features(self, name: str, ids: Ids) -> Features | None:
        """Return one side's encoded features for `ids`, which extend the fit's with ids that have none."""
        covariates = self.covariates[name]
        matrix, width = covariates.features.astype(np.float64), covariates.features.shape[1]
        if width == 0:
            return None
        names, units = zip(
            *self.labels.get(name, [(f"feature {at}", 1.0) for at in range(width)]), strict=True
        )
        matrix = np.vstack([matrix, np.tile(matrix.mean(axis=0), (len(ids) - len(matrix), 1))])
        return Features(matrix, list(names), covariates.groups[-width:], ids, np.array(units))

    def with_sides(self, sides: dict[str, PopulationDraws], **changes: Any) -> Self:
        """Return this term with other populations."""
        return replace(
            self, sides=sides, covariates={name: side.covariates for name, side in sides.items()}, **changes
        )

    def settings(self) -> dict[str, Any]:
        """Add the features' names and the prior's shape."""
        return super().settings() | {"labels": self.labels, "scale_shape": self.scale_shape}

    def twin(self, design: Design) -> Any:
        """Add both sides' priors and embeddings."""
        import pymc as pm
        import pytensor.tensor as pt

        rank, shape = self.rank, self.scale_shape
        pm.modelcontext(None).add_coords({"factor": range(rank), "entry": [*map(str, range(rank)), "bias"]})
        stretch = pt.concatenate(
            [pt.full((rank,), pt.sqrt(pm.Gamma("factor_scale", shape, shape))), pt.ones(1)]
        )
        (users, user_bias), (items, item_bias) = (self._twin_side(side, stretch) for side in ("user", "item"))
        twin_share()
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
        groups = {f"draws_of_{name}": side.variables() for name, side in self.sides.items()}
        return groups if self.spread is None else groups | {"remainder": self.spread.variables()}

    @classmethod
    def restored(cls, snapshot: Snapshot, run: Run, **settings: Any) -> Self:
        """Undo `groups`."""
        sides = {name: PopulationDraws.restored(name, snapshot, run) for name in ("users", "items")}
        if sides["users"].size != sides["items"].size:
            raise ValueError("its draws don't fit together")
        covariates = {name: side.covariates for name, side in sides.items()}
        spread = (
            Spread.restored(snapshot.arrays("remainder"), run) if "remainder" in snapshot.groups else None
        )
        return cls(
            **settings, spread=spread, rank=sides["users"].size - 1, covariates=covariates, sides=sides
        )
