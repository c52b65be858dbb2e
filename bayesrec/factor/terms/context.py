"""Columns that belong to a rating, such as the device or an experiment's arm."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesrec.errors import InputError, Keyword
from bayesrec.factor.design import Design
from bayesrec.factor.parts import Unknown
from bayesrec.factor.sweep import Arrays
from bayesrec.factor.terms.regression import Columns, Regression
from bayesrec.ranking.pairs import Pairs

MAX_LEVELS = 1000  # of all columns together: a sweep's time grows with the cube


@dataclass(frozen=True, kw_only=True, eq=False)
class Context(Regression):
    """A slope for each standardised number, and pooled effects for each category's levels.

    Every column is centred on the training ratings. So where a pair lacks one, it adds nothing on average,
    and its variance over those ratings counts as noise.

    Attributes
    ----------
    layout : list of dict
        Each column's ``name``, with its ``mean`` and ``sd``, or with its ``levels`` and their ``shares``.
    """

    layout: list[dict[str, Any]]

    @classmethod
    def of(cls, design: Design, model: Any, cores: int | None) -> list[Self]:
        """Return the term, if the ratings have a context."""
        if design.ratings.context is None:
            return []
        layout = []
        for name, column in design.ratings.context.items():
            if column.dtype.kind == "f":
                layout.append(
                    {
                        "name": name,
                        "mean": np.nan_to_num(column.mean()),
                        "sd": np.nan_to_num(column.std(ddof=0)) or 1.0,
                    }
                )
            else:
                counts = column.value_counts(sort=False)
                levels = [
                    level if isinstance(level, str | int | float) else str(level)
                    for level in counts.index.tolist()
                ]
                layout.append(
                    {"name": name, "levels": levels, "shares": (counts / max(counts.sum(), 1)).tolist()}
                )
        if (count := sum(len(column.get("levels", [0])) for column in layout)) > MAX_LEVELS:
            raise InputError(
                "The columns of ",
                Keyword("context"),
                f" have {count:,} levels, and the limit is {MAX_LEVELS:,}. "
                "Merge rare levels, or leave out columns of ids and of free text.",
            )
        return [cls(name="context", layout=layout, prior_sd=model.priors.context_sd)]

    @cached_property
    def _spans(self) -> list[slice]:
        ends = np.cumsum([len(column.get("levels", [0])) for column in self.layout]).tolist()
        return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    @cached_property
    def coefficient_groups(self) -> np.ndarray:
        """A group for each category."""
        numbers = np.cumsum(["levels" in column for column in self.layout]) - 1
        groups = [
            number if "levels" in column else -1 for number, column in zip(numbers, self.layout, strict=True)
        ]
        return np.repeat(groups, [span.stop - span.start for span in self._spans])

    @cached_property
    def transform(self) -> np.ndarray:
        """Takes the average effect from each of a category's levels."""
        matrix = np.eye(self._spans[-1].stop)
        for column, span in zip(self.layout, self._spans, strict=True):
            matrix[span, span] -= column.get("shares", 0.0)
        return matrix

    def columns(self, pairs: Pairs) -> Columns:
        """Return a number's z-score, or 1 for a category's level; 0 where it is missing or new."""
        index = np.zeros((len(pairs), len(self.layout)), np.int32)
        values = np.zeros((len(pairs), len(self.layout)), np.float32)
        for at, (column, span) in enumerate(zip(self.layout, self._spans, strict=True)):
            cells = self._cells(pairs, column)
            if "levels" in column:
                values[:, at] = known = (cells >= 0) & (cells < len(column["levels"]))
                index[:, at] = np.minimum(span.start + cells * known, len(self.transform) - 1)
            else:
                index[:, at] = span.start
                values[:, at] = np.nan_to_num((cells - column["mean"]) / column["sd"])
        return Columns(index, values)

    def _cells(self, pairs: Pairs, column: dict[str, Any]) -> np.ndarray:
        """Return numbers, NaN where missing; or codes of levels, -1 where missing."""
        if pairs.context is None:
            return np.full(len(pairs), -1 if "levels" in column else np.nan)
        cells = pairs.context[column["name"]]
        return cells.cat.codes.to_numpy(np.int64) if "levels" in column else cells.to_numpy()

    def add_scores(self, pairs: Pairs, draws: np.ndarray, scores: np.ndarray) -> Unknown:
        """Add the known columns. A new level has an effect from its category's prior."""
        if pairs.context is not None:
            super().add_scores(pairs, draws, scores)
        effects, amounts, variances = self.coefficients[draws] @ self.transform.T, [], []
        for column, span in zip(self.layout, self._spans, strict=True):
            cells = self._cells(pairs, column)
            amounts.append(cells < 0 if "levels" in column else pd.isna(cells))
            variances.append(effects[:, span] ** 2 @ column.get("shares", [1.0]))
            if column.get("levels"):
                amounts.append(cells >= len(column["levels"]))
                variances.append(self.draws["context_sds"][draws, self.coefficient_groups[span.start]] ** 2)
        return Unknown(np.column_stack(amounts), np.array(variances), np.zeros(len(amounts), bool))

    def effects(self) -> list[tuple[str, Any, np.ndarray]]:
        """Return each number's slope for one of its own units, and each level's effect beside the average."""
        effects = self.transform @ self.coefficients.T
        return [
            (column["name"], level, draws / column.get("sd", 1.0))
            for column, span in zip(self.layout, self._spans, strict=True)
            for level, draws in zip(column.get("levels", [""]), effects[span], strict=True)
        ]

    def scales(self) -> Arrays:
        """Return the sd of each column's effect over the training ratings."""
        squares = (self.coefficients @ self.transform.T) ** 2
        return {
            f"{column['name']}_effect_sd": np.sqrt(squares[:, span] @ column.get("shares", [1.0]))
            for column, span in zip(self.layout, self._spans, strict=True)
        }

    def settings(self) -> dict[str, Any]:
        """Add the layout."""
        return super().settings() | {"layout": self.layout}
