"""From a stream of draws to a compact posterior, with one normal for each user, item, day and session."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesrec.data.ratings import Ratings
from bayesrec.factor.draws import SHARED_DRAWS, Patched, PopulationDraws, gathered, prior_key
from bayesrec.factor.normals import Moments
from bayesrec.factor.terms.spread import Spread
from bayesrec.factor.terms.time_effects import TimeEffects
from bayesrec.factor.terms.timeline import DAY, PERIOD, SESSION, UNDATED, Layer
from bayesrec.posterior.model import Run
from bayesrec.runtime.streams import generator, stream_key

_STREAM = 2**32 + 2  # beyond any chain's
_REMAINDER_RANK, _SKETCH_RANK = 16, 32  # more of the remainder lowered no validation error
_POWER_STEPS = (0.1, 0.25)  # the shares of the draws after which the remainder's basis is refined


class Compactor:
    """Takes draws one at a time, in memory that does not grow with their number.

    Each draw is first brought to one frame, which changes no rating: the latent unit is fixed, and the
    factors are centred, balanced between the sides and rotated to their running mean (Procrustes).
    """

    def __init__(self, ratings: Ratings, parts: list[Any], run: Run) -> None:
        self.run, self.count, (likelihood, *self.terms, embeddings) = run, 0, parts
        counts = (
            np.bincount(ratings.user_codes, None, ratings.n_users),
            np.bincount(ratings.item_codes, None, ratings.n_items),
        )
        self.weights = [((count + 1) / (count + 1).sum()).astype(np.float32) for count in counts]
        keys = [stream_key(run.seed, _STREAM, number) for number in range(8)]
        self.sides = [
            _Population(len(counts[at]), embeddings.rank + 1, run, keys[at], keys[2 + at]) for at in range(2)
        ]
        self.responses = _Population(ratings.n_users, len(likelihood.labels) + 1, run, keys[0], keys[4])
        self.times = {
            term.name: _Times(term, keys[0], keys[5:]) for term in self.terms if isinstance(term, TimeEffects)
        }
        self.kept: dict[tuple[str, str], np.ndarray] = {}
        self.units: list[float] = []
        self.basis = generator(0).standard_normal((ratings.n_items, _SKETCH_RANK), np.float32)
        self.sketch, self.sketched, self.side = np.zeros((ratings.n_users, _SKETCH_RANK), np.float32), 0, 0

    def add(self, parts: list[Any], draw: int) -> None:
        """Take in one `draw` of `parts`. The chains must take turns."""
        (likelihood, *terms, embeddings), one = parts, np.array([draw])
        (unit, center, shift), sides = likelihood.normalized(draw), list(embeddings.sides.values())
        rows = [side.take(own.codes, one)[0] for side, own in zip(sides, self.sides, strict=True)]
        frames = self._frames(rows, unit, center, embeddings.priors_are_learnt)
        rows = [
            own @ np.float32(matrix) + np.float32(offset)
            for own, (matrix, offset) in zip(rows, frames, strict=True)
        ]
        self._sketch(rows)
        for own, side, values, frame in zip(self.sides, sides, rows, frames, strict=True):
            own.add(values, side, draw, *frame)
        responses = likelihood.responses.take(self.responses.codes, one)[0] + shift
        self.responses.add(
            np.c_[responses, rows[0][:, -1]], likelihood.responses, draw, np.eye(len(shift)), shift
        )
        for term in terms:
            small = term.draws
            if term.name in self.times:
                self.times[term.name].add(term, one, unit, rows[0][:, -1])
                small = {name: layer.sd for name, layer in term.fitted.items()}
            for name, draws in small.items():
                kept = self.kept.setdefault(
                    (term.name, name), np.zeros((self.run.total, *draws.shape[1:]), np.float32)
                )
                kept[self.count] = draws[draw] / unit
        self.count += 1
        self.units.append(unit)

    def _frames(self, rows: list[np.ndarray], unit: float, center: float, may_shift: bool) -> list[tuple]:
        """Return each side's matrix and offset, which turn its rows into the common frame."""
        size = rows[0].shape[1]
        means = [
            (weights @ own).astype(float) * may_shift for own, weights in zip(rows, self.weights, strict=True)
        ]
        factors = [own[:, :-1] - np.float32(mean[:-1]) for own, mean in zip(rows, means, strict=True)]
        weighted = [own.T * weights for own, weights in zip(factors, self.weights, strict=True)]
        covariances = [(left @ right).astype(float) for left, right in zip(weighted, factors, strict=True)]
        roots = [
            np.linalg.cholesky(each + 1e-6 * each.trace() * np.eye(size - 1) + 1e-12 * np.eye(size - 1))
            for each in covariances
        ]
        left, sizes, right = np.linalg.svd(roots[0].T @ roots[1])
        maps = [
            np.linalg.solve(root.T, basis * np.sqrt(sizes / unit))
            for root, basis in zip(roots, (left, right.T), strict=True)
        ]
        cross = sum(maps[at].T @ (weighted[at] @ self.sides[at].moments.means[:, :-1]) for at in range(2))
        left, _, right = np.linalg.svd(cross)
        frames = []
        for at, constant in enumerate(
            (means[0][:-1] @ means[1][:-1] + means[1][-1] - center * (1 - unit), -means[1][-1])
        ):
            matrix = np.zeros((size, size))
            matrix[:-1, :-1], matrix[:, -1] = maps[at] @ left @ right, np.append(means[1 - at][:-1], 1) / unit
            frames.append((matrix, -means[at][:-1] @ matrix[:-1] + constant / unit * np.eye(size)[-1]))
        return frames

    def _sketch(self, rows: list[np.ndarray]) -> None:
        """Add to the covariance of users' and items' factors times a basis, as a power iteration in time."""
        if self.count in {
            max(int(share * self.run.total), 2 + step) for step, share in enumerate(_POWER_STEPS)
        }:
            self.basis, self.side, self.sketched = np.linalg.qr(self.sketch)[0], 1 - self.side, 0
            self.sketch = np.zeros((len(self.weights[self.side]), self.basis.shape[1]), np.float32)
        if self.count:
            own, other = (
                (rows[at] - self.sides[at].moments.means)[:, :-1] * self._root_weights(at)
                for at in (self.side, 1 - self.side)
            )
            self.sketch += own @ (other.T @ self.basis) * np.float32(self.count / (self.count + 1))
            self.sketched += 1

    def _root_weights(self, side: int) -> np.ndarray:
        return (self.weights[side][:, None] * len(self.weights[side])) ** 0.25

    def finished(self, parts: list[Any], run: Run) -> tuple[list[Any], np.ndarray]:
        """Return `parts` in compact form, and each draw's latent unit. This uses up the compactor."""
        likelihood, *terms, embeddings = parts
        left, sizes, right = np.linalg.svd(self.sketch / max(self.sketched, 1), full_matrices=False)
        factors = [left * np.sqrt(sizes), self.basis @ right.T * np.sqrt(sizes)][:: 1 - 2 * self.side]
        users, items = (
            (factors[at][:, :_REMAINDER_RANK] / self._root_weights(at)).astype(np.float16) for at in range(2)
        )
        sides = {
            name: own.finished(name, side, run)
            for own, (name, side) in zip(self.sides, embeddings.sides.items(), strict=True)
        }
        compact = [
            replace(likelihood, responses=self.responses.finished(likelihood.name, likelihood.responses, run))
        ]
        for term in terms:
            draws = {
                name: by_chain(array, run) for (owner, name), array in self.kept.items() if owner == term.name
            }
            compact.append(
                self.times[term.name].finished(term, draws)
                if term.name in self.times
                else replace(term, draws=draws)
            )
        return [*compact, embeddings.with_sides(sides, spread=Spread(users, items, run))], by_chain(
            np.array(self.units), run
        )


