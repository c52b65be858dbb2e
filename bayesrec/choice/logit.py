"""The multinomial logit on the signals and a few learnt combinations of them, with its Laplace posterior."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from bayesrec.runtime.streams import generator
from bayesrec.runtime.workers import parallel_map

PRIOR_SD = 0.5  # of a weight: a signal's unit seldom changes the odds by more than a factor of three
HIDDEN_UNITS = 16
MIN_CHOICES = 500  # with fewer, hidden units would fit noise
_HIDDEN_PRECISION = 15  # of the prior on a hidden unit's weights on standardised signals
_EPOCHS, _STEPS, _LEARNING_RATE = 6, 900, 0.02  # with few choices, up to twice the epochs to reach the steps
_NEWTON_STEPS = 25
_CURVATURE_BLOCKS = 16  # a sample of choices gives Newton's direction; the gradient uses them all


class Choices(NamedTuple):
    """A block of choices: `values` (columns, choices, places), and the arrays of `sample_rivals`."""

    values: np.ndarray
    offsets: np.ndarray
    shares: np.ndarray


@dataclass(frozen=True, eq=False)
class Logit:
    """score = weights . (x, tanh(hidden x + biases)), for the signals x of a user and an item.

    Attributes
    ----------
    names : object array of shape (columns,)
    weighted : bool array of shape (columns,)
        False for a column that acts only through the hidden units.
    hidden, biases : float32 arrays of shape (units, columns) and (units,)
    mean, root : arrays of shape (weights,) and (weights, weights)
        The weights' posterior is ``mean + root @ z``, for standard normal z.
    error : array of shape (columns + 1,)
        The log variance of a score's sampling error is ``error . (x, 1)``.
    """

    names: np.ndarray
    weighted: np.ndarray
    hidden: np.ndarray
    biases: np.ndarray
    mean: np.ndarray
    root: np.ndarray
    error: np.ndarray

    @classmethod
    def learnt(
        cls, priors: dict[str, float | None], blocks: list[Choices], bend: bool, cores: int | None
    ) -> Self:
        """Learn from `blocks`, with hidden units if `bend` and there are enough choices."""
        names, weighted = np.array(list(priors), object), np.array([p is not None for p in priors.values()])
        no_units, unset = np.zeros((0, len(names)), np.float32), np.zeros(0, np.float32)
        logit = cls(names, weighted, no_units, unset, unset, unset, unset)
        start = prior_means(priors, 0)
        if bend and sum(len(block.shares) for block in blocks) >= MIN_CHOICES:
            linear = _newton(blocks[:_CURVATURE_BLOCKS], start, start, cores)[0]
            hidden, biases, start = _hidden_units(blocks, linear)
            logit = replace(logit, hidden=hidden, biases=biases)
            blocks = parallel_map(
                lambda _, b: b._replace(values=logit.basis(b.values)), None, blocks, cores=cores
            )
        mean, precision = _newton(blocks, prior_means(priors, len(logit.biases)), start, cores)
        root = np.linalg.inv(np.linalg.cholesky(precision)).T
        return replace(logit, mean=mean * logit.varies, root=root * logit.varies[:, None])

    @property
    def varies(self) -> np.ndarray:
        """Which weights are parameters; the others are 0."""
        return np.r_[self.weighted, np.ones(len(self.biases), bool)]

    @property
    def labels(self) -> np.ndarray:
        """The name of each weight."""
        return np.array(
            [*self.names, *(f"hidden unit {unit + 1}" for unit in range(len(self.biases)))], object
        )

    def basis(self, values: np.ndarray) -> np.ndarray:
        """Return `values` (columns, ...) followed by the hidden units, of shape (weights, ...)."""
        units = self._units(values.reshape(len(values), -1))
        return np.concatenate([values, units.reshape(len(units), *values.shape[1:])])

    def scores(self, values: np.ndarray) -> np.ndarray:
        """Return the scores (...) of `values` (columns, ...) at the posterior mean."""
        flat, (linear, outer) = (
            values.reshape(len(values), -1),
            np.split(self.mean.astype("f"), [len(values)]),
        )
        scores = np.empty(flat.shape[1], np.float32)
        for start in range(0, len(scores), 4096):  # pieces that stay in the processor's cache
            piece = flat[:, start : start + 4096]
            scores[start : start + 4096] = linear @ piece + outer @ self._units(piece)
        return scores.reshape(values.shape[1:])

    def _units(self, flat: np.ndarray) -> np.ndarray:
        units = self.hidden @ flat
        units += self.biases[:, None]
        return np.tanh(units, out=units)


def prior_means(priors: dict[str, float | None], n_units: int) -> np.ndarray:
    """Return the prior mean of each weight."""
    return np.r_[[prior or 0.0 for prior in priors.values()], np.zeros(n_units)]


def log_softmax(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log probabilities along the last axis, and the probabilities."""
    scores = scores - scores.max(axis=-1, keepdims=True)
    odds = np.exp(np.maximum(scores, -50))  # smaller ones turn subnormal, which is very slow
    total = odds.sum(axis=-1, keepdims=True)
    return scores - np.log(total), odds / total


