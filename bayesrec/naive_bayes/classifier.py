"""What the text and attribute classifiers share: fitting, prediction tables and saving."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from bayesrec.data.ids import quote_some
from bayesrec.errors import InputError
from bayesrec.naive_bayes import classifier_export
from bayesrec.naive_bayes.bags import Encoder, Entries, as_frame
from bayesrec.naive_bayes.counts import ClassCounts, Counter, added
from bayesrec.naive_bayes.moments import probability_draws, stratified_normals
from bayesrec.naive_bayes.scoring import Scorer, known_rows
from bayesrec.naive_bayes.tempering import Tempering, softmax
from bayesrec.naive_bayes.top_features import contrasts_of, strongest, weight_columns
from bayesrec.posterior.export import as_datatree
from bayesrec.posterior.fit import Fit
from bayesrec.posterior.intervals import CI_KIND, CI_PROB, Interval
from bayesrec.posterior.model import Model, Run, Seed
from bayesrec.posterior.storage import Snapshot
from bayesrec.runtime.limits import require_choice, require_count, require_memory, require_positive
from bayesrec.runtime.workers import Columns, batches, joined, parallel_map, resolve_cores

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

_BATCH_CELLS = 2**21  # rows x classes scored at a time: 16 MB


class Classifier(Model):
    """A naive Bayes classifier. Subclasses have the fields `alpha` and `calibrate`."""

    is_text: ClassVar[bool]
    alpha: float | None
    calibrate: bool

    def __post_init__(self) -> None:
        if self.alpha is not None:
            require_positive("alpha", self.alpha)
        require_choice("calibrate", self.calibrate, (True, False))

    def encoder_for(self, data: Any) -> Encoder:
        """Hook: return what turns `data` into bags of features."""
        raise NotImplementedError

    def fit(
        self,
        data: Any,
        labels: Any,
        *,
        draws: int = 250,
        chains: int = 2,
        cores: int | None = None,
        random_seed: Seed = None,
        progressbar: bool = False,
        client: Any = None,
    ) -> Any:
        """Count labelled texts or rows, and return the posterior.

        Parameters
        ----------
        data : texts or table
            A list or column of strings, or a table with a column per attribute. It may be a Dask Series or
            DataFrame, whose partitions are then counted where they lie.
        labels : list, column, or the name of a column of `data`
            One per row, matched by position.
        draws, chains, random_seed
            The independent draws behind the intervals. They change no probability.
        cores : int, optional
            Threads; all by default.
        progressbar : bool
            Accepted as for every model; counting shows none.
        client : dask.distributed.Client, optional
            Counts on its workers.
        """
        run = Run.checked(draws, chains, random_seed)
        resolve_cores(cores)
        data, labels = _apart(data, labels)
        encoder = self.encoder_for(data)
        scorer = self.scorer(self.counter(encoder).count(data, labels, cores, client))
        return self.fit_class(model=self, run=run, cores=cores, encoder=encoder, scorer=scorer)

    def to_pymc(self, data: Any, labels: Any) -> "pm.Model":
        """Return the same model in PyMC, with `alpha` as the fit chooses it.

        It has ``class_share`` (class) and ``word_share`` (class, word). Tempering acts on predictions and is
        no part of it.
        """
        return self.fit(data, labels).to_pymc()

    def counter(self, encoder: Encoder) -> Counter:
        """Return what counts this model's training data."""
        return Counter(encoder, damped=self.is_text and self.calibrate)

    def scorer(self, training: ClassCounts) -> Scorer:
        """Choose alpha and the tempering for these counts."""
        if len(training.labels) < 2:
            raise InputError(
                f"A classifier needs rows of at least two labels, and these have "
                f"{quote_some(training.labels.labels) or 'none'}. Add examples of another class."
            )
        return Scorer.learnt(training, self.is_text, self.calibrate, self.alpha)

    def describe(self) -> dict[str, str]:
        """Return the lines that printing shows."""
        return {
            "alpha": "chosen by leave-one-out" if self.alpha is None else f"{self.alpha:g}",
            "class shares": "Dirichlet(rows of each class)",
            "calibration": "tempered by leave-one-out" if self.calibrate else "none: the textbook formula",
        }


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ClassifierFit(Fit):
    """The posterior of a classifier. Its `data` is texts or a table, as in the model's ``fit``."""

    encoder: Encoder
    scorer: Scorer

    @property
    def labels(self) -> pd.Index:
        """The classes, in the order of the columns of `predict_proba`."""
        return self.scorer.labels

    @property
    def alpha(self) -> float:
        """The prior's strength, as given or as chosen."""
        return self.scorer.alpha

    def predict(self, data: Any, *, ci_prob: float = CI_PROB, ci_kind: str = CI_KIND) -> pd.DataFrame:
        """Return each row's most probable ``label``, its ``probability``, ``lower``, ``upper`` and ``known``.

        The interval shows how far other training data could move the probability. A row in which nothing
        was seen in training is not ``known``, and gets the class prior.
        """
        scorer, interval = self.scorer, Interval(ci_prob, ci_kind)
        normals = stratified_normals(self.run.seed, len(self.labels), self.run.total)
        noise = scorer.tempering.label_noise_draws(self.run.seed, self.run.total)
        sharpness = scorer.tempering.sharpness_draws(self.run.seed, self.run.total)

        def summarize(entries: Entries) -> Columns:
            probabilities, known = softmax(scorer.scores(entries)), known_rows(entries)
            best = probabilities.argmax(axis=1)
            probability = scorer.with_label_noise(probabilities.max(axis=1), known)
            lower, upper = np.empty((2, len(best)))
            for rows, draws in probability_draws(scorer.score_cumulants(entries), best, normals, sharpness):
                draws = scorer.with_label_noise(draws, known[rows, None], noise)
                lower[rows], upper[rows] = interval.of(draws)
            return {"label": best, "probability": probability, "lower": lower, "upper": upper, "known": known}

        columns = joined(self.in_batches(summarize, data))
        table = pd.DataFrame(columns | {"label": self.labels[columns["label"]]}, index=_index_of(data))
        table.attrs = interval.attrs
        return table

    def predict_proba(self, data: Any) -> pd.DataFrame:
        """Return class probabilities: a row per row of `data`, a column per label."""

        def probabilities(entries: Entries) -> np.ndarray:
            shares = softmax(self.scorer.scores(entries))
            return self.scorer.with_label_noise(shares, known_rows(entries)[:, None])

        values = np.concatenate(self.in_batches(probabilities, data, 16 * len(self.labels)))
        return pd.DataFrame(values, index=_index_of(data), columns=self.labels.rename("label"))

    def top_words(
        self, label: Any = None, n: int = 10, *, ci_prob: float = CI_PROB, ci_kind: str = CI_KIND
    ) -> pd.DataFrame:
        """Return the `n` words or values that most favour `label`, or for each label.

        Returns
        -------
        DataFrame
            ``label, word, weight, lower, upper``. The weight is the log of the word's share in this class,
            less the average of that in the others.
        """
        codes = range(len(self.labels)) if label is None else [self._code_of(label)]
        interval, best = Interval(ci_prob, ci_kind), strongest(self.scorer.shares, require_count("n", n))
        tables = [self._word_table(best[:, code], np.ones(len(best)), code, interval) for code in codes]
        return pd.concat(tables, ignore_index=True)

    def explain(
        self, row: Any, label: Any = None, n: int = 10, *, ci_prob: float = CI_PROB, ci_kind: str = CI_KIND
    ) -> pd.DataFrame:
        """Return the `n` words or values of one text or row that weigh most, for or against `label`.

        Returns
        -------
        DataFrame
            ``label, word, weight, lower, upper``. The weight is what the word adds to the log odds of
            `label`, by default the predicted one, against the average other class.
        """
        found = self.in_batches(lambda entries: entries, row.to_frame().T if self._is_table_row(row) else row)
        if (count := sum(entries.matrix.shape[0] for entries in found)) != 1:
            raise InputError(f"explain takes one text or row, not {count:,}.")
        code = int(self.scorer.scores(found[0]).argmax()) if label is None else self._code_of(label)
        matrix, features = self.scorer.tempered(found[0])
        scales = matrix.toarray()[0]
        weights = scales * contrasts_of(self.scorer.shares, features)[:, code]
        order = np.argsort(-np.abs(weights), kind="stable")[: require_count("n", n)]
        return self._word_table(features[order], scales[order], code, Interval(ci_prob, ci_kind))

    def update(self, data: Any, labels: Any, *, client: Any = None) -> Self:
        """Return a new fit that also knows these rows. It equals a fit to all rows at once."""
        new = self.model.counter(self.encoder).count(*_apart(data, labels), self.cores, client)
        return replace(self, scorer=self.model.scorer(added(self.scorer.training, new)))

    def log_marginal_likelihood(self) -> float:
        """Return the log probability of the counted words or values given their labels."""
        return self.scorer.shares.log_marginal_likelihood()

    def to_arviz(self, data: Any = None, *, n_words: int | None = None) -> "xr.DataTree":
        """Return draws as a DataTree for ArviZ.

        Its posterior has ``class_share`` (class); ``word_share`` (class, word) for each class's `n_words` top
        words, by default as many as ArviZ can plot; and, given `data`, ``probability`` (row, class). A draw
        is the same in every call.
        """
        n_words, draws = None if n_words is None else require_count("n_words", n_words), None
        if data is not None:
            draw = partial(classifier_export.probability_draws, self.scorer, self.run)
            draws = np.concatenate(self.in_batches(draw, data, 32 * self.run.total * len(self.labels)))
        posterior = classifier_export.posterior_group(self.scorer, self.encoder, self.run, draws, n_words)
        return as_datatree({"posterior": posterior}, self.manifest)

    def to_pymc(self) -> "pm.Model":
        """Return the model and its counts in PyMC."""
        return classifier_export.to_pymc(self.scorer, self.encoder)

    def in_batches[Result](
        self, function: Callable[[Entries], Result], data: Any, bytes_per_row: int = 0
    ) -> list[Result]:
        """Call `function` on the known features of batches of `data`, on this fit's threads."""
        if hasattr(data, "to_delayed"):
            raise InputError("Predict for a Dask collection with data.map_partitions(fit.predict).")
        size = _BATCH_CELLS // len(self.labels)
        pieces = [piece[rows] for piece in self.encoder.pieces(data) for rows in batches(len(piece), size)]
        n_rows = sum(map(len, pieces))
        require_memory(n_rows * bytes_per_row, f"Results for {n_rows:,} rows", "Pass fewer rows at a time.")

        def apply(encoder: Encoder, piece: Any) -> Result:
            return function(encoder.bags(piece).within(self.scorer.training.features))

        return parallel_map(apply, self.encoder, pieces, cores=self.cores)

    def _word_table(
        self, features: np.ndarray, scales: np.ndarray, code: int, interval: Interval
    ) -> pd.DataFrame:
        words = self.encoder.spell(self.scorer.training.features.take(features))
        weights = weight_columns(self.scorer.shares, features, scales, code, interval, self.run.total)
        table = pd.DataFrame({"label": self.labels[np.full(len(features), code)], **words, **weights})
        table.attrs = interval.attrs
        return table

    def _is_table_row(self, row: Any) -> bool:
        return isinstance(row, pd.Series) and not self.model.is_text

    def _code_of(self, label: Any) -> int:
        code = int(self.scorer.training.labels.codes([label])[0])
        if code < 0:
            raise InputError(f"{label!r} is not a label of this fit. It has {quote_some(self.labels, 10)}.")
        return code

    def data_checksum(self) -> str:
        """Return the SHA-256 of the counts."""
        return self.scorer.training.checksum()

    def describe(self) -> dict[str, str]:
        """Return the lines that printing shows."""
        training = self.scorer.training
        sizes = f"{training.class_rows.sum():,} rows, {len(training.feature_rows):,} distinct features"
        lines = {"data": sizes, "labels": quote_some(self.labels, 10), **super().describe()}
        if self.model.alpha is None:
            lines["alpha"] = f"{self.alpha:.3g}, {lines['alpha']}"
        return lines

    def snapshot(self) -> Snapshot:
        """Return the counts, what was learnt from them, and a small posterior for ArviZ."""
        header = {"alpha": self.alpha, "tempering": vars(self.scorer.tempering)}
        posterior = classifier_export.posterior_group(self.scorer, self.encoder, self.run)
        posterior["class"] = ("class",), self.scorer.training.labels.texts.to_numpy(object)
        return Snapshot(header, self.scorer.training.groups() | {"posterior": posterior})

    @classmethod
    def restored_fields(cls, snapshot: Snapshot, model: Any) -> dict[str, Any]:
        """Return the scorer. Subclasses add their encoder."""
        header = snapshot.header
        training = ClassCounts.from_snapshot(snapshot)
        tempering = Tempering.from_settings(header["tempering"])
        return {"scorer": Scorer(training, model.is_text, model.calibrate, header["alpha"], tempering)}


def _apart(data: Any, labels: Any) -> tuple[Any, Any]:
    """Take the labels out of `data` if they are given as the name of one of its columns."""
    if not isinstance(labels, str) or not hasattr(data, "columns"):
        return data, labels
    frame = data if hasattr(data, "to_delayed") else as_frame(data)
    if labels not in frame.columns:
        raise InputError(
            f"There is no column {labels!r} for the labels among {quote_some(frame.columns, 10)}."
        )
    return frame.drop(columns=labels), frame[labels]


def _index_of(data: Any) -> pd.Index | None:
    return data.index if isinstance(data, pd.Series | pd.DataFrame) else None
