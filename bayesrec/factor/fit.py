"""The posterior of a factor model."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesrec.data.ratings import Ratings
from bayesrec.factor.conditionals.scores import factors_of, score_catalogue, score_pairs
from bayesrec.factor.draws import CELLS, EffectDraws, PopulationDraws, gathered, read_only
from bayesrec.factor.link import Link
from bayesrec.factor.occasions import PERIODS, occasion_keys
from bayesrec.factor.ordinal import ordinal_forecast
from bayesrec.factor.shortlist import shortlist
from bayesrec.posterior.intervals import CI_KIND, CI_PROB, Interval
from bayesrec.posterior.model import Model
from bayesrec.posterior.storage import Snapshot, Variable
from bayesrec.ranking.pairs import Pairs
from bayesrec.ranking.scorer import ALL_DRAWS, Block
from bayesrec.rating.fit import RatingFit
from bayesrec.rating.prediction import Forecast
from bayesrec.rating.predictive import LevelDistribution, NormalMixture, Predictive
from bayesrec.runtime.simd import padded
from bayesrec.runtime.streams import stream_key
from bayesrec.runtime.workers import batches

POPULATIONS = ("users", "items", "styles")
_PRIOR_STREAM = 2**32  # beyond any chain's
_NOTHING = np.empty((0, 0, 0), np.float32)


def prior_key(seed: int, population: str) -> np.uint64:
    """Return the key of the streams that draw a population's unrated rows."""
    return stream_key(seed, _PRIOR_STREAM, POPULATIONS.index(population))