def by_chain(in_turns: np.ndarray, run: Run) -> np.ndarray:
    """Return a run's draws, which came from the chains in turns, one chain after another."""
    return in_turns[np.arange(run.total).reshape(run.draws, run.chains).T.ravel()]


class _Population:
    """The moments of a population's rows, and a few draws of its prior."""

    def __init__(self, n_rows: int, size: int, run: Run, *keys: np.uint64) -> None:
        self.codes = np.arange(n_rows)
        self.moments = Moments(n_rows, size)
        self.run = run
        self.keys = np.array(keys)
        self.shared: list[tuple[np.ndarray, np.ndarray]] = []
        self.coefficient_sum: Any = 0.0

    def add(
        self, rows: np.ndarray, side: PopulationDraws, draw: int, matrix: np.ndarray, offset: np.ndarray
    ) -> None:
        coefficients, inverse = side.coefficients[draw] @ matrix, np.linalg.inv(matrix)
        coefficients[0] += offset
        self.coefficient_sum += coefficients
        if self.moments.count * SHARED_DRAWS >= len(self.shared) * self.run.total:
            self.shared.append((coefficients, inverse @ side.precisions[draw] @ inverse.T))
        self.moments.add(rows)

    def finished(self, name: str, side: PopulationDraws, run: Run) -> PopulationDraws:
        coefficients, precisions = map(np.array, zip(*self.shared, strict=True))
        coefficients, precisions = (
            np.resize(each, (SHARED_DRAWS, *each.shape[1:])) for each in (coefficients, precisions)
        )
        coefficients += self.coefficient_sum / self.moments.count - coefficients.mean(axis=0)
        coefficients, precisions = (
            np.resize(each.astype(np.float32), (run.total, *each.shape[1:]))
            for each in (coefficients, precisions)
        )
        rows = Patched.compact(self.moments.normals(side.size, self.codes, self.keys), run.total)
        return PopulationDraws(
            rows, coefficients, precisions, side.covariates.slimmed(), prior_key(run, name)
        )


