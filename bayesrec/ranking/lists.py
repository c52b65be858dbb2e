"""Top-N lists, with the uncertainty of each rank."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesrec.ranking.caps import Caps
from bayesrec.ranking.eligibility import Eligibility, distinct_ids
from bayesrec.ranking.pairs import Pairs
from bayesrec.ranking.policies import Policy, Request, Scores, by_expected, by_thompson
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
    caps: Caps | None


def top_table(
    request: Request,
    policy: Policy,
    eligibility: Eligibility,
    users: Any,
    uncertainty: bool,
    client: Any,
    caps: Caps | None = None,
) -> pd.DataFrame:
    """Return the lists of `users`, or of all users, one below the other."""
    fit, ids, items = request.fit, request.fit.seen.users, eligibility.items
    codes, labels = (np.arange(len(ids)), ids.labels) if users is None else distinct_ids(ids, users)
    remedy = "Lower n, or ask for fewer users at a time."
    require_memory(len(codes) * request.n * _BYTES_PER_LISTED_ROW, "These lists", remedy)
    if policy.prepare:
        request = policy.prepare(request)
    size = min(fit.grid_cells // max(len(items), 1), _LISTED_CELLS // (request.n * fit.run.total))
    blocks = [codes[part] for part in batches(len(codes), size)]
    task = _Task(request, policy, eligibility, uncertainty, fit.cores if len(blocks) == 1 else 1, caps)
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
    request, policy, eligibility, uncertainty, cores, caps = task
    fit, nothing = request.fit, np.empty(0, np.int64)
    block = Block(users, eligibility.items, eligibility.mask(users if len(eligibility.items) else nothing))
    scores, chosen, positions = _chosen(task, block)
    rows, columns, values = scores.rows[chosen], scores.columns[chosen], scores.values[chosen]
    pairs = Pairs(users[rows], block.items[columns])
    listed = {"user": pairs.users, "position": positions, "column": columns, "score": values}
    listed["expected"] = values if policy.scores is by_expected else fit.expected(pairs)
    if uncertainty:
        listed["lower"], listed["upper"] = request.interval.of(fit.expected_draws(pairs))
        ranks = np.empty((0, fit.run.total), np.int32)
        if len(rows) and (rivals := policy.rivals(request, block)) is not None:
            ranks = _ranks_among(rivals, task, block, rows, columns)
        elif len(rows):
            ranks = rank_draws(fit, policy.grid(request, block), block, rows, columns, cores)
        listed["p_top"] = np.mean(ranks <= request.n, axis=1)
        listed["position_lower"], listed["position_upper"] = request.interval.of(ranks)
        if policy.scores is by_thompson:
            listed["p_shown"] = listed["p_top"] if caps is None else _shown_shares(task, block, rows, columns)
    return listed


def _chosen(task: _Task, block: Block) -> tuple[Scores, np.ndarray, np.ndarray]:
    """Return scores, the indices of those that are listed, and their positions."""
    n, nothing = task.request.n, np.empty(0, np.int64)
    if not block.eligible.any():
        return Scores(nothing, nothing, np.empty(0)), nothing, nothing
    depth = n
    while True:  # under a cap, look ever further down until every list is full
        scores = task.policy.scores(replace(task.request, n=depth), block)
        chosen, positions = _best(scores, depth)
        if task.caps is None:
            return scores, chosen, positions
        positions = task.caps.positions(scores.rows[chosen], scores.columns[chosen])
        if depth >= len(block.items) or np.count_nonzero(positions == n) == len(block.users):
            listed = (positions > 0) & (positions <= n)
            return scores, chosen[listed], positions[listed]
        depth = min(4 * depth, len(block.items))


def _shown_shares(task: _Task, block: Block, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the share of all draws in which each listed cell would be listed under the cap."""
    fit, counts = task.request.fit, np.zeros(block.eligible.shape)
    assert task.caps is not None
    grid = task.policy.grid(task.request, block)
    for draws in batches(fit.run.total, fit.grid_cells // max(block.eligible.size, 1)) if len(rows) else ():
        order = np.argsort(np.where(block.eligible, -grid(draws), np.inf), axis=2)
        lists = np.arange(order.size) // order.shape[2]
        positions = task.caps.positions(lists, order.ravel())
        listed = (positions > 0) & (positions <= task.request.n)
        np.add.at(counts, (lists[listed] % len(block.users), order.ravel()[listed]), 1)
    return counts[rows, columns] / fit.run.total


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
