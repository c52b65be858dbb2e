"""Group effects: a user's ratings of one UTC day share one, and so do those of one session ("sitting")."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bayesrec.factor.design import Design
from bayesrec.factor.draws import Patched, gathered
from bayesrec.factor.kernels import groups as kernels
from bayesrec.factor.parts import Term, Unknown
from bayesrec.factor.sweep import Arrays, Chain, Step
from bayesrec.factor.trace import Trace
from bayesrec.posterior.model import Run
from bayesrec.posterior.storage import Groups, Snapshot
from bayesrec.ranking.pairs import Pairs
from bayesrec.runtime.simd import LANES

PERIODS = {"day": 86_400, "sitting": 900}  # in seconds
_UNDATED = 2**31  # period numbers from here up each belong to one rating without a time
# Sessions are left out unless they can be told both from days and from single ratings' noise.
_LEAST_SESSIONS_PER_DAY, _LEAST_RATINGS_PER_SESSION = 1.2, 2.0


def group_keys(name: str, users: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """Return an int64 for each user and period, ordered by user; -1 where either is unknown."""
    times = np.full(len(users), np.nan) if times is None else times
    known = np.isfinite(times) & (users >= 0)
    periods = np.clip(np.floor(np.where(known, times, 0) / PERIODS[name]) + 2**30, 0, _UNDATED - 1)
    return np.where(known, (users.astype(np.int64) << 32) | periods.astype(np.int64), -1)


class Grouping(NamedTuple):
    """Each rating's group, each user's range ``starts[u]:starts[u + 1]`` of groups, their sizes and keys."""

    of_rating: np.ndarray
    starts: np.ndarray
    counts: np.ndarray
    keys: np.ndarray

    @classmethod
    def of(cls, name: str, design: Design) -> Self:
        """Group the ratings. One with no time has a group to itself, which integrates its effect out."""
        if name not in design.memo:
            users, times = design.user_of, design.ratings.times
            keys = group_keys(name, users, None if times is None else times[design.rows])
            undated = np.flatnonzero(keys < 0)
            keys[undated] = (users[undated].astype(np.int64) << 32) | (
                _UNDATED + design.rows[undated].astype(np.int64)
            )
            keys, of_rating, counts = np.unique(keys, return_inverse=True, return_counts=True)
            starts = np.searchsorted(keys >> 32, np.arange(len(design.starts)))
            keys = (design.users.codes[(keys >> 32) // design.n_copies] << 32) | (keys & (2**32 - 1))
            design.memo[name] = cls(of_rating.astype(np.int32), starts, counts.astype(np.float32), keys)
        return design.memo[name]


@dataclass(frozen=True, kw_only=True, eq=False)
class GroupEffects(Term):
    """Effects ~ Normal(0, sd), with sd ~ HalfNormal(`prior_sd`).

    Attributes
    ----------
    effects : Patched (draws, groups, 1)
    keys : int64 array (groups,)
    sd : array (draws,)
    """

    prior_sd: float = 1.0
    effects: Any = None
    keys: Any = None
    sd: Any = None

    @classmethod
    def of(cls, design: Design, model: Any, cores: int | None) -> list[Self]:
        """Return the days' term and, where the times are fine enough to show them, the sessions'."""
        if not model.day_effect:
            return []
        n_days, n_sessions = (len(Grouping.of(name, design).keys) for name in PERIODS)
        both = _LEAST_SESSIONS_PER_DAY * n_days <= n_sessions <= len(design) / _LEAST_RATINGS_PER_SESSION
        if not both:
            del design.memo["sitting"]
        return [cls(name=name, prior_sd=model.priors.day_sd) for name in list(PERIODS)[: 1 + both]]

    def step(self, chain: Chain) -> Step:
        """Start from no effects."""
        grouping = Grouping.of(self.name, chain.design)
        return _Step(chain, self, np.zeros(len(grouping.keys), np.float32), np.array([self.prior_sd]))

    def update_step(self, chain: Chain) -> Step:
        """Start from the stored effects."""
        assert chain.draws is not None
        grouping = Grouping.of(self.name, chain.design)
        keys, position = np.unique(grouping.keys, return_inverse=True)
        stored = gathered(self.effects.sources(self._codes_of(keys), chain.draws))
        effects = stored[_copy_of(grouping, chain.design), position, 0]
        return _Step(chain, self, effects, self.sd[chain.draws].astype(np.float64))

    def folded_in(self, design: Design, redrawn: list[Arrays]) -> Self:
        """Add or replace the effects of the dated groups."""
        keys, parts = redrawn[0]["keys"], [part["effects"] for part in redrawn]
        dated = keys & _UNDATED == 0
        keys, codes = keys[dated], self._codes_of(keys[dated])
        new = codes < 0
        codes[new] = len(self.keys) + np.arange(new.sum())
        effects = self.effects.with_rows(codes, np.concatenate(parts)[:, dated])
        return replace(self, effects=effects, keys=np.append(self.keys, keys[new]))

    def with_draws(self, design: Design, run: Run, draws: Arrays) -> Self:
        """Keep the effects by their groups' keys."""
        effects, sd = Patched.of(draws[f"{self.name}_effects"][:, :, None]), draws[f"{self.name}_sd"][:, 0]
        return replace(self, effects=effects, keys=Grouping.of(self.name, design).keys, sd=sd)

    def add_scores(self, pairs: Pairs, draws: np.ndarray, scores: np.ndarray) -> Unknown:
        """Add the effects of groups with ratings. Any other group's effect is noise."""
        known = np.zeros(len(pairs), bool)
        if pairs.times is not None:
            codes = self._codes_of(group_keys(self.name, pairs.users, pairs.times))
            known = codes >= 0
            distinct, inverse = np.unique(codes[known], return_inverse=True)
            drawn = gathered(self.effects.sources(distinct, draws))[:, :, 0]
            scores[known, : len(draws)] += np.ascontiguousarray(drawn.T)[inverse]
        return Unknown(~known, self.sd[draws] ** 2)

    def scales(self) -> Arrays:
        """Return the effects' sd."""
        return {f"{self.name}_sd": self.sd}

    def twin(self, design: Design) -> Any:
        """Add the sd and the effects, non-centred."""
        import pymc as pm

        name, grouping = self.name, Grouping.of(self.name, design)
        pm.modelcontext(None).add_coord(name, np.arange(len(grouping.keys)))
        effects = pm.HalfNormal(f"{name}_sd", self.prior_sd) * pm.Normal(f"{name}_offset", dims=name)
        return pm.Deterministic(f"{name}_effect", effects, dims=name)[grouping.of_rating]

    def from_trace(self, trace: Trace) -> Self | None:
        """Read the effects and their sd."""
        name = self.name
        if f"{name}_effect" not in trace:
            return None
        draws = {f"{name}_sd": trace[f"{name}_sd"][:, None], f"{name}_effects": trace[f"{name}_effect"]}
        return self.with_draws(trace.design, trace.run, draws)

    def groups(self) -> Groups:
        """Return the arrays to save."""
        variables = {
            **self.effects.variables(),
            "keys": (("group",), self.keys),
            "sd": (("sample",), self.sd),
        }
        return {f"draws_of_{self.name}s": variables}

    @classmethod
    def restored(cls, snapshot: Snapshot, run: Run, **settings: Any) -> Self:
        """Undo `groups`."""
        arrays = snapshot.arrays(f"draws_of_{settings['name']}s")
        return cls(
            **settings, effects=Patched.restored(arrays, run.total), keys=arrays["keys"], sd=arrays["sd"]
        )

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self.keys, kind="stable")

    def _codes_of(self, keys: np.ndarray) -> np.ndarray:
        codes = self._order[
            np.minimum(np.searchsorted(self.keys, keys, sorter=self._order), len(self.keys) - 1)
        ]
        return np.where(self.keys[codes] == keys, codes, -1)


