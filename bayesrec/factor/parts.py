"""What the likelihood and each term of the factor model define."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from bayesrec.errors import InputError
from bayesrec.factor.design import Design
from bayesrec.factor.sweep import Arrays, Chain, Step
from bayesrec.factor.trace import Trace
from bayesrec.posterior.model import Run
from bayesrec.posterior.storage import Groups, Snapshot
from bayesrec.ranking.pairs import Pairs


@dataclass(frozen=True, kw_only=True, eq=False)
class Part:
    """A piece of the model and, once it is fitted, its `draws`: arrays (draws, ...) named ``<name>_...``."""

    name: str
    draws: Arrays = field(default_factory=dict)

    def step(self, chain: Chain) -> Step:
        """Return this part's state at the start of `chain`."""
        raise NotImplementedError

    def with_draws(self, design: Design, run: Run, draws: Arrays) -> Self:
        """Return this part, fitted. `draws` has the kept arrays of every part."""
        return replace(self, draws={name: draws[name] for name in draws if name.startswith(f"{self.name}_")})

    def from_trace(self, trace: Trace) -> Self | None:
        """Return this part with the draws in a trace of the twin, or None if the trace does without it."""
        draws = {name: trace[name] for name in trace.names if name.startswith(f"{self.name}_")}
        return replace(self, draws=draws) if draws else None

    def started_from(self, old: Any, codes: dict[str, np.ndarray], draw: int, state: Arrays) -> None:
        """Move a new chain's `state` to a `draw` of an `old` fit's part, which has its ids as `codes`."""
        for name, draws in old.draws.items():
            if name in state and state[name].shape == draws.shape[1:]:
                state[name][...] = draws[draw]

    def update_step(self, chain: Chain) -> Step:
        """Return this part's state in the stored draws that an update is conditional on."""
        return self.step(chain)

    def folded_in(self, design: Design, redrawn: list[Arrays]) -> Self:
        """Return this part with what an update of `design` redrew, in successive batches of the draws."""
        return self

    def with_prior_draws(self, run: Run, random: np.random.Generator) -> Self:
        """Return this fitted part with draws from its prior instead."""
        raise InputError(f"The term {self.name!r} can't draw from its prior. Sample its PyMC twin instead.")

    def log_prior(self) -> Arrays:
        """Return the log prior (draws,), up to a constant, of each parameter at the top of the hierarchy."""
        return {}

    def of_users(self, kept: np.ndarray) -> Self:
        """Return this part with only the users whose codes are `kept`, numbered anew."""
        return self

    def without_history(self) -> Self:
        """Return this part with nothing that tells who rated what, or when."""
        return self

    def settings(self) -> dict[str, Any]:
        """Return what a saved fit's header says of this part."""
        return {"kind": type(self).__name__, "name": self.name}

    def groups(self) -> Groups:
        """Return the arrays to save."""
        variables = {
            name: (("sample", *(f"{name}_{axis}" for axis in range(1, array.ndim))), array)
            for name, array in self.draws.items()
        }
        return {f"draws_of_{self.name}": variables}

    @classmethod
    def restored(cls, snapshot: Snapshot, run: Run, **settings: Any) -> Self:
        """Undo `settings` and `groups`."""
        return cls(**settings, draws=snapshot.arrays(f"draws_of_{settings['name']}"))


class Unknown(NamedTuple):
    """Normal effects that no rating tells of, whose variance for each pair is ``amounts @ variances``.

    Attributes
    ----------
    amounts : array (pairs, effects)
    variances : array (effects, draws)
    lasting : bool array (effects,)
        Which are part of the expected rating. The others count as noise.
    """

    amounts: np.ndarray
    variances: np.ndarray
    lasting: np.ndarray


@dataclass(frozen=True, kw_only=True, eq=False)
class Term(Part):
    """An additive part of the latent score. Its kept arrays are all on the latent scale."""

    @classmethod
    def of(cls, design: Design, model: Any, cores: int | None) -> list[Self]:
        """Return the terms of this kind that the data and the resolved `model` call for."""
        raise NotImplementedError

    def add_scores(self, pairs: Pairs, draws: np.ndarray, scores: np.ndarray) -> Unknown | None:
        """Add this term, in the chosen `draws`, to the first columns of `scores` (pairs, padded draws)."""
        raise NotImplementedError

    def add_to_grid(self, users: np.ndarray, items: np.ndarray, draws: np.ndarray, grid: np.ndarray) -> None:
        """Add this term to `grid` (draws, users, items), if it differs between the items in a user's list."""

    def effects(self) -> list[tuple[str, Any, np.ndarray]]:
        """Return the term, the level and latent draws (draws,) of each row of ``fit.effects``."""
        return []

    def twin(self, design: Design) -> Any:
        """Add this term's variables to the current PyMC model, and return its share of each score."""
        raise NotImplementedError

    def scales(self) -> Arrays:
        """Return draws (draws,) of sizes on the latent scale, which are exported and diagnosed in ratings."""
        return {}

    def update_step(self, chain: Chain) -> Step:
        """Hold the term at its stored draws."""
        assert chain.draws is not None
        design, step = chain.design, OffsetStep(chain)
        rows, position = np.unique(design.rows, return_inverse=True)
        scores = np.zeros((len(rows), len(chain.draws)), np.float32)
        self.add_scores(Pairs.of(design.ratings, rows), chain.draws, scores)
        step.share[:] = scores[position, design.user_of % design.n_copies]
        return step


class OffsetStep(Step):
    """The step of a term that keeps its `share` (ratings,) of the scores as it is."""

    def __init__(self, chain: Chain, **state: np.ndarray) -> None:
        super().__init__(chain, **state)
        self.share = np.zeros(len(chain.design), np.float32)

    def add_scores(self, first: int, last: int, sign: float, values: np.ndarray) -> None:
        """Add or subtract the share."""
        span = slice(self.chain.design.starts[first], self.chain.design.starts[last])
        (np.add if sign > 0 else np.subtract)(values[span], self.share[span], out=values[span])

    def regression(self) -> tuple[np.ndarray, np.ndarray]:
        """Return what the other terms leave of the latent ratings, and the precision of each."""
        chain, count = self.chain, len(self.share)
        precisions = (chain.roots**2).repeat(np.diff(chain.design.starts))
        if len(chain.design.weights):
            precisions *= chain.design.weights[:count]
        return (chain.latent - chain.scores)[:count] + self.share, precisions

    def current_share(self) -> np.ndarray:
        """Return the share that the state gives."""
        return self.share

    def refresh(self) -> None:
        """Bring the share up to date with the state."""
        self.share[:] = self.current_share()

    def moved(self) -> None:
        """Bring the share and the chain's scores up to date with the state."""
        scores = self.chain.scores[: len(self.share)]
        scores -= self.share
        self.refresh()
        scores += self.share
