"""A fit's draws, labelled for ArviZ."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesrec.data.pairs import read_pairs
from bayesrec.data.ratings import Ratings, as_ratings
from bayesrec.posterior.diagnostics import monitored_rows
from bayesrec.posterior.model import Run
from bayesrec.posterior.pairs import Pairs
from bayesrec.posterior.storage import Variable, to_json
from bayesrec.runtime.compiled import kernel
from bayesrec.runtime.limits import require_memory
from bayesrec.runtime.streams import branch, stream_key, uniform

if TYPE_CHECKING:
    import xarray as xr

    from bayesrec.posterior.rating_fit import RatingFit

_NEXT_RATING_STREAM = 1001


def by_chain(run: Run, variables: dict[str, Variable]) -> dict[str, Variable]:
    """Split each variable's first axis, of all draws, into chain and draw, and add those coordinates."""
    split = {
        name: (("chain", "draw", *dims[1:]), draws.reshape(run.chains, run.draws, *draws.shape[1:]))
        for name, (dims, draws) in variables.items()
    }
    return {"chain": (("chain",), np.arange(run.chains)), "draw": (("draw",), np.arange(run.draws)), **split}


def posterior_group(fit: "RatingFit", pairs: Pairs) -> dict[str, Variable]:
    """Return the draws of the pairs' expected ratings and of the fit's exported parameters."""
    expected = np.concatenate(
        fit.in_batches(lambda batch, _: fit.expected_draws(batch), pairs), dtype=np.float64
    )
    return by_chain(fit.run, {"expected_rating": (("draw", "pair"), expected.T), **fit.parameter_draws()})


def log_likelihood_draws(fit: "RatingFit", pairs: Pairs, ratings: np.ndarray) -> np.ndarray:
    """Return the log likelihood of each rating in each draw, of shape (pairs, draws)."""
    return fit.draw_predictive(pairs).log_score(np.repeat(ratings, fit.run.total)).reshape(-1, fit.run.total)


def next_rating_draws(fit: "RatingFit", pairs: Pairs) -> np.ndarray:
    """Return one next rating for each pair in each draw, of shape (pairs, draws)."""
    shares = _pair_uniforms(
        stream_key(fit.run.seed, _NEXT_RATING_STREAM), pairs.users, pairs.items, fit.run.total
    )
    return fit.draw_predictive(pairs).quantile(shares.ravel()).reshape(shares.shape)


@kernel
def _pair_uniforms(key: np.uint64, users: np.ndarray, items: np.ndarray, n_draws: int) -> np.ndarray:
    shares = np.empty((len(users), n_draws))
    for pair in range(len(users)):
        own = branch(branch(key, users[pair]), items[pair])
        for draw in range(n_draws):
            shares[pair, draw] = uniform(own, draw)
    return shares


def to_datatree(fit: "RatingFit", given: Any, log_likelihood: bool, predictive: bool) -> "xr.DataTree":
    """Build the tree that ``to_arviz`` returns."""
    import xarray as xr

    if given is None:
        given = fit.ratings if log_likelihood else fit.ratings.take(monitored_rows(fit))
    observed = None
    if isinstance(given, Ratings) or log_likelihood or "rating" in getattr(given, "columns", ()):
        given = as_ratings(given, scale=fit.ratings.scale) if log_likelihood else given
        observed = (
            given.values if isinstance(given, Ratings) else np.asarray(given["rating"], dtype=np.float64)
        )
    table = read_pairs(given)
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
            fit.in_batches(lambda batch, _: next_rating_draws(fit, batch), pairs)
        )
    if observed is not None:
        groups["observed_data"] = {"rating": (("pair",), observed)}
        if log_likelihood:
            groups["log_likelihood"] = per_pair(
                fit.in_batches(lambda batch, rows: log_likelihood_draws(fit, batch, observed[rows]), pairs)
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