class _Times:
    """The moments of each layer plus those above it, since ratings tell the sums better than the parts."""

    def __init__(self, term: TimeEffects, user_key: np.uint64, keys: list[np.uint64]) -> None:
        self.rows, self.keys, self.parents, self.moments = {}, {}, {}, {}
        self.streams = {name: np.array([user_key, key]) for name, key in zip(term.fitted, keys, strict=False)}
        above = None
        for name, layer in term.fitted.items():
            rows = np.flatnonzero(layer.keys & UNDATED == 0)
            self.rows[name] = rows = rows[np.argsort(layer.keys[rows], kind="stable")]
            self.keys[name] = keys_above = layer.keys[rows]
            if name == "sitting":
                keys_above = (
                    keys_above & ~PERIOD | ((keys_above & PERIOD) - 2**30) // (DAY // SESSION) + 2**30
                )
            self.parents[name] = np.int32(
                keys_above >> 32 if above is None else np.searchsorted(self.keys[above], keys_above)
            )
            self.moments[name], above = Moments(len(rows), 2), name

    def add(self, term: TimeEffects, draw: np.ndarray, unit: float, biases: np.ndarray) -> None:
        levels = np.c_[biases, biases]
        for name, layer in term.fitted.items():
            levels = levels[self.parents[name]]
            levels[:, 0] += gathered(layer.effects.sources(self.rows[name], draw))[0, :, 0] / np.float32(unit)
            self.moments[name].add(levels)

    def finished(self, term: TimeEffects, sds: dict[str, np.ndarray]) -> TimeEffects:
        fitted, above = {}, None
        for name, moments in self.moments.items():
            biases = moments.means[:, 1:].copy()
            bias_sds = np.sqrt(moments.squares[:, 2:] / max(moments.count - 1, 1))
            level = moments.normals(1, self.keys[name] >> 32, self.streams[name])
            means, loadings, roots = (
                (biases, bias_sds, 0.0) if above is None else (each[self.parents[name]] for each in above)
            )
            own = replace(
                level,
                means=level.means - means,
                loadings=level.loadings - loadings,
                roots=np.sqrt(np.maximum(level.roots**2 - roots**2, 0)),
            )
            fitted[name] = Layer(Patched.compact(own, len(sds[name])), self.keys[name], sds[name])
            above = level.means, level.loadings, np.maximum(level.roots, roots)
        return replace(term, fitted=fitted)
