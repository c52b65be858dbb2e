"""From counts to class scores, and the leave-one-out choice of the prior's strength and the tempering."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

from bayesrec.naive_bayes.bags import Entries
from bayesrec.naive_bayes.counts import ClassCounts, row_weights
from bayesrec.naive_bayes.moments import Cumulants, log_gamma_cumulants
from bayesrec.naive_bayes.shares import Shares
from bayesrec.naive_bayes.tempering import Evidence, Tempering, fit_tempering
from bayesrec.runtime.limits import require_memory

# Tempering absorbs finer changes of alpha; six steps reach 1/729 and 729.
_ALPHA_STEP, _MAX_ALPHA_STEPS = 3.0, 6
_SAMPLE_CELLS, _MIN_SAMPLE = 100_000, 2000  # leave-one-out rows x classes, and the fewest rows


@dataclass(frozen=True)
class Scorer:
    """Naive Bayes on counts.

    Attributes
    ----------
    training : ClassCounts
    is_text : bool
        Text has one Dirichlet per class, and terms of each length are a source of evidence. A table has one
        Dirichlet per class and attribute, and one source.
    calibrate : bool
    alpha : float
    tempering : Tempering
    left_out : int
        1 while training rows are scored as if they were not in it, else 0.
    """

    training: ClassCounts
    is_text: bool
    calibrate: bool
    alpha: float
    tempering: Tempering
    left_out: int = 0

    @classmethod
    def learnt(cls, training: ClassCounts, is_text: bool, calibrate: bool, alpha: float | None) -> "Scorer":
        """Choose `alpha` if it is None, and the tempering if `calibrate`, by leave-one-out."""
        n_sources = int(training.features.kinds.max(initial=0)) + 1 if is_text else 1
        textbook = Tempering.identity(len(training.labels), n_sources)
        scorer = cls(training, is_text, calibrate, alpha or 1.0, textbook)
        if alpha is not None and not calibrate:
            return scorer
        trials = _LeaveOneOut(replace(scorer, left_out=1))
        alpha, tempering = trials.search() if alpha is None else (alpha, trials.tempering(alpha))
        return replace(scorer, alpha=alpha, tempering=tempering if calibrate else scorer.tempering)

    @property
    def labels(self) -> pd.Index:
        """The classes."""
        return self.training.labels.labels

    @property
    def weighted(self) -> bool:
        """Whether rare terms and short texts count for more, as in the default text model."""
        return self.is_text and self.calibrate

    @cached_property
    def count_scale(self) -> float:
        """The factor that brings damped counts back to one a term, on average."""
        total = self.training.counts.sum()
        return self.training.feature_rows.sum() / total if self.weighted and total else 1.0

    @cached_property
    def class_sizes(self) -> np.ndarray:
        """Each class's sum of counts."""
        return self.count_scale * self.training.counts.sum(axis=0)

    def class_prior(self, sizes: np.ndarray) -> np.ndarray:
        """Return the prior's strength for classes of these `sizes`.

        In proportion to size, it smooths all classes equally, so a term that none has seen favours none.
        """
        relative = (sizes + 1.0) / (self.class_sizes.mean() + 1.0) if self.weighted else np.ones(len(sizes))
        return self.alpha * relative

    @cached_property
    def shares(self) -> Shares:
        """The posterior of the features' shares."""
        kinds, rows = self.training.features.kinds, self.training.feature_rows - self.left_out
        return Shares(
            self.training.counts * self.count_scale,
            np.zeros_like(kinds) if self.is_text else kinds,
            np.sqrt(rows) if self.weighted else np.ones(len(rows)),
            self.class_prior(self.class_sizes),
            smoothed=self.calibrate,
        )

    @property
    def log_prior(self) -> np.ndarray:
        """The log of each class's share of the rows."""
        return np.log(self.training.class_rows / self.training.class_rows.sum())

    def _sources_of(self, entries: Entries) -> np.ndarray:
        return entries.per_entry(self.training.features.kinds[entries.features] * self.is_text)

    def _weights_of(self, entries: Entries) -> np.ndarray:
        if not self.weighted:
            return entries.matrix.data
        rows = self.training.feature_rows[entries.features] - self.left_out
        return entries.matrix.data * entries.per_entry(np.log((self.training.class_rows.sum() + 1.0) / rows))

    def by_source(self, entries: Entries) -> Entries:
        """Return the weighted `entries` with each source's in rows of their own, one source below another."""
        matrix, n_rows = entries.matrix, entries.matrix.shape[0]
        parts = self._weights_of(entries), matrix.indices + n_rows * self._sources_of(entries), matrix.indptr
        shape = n_rows * len(self.tempering.scale), matrix.shape[1]
        return Entries(csc_array(parts, shape), entries.features)

    def evidence(self, log_likelihood: np.ndarray, count: np.ndarray) -> list[Evidence]:
        """Split log likelihoods, laid out as in `by_source`, into sources. The first carries the prior."""
        parts = np.split(log_likelihood, len(self.tempering.scale))
        return [Evidence(self.log_prior * (source == 0), part, count) for source, part in enumerate(parts)]

    def tempered(self, entries: Entries) -> Entries:
        """Return the weight of each entry's log share in its row's score."""
        count = entries.matrix.sum(axis=1)
        sources = range(len(self.tempering.scale))
        weights = np.array([self.tempering.likelihood_weight(count, source) for source in sources])
        tempering = weights[self._sources_of(entries), entries.matrix.indices]
        return entries.holding(self._weights_of(entries) * tempering)

    def prior_terms(self, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's offsets (rows, classes) and weight on the log prior (rows, 1).

        A row in which nothing is `known` gets the class prior as it stands.
        """
        weight = np.where(known, self.tempering.prior_weight[0], 1.0)
        return np.outer(known, self.tempering.offset), weight[:, None]

    def scores(self, entries: Entries) -> np.ndarray:
        """Return unnormalised log probabilities, of shape (rows, classes)."""
        offsets, weight = self.prior_terms(known_rows(entries))
        return offsets + weight * self.log_prior + self.shares.log_likelihood(self.tempered(entries))

    def score_cumulants(self, entries: Entries) -> Cumulants:
        """Return the posterior cumulants of the scores, of shape (rows, classes)."""
        offsets, weight = self.prior_terms(known_rows(entries))
        prior = log_gamma_cumulants(self.training.class_rows.astype(np.float64))
        total = self.shares.cumulants(self.tempered(entries)).plus(prior, weight)
        return total._replace(mean=total.mean + offsets)

    def with_label_noise(
        self, probabilities: np.ndarray, known: np.ndarray, rate: np.ndarray | None = None
    ) -> np.ndarray:
        """Mix label noise, or draws of its `rate`, into `probabilities` where `known`."""
        return np.where(known, self.tempering.with_label_noise(probabilities, rate), probabilities)


def known_rows(entries: Entries) -> np.ndarray:
    """Return whether each row holds any entry."""
    return np.bincount(entries.matrix.indices, minlength=entries.matrix.shape[0]) > 0


class _LeaveOneOut:
    """Scores the sample of training rows, each row with its own counts taken back out."""

    def __init__(self, scorer: Scorer) -> None:
        training, n_classes = scorer.training, len(scorer.training.labels)
        self.scorer = scorer
        self.sample = training.sample.thinned(max(_MIN_SAMPLE, _SAMPLE_CELLS // n_classes))
        matrix, labels = self.sample.matrix, self.sample.labels
        require_memory(
            64 * n_classes * (n_classes + 3 * len(labels) * len(scorer.tempering.scale)),
            f"Calibrating {n_classes:,} classes",
            "Check that the labels are classes, merge rare ones, or use the textbook model.",
        )
        columns = matrix.tocsc()
        # A feature that only its own row holds is unknown once that row is left out.
        features = np.flatnonzero((np.diff(columns.indptr) > 0) & (training.feature_rows > 1))
        entries = Entries(columns[:, features], features)
        self.entries, self.count = scorer.by_source(entries), entries.matrix.sum(axis=1)
        self.rows, self.features = entries.matrix.indices, entries.per_entry(features)
        weights = scorer.count_scale * row_weights(matrix, scorer.weighted)
        self.sizes_without = np.maximum(scorer.class_sizes[labels] - weights * matrix.sum(axis=1), 0.0)
        self.taken = weights[self.rows] * entries.matrix.data
        # What a row takes from a Dirichlet's total: all its terms, or the one value of that attribute.
        self.taken_in_all = (weights * matrix.sum(axis=1))[self.rows] if scorer.is_text else self.taken
        self.own_counts = np.zeros(0)
        if len(self.rows):
            self.own_counts = scorer.shares.counts[self.features, labels[self.rows]]

    def tempering(self, alpha: float, start: Tempering | None = None, rough: bool = False) -> Tempering:
        scorer, labels = replace(self.scorer, alpha=alpha), self.sample.labels
        shares = replace(self.scorer.shares, class_prior=scorer.class_prior(self.scorer.class_sizes))
        log_likelihood = shares.log_likelihood(self.entries)

        strength = scorer.class_prior(self.sizes_without)
        totals = shares.totals[:, labels] + np.outer(
            shares.group_prior, strength - shares.class_prior[labels]
        )
        own = np.maximum(self.own_counts - self.taken, 0.0)
        own += strength[self.rows] * shares.feature_prior[self.features]
        rest = totals[shares.groups[self.features], self.rows] - self.taken_in_all
        matrix = self.entries.matrix
        sums = np.bincount(matrix.indices, matrix.data * np.log(own / np.maximum(rest, own)), matrix.shape[0])
        log_likelihood[np.arange(len(sums)), np.resize(labels, len(sums))] = sums
        sources = scorer.evidence(log_likelihood, self.count)
        return fit_tempering(
            sources, labels, repeats=self.sample.repeats, outliers=True, rough=rough, start=start
        )

    def search(self) -> tuple[float, Tempering]:
        """Step away from alpha = 1 while each step raises the log likelihood by at least 1."""
        alpha, best = 1.0, self.tempering(1.0, rough=True)
        for factor in (_ALPHA_STEP, 1 / _ALPHA_STEP):
            for _ in range(_MAX_ALPHA_STEPS):
                trial = self.tempering(alpha * factor, best, rough=True)
                if (best.loss - trial.loss) * self.sample.repeats.sum() < 1.0:
                    break
                alpha, best = alpha * factor, trial
            if alpha != 1.0:
                break
        return alpha, self.tempering(alpha, best)