def _copy_of(grouping: Grouping, design: Design) -> np.ndarray:
    return (np.arange(len(grouping.starts) - 1) % design.n_copies).repeat(np.diff(grouping.starts))


class _Step(Step):
    def __init__(self, chain: Chain, term: GroupEffects, effects: np.ndarray, sds: np.ndarray) -> None:
        super().__init__(chain, **{f"{term.name}_effects": effects, f"{term.name}_sd": sds})
        self.term, self.effects, self.sds = term, effects, sds
        self.grouping = Grouping.of(term.name, chain.design)
        self.ratings = chain.design.starts, tuple(self.grouping[:3])
        self.summaries = tuple(np.ones((2, len(effects) + LANES), np.float32))

    def add_scores(self, first: int, last: int, sign: float, values: np.ndarray) -> None:
        kernels.add_effects(first, last, *self.ratings, self.effects, sign, values)

    def draw(self) -> None:
        chain, name, users = self.chain, self.term.name, self.chain.embeddings.sides["users"]
        residuals = chain.latent, chain.scores, self.effects, chain.roots
        chain.pool.run(
            lambda *part: kernels.summarize(*part, *self.ratings, *residuals, *self.summaries), chain.by_users
        )
        if chain.learns:
            key, count = chain.key(f"{name} sd"), len(self.effects)
            self.sds[0] = kernels.draw_sd(key, count, *self.summaries, self.term.prior_sd, self.sds[0])
        block = *self.summaries, self.sds, users.prior, users.rows, self.effects, chain.scores
        key = chain.key(name)
        chain.pool.run(lambda *part: kernels.draw_effects(key, *part, *self.ratings, *block), chain.by_users)

    def redrawn(self) -> Arrays:
        design, (keys, position) = self.chain.design, np.unique(self.grouping.keys, return_inverse=True)
        effects = np.empty((design.n_copies, len(keys), 1), np.float32)
        effects[_copy_of(self.grouping, design), position, 0] = self.effects
        return {"keys": keys, "effects": effects}
