"""A fit's draws, labelled for ArviZ."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesrec.data.ratings import Ratings
from bayesrec.posterior.export import by_chain
from bayesrec.posterior.model import Run
from bayesrec.posterior.storage import Variable, to_json
from bayesrec.ranking.pairs import Pairs
from bayesrec.ranking.recommender import Recommender
from bayesrec.rating.predictive import Predictive
from bayesrec.runtime.compiled import kernel
from bayesrec.runtime.limits import require_memory
from bayesrec.runtime.streams import branch, stream_key, uniform

if TYPE_CHECKING:
    import xarray as xr

_NEXT_RATING_STREAM = 1001  # any number that no chain has


def posterior_group(fit: Recommender, pairs: Pairs) -> dict[str, Variable]:
    """Return the draws of the pairs' expected ratings and of the fit's exported parameters."""
    expected = np.concatenate(
        fit.in_batches(lambda batch, _: fit.expected_draws(batch), pairs), dtype=np.float64
    )
    return by_chain(fit.run, {"expected_rating": (("draw", "pair"), expected.T), **fit.parameter_draws()})


def log_likelihood_draws(by_draw: Predictive, ratings: np.ndarray, n_draws: int) -> np.ndarray:
    """Return the log likelihood (pairs, draws) of `ratings` under their distributions in each draw."""
    return by_draw.log_score(np.repeat(ratings, n_draws)).reshape(-1, n_draws)


def _next_rating_draws(by_draw: Predictive, pairs: Pairs, run: Run) -> np.ndarray:
    shares = _pair_uniforms(stream_key(run.seed, _NEXT_RATING_STREAM), pairs.users, pairs.items, run.total)
    return by_draw.quantile(shares.ravel()).reshape(shares.shape)


@kernel
def _pair_uniforms(key: np.uint64, users: np.ndarray, items: np.ndarray, n_draws: int) -> np.ndarray:
    shares = np.empty((len(users), n_draws))
    for pair in range(len(users)):
        own = branch(branch(key, users[pair]), items[pair])
        for draw in range(n_draws):
            shares[pair, draw] = uniform(own, draw)
    return shares


def to_datatree(
    fit: Recommender,
    draw_predictive: Callable[[Pairs], Predictive],
    given: Any,
    log_likelihood: bool,
    predictive: bool,
) -> "xr.DataTree":
    """Build the tree that ``to_arviz`` returns."""
    import xarray as xr

    observed = None
    if isinstance(given, Ratings) or "rating" in getattr(given, "columns", ()):
        observed = (
            given.values if isinstance(given, Ratings) else np.asarray(given["rating"], dtype=np.float64)
        )
    table = fit.asked(given)
    require_memory(
        16 * len(table) * fit.run.total * (1 + predictive + log_likelihood),
        f"Draws for {len(table):,} pairs",
        "Pass fewer pairs. bayesrec.loo(fit) gives PSIS-LOO without holding the log likelihood.",
    )
    pairs = fit.coded(table)

    def per_pair(draws: list[np.ndarray]) -> dict[str, Variable]:
        return by_chain(fit.run, {"rating": (("draw", "pair"), np.concatenate(draws).T)})

    groups = {"posterior": posterior_group(fit, pairs)}
    if predictive:
        groups["posterior_predictive"] = per_pair(
            fit.in_batches(lambda batch, _: _next_rating_draws(draw_predictive(batch), batch, fit.run), pairs)
        )
    if observed is not None:
        groups["observed_data"] = {"rating": (("pair",), observed)}
        if log_likelihood:
            groups["log_likelihood"] = per_pair(
                fit.in_batches(
                    lambda batch, rows: log_likelihood_draws(
                        draw_predictive(batch), observed[rows], fit.run.total
                    ),
                    pairs,
                )
            )
    coords = {
        "pair": np.arange(len(table)),
        "user": ("pair", table["user"].to_numpy()),
        "item": ("pair", table["item"].to_numpy()),
    }
    attrs = {"inference_library": "bayesrec", "sample_dims": ["chain", "draw"]}
    tree = xr.DataTree.from_dict({name: xr.Dataset(group, coords, attrs) for name, group in groups.items()})
    tree.attrs["manifest"] = to_json(fit.manifest)
    return tree
