"""Taking in new ratings without refitting: within each stored draw, only what they touch is redrawn."""

from collections.abc import Sequence

import numpy as np

from bayesrec.data.ratings import Ratings
from bayesrec.factor.design import Design
from bayesrec.factor.parts import Part
from bayesrec.factor.posterior import FactorPosterior
from bayesrec.factor.sweep import Chain
from bayesrec.posterior.model import Run
from bayesrec.runtime.limits import require_memory
from bayesrec.runtime.workers import batches, parallel_map

_SWEEPS = 16  # by then the start is forgotten, to within Monte Carlo error
_MOST_KEPT = 8  # of those sweeps, where a compact fit's draws aren't tied to one draw of the items
_CELLS = 2**21  # ratings and embeddings' entries, over the draws that are updated side by side
_UPDATE_STREAM = 2**32 + 1  # beyond any chain's
_FEW_RATINGS = 100  # so few never make the chains go on, which would move everyone's predictions
_MOST_NEW = 0.1  # a larger share of new ratings does, since it moves what all users have in common


def plan_update(
    fit: FactorPosterior, merged: Ratings, new: Ratings, pending: np.ndarray | None
) -> tuple[Design | None, np.ndarray]:
    """Return the design to redraw, or None if the chains should go on; and items' ratings left pending.

    An item with n ratings is redrawn once sqrt(n) / 2 are pending, which could move it by a posterior sd.
    """
    users = np.zeros(merged.n_users, bool)
    news = np.bincount(merged.item_codes[-len(new) :], minlength=merged.n_items)
    users[merged.user_codes[-len(new) :]] = True
    news[: len(pending) if pending is not None else 0] += 0 if pending is None else pending
    items = np.ones(merged.n_items, bool)
    if fit.has_history:
        items = 4 * news**2 >= np.bincount(merged.item_codes, minlength=merged.n_items)
    else:  # an item's earlier ratings are gone, so only new items can learn
        items[: fit.ratings.n_items] = False
    items &= news > 0
    design, run = Design.around(merged, users, items), fit.run
    if fit.has_history and run.tune and len(new) >= _FEW_RATINGS:
        sweeps = run.total * _SWEEPS // (_MOST_KEPT if fit.is_compact else 1)
        if len(new) > _MOST_NEW * len(merged) or len(design) * sweeps > len(merged) * run.total * run.thin:
            return None, news
    return design, np.where(items, 0, news).astype(np.int32)


def folded_in(
    parts: Sequence[Part], design: Design, run: Run, size: int, is_compact: bool, cores: int | None
) -> list[Part]:
    """Return `parts` with the free users and items of `design` redrawn. Embeddings have this `size`."""
    require_memory(
        12 * run.total * (design.users.n_free + design.items.n_free) * size, "This update", "Refit instead."
    )
    n_kept = max(count for count in range(1, _MOST_KEPT + 1) if run.total % count == 0) if is_compact else 1

    def redraw(_: None, batch: slice) -> list[list]:
        draws, path = np.arange(batch.start, batch.stop), (_UPDATE_STREAM, len(design.ratings), batch.start)
        chain, kept = Chain(design.copied(len(draws)), parts, run.seed, path, draws=draws), []
        for number in range(_SWEEPS):
            chain.sweep()
            if number >= _SWEEPS - n_kept:
                kept.append([step.redrawn() for step in chain.steps])
        return kept

    cells = len(design) + (len(design.users.codes) + len(design.items.codes)) * size
    count = run.total // n_kept
    tasks = batches(count, min(_CELLS // cells, count if is_compact else -(-count // 2)))
    found = [steps for kept in parallel_map(redraw, None, tasks, cores=cores) for steps in kept]
    return [
        part.folded_in(design, list(own)) for part, own in zip(parts, zip(*found, strict=True), strict=True)
    ]
