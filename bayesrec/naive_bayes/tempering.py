"""Tempering: the weights that turn naive Bayes scores into probabilities that hold.

Naive Bayes counts correlated evidence as independent, and so is far too sure. The tempered score is

    offset[class] + sum over sources of (prior_weight * log prior + scale * n**power * log likelihood)

where n is the number of pieces of evidence. The weights are learnt from leave-one-out scores.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayesrec.runtime.streams import generator
from bayesrec.runtime.workers import single_threaded_blas

_MAX_ROWS, _MAX_CELLS = 30_000, 1_000_000
_MAX_STEPS, _MAX_ROUNDS = 60, 12
_MAX_DOUBT = 0.1
_DOUBT_STREAM = 2006
# Normal priors on a source's log prior_weight, log scale and power, and on an offset.
_SOURCE_MEANS, _SOURCE_SDS, _OFFSET_SD = (0.0, 0.0, -0.5), (1.0, 1.0, 0.3), 0.3


class Evidence(NamedTuple):
    """One source's naive Bayes scores, before tempering.

    Attributes
    ----------
    log_prior : ndarray (rows, classes), or any shape that broadcasts to it
    log_likelihood : ndarray (rows, classes)
        Summed over the pieces of evidence.
    count : ndarray (rows,)
        The number of pieces.
    """

    log_prior: np.ndarray
    log_likelihood: np.ndarray
    count: np.ndarray  # type: ignore[assignment]


@dataclass(frozen=True)
class Tempering:
    """Weights on each source of evidence.

    Attributes
    ----------
    prior_weight, scale, power : tuple of float, one per source
    offset : tuple of float, one per class
    doubt : float
        The probability spread evenly over the classes: at least 2 / (n + 2) after n checked cases,
        since n successes can't vouch for a smaller error rate than the rule of succession does.
    loss : float
        The mean log loss on the leave-one-out scores, for choosing between models; 0 if there were none.
    n_outliers : float
        How many outliers the estimate of `doubt` rests on, in effect, plus one for its prior.
    """

    prior_weight: tuple[float, ...]
    scale: tuple[float, ...]
    power: tuple[float, ...]
    offset: tuple[float, ...]
    doubt: float = 0.0
    loss: float = 0.0
    n_outliers: float = 1.0

    @classmethod
    def identity(cls, n_classes: int, n_sources: int = 1) -> "Tempering":
        """Return the weights of the textbook formula."""
        return cls((1.0,) * n_sources, (1.0,) * n_sources, (0.0,) * n_sources, (0.0,) * n_classes)

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> "Tempering":
        """Rebuild from ``dataclasses.asdict(tempering)`` after a trip through JSON."""
        fields: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in settings.items()
        }
        return cls(**fields)

    def likelihood_weight(self, count: np.ndarray, source: int = 0) -> np.ndarray:
        """Return the weight on a log likelihood summed over `count` pieces of evidence."""
        return self.scale[source] * np.maximum(count, 1.0) ** self.power[source]

    def scores(self, sources: Sequence[Evidence]) -> np.ndarray:
        """Return unnormalised log probabilities (..., rows, classes). Leading axes may hold draws."""
        total = np.asarray(self.offset)
        for number, source in enumerate(sources):
            weight = self.likelihood_weight(source.count, number)[..., None]
            total = total + self.prior_weight[number] * source.log_prior + weight * source.log_likelihood
        return total

    def probabilities(self, sources: Sequence[Evidence]) -> np.ndarray:
        """Return class probabilities (..., rows, classes), `doubt` included."""
        return self.hedge(softmax(self.scores(sources)))

    def hedge(self, probabilities: np.ndarray, doubt: np.ndarray | None = None) -> np.ndarray:
        """Mix the learnt doubt, or draws of it that broadcast to them, into class probabilities."""
        share = self.doubt if doubt is None else doubt
        return (1.0 - share) * probabilities + share / len(self.offset)

    def doubt_draws(self, seed: int, n_draws: int) -> np.ndarray:
        """Return draws (draws,) from the beta posterior of a rate that rests on `n_outliers` cases."""
        if self.doubt == 0.0:
            return np.zeros(n_draws)
        others = self.n_outliers * (1.0 - self.doubt) / self.doubt
        return generator(seed, _DOUBT_STREAM).beta(self.n_outliers, others, n_draws)


def softmax(scores: np.ndarray, axis: int = -1) -> np.ndarray:
    """Turn unnormalised log probabilities into probabilities along `axis`."""
    shares = np.exp(scores - scores.max(axis=axis, keepdims=True))
    shares /= shares.sum(axis=axis, keepdims=True)
    return shares


def fit_tempering(
    sources: Sequence[Evidence],
    outcomes: np.ndarray,
    *,
    repeats: np.ndarray | None = None,
    offsets: bool = True,
    outliers: bool = False,
    max_rows: int = _MAX_ROWS,
    start: Tempering | None = None,
) -> Tempering:
    """Find the most probable weights, given leave-one-out scores.

    Priors on the weights, and targets smoothed as in Platt (1999), keep them modest on tiny or separable
    data. The order of rows and of classes doesn't matter.

    Parameters
    ----------
    sources : sequence of Evidence
        Each row scored without its own observation in the counts. All values are finite.
    outcomes : ndarray (rows,)
        The observed class codes.
    repeats : ndarray (rows,), optional
        How many identical observations each row stands for.
    offsets : bool
        Whether to learn an offset per class.
    outliers : bool
        Whether to learn `doubt` too, as the share of rows whose class has nothing to do with their scores.
        Otherwise a few mislabelled rows make every probability timid.
    max_rows : int
        Beyond this, an evenly spread sample of the rows is used.
    start : Tempering, optional
        A fit to similar scores, which saves steps.
    """
    n_classes = sources[0].log_likelihood.shape[1]
    limit = min(max_rows, max(2000, _MAX_CELLS // n_classes))
    repeats = np.ones(len(outcomes)) if repeats is None else repeats
    problem = _Problem(sources, outcomes, repeats, _sample_rows(sources, outcomes, limit), offsets)
    doubt = least_doubt = 2.0 / (float(repeats.sum()) + 2.0)
    point = problem.prior_mean if start is None else problem.point_of(start)
    with single_threaded_blas():
        if start is None or not outliers:
            point = problem.minimise(point)
        chosen, loss = problem.chosen(point), np.inf
        for _ in range(_MAX_ROUNDS if outliers else 0):  # expectation-maximisation
            doubt = problem.best_doubt(chosen, least_doubt)
            problem.trust(1.0 - problem.outlier_probability(chosen, doubt))
            point = problem.minimise(point, max_steps=2)
            chosen, previous = problem.chosen(point), loss
            if previous - (loss := problem.total_loss(chosen, doubt)) < 0.1:
                break
    weights = point[:-n_classes].reshape(-1, 3)
    return Tempering(
        prior_weight=tuple(np.exp(weights[:, 0]).tolist()),
        scale=tuple(np.exp(weights[:, 1]).tolist()),
        power=tuple(weights[:, 2].tolist()),
        offset=tuple(point[-n_classes:].tolist()),
        doubt=doubt,
        loss=problem.total_loss(chosen, doubt) / max(float(problem.repeats.sum()), 1.0),
        n_outliers=1.0 + problem.doubt_information(point, doubt) if outliers else 1.0,
    )


def _sample_rows(sources: Sequence[Evidence], outcomes: np.ndarray, limit: int) -> np.ndarray:
    """Pick rows at even steps along a ranking by their own values, so their order plays no part."""
    rows = np.arange(len(outcomes))
    if len(rows) <= limit:
        return rows
    rank = np.zeros(len(rows))
    for source in sources:
        scores = source.log_prior + source.log_likelihood
        margin = scores[rows, outcomes] - np.einsum("rc->r", scores) / scores.shape[1]
        rank += margin / np.sqrt(source.count + 1.0)
    return np.argsort(rank)[(2 * np.arange(limit) + 1) * len(rows) // (2 * limit)]


class _Problem:
    """The penalised log loss. Arrays are (classes, rows), which makes sums over few classes quick."""

    def __init__(
        self,
        sources: Sequence[Evidence],
        outcomes: np.ndarray,
        repeats: np.ndarray,
        rows: np.ndarray,
        offsets: bool,
    ) -> None:
        shape = sources[0].log_likelihood.shape
        self.n_classes = shape[1]

        def centered(values: np.ndarray) -> np.ndarray:
            taken = np.array(np.broadcast_to(values, shape)[rows].T, dtype=np.float64, order="C")
            return taken - taken.mean(axis=0)

        self.log_priors = [centered(source.log_prior) for source in sources]
        self.log_likelihoods = [centered(source.log_likelihood) for source in sources]
        self.log_counts = [np.log(np.maximum(source.count[rows], 1.0)) for source in sources]
        self.outcomes, self.repeats = outcomes[rows], repeats[rows]
        self.smoothing = 1.0 / (repeats.sum() + 1.0)
        self.trust(np.ones(len(rows)))
        self.prior_mean = np.r_[np.tile(_SOURCE_MEANS, len(sources)), np.zeros(self.n_classes)]
        self.precision = np.r_[np.tile(_SOURCE_SDS, len(sources)), np.full(self.n_classes, _OFFSET_SD)] ** -2
        self.free = slice(None if offsets else -self.n_classes)

    def trust(self, shares: np.ndarray) -> None:
        """Let only these `shares` (rows,) of the rows count."""
        self.weights = shares * self.repeats
        is_outcome = np.arange(self.n_classes)[:, None] == self.outcomes
        self.targets = self.weights * ((1.0 - self.smoothing) * is_outcome + self.smoothing / self.n_classes)

    def chosen(self, point: np.ndarray) -> np.ndarray:
        """Return the probability of each row's outcome, before doubt."""
        return self.evaluate(point)[1][self.outcomes, np.arange(len(self.outcomes))]

    def outlier_probability(self, chosen: np.ndarray, doubt: float) -> np.ndarray:
        return doubt / (doubt + (1.0 - doubt) * self.n_classes * chosen)

    def doubt_information(self, point: np.ndarray, doubt: float) -> float:
        """Return the Fisher information on the log odds of `doubt`, less what other weights could mimic.

        A clear outlier adds about one.
        """
        _, shares, terms = self.evaluate(point)
        own, root = (self.outcomes, np.arange(len(self.outcomes))), np.sqrt(self.repeats)
        outlier = self.outlier_probability(shares[own], doubt)
        slopes = np.array([term[own] - np.einsum("cr,cr->r", term, shares) for term in terms])
        others, slope = (slopes * (1.0 - outlier) * root).T, (outlier - doubt) * root
        return float(np.sum((slope - others @ np.linalg.lstsq(others, slope)[0]) ** 2))

    def total_loss(self, chosen: np.ndarray, doubt: float) -> float:
        return float(-np.log((1.0 - doubt) * chosen + doubt / self.n_classes) @ self.repeats)

    def best_doubt(self, chosen: np.ndarray, least: float) -> float:
        """Bisect for the doubt with the least loss. The cap keeps it from standing in for weak evidence."""
        low, high = least, max(least, _MAX_DOUBT)
        for _ in range(20):
            middle = float(np.sqrt(low * high))
            rising = (self.outlier_probability(chosen, middle) - middle) @ self.repeats > 0
            low, high = (middle, high) if rising else (low, middle)
        return low

    def point_of(self, tempering: Tempering) -> np.ndarray:
        weights = np.column_stack([np.log(tempering.prior_weight), np.log(tempering.scale), tempering.power])
        return np.r_[weights.ravel(), tempering.offset]

    def evaluate(self, point: np.ndarray) -> tuple[float, np.ndarray, list[np.ndarray]]:
        """Return the objective, the probabilities, and each source's two weighted terms."""
        terms = []
        for number, (log_weight, log_scale, power) in enumerate(point[: -self.n_classes].reshape(-1, 3)):
            terms.append(np.exp(log_weight) * self.log_priors[number])
            terms.append(np.exp(log_scale + power * self.log_counts[number]) * self.log_likelihoods[number])
        scores = sum(terms, point[-self.n_classes :, None])
        scores -= scores.max(axis=0)
        shares = np.exp(scores)
        totals = shares.sum(axis=0)
        penalty = 0.5 * self.precision @ (point - self.prior_mean) ** 2
        return np.log(totals) @ self.weights - np.vdot(self.targets, scores) + penalty, shares / totals, terms

    def newton_step(
        self, point: np.ndarray, shares: np.ndarray, terms: list[np.ndarray]
    ) -> tuple[np.ndarray, float]:
        """Return the Fisher-scoring step, and the fall in the objective that it promises."""
        slopes = np.empty((len(point) - self.n_classes, *shares.shape))
        for number, term in enumerate(terms):
            np.subtract(term, np.einsum("cr,cr->r", term, shares), out=slopes[number + number // 2])
        for number, log_count in enumerate(self.log_counts):
            np.multiply(slopes[3 * number + 1], log_count, out=slopes[3 * number + 2])
        expected = shares * self.weights
        residuals, weighted = expected - self.targets, slopes * expected
        flat, mixed = slopes.reshape(len(slopes), -1), weighted.sum(axis=2)
        gradient = np.r_[flat @ residuals.ravel(), residuals.sum(axis=1)]
        gradient += self.precision * (point - self.prior_mean)
        curvature = np.diag(self.precision) + np.block(
            [
                [weighted.reshape(flat.shape) @ flat.T, mixed],
                [mixed.T, np.diag(expected.sum(axis=1)) - expected @ shares.T],
            ]
        )
        step = np.zeros_like(point)
        step[self.free] = -np.linalg.solve(curvature[self.free, self.free], gradient[self.free])
        return step, -0.5 * gradient @ step

    def minimise(self, point: np.ndarray, max_steps: int = _MAX_STEPS) -> np.ndarray:
        value, shares, terms = self.evaluate(point)
        for _ in range(max_steps):
            step, promised = self.newton_step(point, shares, terms)
            if promised < 1e-4:
                break
            step /= max(1.0, np.abs(step).max())
            while (trial := self.evaluate(point + step))[0] > value:
                step /= 2.0
            point = point + step
            value, shares, terms = trial
        return point