def _derivatives(weights: np.ndarray, curved: int, task: tuple[int, Choices]) -> tuple:
    """Return a block's negative log likelihood, its gradient, and its Hessian if among `curved` first."""
    index, (values, offsets, shares) = task
    flat = values.reshape(len(values), -1)
    log_p, p = log_softmax((weights.astype(np.float32) @ flat).reshape(shares.shape) + offsets)
    loss, gradient = -np.sum(log_p * shares, dtype=float), (flat @ (p - shares).ravel()).astype(float)
    if index >= curved:
        return loss, gradient, 0.0
    centred = values - np.einsum("kcp,cp->kc", values, p)[:, :, None]
    centred *= np.sqrt(p)
    flat = centred.reshape(len(values), -1)
    return loss, gradient, (flat @ flat.T).astype(float)


def _newton(
    blocks: list[Choices], prior: np.ndarray, start: np.ndarray, cores: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the posterior's mode and its precision there."""
    sizes = np.array([len(block.shares) for block in blocks])

    def at(weights: np.ndarray, curved: int = _CURVATURE_BLOCKS) -> tuple[float, np.ndarray, np.ndarray]:
        parts = parallel_map(partial(_derivatives, weights), curved, enumerate(blocks), cores=cores)
        loss, gradient, hessian = (sum(part[index] for part in parts) for index in range(3))
        gap, scale = (weights - prior) / PRIOR_SD, sizes.sum() / max(sizes[:curved].sum(), 1)
        return (
            loss + gap @ gap / 2,
            gradient + gap / PRIOR_SD,
            hessian * scale + np.eye(len(gap)) / PRIOR_SD**2,
        )

    weights, (loss, gradient, hessian), reach = start, at(start), 1.0
    for _ in range(_NEWTON_STEPS):
        step = np.linalg.solve(hessian, gradient)
        if reach * gradient @ step < 0.1:  # within a third of a posterior sd
            break
        trial = at(weights - reach * step)
        if trial[0] < loss:
            weights, (loss, gradient, hessian), reach = weights - reach * step, trial, min(2 * reach, 1)
        else:
            reach /= 4
    return weights, at(weights, len(blocks))[2]


def _hidden_units(blocks: list[Choices], linear: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the hidden units' weights and biases, and all the outer weights, at a mode found by Adam."""
    rng, n_choices = generator(0), sum(len(block.shares) for block in blocks)
    sample = np.concatenate(
        [b.values.reshape(len(linear), -1)[:, ::7] for b in blocks[:_CURVATURE_BLOCKS]], 1
    )
    centre, scale = sample.mean(axis=1), 1 / np.maximum(sample.std(axis=1), np.float32(0.1))
    # A row for each hidden unit and a last for the linear part: weights on standardised signals, bias, outer.
    table = np.zeros((HIDDEN_UNITS + 1, len(linear) + 2), np.float32)
    table[:-1, :-2], table[-1, :-2] = rng.normal(0, 0.1, (HIDDEN_UNITS, len(linear))), linear / scale
    decay = np.full_like(table, 1 / PRIOR_SD**2 / n_choices)
    decay[:-1, :-2] = _HIDDEN_PRECISION / n_choices
    momentum, power = np.zeros_like(table), np.zeros_like(table)
    order = np.concatenate(
        [rng.permutation(len(blocks)) for _ in range(max(_EPOCHS, min(_STEPS // len(blocks), 2 * _EPOCHS)))]
    )
    for step, index in enumerate(order):
        values, offsets, shares = blocks[index]
        flat, inner, outer = values.reshape(len(values), -1), table[:, :-2] * scale, table[:-1, -1]
        sums = inner @ flat
        sums += (table[:, -2] - inner @ centre)[:, None]
        units = np.tanh(sums[:-1], out=sums[:-1])
        p = log_softmax((sums[-1] + outer @ units).reshape(shares.shape) + offsets)[1]
        residual = (p - shares).ravel() * np.float32(len(blocks) / n_choices)
        gradient = decay * table
        gradient[:-1, -1] += units @ residual
        np.subtract(1, np.square(units, out=units), out=units)
        sums[-1] = 1
        sums *= residual
        totals, through = sums.sum(axis=1), np.append(outer, np.float32(1))
        gradient[:, :-2] += (sums @ flat.T - totals[:, None] * centre) * scale * through[:, None]
        gradient[:, -2] += totals * through
        momentum += 0.1 * (gradient - momentum)
        power += 0.01 * (gradient**2 - power)
        rate = _LEARNING_RATE * (1 - step / len(order))
        table -= rate * momentum / (np.sqrt(power / (1 - 0.99 ** (step + 1))) + 1e-8)
    inner = table[:, :-2] * scale
    return inner[:-1], (table[:, -2] - inner @ centre)[:-1], np.r_[inner[-1], table[:-1, -1]].astype(float)
