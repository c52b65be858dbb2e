"""A user's level in time: it drifts, and each day and each session ("sitting") has a group effect."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from bayesrec.factor.design import Design
from bayesrec.factor.draws import Patched
from bayesrec.factor.kernels import time_effects as kernels
from bayesrec.factor.parts import Term, Unknown
from bayesrec.factor.priors import FactorPriors
from bayesrec.factor.sweep import Arrays, Chain, Step
from bayesrec.factor.terms.timeline import DAY, MONTH, PERIOD, SESSION, Layer, Timeline, period_keys
from bayesrec.factor.trace import Trace
from bayesrec.posterior.model import Run
from bayesrec.posterior.storage import Groups, Snapshot
from bayesrec.ranking.pairs import Pairs

LAYERS = ("drift", "day", "sitting")
# Sessions are left out unless they can be told both from days and from single ratings' noise.
_LEAST_SESSIONS_PER_DAY, _LEAST_RATINGS_PER_SESSION = 1.2, 2.0
_PROPOSALS = (8, 32)  # for the variances in one sweep: more where days are few beside ratings, and so cheap


@dataclass(frozen=True, kw_only=True, eq=False)
class TimeEffects(Term):
    """The `layers` in use, each with a half-normal prior on its sd. They are one Gibbs block with the bias.

    The drift is a Gaussian random walk from 0 on the user's first day, and its sd is that of one month.
    """

    layers: tuple[str, ...]
    priors: FactorPriors = field(default_factory=FactorPriors)
    fitted: dict[str, Layer] = field(default_factory=dict)

    @classmethod
    def of(cls, design: Design, model: Any, cores: int | None) -> list[Self]:
        """Return the term with days, and with drift and sessions where the times can show them."""
        if not model.day_effect:
            return []
        found = Timeline.of(design, SESSION)
        n_days, n_sessions = len(found.day_keys), len(found.session_keys)
        has_sessions = (
            _LEAST_SESSIONS_PER_DAY * n_days <= n_sessions <= len(design) / _LEAST_RATINGS_PER_SESSION
        )
        layers = (
            ("drift",) * bool(model.drift and found.elapsed.any()) + ("day",) + ("sitting",) * has_sessions
        )
        return [cls(name="time", layers=layers, priors=model.priors)]

    def timeline(self, design: Design) -> Timeline:
        """Return the design's days and sessions."""
        return Timeline.of(design, SESSION if "sitting" in self.layers else DAY)

    def keys(self, design: Design, name: str) -> np.ndarray:
        """Return the keys of one layer's effects in `design`."""
        return self.timeline(design).session_keys if name == "sitting" else self.timeline(design).day_keys

    def prior_sd(self, name: str) -> float:
        """Return the scale of the prior on a layer's sd."""
        return self.priors.drift_sd if name == "drift" else self.priors.day_sd

    def step(self, chain: Chain) -> Step:
        """Start from no effects."""
        return _Step(chain, self, {name: np.array([self.prior_sd(name) / 2]) for name in self.layers})

    def update_step(self, chain: Chain) -> Step:
        """Start from the stored effects."""
        draws, design = chain.draws, chain.design
        assert draws is not None
        step = _Step(
            chain, self, {name: layer.sd[draws].astype(np.float64) for name, layer in self.fitted.items()}
        )
        for name, layer in self.fitted.items():
            keys, position = np.unique(self.keys(design, name), return_inverse=True)
            stored = layer.take(layer.around(keys)[0][0] if name == "drift" else layer.codes_of(keys), draws)
            step.layers[name][:] = stored[position, step.timeline.copies(len(draws), name == "sitting")]
        step.refresh()
        return step

    def started_from(self, old: Any, codes: dict[str, np.ndarray], draw: int, state: Arrays) -> None:
        """Take the sds. The first sweep draws the effects afresh."""
        for name in set(self.layers) & set(old.layers):
            state[f"{name}_sd"][:] = old.fitted[name].sd[draw]

    def folded_in(self, design: Design, redrawn: list[Arrays]) -> Self:
        """Add or replace the effects of the users who were redrawn."""
        fitted = {
            name: layer.with_effects(
                redrawn[0][f"{name}_keys"], np.concatenate([part[name] for part in redrawn])
            )
            for name, layer in self.fitted.items()
        }
        return replace(self, fitted=fitted)

    def with_draws(self, design: Design, run: Run, draws: Arrays) -> Self:
        """Keep the effects by their keys."""
        fitted = {
            name: Layer(
                Patched.of(draws[f"{name}_effects"][:, :, None]),
                self.keys(design, name),
                draws[f"{name}_sd"][:, 0],
            )
            for name in self.layers
        }
        return replace(self, fitted=fitted)

    def add_scores(self, pairs: Pairs, draws: np.ndarray, scores: np.ndarray) -> Unknown:
        """Add the drift, and the effects of known days and sessions. Other days and sessions are noise."""
        amounts = []
        for name, layer in self.fitted.items():
            keys = period_keys(SESSION if name == "sitting" else DAY, pairs.users, pairs.times)
            if pairs.times is None and name != "drift":
                amounts.append(np.ones(len(pairs), bool))
            elif name == "drift":  # a pair without a time is at the user's latest level
                latest = np.where(pairs.users < 0, -1, pairs.users << 32 | PERIOD)
                amounts.append(self._add_drift(np.where(keys < 0, latest, keys), draws, scores) * (keys >= 0))
            else:
                codes = layer.codes_of(keys)
                known = np.flatnonzero(codes >= 0)
                scores[known, : len(draws)] += layer.take(codes[known], draws)
                amounts.append(codes < 0)
        variances = np.array([layer.sd[draws] ** 2 for layer in self.fitted.values()])
        return Unknown(
            np.column_stack(amounts), variances, np.array([name == "drift" for name in self.fitted])
        )

    def _add_drift(self, keys: np.ndarray, draws: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Add the walk's mean given the user's nearest days, and return its variance in months."""
        layer, (keys, inverse) = self.fitted["drift"], np.unique(keys, return_inverse=True)
        (before, after), (since, until) = layer.around(keys)
        with np.errstate(divide="ignore"):
            days = np.nan_to_num(1 / (1 / since + 1 / until), posinf=0.0)
        means, later = layer.take(before, draws), np.flatnonzero(days / until)
        means[later] += (days / until)[later, None] * (layer.take(after[later], draws) - means[later])
        scores[:, : len(draws)] += means[inverse]
        return days[inverse] / MONTH

    def scales(self) -> Arrays:
        """Return each layer's sd."""
        return {f"{name}_sd": layer.sd for name, layer in self.fitted.items()}

    def twin(self, design: Design) -> Any:
        """Add each layer's sd and effects, non-centred."""
        import pymc as pm
        import pytensor.tensor as pt

        found, share = self.timeline(design), 0.0
        day_of = np.arange(len(found.day_keys)).repeat(np.diff(found.sessions))[found.session_of]
        for name in self.layers:
            dims = "sitting" if name == "sitting" else "day"
            pm.modelcontext(None).add_coord(dims, np.arange(len(self.keys(design, name))))
            offsets = pm.Normal(f"{name}_offset", dims=dims)
            if name == "drift":
                walk = pt.cumsum(offsets * np.sqrt(found.elapsed))
                offsets = walk - walk[found.days[:-1].repeat(np.diff(found.days))]
            effects = pm.Deterministic(
                f"{name}_effect", pm.HalfNormal(f"{name}_sd", self.prior_sd(name)) * offsets, dims=dims
            )
            share += effects[found.session_of if name == "sitting" else day_of]
        return share

    def from_trace(self, trace: Trace) -> Self | None:
        """Read the layers that the trace has."""
        own = replace(self, layers=tuple(name for name in self.layers if f"{name}_effect" in trace))
        draws: Arrays = {}
        for name in own.layers:
            draws |= {f"{name}_sd": trace[f"{name}_sd"][:, None], f"{name}_effects": trace[f"{name}_effect"]}
        return own.with_draws(trace.design, trace.run, draws) if draws else None

    def with_prior_draws(self, run: Run, random: np.random.Generator) -> Self:
        """Draw the sds, and know of no day."""
        nothing = Patched.of(np.empty((run.total, 0, 1), np.float32)), np.empty(0, np.int64)
        sds = {name: np.abs(random.normal(0, self.prior_sd(name), run.total)) for name in self.layers}
        return replace(self, fitted={name: Layer(*nothing, sd) for name, sd in sds.items()})

    def log_prior(self) -> Arrays:
        """Return the log prior of the sds."""
        return {
            f"{name}_sd": -0.5 * (layer.sd / self.prior_sd(name)) ** 2 for name, layer in self.fitted.items()
        }

    def of_users(self, kept: np.ndarray) -> Self:
        """Keep those users' effects."""
        fitted = {}
        for name, layer in self.fitted.items():
            rows = np.flatnonzero(np.isin(layer.keys >> 32, kept))
            fitted[name] = layer.of_rows(
                rows, np.searchsorted(kept, layer.keys[rows] >> 32) << 32 | layer.keys[rows] & PERIOD
            )
        return replace(self, fitted=fitted)

    def without_history(self) -> Self:
        """Keep only each user's latest level, dated at the end of the data."""
        fitted = {}
        for name, layer in self.fitted.items():
            latest = layer.around(np.unique(layer.keys | PERIOD))[0][0]
            rows = np.sort(latest[(latest >= 0) & (name == "drift")])
            fitted[name] = layer.of_rows(
                rows, layer.keys[rows] & ~PERIOD | (layer.keys[rows] & PERIOD).max(initial=0)
            )
        return replace(self, fitted=fitted)

    def settings(self) -> dict[str, Any]:
        """Add the layers."""
        return super().settings() | {"layers": self.layers}

    def groups(self) -> Groups:
        """Return the arrays to save."""
        return {
            f"draws_of_{name}s": {
                **layer.effects.variables(),
                "keys": (("group",), layer.keys),
                "sd": (("sample",), layer.sd),
            }
            for name, layer in self.fitted.items()
        }

    @classmethod
    def restored(cls, snapshot: Snapshot, run: Run, **settings: Any) -> Self:
        """Undo `groups`."""
        saved = {name: snapshot.arrays(f"draws_of_{name}s") for name in settings["layers"]}
        fitted = {
            name: Layer(Patched.restored(arrays, run.total), arrays["keys"], arrays["sd"])
            for name, arrays in saved.items()
        }
        return cls(name=settings["name"], layers=tuple(saved), fitted=fitted)


class _Step(Step):
    def __init__(self, chain: Chain, term: TimeEffects, sds: Arrays) -> None:
        self.term, self.timeline = term, term.timeline(chain.design)
        self.layers = {name: np.zeros(len(term.keys(chain.design, name)), np.float32) for name in LAYERS}
        state = {f"{name}_effects": self.layers[name] for name in sds} | {
            f"{name}_sd": sd for name, sd in sds.items()
        }
        super().__init__(chain, **state)
        self.effects, *summaries = np.zeros((3, len(self.timeline.counts)), np.float32)
        self.summaries, self.arrays = tuple(summaries), tuple(self.timeline[:5])
        self.priors = np.array([[0.0] * 3] + [[0.5, -0.5 / term.prior_sd(name) ** 2, 0.0] for name in LAYERS])

    def refresh(self) -> None:
        drifts, days, sessions = self.layers.values()
        self.effects[:] = (drifts + days).repeat(np.diff(self.timeline.sessions)) + sessions

    def add_scores(self, first: int, last: int, sign: float, values: np.ndarray) -> None:
        kernels.add_effects(
            first, last, self.chain.design.starts, self.timeline.session_of, self.effects, sign, values
        )

    def draw(self) -> None:
        chain, design, users = self.chain, self.chain.design, self.chain.embeddings.sides["users"]
        residuals = chain.latent, chain.scores, design.weights, self.effects, chain.roots
        chain.pool.run(
            kernels.summarize,
            [(*part, design.starts, self.arrays, residuals, self.summaries) for part in chain.by_free_users],
        )
        deviations, variances = users.bias_deviations(), np.zeros((design.n_copies, 4))
        variances[:, 0] = 1 / users.precisions[:, -1, -1]
        for name in self.term.layers:
            variances[:, 1 + LAYERS.index(name)] = self.state[f"{name}_sd"] ** 2
        if chain.learns:
            self.priors[0] = chain.embeddings.bias_variance_prior()
            count = min(max(2 * len(design) // len(self.effects), _PROPOSALS[0]), _PROPOSALS[1])
            kernels.draw_variances(
                chain.key("time sds"),
                count,
                self.arrays,
                self.summaries,
                deviations,
                self.priors,
                variances[0],
            )
            users.set_bias_variance(variances[0, 0])
            for name in self.term.layers:
                self.state[f"{name}_sd"][:] = np.sqrt(variances[0, 1 + LAYERS.index(name)])
        key = chain.key("time effects")
        block = (self.arrays, self.summaries, deviations, variances, users.rows)

        def draw_users(*part: int) -> None:
            kernels.draw_effects(key, *part, *block, tuple(self.layers.values()), self.effects)
            kernels.add_effects(
                *part, design.starts, self.timeline.session_of, self.summaries[0], 1.0, chain.scores
            )

        chain.pool.run(draw_users, chain.by_free_users)

    def redrawn(self) -> Arrays:
        design = self.chain.design
        found: Arrays = {}
        for name in self.term.layers:
            keys, position = np.unique(self.term.keys(design, name), return_inverse=True)
            effects = np.empty((design.n_copies, len(keys), 1), np.float32)
            effects[self.timeline.copies(design.n_copies, name == "sitting"), position, 0] = self.layers[name]
            free = np.isin(keys >> 32, design.users.free)
            found |= {f"{name}_keys": keys[free], name: effects[:, free]}
        return found
