"""Top-N lists, with the uncertainty of each rank."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesrec.ranking.eligibility import Eligibility, distinct_ids
from bayesrec.ranking.pairs import Pairs
from bayesrec.ranking.policies import Policy, Request, Scores, by_expected
from bayesrec.ranking.ranks import count_ranks
from bayesrec.ranking.scorer import Block, Grid, Scorer
from bayesrec.runtime.limits import require_memory
from bayesrec.runtime.workers import Columns, batches, joined, parallel_map

_BYTES_PER_LISTED_ROW = 250  # twelve columns, held about twice while the table is put together
_LISTED_CELLS = 2**23  # listed items x draws held for one block of users


class _Task(NamedTuple):
    request: Request
    policy: Policy
    eligibility: Eligibility
    uncertainty: bool
    cores: int | None


def top_table(
    request: Request, policy: Policy, eligibility: Eligibility, users: Any, uncertainty: bool, client: Any
) -> pd.DataFrame:
    """Return the lists of `users`, or of all users, one below the other."""
    fit, ids, items = request.fit, request.fit.seen.users, eligibility.items
    codes, labels = (np.arange(len(ids)), ids.labels) if users is None else distinct_ids(ids, users)
    remedy = "Lower n, or ask for fewer users at a time."
    require_memory(len(codes) * request.n * _BYTES_PER_LISTED_ROW, "These lists", remedy)
    if policy.prepare:
        policy.prepare(fit)
    size = min(fit.grid_cells // max(len(items), 1), _LISTED_CELLS // (request.n * fit.run.total))
    blocks = [codes[part] for part in batches(len(codes), size)]
    task = _Task(request, policy, eligibility, uncertainty, fit.cores if len(blocks) == 1 else 1)
    columns = joined(parallel_map(_listed, task, blocks, cores=fit.cores, client=client))
    user_codes, item_columns = columns.pop("user"), columns.pop("column")
    return pd.DataFrame(
        {
            "user": labels[pd.Index(codes).get_indexer(user_codes)],
            "position": columns.pop("position"),
            "item": eligibility.labels[item_columns],
            **columns,
            **fit.known(Pairs(user_codes, items[item_columns])),
        }
    )


def _listed(task: _Task, users: np.ndarray) -> Columns:
    request, policy, eligibility, uncertainty, cores = task
    fit, nothing = request.fit, np.empty(0, np.int64)
    block = Block(users, eligibility.items, eligibility.mask(users if len(eligibility.items) else nothing))
    scores = policy.scores(request, block) if block.eligible.any() else Scores(nothing, nothing, np.empty(0))
    chosen, positions = _best(scores, request.n)
    rows, columns, values = scores.rows[chosen], scores.columns[chosen], scores.values[chosen]
    pairs = Pairs(users[rows], block.items[columns])
    listed = {"user": pairs.users, "position": positions, "column": columns, "score": values}
    listed["expected"] = values if policy.scores is by_expected else fit.expected(pairs)
    if uncertainty:
        listed["lower"], listed["upper"] = request.interval.of(fit.expected_draws(pairs))
        ranks = np.empty((0, fit.run.total), np.int32)
        if len(rows) and policy.rivals:
            ranks = _ranks_among(policy.rivals(request, block), task, block, rows, columns)
        elif len(rows):
            ranks = rank_draws(fit, policy.grid(request, block), block, rows, columns, cores)
        listed["p_top"] = np.mean(ranks <= request.n, axis=1)
        listed["position_lower"], listed["position_upper"] = request.interval.of(ranks)
    return listed


def _ranks_among(
    rivals: np.ndarray, task: _Task, block: Block, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return what `rank_draws` does, from draws of each user's own `rivals` and listed items alone."""
    rivals[rows, columns] = True
    ranks = np.empty((task.request.fit.run.total, len(rows)), np.int32)
    for row in np.unique(rows):
        kept, listed = np.flatnonzero(rivals[row]), rows == row
        own = Block(block.users[row : row + 1], block.items[kept], np.ones((1, len(kept)), bool))
        places, grid = np.searchsorted(kept, columns[listed]), task.policy.grid(task.request, own)
        found = np.empty((len(ranks), len(places)), np.int32)
        for draws in batches(len(ranks), _LISTED_CELLS // len(kept)):
            scores, starts = np.ascontiguousarray(grid(draws), np.float32), np.array([0, len(places)])
            count_ranks(scores, own.eligible, own.items, starts, places, draws.start, found[draws])
        ranks[:, listed] = found
    return np.ascontiguousarray(ranks.T)


def _best(scores: Scores, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of each row's n best scores, row by row and best first, and their positions."""
    contenders = [np.empty(0, np.int64)]
    for cells in np.split(np.arange(len(scores.rows)), np.flatnonzero(np.diff(scores.rows)) + 1):
        values = scores.values[cells]
        contenders.append(cells if len(cells) <= n else cells[values >= np.partition(values, -n)[-n]])
    cells = np.concatenate(contenders)
    tiebreak = () if scores.tiebreak is None else (-scores.tiebreak[cells],)
    cells = cells[np.lexsort((*tiebreak, -scores.values[cells], scores.rows[cells]))]
    rows = scores.rows[cells]
    positions = np.arange(len(cells)) - np.searchsorted(rows, rows) + 1
    return cells[positions <= n], positions[positions <= n]


def rank_draws(
    fit: Scorer, grid: Grid, block: Block, rows: np.ndarray, columns: np.ndarray, cores: int | None
) -> np.ndarray:
    """Return each listed cell's rank among its user's eligible items, of shape (listed, draws)."""
    ranks = np.empty((fit.run.total, len(rows)), np.int32)
    starts = np.searchsorted(rows, np.arange(len(block.users) + 1))

    def count(_: None, draws: slice) -> None:
        scores = np.ascontiguousarray(grid(draws), dtype=np.float32)
        count_ranks(scores, block.eligible, block.items, starts, columns, draws.start, ranks[draws])

    size = min(fit.grid_cells // block.eligible.size, math.ceil(fit.run.total / 8))  # work for eight threads
    parallel_map(count, None, batches(fit.run.total, size), cores=cores)
    return np.ascontiguousarray(ranks.T)
