"""What a recommender defines: its ids, what each user has seen, and draws of scores."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from bayesrec.data.readers import read_pairs
from bayesrec.posterior.fit import Fit
from bayesrec.ranking.pairs import Pairs
from bayesrec.ranking.seen import Seen
from bayesrec.runtime.workers import Columns, batches, joined, parallel_map

ALL_DRAWS = slice(None)

type Grid = Callable[[slice], np.ndarray]  # from chosen draws to scores (draws, users, items)


class Block(NamedTuple):
    """Codes of some users (users,) and of the items (items,), and the mask of who may get what."""

    users: np.ndarray
    items: np.ndarray
    eligible: np.ndarray


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Scorer(Fit):
    """A posterior over one number for each user and item, called ``expected`` in tables.

    A model defines `seen` and `expected_draws`, and overrides the rest only for speed or precision.
    These run on several threads at once, and draw d must be the same in every call and batch.
    """

    batch_cells: ClassVar[int] = 2**22  # pairs x draws in one call: 16 MB of float32 for each thread
    grid_cells: ClassVar[int] = 2**19  # users x items ranked at a time, which fit the second-level cache

    @property
    def seen(self) -> Seen:
        """The ids, and the items that each user has seen."""
        raise NotImplementedError

    def expected_draws(self, pairs: Pairs, draws: slice = ALL_DRAWS) -> np.ndarray:
        """Return the pairs' values in the chosen draws, of shape (pairs, draws)."""
        raise NotImplementedError

    def expected(self, pairs: Pairs) -> np.ndarray:
        """Return the point predictions, of shape (pairs,)."""
        return self.expected_draws(pairs).mean(axis=1, dtype=np.float64)

    def tiebreak(self, pairs: Pairs) -> np.ndarray | None:
        """Return numbers (pairs,) that order equal scores, such as the log odds of a rounded probability."""
        return None

    def score_grid(self, users: np.ndarray, items: np.ndarray) -> Grid:
        """Return scores that, within a draw, order each user's items as `expected_draws` does."""
        pairs = Pairs.crossing(users, items)
        return lambda draws: self.expected_draws(pairs, draws).T.reshape(-1, len(users), len(items))

    def block_grid(self, block: Block) -> Grid:
        """Return `score_grid` for a block. It need be right only where the block's mask is true."""
        return self.score_grid(block.users, block.items)

    def shortlist(self, block: Block, n: int, n_sds: float) -> np.ndarray:
        """Narrow the block's mask to the items that may be among the `n` best by mean + `n_sds` x sd."""
        return block.eligible

    def asked(self, pairs: Any) -> pd.DataFrame:
        """Return the columns of `pairs` that this fit can use; see `read_pairs`."""
        return read_pairs(pairs)

    def coded(self, table: pd.DataFrame) -> Pairs:
        """Turn a table from `asked` into codes."""
        times = table["time"].to_numpy(np.float64) if "time" in table else None
        return Pairs(self.seen.users.codes(table["user"]), self.seen.items.codes(table["item"]), times)

    def known(self, pairs: Pairs) -> Columns:
        """Return the columns ``known_user`` and ``known_item``."""
        return {
            "known_user": (pairs.users >= 0) & self.seen.known_users[np.maximum(pairs.users, 0)],
            "known_item": (pairs.items >= 0) & self.seen.known_items[np.maximum(pairs.items, 0)],
        }

    def in_batches[Result](self, function: Callable[[Pairs, slice], Result], pairs: Pairs) -> list[Result]:
        """Call ``function(batch, rows)`` over `pairs` on this fit's threads, in bounded memory."""
        tasks = batches(len(pairs), self.batch_cells // self.run.total)
        return parallel_map(lambda pairs, rows: function(pairs[rows], rows), pairs, tasks, cores=self.cores)

    def by_pair(self, columns: Callable[[Pairs, np.ndarray], Columns], pairs: Pairs) -> Columns:
        """Return ``columns(batch, rows)`` for all of `pairs`, in order, from batches that suit the fit."""
        order = np.argsort(pairs.users, kind="stable")  # few distinct users read far less of the posterior
        original = np.empty_like(order)
        original[order] = np.arange(len(order))
        parts = self.in_batches(lambda batch, rows: columns(batch, order[rows]), pairs[order])
        return {name: column[original] for name, column in joined(parts).items()}