class _Latent(NamedTuple):
    """Pairs on the latent scale: the arguments of `ordinal_forecast`, then the users' ratings per unit."""

    scores: np.ndarray
    n_draws: int
    slots: np.ndarray
    n_known: np.ndarray
    cutpoints: np.ndarray
    sharpness: np.ndarray
    units: np.ndarray


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FactorFit(RatingFit):
    """Draws of every user's and item's factors and bias, of users' styles, and of occasions' effects."""

    has_chains = True

    link: Link
    users: PopulationDraws
    items: PopulationDraws
    styles: PopulationDraws
    effects: dict[str, EffectDraws]

    def similar_items(
        self, item: Any, n: int = 5, *, ci_prob: float = CI_PROB, ci_kind: str = CI_KIND
    ) -> pd.DataFrame:
        """List the `n` items whose factors are nearest to those of `item`.

        Factors rotate between draws, so distance is taken within each draw.

        Returns
        -------
        DataFrame
            ``position, item, distance, lower, upper, p_top``: the mean distance, its interval, and the
            posterior probability of being among the nearest `n`.
        """
        from bayesrec.factor.similar import similar_items

        return similar_items(self, item, n, Interval(ci_prob, ci_kind))

    def expected_draws(self, pairs: Pairs, draws: slice = ALL_DRAWS) -> np.ndarray:
        """Return the expected ratings in the chosen draws, of shape (pairs, draws)."""
        latent = self._latent(pairs, draws)
        return self._ordinal(latent)[0] if self.link.is_ordinal else self._bounded(self._means(latent))

    def forecast(self, pairs: Pairs) -> Forecast:
        """Return expected ratings, their draws and the predictive, from one pass over the draws."""
        latent = self._latent(pairs, ALL_DRAWS)
        if self.link.is_ordinal:
            draws, levels = self._ordinal(latent)
            return Forecast(levels.mean(), levels, draws)
        means = self._means(latent)
        draws = self._bounded(means)
        return Forecast(draws.mean(axis=1, dtype=np.float64), self._mixture(means, self._sds(latent)), draws)

    def draw_predictive(self, pairs: Pairs) -> Predictive:
        """Return the next rating's distribution given each draw; row ``pair * draws + draw``."""
        latent = self._latent(pairs, ALL_DRAWS)
        if not self.link.is_ordinal:
            return self._mixture(self._means(latent).reshape(-1, 1), self._sds(latent).reshape(-1, 1))
        by_draw = np.empty((len(pairs), self.link.n_levels, latent.scores.shape[1]), np.float32)
        self._ordinal(latent, by_draw)
        probabilities = by_draw[:, :, : latent.n_draws].transpose(0, 2, 1).reshape(-1, self.link.n_levels)
        return LevelDistribution(probabilities.astype(np.float64), self.ratings.scale)

    def score_grid(self, users: np.ndarray, items: np.ndarray) -> Callable[[slice], np.ndarray]:
        """Return a function from draws to latent scores (draws, users, items), without the users' biases."""
        stored = self.items.rows.stored
        as_stored = len(self.items.rows.codes) == 0 and np.array_equal(items, np.arange(stored.shape[1]))

        def grid(draws: slice) -> np.ndarray:
            chosen = np.arange(*draws.indices(self.run.total))
            user_rows = self.users.take(users, chosen)
            item_rows = stored[draws] if as_stored else self.items.take(items, chosen)
            if len(users) <= 2 and item_rows.flags.c_contiguous:
                user_rows[:, :, -1] = 0
                return score_catalogue(user_rows, read_only(item_rows), factors_of(stored))
            user_rows[:, :, -1] = 1
            return user_rows @ item_rows.transpose(0, 2, 1)

        return grid

    def shortlist(self, block: Block, n: int, n_sds: float) -> np.ndarray:
        """Narrow `eligible` to the items that a few draws can't rule out."""
        return shortlist(self, *block, n, n_sds)

    def folded_in(self, merged: Ratings, new: Ratings) -> "FactorFit":
        """Return the fit for `merged`, conditional on the stored draws."""
        from bayesrec.factor.update import folded_in

        return folded_in(self, merged, new)

    def parameter_draws(self) -> dict[str, Variable]:
        """Return the typical noise sd and occasions' effects', in ratings, and the sd of users' log noise."""
        style, link, scale = self.styles.coefficients[:, 0].astype(np.float64), self.link, self.ratings.scale
        sizes = np.exp(style)
        unit: Any = link.unit * (sizes[:, 0] if link.user_amplitude else 1)
        if link.n_gaps:  # the inner levels span the cutpoints
            unit = link.n_gaps * (scale.high - scale.low) / (link.n_levels - 1) / sizes[:, :-1].sum(axis=1)
        scales = {"noise_sd": sizes[:, -1] * unit}
        scales |= {f"{kind}_sd": effects.sd * unit for kind, effects in self.effects.items()}
        if link.user_noise:
            contrast = np.ones_like(style)
            if link.is_ordinal:  # noise that grows in step with a user's gaps changes none of their ratings
                contrast[:, :-1] = -sizes[:, :-1] / sizes[:, :-1].sum(axis=1, keepdims=True)
            solved = np.linalg.solve(self.styles.precisions, contrast[:, :, None])[:, :, 0]
            scales["user_noise_spread"] = np.sqrt((contrast * solved).sum(axis=1))
        return {name: (("draw",), draws) for name, draws in scales.items() if np.ptp(draws) > 0}

    def describe(self) -> dict[str, str]:
        """Return the lines that printing shows."""
        run, lines = self.run, super().describe()
        chosen = self.model.resolved(self.ratings).describe()
        draws = f"{lines['draws']}; {run.tune} sweeps to settle, then {run.thin} per draw"
        return lines | chosen | {"draws": draws}

    def _latent(self, pairs: Pairs, draws: slice) -> _Latent:
        chosen = np.arange(*draws.indices(self.run.total))
        width = padded(len(chosen))
        scores = np.zeros((len(pairs), width), np.float32)
        n_unstored = self.users.count_unstored(pairs.users) + self.items.count_unstored(pairs.items)
        for part in batches(len(chosen), CELLS // (1 + n_unstored * self.users.size)):
            sources = (
                self.users.sources(pairs.users, chosen[part]),
                self.items.sources(pairs.items, chosen[part]),
            )
            for users, items in product(*sources):
                at = np.flatnonzero(users.chosen & items.chosen)
                score_pairs(
                    *users[1:3],
                    users.slots[at],
                    *items[1:3],
                    items.slots[at],
                    factors_of(users.array),
                    at,
                    part.start,
                    scores,
                )
        n_known = self._add_effects(pairs, chosen, scores)

        distinct, slots = np.unique(pairs.users, return_inverse=True)
        styles = np.zeros((len(distinct), self.styles.size, width), np.float32)
        styles[:, :, : len(chosen)] = self.styles.take(distinct, chosen).transpose(1, 2, 0)
        np.exp(styles, out=styles)
        link = self.link
        cutpoints = link.center + link.gap_signs.astype(np.float32) @ styles[:, : link.n_gaps]
        amplitudes = styles[:, 0, : len(chosen)] if link.user_amplitude else np.ones((len(distinct), 1))
        variances = np.repeat(styles[:, -1:] ** 2, len(self.effects) + 1, axis=1)
        for number, effects in enumerate(self.effects.values()):  # an unknown effect adds to the noise
            variances[:, : number + 1, : len(chosen)] += effects.sd[chosen] ** 2
        units = link.unit * amplitudes.astype(np.float64)
        return _Latent(scores, len(chosen), slots, n_known, cutpoints, 1 / np.sqrt(variances), units)

    def _add_effects(self, pairs: Pairs, draws: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Add the effects of occasions with ratings; return how many each pair has. Occasions nest."""
        n_known = np.zeros(len(pairs), np.int64)
        if pairs.times is not None:
            for kind, effects in self.effects.items():
                codes = effects.codes_of(occasion_keys(kind, pairs.users, pairs.times))
                known = np.flatnonzero(codes >= 0)
                distinct, inverse = np.unique(codes[known], return_inverse=True)
                drawn = gathered(effects.effects.sources(distinct, draws))[:, :, 0]
                scores[known, : len(draws)] += np.ascontiguousarray(drawn.T)[inverse]
                n_known[known] += 1
        return n_known

    def _ordinal(
        self, latent: _Latent, by_draw: np.ndarray = _NOTHING
    ) -> tuple[np.ndarray, LevelDistribution]:
        scale = self.ratings.scale
        probabilities = ordinal_forecast(*latent[:-1], np.array(scale.levels, np.float32), by_draw)
        return latent.scores[:, : latent.n_draws], LevelDistribution(probabilities, scale)

    def _means(self, latent: _Latent) -> np.ndarray:
        return self.link.center + latent.units[latent.slots] * latent.scores[:, : latent.n_draws]

    def _sds(self, latent: _Latent) -> np.ndarray:
        sds = latent.units[:, None] / latent.sharpness[:, :, : latent.n_draws]
        return sds[latent.slots, latent.n_known]

    def _bounded(self, means: np.ndarray) -> np.ndarray:
        return np.clip(means, *self._bounds)

    def _mixture(self, means: np.ndarray, sds: np.ndarray) -> Predictive:
        return NormalMixture(means, sds, *self._bounds).on(self.ratings.scale)

    @property
    def _bounds(self) -> tuple[float, float]:
        scale = self.ratings.scale
        return (scale.low, scale.high) if self.link.bounded else (-np.inf, np.inf)

    def snapshot(self) -> Snapshot:
        """Return the training data and every draw."""
        snapshot = super().snapshot()
        snapshot.header["link"] = dataclasses.asdict(self.link)
        for name in POPULATIONS:
            snapshot.groups[f"draws_of_{name}"] = getattr(self, name).variables()
        for kind, effects in self.effects.items():
            snapshot.groups[f"draws_of_{kind}s"] = effects.variables()
        return snapshot

    @classmethod
    def restored_model(cls, manifest: dict[str, Any]) -> Model:
        """Return the default or the textbook model, whichever made the fit."""
        from bayesrec.factor.model import MatrixFactorization

        is_default = manifest["model"] == MatrixFactorization.__name__
        return (MatrixFactorization if is_default else MatrixFactorization.textbook)(**manifest["settings"])

    @classmethod
    def restored_fields(cls, snapshot: Snapshot) -> dict[str, Any]:
        """Return the training data and every draw."""
        run = snapshot.header["manifest"]["run"]
        n_draws, link = run["chains"] * run["draws"], Link(**snapshot.header["link"])
        users, items, styles = (
            PopulationDraws.restored(
                snapshot.arrays(f"draws_of_{name}"), n_draws, prior_key(run["seed"], name)
            )
            for name in POPULATIONS
        )
        if users.size != items.size or styles.size != link.style_size:
            raise ValueError("its draws don't fit together")
        effects = {
            kind: EffectDraws.restored(snapshot.arrays(f"draws_of_{kind}s"), n_draws)
            for kind in PERIODS
            if f"draws_of_{kind}s" in snapshot.groups
        }
        return super().restored_fields(snapshot) | {
            "link": link,
            "users": users,
            "items": items,
            "styles": styles,
            "effects": {kind: draws for kind, draws in effects.items() if len(draws.keys)},
        }
