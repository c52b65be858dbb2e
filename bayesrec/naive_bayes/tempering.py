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

# Rows beyond these limits, on rows and on rows x classes, barely move so few weights.
_MIN_ROWS, _MAX_ROWS, _MAX_CELLS = 500, 30_000, 1_000_000
_MAX_LABEL_NOISE = 0.1  # a higher rate would stand in for weak evidence
_PRIOR_OUTLIERS = 2.0  # random labels assumed before any row; one of two would be wrong
_NOISE_STREAM, _SHARPNESS_STREAM = 2006, 2010
# Where the search stops, in posterior sds: within a hundredth of a nat, or too near for row order to show.
_ROUGH, _FINE = 0.05, 1e-5
_FEW_CLASSES = 64
_RUNS = (4, 6, 10, 15, 25, 50, 200)  # steps of L-BFGS between whitenings
_TUPLES = ("prior_weight", "scale", "power", "offset")
# Normal priors on a source's log prior_weight, log scale and power, and on an offset. They are centred on
# Bayes' rule, but with evidence that grows as the root of the number of pieces.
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
    label_noise : float
        The share of labels assumed to be random. After n rows it is at least 2 / (n + 2), so that no
        probability exceeds Laplace's rule of succession.
    loss : float
        The mean log loss on the leave-one-out scores, for choosing between models; 0 if there were none.
    n_outliers : float
        The first parameter of the Beta posterior of `label_noise`: random labels seen, plus those two.
    sharpness_sd : float
        The posterior sd of the log of a common factor on all the scores.
    """

    prior_weight: tuple[float, ...]
    scale: tuple[float, ...]
    power: tuple[float, ...]
    offset: tuple[float, ...]
    label_noise: float = 0.0
    loss: float = 0.0
    n_outliers: float = _PRIOR_OUTLIERS
    sharpness_sd: float = 0.0

    @classmethod
    def identity(cls, n_classes: int, n_sources: int = 1) -> "Tempering":
        """Return the weights of the textbook formula."""
        return cls((1.0,) * n_sources, (1.0,) * n_sources, (0.0,) * n_sources, (0.0,) * n_classes)

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> "Tempering":
        """Rebuild from ``dataclasses.asdict(tempering)`` after a trip through JSON."""
        tuples: dict[str, Any] = {name: tuple(settings[name]) for name in _TUPLES}
        return cls(**settings | tuples)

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
        """Return class probabilities (..., rows, classes), label noise included."""
        return self.with_label_noise(softmax(self.scores(sources)))

    def with_label_noise(self, probabilities: np.ndarray, rate: np.ndarray | None = None) -> np.ndarray:
        """Return (1 - rate) x `probabilities` + rate / classes, by default at the learnt rate."""
        share = self.label_noise if rate is None else rate
        return (1.0 - share) * probabilities + share / len(self.offset)

    def label_noise_draws(self, seed: int, n_draws: int) -> np.ndarray:
        """Return draws (draws,) from the Beta posterior of `label_noise`."""
        if self.label_noise == 0.0:
            return np.zeros(n_draws)
        others = self.n_outliers * (1.0 - self.label_noise) / self.label_noise
        return generator(seed, _NOISE_STREAM).beta(self.n_outliers, others, n_draws)

    def sharpness_draws(self, seed: int, n_draws: int) -> np.ndarray:
        """Return draws (draws,) of the common factor on the scores, whose median is 1."""
        return generator(seed, _SHARPNESS_STREAM).lognormal(0.0, self.sharpness_sd, n_draws)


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
    outliers: bool = False,
    rough: bool = False,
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
    outliers : bool
        Whether to learn `label_noise` too. Otherwise a few mislabelled rows make every probability timid.
    rough : bool
        Whether to stop early, with a loss that is good enough to compare models by.
    start : Tempering, optional
        A fit to similar scores, which saves steps.
    """
    n_classes = sources[0].log_likelihood.shape[1]
    repeats = np.ones(len(outcomes)) if repeats is None else repeats
    rows = _sample_rows(sources, outcomes, min(_MAX_ROWS, max(_MIN_ROWS, _MAX_CELLS // n_classes)))
    problem, least = (
        _Problem(sources, outcomes, repeats, rows),
        _PRIOR_OUTLIERS / (float(repeats.sum()) + _PRIOR_OUTLIERS),
    )
    point, noise = problem.prior_mean, least
    tolerance = _ROUGH if rough else _FINE
    with single_threaded_blas():
        if start is None:  # from a poor start, label noise would excuse every error
            point, _ = problem.minimise(point, 0.0, (0.0, 0.0), _ROUGH)
        else:
            weights = np.column_stack([np.log(start.prior_weight), np.log(start.scale), start.power])
            point, noise = np.r_[weights.ravel(), start.offset], start.label_noise
        bounds = (least, max(least, _MAX_LABEL_NOISE)) if outliers else (0.0, 0.0)
        point, rate = problem.minimise(point, noise if outliers else 0.0, bounds, tolerance)
        noise = rate if outliers else noise
        found = problem.evaluate(point, noise)
    weights = point[:-n_classes].reshape(-1, 3)
    return Tempering(
        prior_weight=tuple(np.exp(weights[:, 0]).tolist()),
        scale=tuple(np.exp(weights[:, 1]).tolist()),
        power=tuple(weights[:, 2].tolist()),
        offset=tuple(point[-n_classes:].tolist()),
        label_noise=noise,
        loss=float(found.losses @ problem.repeats / max(problem.repeats.sum(), 1.0)),
        n_outliers=_PRIOR_OUTLIERS + (problem.noise_information(found, noise) if outliers else 0.0),
        sharpness_sd=problem.sharpness_sd(found),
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


class _Evaluation(NamedTuple):
    """The objective and its gradient, and for each row its loss, slopes and chance of a random label."""

    value: float
    gradient: np.ndarray
    losses: np.ndarray
    slopes: np.ndarray
    residuals: np.ndarray
    outlier: np.ndarray


class _Problem:
    """The penalised log loss. Arrays are (classes, rows), which makes sums over few classes quick."""

    def __init__(
        self, sources: Sequence[Evidence], outcomes: np.ndarray, repeats: np.ndarray, rows: np.ndarray
    ) -> None:
        shape = sources[0].log_likelihood.shape
        self.n_classes = shape[1]
        terms = [np.broadcast_to(term, shape)[rows].T for source in sources for term in source[:2]]
        self.terms = np.array(terms, np.float64, order="C")
        self.terms -= self.terms.mean(axis=1, keepdims=True)
        self.log_counts = np.log(np.maximum([source.count[rows] for source in sources], 1.0))
        self.own, self.repeats = (outcomes[rows], np.arange(len(rows))), repeats[rows]
        self.smoothing = 1.0 / (repeats.sum() + 1.0)
        self.prior_mean = np.r_[np.tile(_SOURCE_MEANS, len(sources)), np.zeros(self.n_classes)]
        self.precision = np.r_[np.tile(_SOURCE_SDS, len(sources)), np.full(self.n_classes, _OFFSET_SD)] ** -2

    def evaluate(self, point: np.ndarray, noise: float) -> _Evaluation:
        offsets, smoothing = point[-self.n_classes :], self.smoothing
        log_weight, log_scale, power = point[: -self.n_classes].reshape(-1, 3).T[:, :, None]
        weights = np.empty_like(self.terms[:, 0])
        weights[::2], weights[1::2] = np.exp(log_weight), np.exp(log_scale + power * self.log_counts)
        scores = np.einsum("tcr,tr->cr", self.terms, weights) + offsets[:, None]
        own, peak = scores[self.own], scores.max(axis=0)
        shares = np.exp(scores - peak)
        totals = shares.sum(axis=0)
        log_totals = np.log(totals) + peak
        with np.errstate(divide="ignore"):
            log_random = np.log(noise / self.n_classes)
            losses = -np.logaddexp(np.log1p(-noise) + own - log_totals, log_random)
        outlier = np.exp(log_random + losses)
        genuine = (1.0 - smoothing) * (1.0 - outlier)
        residuals = shares * ((genuine + smoothing) / totals) - smoothing / self.n_classes
        residuals[self.own] -= genuine
        by_term = np.einsum("tcr,cr->tr", self.terms, residuals) * weights
        slopes = np.vstack(list(np.stack([by_term[::2], by_term[1::2], by_term[1::2] * self.log_counts], 1)))
        shrinkage = self.precision * (point - self.prior_mean)
        value = ((1.0 - smoothing) * losses + smoothing * (log_totals - offsets.mean())) @ self.repeats
        gradient = np.r_[slopes @ self.repeats, residuals @ self.repeats] + shrinkage
        value += shrinkage @ (point - self.prior_mean) / 2
        return _Evaluation(value, gradient, losses, slopes, residuals, outlier)

    def noise_information(self, found: _Evaluation, noise: float) -> float:
        """Return the Fisher information on logit(`noise`), with the sources' weights profiled out."""
        root = np.sqrt(self.repeats)
        others, slope = (found.slopes * root).T, (found.outlier - noise) * root
        return float(np.sum((slope - others @ np.linalg.lstsq(others, slope)[0]) ** 2))

    def sharpness_sd(self, found: _Evaluation) -> float:
        """Return `Tempering.sharpness_sd`, from the Fisher information and the prior of a scale."""
        slope = found.slopes[::3].sum(axis=0) + found.slopes[1::3].sum(axis=0)
        return float((slope**2 @ self.repeats + _SOURCE_SDS[1] ** -2) ** -0.5)

    def minimise(
        self, start: np.ndarray, noise: float, bounds: tuple[float, float], tolerance: float
    ) -> tuple[np.ndarray, float]:
        """Return the best weights and label noise. A whitening goes stale, so it is renewed between runs."""
        for n_steps in _RUNS:
            start, noise, is_done = self._run(start, noise, bounds, tolerance, n_steps)
            if is_done:
                break
        return start, noise

    def _run(
        self, start: np.ndarray, noise: float, bounds: tuple[float, float], tolerance: float, n_steps: int
    ) -> tuple[np.ndarray, float, bool]:
        """Run L-BFGS in coordinates whitened by the empirical Fisher information, which saves most steps."""
        from scipy.optimize import minimize

        found = self.evaluate(start, noise)
        # Offsets can stand in for the weight on the prior, so a few of them are whitened with the weights.
        n_joint = self.n_classes if self.n_classes <= _FEW_CLASSES else 0
        slopes = np.vstack([found.slopes, found.residuals[:n_joint]])
        split, class_rows = len(slopes), np.bincount(self.own[0], self.repeats, self.n_classes)[n_joint:]
        information = (slopes * self.repeats) @ slopes.T + np.diag(self.precision[:split])
        root = np.linalg.cholesky(np.linalg.inv(information))
        sds = (class_rows / 4 + self.precision[split:]) ** -0.5  # a row's information is at most 1/4
        unit = np.sqrt(noise * self.smoothing)

        def moved(step: np.ndarray) -> tuple[np.ndarray, float]:
            return start + np.r_[root @ step[:split], sds * step[split:-1]], float(noise + unit * step[-1])

        def objective(step: np.ndarray) -> tuple[float, np.ndarray]:
            point, rate = moved(step)
            value, gradient, *_, outlier = self.evaluate(point, rate)
            by_rate = (1.0 - self.smoothing) * (1.0 - outlier / (rate or 1.0)) @ self.repeats / (1.0 - rate)
            return value, np.r_[gradient[:split] @ root, sds * gradient[split:], unit * by_rate]

        limits = [(None, None)] * len(start) + [tuple(np.subtract(bounds, noise) / (unit or 1.0))]
        options = {"gtol": tolerance, "ftol": 1e-15, "maxcor": 30, "maxiter": n_steps}
        result = minimize(objective, np.zeros(len(limits)), jac=True, bounds=limits, options=options)
        return *moved(result.x), result.nit < n_steps
