"""The textbook's embeddings: factors with a fixed normal prior, and items' mean ratings as fixed biases."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayesrec.data.ratings import Ratings
from bayesrec.factor.covariates import covariates_of
from bayesrec.factor.design import Design
from bayesrec.factor.draws import Patched
from bayesrec.factor.priors import FIXED
from bayesrec.factor.sweep import Arrays, Chain, Step
from bayesrec.factor.terms.embedding_steps import EmbeddingStep, Population
from bayesrec.factor.terms.embeddings import Embeddings
from bayesrec.factor.trace import Trace, as_kept
from bayesrec.posterior.model import Run
from bayesrec.runtime.limits import require_positive


def item_means(ratings: Ratings) -> np.ndarray:
    """Return each item's mean rating and, last, that of all ratings, which an unrated item gets too."""
    counts = np.bincount(ratings.item_codes, minlength=ratings.n_items + 1)
    sums = np.bincount(ratings.item_codes, ratings.values, minlength=ratings.n_items + 1)
    return np.where(counts > 0, sums / np.maximum(counts, 1), ratings.values.mean())


@dataclass(frozen=True, kw_only=True, eq=False)
class PenalizedEmbeddings(Embeddings):
    """Factors ~ Normal(0, 1 / `penalty`). Users have no bias, and items have none unless `center`."""

    priors_are_learnt = False

    penalty: float = 1.0
    center: bool = True

    @classmethod
    def of(cls, design: Design, model: Any, cores: int | None) -> list[Self]:
        """Return the one term."""
        settings = {
            "rank": model.rank,
            "penalty": require_positive("To have a posterior, penalty", model.penalty),
        }
        return [
            cls(
                name="embeddings", covariates=covariates_of(design, 0, cores), center=model.center, **settings
            )
        ]

    def step(self, chain: Chain) -> Step:
        """Start from small random factors."""
        sides = {}
        shared: dict[str, Any] = {}
        for name in chain.design.sides:
            biases, coefficients, precision = self._prior(chain.design, name)
            factors = chain.random.standard_normal((len(biases), self.rank)) / max(self.penalty, 1) ** 0.5
            means = np.c_[np.zeros_like(factors), biases][None]
            sides[name] = Population(np.c_[factors, biases].astype(np.float32), means, precision[None])
            shared |= {f"{name}_coefficients": coefficients, f"{name}_precision": precision}
        step = EmbeddingStep(chain, sides)
        step.state |= shared
        return step

    def update_step(self, chain: Chain) -> Step:
        """Hold new items' biases at their means."""
        step: Any = super().update_step(chain)
        step.sides["items"].means[:, :, -1] = self._prior(chain.design, "items")[0][
            : chain.design.items.n_free
        ]
        return step

    def started_from(self, old: Any, codes: dict[str, np.ndarray], draw: int, state: Arrays) -> None:
        """Take the factors."""
        for name, side in old.sides.items():
            state[f"{name}_rows"][:, :-1] = side.take(codes[name], np.array([draw]))[0, :, :-1]

    def _prior(self, design: Design, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return one side's biases, and the mean and precision of an unknown id's embedding."""
        side = design.sides[name]
        biases = item_means(design.ratings) if name == "items" and self.center else np.zeros(side.n_ids + 1)
        mean = np.append(np.zeros(self.rank), biases[-1])
        return biases[side.codes], mean[None], np.diag([self.penalty] * self.rank + [FIXED])

    def twin(self, design: Design) -> Any:
        """Add both sides' factors."""
        import pymc as pm

        pm.modelcontext(None).add_coord("factor", range(self.rank))
        users, items = (
            pm.Normal(f"{side}_factors", 0, self.penalty**-0.5, dims=(side, "factor"))
            for side in ("user", "item")
        )
        biases = self._prior(design, "items")[0]
        return (users[design.user_of] * items[design.item_of]).sum(axis=1) + biases[design.item_of]

    def from_trace(self, trace: Trace) -> Self:
        """Read the factors."""
        draws: Arrays = {}
        for name, side in trace.design.sides.items():
            biases, *prior = (
                np.repeat(part[None], trace.run.total, axis=0) for part in self._prior(trace.design, name)
            )
            draws |= as_kept(name, side, np.dstack([trace[f"{name[:-1]}_factors"], biases]), *prior)
        return self.with_draws(trace.design, trace.run, draws)

    def unexplained(self, ratings: Ratings, n_draws: int, noise: float) -> float:
        """The textbook's posterior is its formula's, with no missed taste."""
        return 0.0

    def with_prior_draws(self, run: Run, random: np.random.Generator) -> Self:
        """Keep the fixed priors and items' means, and forget the factors."""
        users, items = (side.with_prior(side.coefficients, side.precisions) for side in self.sides.values())
        codes, draws = np.arange(self.sides["items"].rows.n_rows), np.arange(run.total)
        rows = items.take(codes, draws)
        rows[:, :, -1] = self.sides["items"].take(codes, draws[:1])[:, :, -1]
        return replace(
            self, sides={"users": users, "items": replace(items, rows=Patched.of(rows))}, spread=None
        )

    def log_prior(self) -> Arrays:
        """Return the log prior of all the factors."""
        found = {}
        for name, side in self.sides.items():
            codes = np.flatnonzero(side.covariates.was_rated)
            squares = [
                np.square(side.take(codes, np.array([draw]))[0, :, :-1]).sum(dtype=float)
                for draw in range(len(side.precisions))
            ]
            found[f"{name[:-1]}_factors"] = -side.precisions[0, 0, 0] / 2 * np.array(squares)
        return found

    def settings(self) -> dict[str, Any]:
        """Add what an update needs."""
        return super().settings() | {"center": self.center}
