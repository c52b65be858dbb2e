"""How ratings of items assigned at random differ from those that users chose to give."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayesrec.errors import InputError, Keyword
from bayesrec.factor.covariates import feedback_loadings
from bayesrec.factor.design import Design
from bayesrec.factor.terms.regression import Columns, Regression
from bayesrec.posterior.model import Run
from bayesrec.posterior.storage import Groups, Snapshot
from bayesrec.ranking.pairs import Pairs
from bayesrec.runtime.workers import single_threaded_blas

LABELS = ("shift", "user's mean", "user's log count", "item's mean", "item's log count", "likely pick")
_COMPONENTS = 16  # of who chose what, which say how likely a pick is
_PRIOR_RATINGS = 5.0  # at the overall mean, in a user's or an item's mean
_SHIFT_SDS = 3.0  # the shift's prior is so much wider than the slopes'


@dataclass(frozen=True, kw_only=True, eq=False)
class Selection(Regression):
    """A shift for assigned ratings, linear in standardised summaries of the chosen ones (`LABELS`).

    Attributes
    ----------
    users, items : float32 arrays (ids + 1, 2 + components)
        The mean, the log count, and factors whose product is the last summary. Unknown ids get the last row.
    """

    users: np.ndarray
    items: np.ndarray

    @classmethod
    def of(cls, design: Design, model: Any, cores: int | None) -> list[Self]:
        """Return the term, if some ratings were assigned and some chosen."""
        from scipy.sparse import csr_array

        data = design.ratings
        if data.assigned is None or data.assigned.all():
            return []
        if not data.assigned.any():
            raise InputError(
                "No rating is marked in the column of ", Keyword("assigned"), ". Mark some, or leave it out."
            )
        chosen, tables = ~data.assigned, []
        codes = (data.user_codes[chosen], data.item_codes[chosen])
        centered = data.values[chosen] - data.values[chosen].mean()
        feedback = csr_array((np.ones(len(centered), np.float32), codes), (data.n_users, data.n_items))
        with single_threaded_blas():
            loadings = feedback_loadings(feedback, _COMPONENTS, cores)[0]
        for own, factors in zip(codes, (feedback @ loadings, loadings), strict=True):
            counts = np.bincount(own, minlength=len(factors))
            table = np.c_[
                np.bincount(own, centered, len(factors)) / (counts + _PRIOR_RATINGS), np.log1p(counts)
            ]
            directions = factors / np.maximum(np.linalg.norm(factors, axis=1, keepdims=True), 1e-9)
            directions -= directions.mean(axis=0)
            table = np.c_[(table - table.mean(axis=0)) / np.maximum(table.std(axis=0), 1e-9), directions]
            tables.append(np.pad(table, ((0, 1), (0, 0))).astype(np.float32))
        users, items = tables
        variance = (
            np.sum(users[:, 2:].T @ users[:, 2:] * (items[:, 2:].T @ items[:, 2:])) / len(users) / len(items)
        )
        users[:, 2:] /= max(variance, 1e-12) ** 0.5
        return [cls(name="selection", users=users, items=items, prior_sd=model.priors.context_sd)]

    @property
    def coefficient_groups(self) -> np.ndarray:
        """None is pooled."""
        return np.full(len(LABELS), -1)

    def _rows(self, users: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.users[users.clip(-1, len(self.users) - 1)], self.items[
            items.clip(-1, len(self.items) - 1)
        ]

    def columns(self, pairs: Pairs) -> Columns:
        """Return the summaries of assigned pairs, and zeros for chosen ones."""
        users, items = self._rows(pairs.users, pairs.items)
        values = np.c_[
            np.full(len(pairs), _SHIFT_SDS), users[:, :2], items[:, :2], (users * items)[:, 2:].sum(axis=1)
        ]
        values *= 1.0 if pairs.assigned is None else pairs.assigned[:, None]
        return Columns(
            np.tile(np.arange(len(LABELS), dtype=np.int32), (len(pairs), 1)), values.astype(np.float32)
        )

    def add_to_grid(self, users: np.ndarray, items: np.ndarray, draws: np.ndarray, grid: np.ndarray) -> None:
        """Add what differs between a user's items."""
        (left, right), slopes = self._rows(users, items), self.coefficients[draws].astype(np.float32)
        grid += (slopes[:, 3:5] @ right[:, :2].T)[:, None] + slopes[:, 5, None, None] * (
            left[:, 2:] @ right[:, 2:].T
        )

    def effects(self) -> list[tuple[str, Any, np.ndarray]]:
        """Return the shift, and the slopes for one sd of each summary."""
        return [
            ("assigned", label, self.coefficients[:, at] * (1 if at else _SHIFT_SDS))
            for at, label in enumerate(LABELS)
        ]

    def scales(self) -> dict[str, np.ndarray]:
        """Return the shift."""
        return {"assigned_shift": _SHIFT_SDS * self.coefficients[:, 0]}

    def of_users(self, kept: np.ndarray) -> Self:
        """Keep those users' summaries."""
        return replace(self, users=self.users[[*kept[kept < len(self.users) - 1], -1]])

    def groups(self) -> Groups:
        """Add the summaries."""
        return super().groups() | {
            "selection": {"users": (("user", "entry"), self.users), "items": (("item", "entry"), self.items)}
        }

    @classmethod
    def restored(cls, snapshot: Snapshot, run: Run, **settings: Any) -> Self:
        """Undo `groups`."""
        return super().restored(snapshot, run, **settings, **snapshot.arrays("selection"))
