"""What a fit scored, rating by rating and list by list, and the table that sums it up."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesrec.evaluation.estimates import Estimate
from bayesrec.evaluation.list_metrics import list_metrics, ndcg_metric
from bayesrec.evaluation.rating_metrics import rating_metrics
from bayesrec.runtime.workers import Columns, joined


class ScoreColumns(NamedTuple):
    """The user of each row, the fit's scores, and the baseline's, which are empty if not asked for."""

    users: np.ndarray
    own: Columns
    baseline: Columns

    @classmethod
    def pooled(cls, parts: list[Self]) -> Self:
        """Join parts end to end."""
        users, own, baseline = zip(*parts, strict=True)
        return cls(np.concatenate(users), joined(list(own)), joined(list(baseline)))


@dataclass(frozen=True)
class Scores:
    """A row per test rating, a row per scored list if lists were made, and the settings behind them.

    `questions` holds the lists of the policies that are judged whatever the one asked for, by policy.
    """

    ratings: ScoreColumns
    lists: ScoreColumns | None
    attrs: dict
    questions: dict[str, ScoreColumns]

    @classmethod
    def pooled(cls, parts: list[Self]) -> Self:
        """Join the scores of several test sets that share their user codes."""
        lists = [part.lists for part in parts if part.lists is not None]
        return cls(
            ScoreColumns.pooled([part.ratings for part in parts]),
            ScoreColumns.pooled(lists) if lists else None,
            parts[0].attrs,
            {by: ScoreColumns.pooled([part.questions[by] for part in parts]) for by in parts[0].questions},
        )

    def table(self) -> pd.DataFrame:
        """Return a row per metric."""
        sections: list[tuple[ScoreColumns, Any, str]] = [(self.ratings, rating_metrics, "mean_baseline")]
        if self.lists is not None:
            sections.append((self.lists, list_metrics, "popularity_baseline"))
        for by, part in self.questions.items():
            sections.append((part, partial(ndcg_metric, f"ndcg_{by}"), "popularity_baseline"))
        n_users, rows = _count_distinct(self.ratings.users), {}
        for part, metrics, baseline_name in sections:
            scored = _count_distinct(part.users)
            counts = {"n": len(part.users), "users_scored": scored, "users_skipped": n_users - scored}
            baseline = metrics(part.baseline, part.users) if part.baseline else {}
            for name, estimate in metrics(part.own, part.users).items():
                beside = baseline.get(name, Estimate(np.nan)).value
                rows[name] = {**estimate._asdict(), **counts, baseline_name: beside}
        baselines = ["mean_baseline", "popularity_baseline"] if self.ratings.baseline else []
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("metric")
        table = table.reindex(columns=["value", "se", "n", *baselines, "users_scored", "users_skipped"])
        table.attrs = dict(self.attrs)
        return table


def _count_distinct(codes: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(codes)))
