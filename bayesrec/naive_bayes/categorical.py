"""Naive Bayes on a table of categorical attributes."""

from dataclasses import dataclass
from typing import Any, Self

from bayesrec.data.ids import Ids
from bayesrec.errors import InputError
from bayesrec.naive_bayes.bags import ValueEncoder, as_frame
from bayesrec.naive_bayes.classifier import Classifier, ClassifierFit
from bayesrec.naive_bayes.counts import along
from bayesrec.posterior.storage import Snapshot


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CategoricalFit(ClassifierFit):
    """The posterior of `CategoricalNaiveBayes`. In its tables a ``word`` reads ``attribute=value``."""

    encoder: ValueEncoder

    def snapshot(self) -> Snapshot:
        """Add the attributes' names."""
        snapshot = super().snapshot()
        snapshot.groups["attributes"] = along("attribute", self.encoder.attributes.to_arrays())
        return snapshot

    @classmethod
    def restored_fields(cls, snapshot: Snapshot, model: Any) -> dict[str, Any]:
        """Return the scorer and the encoder."""
        encoder = ValueEncoder(Ids.from_arrays(snapshot.arrays("attributes")))
        return super().restored_fields(snapshot, model) | {"encoder": encoder}


@dataclass(frozen=True, repr=False)
class CategoricalNaiveBayes(Classifier):
    """Naive Bayes with one Dirichlet posterior per class and attribute.

    Every distinct value of a column is a category, so bin measurements first, as with ``pandas.qcut``.
    Missing values, and values that training never saw, are skipped.

    Parameters
    ----------
    alpha : float, optional
        The prior's count for each value. By default it is chosen by leave-one-out.
    calibrate : bool
        Temper the scores, so that probabilities hold on new rows.
    """

    fit_class = CategoricalFit
    is_text = False

    alpha: float | None = None
    calibrate: bool = True

    @classmethod
    def textbook(cls, alpha: float = 1) -> Self:
        """Return the classic model, with Laplace smoothing."""
        return cls(alpha, calibrate=False)

    def encoder_for(self, data: Any) -> ValueEncoder:
        """Return an encoder of all the columns of `data`."""
        columns = (data if hasattr(data, "columns") else as_frame(data)).columns
        if len(columns) == 0:
            raise InputError("The table has no attributes. Give it at least one column besides the labels.")
        return ValueEncoder(Ids.from_labels(columns))

    def describe(self) -> dict[str, str]:
        """Return the lines that printing shows."""
        lines = {"likelihood": "categorical, for each attribute", "value shares": "Dirichlet(alpha)"}
        return lines | super().describe()
