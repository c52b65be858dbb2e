"""Taking in new ratings without refitting: within each stored draw, only the rows they touch are redrawn."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from bayesrec.data.ratings import Ratings
from bayesrec.factor.draw_store import Arrays
from bayesrec.factor.draws import gathered
from bayesrec.factor.fit import FactorFit
from bayesrec.factor.layout import Layout
from bayesrec.factor.occasions import Occasions, is_dated
from bayesrec.factor.state import FIXED, Effects, Population, RowPrior, State, StylePrior
from bayesrec.factor.sweep import RowSteps, sweep_keys
from bayesrec.runtime.limits import require_memory
from bayesrec.runtime.streams import stream_key
from bayesrec.runtime.thread_pool import ThreadPool
from bayesrec.runtime.workers import batches, parallel_map

_SWEEPS = 16
_CELLS = 2**21  # ratings and row entries, over the draws that are updated side by side
_UPDATE_STREAM = 2**32 + 1


@dataclass(frozen=True)
class _Neighbourhood:
    """All ratings by the users to redraw. `users` and `items` are fit codes; ratings index into them."""

    fit: FactorFit
    key: int
    users: np.ndarray
    items: np.ndarray
    item_is_new: np.ndarray
    user_of: np.ndarray
    item_of: np.ndarray
    observed: np.ndarray
    user_covariates: np.ndarray
    item_covariates: np.ndarray
    item_means: np.ndarray | None
    occasions: dict[str, Occasions]


def folded_in(fit: FactorFit, merged: Ratings, new: Ratings) -> FactorFit:
    """Redraw the users in `new`, and its items that the sampler never saw along with all who rated those."""
    around = _neighbourhood(fit, merged, new)
    n_rows, n_draws = len(around.users) + int(around.item_is_new.sum()), fit.run.total
    require_memory(12 * n_draws * n_rows * fit.users.size, "This update", "Refit instead.")
    cells = len(around.observed) + (len(around.users) + len(around.items)) * fit.users.size
    parts = parallel_map(
        _redrawn, around, batches(n_draws, min(_CELLS // cells, -(-n_draws // 2))), cores=fit.cores
    )
    drawn = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    codes = {"users": around.users, "styles": around.users, "items": around.items[around.item_is_new]}
    changes = {
        name: replace(getattr(fit, name), rows=getattr(fit, name).rows.with_rows(codes[name], drawn[name]))
        for name in codes
    }
    effects = {
        kind: fit.effects[kind].with_effects(keys[is_dated(keys)], drawn[kind][:, is_dated(keys)])
        for kind, (keys, _) in around.occasions.items()
    }
    return replace(fit, ratings=merged, effects=effects, **changes)


def _neighbourhood(fit: FactorFit, merged: Ratings, new: Ratings) -> _Neighbourhood:
    is_new = np.zeros(merged.n_items, bool)
    is_new[merged.item_codes[-len(new) :]] = True
    is_new[: len(fit.items.covariates.was_rated)] &= fit.items.covariates.was_rated == 0
    is_redrawn = np.zeros(merged.n_users, bool)
    is_redrawn[merged.user_codes[-len(new) :]] = True
    if is_new.any():
        is_redrawn[merged.user_codes[is_new[merged.item_codes]]] = True
    rows = np.flatnonzero(is_redrawn.take(merged.user_codes))
    user_codes, item_codes = (
        merged.user_codes[rows].astype(np.int64),
        merged.item_codes[rows].astype(np.int64),
    )
    (users, user_of), (items, item_of) = (
        np.unique(codes, return_inverse=True) for codes in (user_codes, item_codes)
    )
    ones = np.ones(len(rows), np.float32)
    user_pattern = csr_array((ones, (user_of, item_codes)), shape=(len(users), merged.n_items))
    item_pattern = csr_array((ones, (item_of, user_codes)), shape=(len(items), merged.n_users))
    times = np.full(len(rows), np.nan) if merged.times is None else merged.times[rows]
    item_means = fit.model.fixed_item_biases(merged)
    return _Neighbourhood(
        fit,
        len(merged),
        users,
        items,
        is_new[items],
        user_of,
        item_of,
        fit.link.observed(merged.values[rows], merged.scale),
        fit.users.covariates.of_newly_rated(users, user_pattern),
        fit.items.covariates.of_newly_rated(items, item_pattern),
        None if item_means is None else item_means[items],
        {kind: Occasions.of(kind, user_codes, times) for kind in fit.effects},
    )


def _redrawn(around: _Neighbourhood, part: slice) -> Arrays:
    """Run the row conditionals on one copy of the neighbourhood for each draw in `part`."""
    fit, draws = around.fit, np.arange(part.start, part.stop)
    n_worlds, n_users, n_items = len(draws), len(around.users), len(around.items)

    def copied(codes: np.ndarray, count: int) -> np.ndarray:
        return (codes + count * np.arange(n_worlds)[:, None]).ravel()

    def population(rows: np.ndarray) -> Population:
        return Population(rows.reshape(-1, rows.shape[2]), *np.empty((3, 0)))

    layout = Layout.of(
        copied(around.user_of, n_users),
        copied(around.item_of, n_items),
        (n_worlds * n_users, n_worlds * n_items),
        np.tile(around.observed, n_worlds),
        {kind: copied(of_rating, len(keys)) for kind, (keys, of_rating) in around.occasions.items()},
    )
    users, styles, items = (
        fit.users.take(around.users, draws),
        fit.styles.take(around.users, draws),
        fit.items.take(around.items, draws),
    )
    effects = {
        kind: gathered(known.effects.sources(known.codes_of(around.occasions[kind].keys), draws))
        for kind, known in fit.effects.items()
    }
    state = State(
        population(users),
        population(items),
        population(styles),
        {
            kind: Effects(effects[kind].ravel(), fit.effects[kind].sd[part].astype(np.float64))
            for kind in effects
        },
    )
    steps, n_personal = RowSteps(layout, fit.link, state, ThreadPool()), fit.link.n_personal
    user_prior = RowPrior.of(around.user_covariates, fit.users.coefficients[part], fit.users.precisions[part])
    style_prior = StylePrior.of(
        n_users, fit.styles.coefficients[part], fit.styles.precisions[part], n_personal
    )
    item_prior = None
    if around.item_is_new.any():
        item_prior = RowPrior.of(
            around.item_covariates, fit.items.coefficients[part], fit.items.precisions[part]
        )
        if around.item_means is not None:
            item_prior.pulls[:, -1] = FIXED * np.tile(around.item_means, n_worlds)
        settled = items[:, ~around.item_is_new]
    chain_key = stream_key(fit.run.seed, _UPDATE_STREAM, around.key, part.start)
    for number in range(_SWEEPS):
        keys = sweep_keys(chain_key, number)
        steps.draw_styles_and_latent(keys[0:2], style_prior)
        steps.weigh_users()
        steps.draw_effects(keys[2:6], user_prior)
        steps.draw_users(keys[6], user_prior, 0.0)
        if item_prior is not None:
            steps.draw_items(keys[7], item_prior, 0.0)
            items[:, ~around.item_is_new] = settled
    return {"users": users, "styles": styles, "items": items[:, around.item_is_new], **effects}
