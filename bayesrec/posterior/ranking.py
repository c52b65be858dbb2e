"""Top-N lists, with the uncertainty of each place."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from bayesrec.posterior.eligibility import Eligibility, distinct_ids
from bayesrec.posterior.intervals import Interval
from bayesrec.posterior.model import Seed, resolve_seed
from bayesrec.posterior.pairs import Pairs
from bayesrec.posterior.places import count_places
from bayesrec.posterior.policies import POLICIES, Block, Scores
from bayesrec.posterior.prediction import Columns, joined
from bayesrec.runtime.limits import require_choice, require_count, require_memory
from bayesrec.runtime.workers import batches, spread

if TYPE_CHECKING:
    from bayesrec.posterior.rating_fit import RatingFit

_BYTES_PER_LISTED_ROW = 250
_LISTED_CELLS = 2**23  # listed items x draws held for one block of users


@dataclass(frozen=True)
class Request:
    """The checked arguments of ``recommend``."""

    fit: "RatingFit"
    n: int
    by: str
    eligibility: Eligibility
    like_threshold: float
    uncertainty: bool
    interval: Interval
    seed: int
    cores_per_block: int | None = 1

    @classmethod
    def checked(
        cls,
        fit: "RatingFit",
        *,
        n: int,
        by: str,
        candidates: Any,
        exclude: Any,
        include_rated: bool,
        like_threshold: float | None,
        uncertainty: bool,
        interval: Interval,
        random_seed: Seed,
    ) -> Self:
        """Build a request, refusing arguments that make no sense."""
        require_choice("by", by, POLICIES)
        like_threshold = fit.ratings.scale.checked_threshold(like_threshold)
        eligibility = Eligibility.of(fit.ratings, candidates, exclude, include_rated)
        n = min(require_count("n", n), max(len(eligibility.items), 1))
        seed = fit.run.seed if random_seed is None else resolve_seed(random_seed)
        return cls(fit, n, by, eligibility, like_threshold, uncertainty, interval, seed)


def top_table(request: Request, users: Any, client: Any) -> pd.DataFrame:
    """Return the lists of `users`, or of all users, one below the other."""
    fit, items = request.fit, request.eligibility.items
    if users is None:
        codes, labels = np.arange(fit.ratings.n_users), fit.ratings.users.labels
    else:
        codes, labels = distinct_ids(fit.ratings.users, users)
    require_memory(
        len(codes) * request.n * _BYTES_PER_LISTED_ROW,
        "These lists",
        "Lower n, or ask for fewer users at a time.",
    )
    if request.by == "relevance":
        _ = fit.pick_model  # learnt once, before the threads need it
    size = min(fit.grid_cells // max(len(items), 1), _LISTED_CELLS // (request.n * fit.run.total))
    blocks = [codes[part] for part in batches(len(codes), size)]
    if len(blocks) == 1:
        request = replace(request, cores_per_block=fit.cores)
    columns = joined(spread(_listed, request, blocks, cores=fit.cores, client=client))
    user_codes, item_columns = columns.pop("user"), columns.pop("column")
    table = pd.DataFrame(
        {
            "user": labels[pd.Index(codes).get_indexer(user_codes)],
            "position": columns.pop("position"),
            "item": request.eligibility.labels[item_columns],
            **columns,
            **fit.known(Pairs(user_codes, items[item_columns])),
        }
    )
    table.attrs = {**request.interval.attrs, "by": request.by, "n": request.n}
    return table


def _listed(request: Request, users: np.ndarray) -> Columns:
    fit, eligibility = request.fit, request.eligibility
    nothing = np.empty(0, np.int64)
    block = Block(users, eligibility.items, eligibility.mask(users if len(eligibility.items) else nothing))
    scores = (
        POLICIES[request.by](request, block)
        if block.eligible.any()
        else Scores(nothing, nothing, np.empty(0))
    )
    chosen, positions = _best(scores, request.n)
    rows, columns, values = scores.rows[chosen], scores.columns[chosen], scores.values[chosen]
    pairs = Pairs(users[rows], block.items[columns])
    listed = {"user": pairs.users, "position": positions, "column": columns, "score": values}
    listed["expected"] = values if request.by == "expected" else fit.expected(pairs)
    if request.uncertainty:
        listed["lower"], listed["upper"] = request.interval.of(fit.expected_draws(pairs))
        places = place_draws(fit, block, rows, columns, request.cores_per_block)
        listed["p_top"] = np.mean(places <= request.n, axis=1)
        listed["position_lower"], listed["position_upper"] = request.interval.of(places)
    return listed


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


def place_draws(
    fit: "RatingFit", block: Block, rows: np.ndarray, columns: np.ndarray, cores: int | None
) -> np.ndarray:
    """Return each listed cell's place among its user's eligible items, of shape (listed, draws)."""
    places = np.empty((fit.run.total, len(rows)), np.int32)
    if len(rows):
        grid = fit.score_grid(block.users, block.items)
        starts = np.searchsorted(rows, np.arange(len(block.users) + 1))

        def count(_: None, draws: slice) -> None:
            scores = np.ascontiguousarray(grid(draws), dtype=np.float32)
            count_places(scores, block.eligible, block.items, starts, columns, draws.start, places[draws])

        size = min(fit.grid_cells // block.eligible.size, math.ceil(fit.run.total / 8))
        spread(count, None, batches(fit.run.total, size), cores=cores)
    return np.ascontiguousarray(places.T)
