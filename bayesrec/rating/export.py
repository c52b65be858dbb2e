"""A fit's draws, labelled for ArviZ."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayesrec.data.ratings import Ratings
from bayesrec.data.scale import Scale
from bayesrec.posterior.export import MOST_PLOTTED, by_chain, pair_labels
from bayesrec.posterior.model import Run
from bayesrec.posterior.storage import Groups, Variable
from bayesrec.ranking.pairs import Pairs
from bayesrec.ranking.recommender import Recommender
from bayesrec.rating.predictive import Predictive
from bayesrec.runtime.compiled import kernel
from bayesrec.runtime.limits import require_memory
from bayesrec.runtime.streams import branch, stream_key, uniform

_SHOWN_PAIRS = 10  # in a default posterior, which leaves most panels to the parameters
_NEXT_RATING_STREAM = 1001  # any number that no chain has


class Asked(NamedTuple):
    """Pairs as codes and as ids, and their ratings if there are any."""

    pairs: Pairs
    users: np.ndarray
    items: np.ndarray
    observed: np.ndarray | None = None

    @classmethod
    def given(cls, fit: Recommender, pairs: Any) -> "Asked":
        """Read the pairs that a user passed."""
        table, observed = fit.asked(pairs), None
        if isinstance(pairs, Ratings) or "rating" in getattr(pairs, "columns", ()):
            observed = pairs.values if isinstance(pairs, Ratings) else np.asarray(pairs["rating"], np.float64)
        return cls(fit.coded(table), table["user"].to_numpy(), table["item"].to_numpy(), observed)

    @classmethod
    def known(cls, fit: Recommender, pairs: Pairs, observed: np.ndarray | None = None) -> "Asked":
        """Name pairs of the fit's own ids."""
        users, items = fit.seen.users.labels[pairs.users], fit.seen.items.labels[pairs.items]
        return cls(pairs, users.to_numpy(), items.to_numpy(), observed)


def posterior_group(fit: Recommender, asked: Asked, is_brief: bool) -> dict[str, Variable]:
    """Return labelled draws of the pairs' expected ratings and of the fit's exported parameters.

    A brief group is small enough for ArviZ to plot whole. It has a few of the pairs, and of a long vector of
    parameters those that are farthest from zero in sds.
    """
    rows = np.arange(len(asked.pairs))
    if is_brief:
        rows = rows[:: max(len(rows) // _SHOWN_PAIRS, 1)][:_SHOWN_PAIRS]
    parts = fit.in_batches(lambda batch, _: fit.expected_draws(batch), asked.pairs[rows])
    parameters = fit.parameter_draws()
    labels = {"pair": pair_labels(asked.users[rows], asked.items[rows]), **fit.parameter_labels()}
    vectors = {name: variable for name, variable in parameters.items() if len(variable[0]) == 2}
    for name, (dims, draws) in vectors.items():
        shown = np.arange(draws.shape[1])
        if is_brief:
            room = (MOST_PLOTTED - len(rows) - len(parameters) + len(vectors)) // len(vectors)
            shown = np.sort(np.argsort(draws.std(axis=0) / np.abs(draws.mean(axis=0)))[:room])
        parameters[name], labels[dims[1]] = (dims, draws[:, shown]), np.array(labels[dims[1]], object)[shown]
    variables = {
        "expected_rating": (("draw", "pair"), np.concatenate(parts, dtype=np.float64).T),
        **parameters,
    }
    return by_chain(fit.run, variables) | {dim: ((dim,), names) for dim, names in labels.items()}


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


def arviz_groups(
    fit: Recommender,
    draw_predictive: Callable[[Pairs], Predictive],
    scale: Scale,
    asked: Asked,
    *,
    is_brief: bool,
    predictive: bool = True,
    log_likelihood: bool = False,
) -> Groups:
    """Return the groups of ``to_arviz``, which a saved fit holds too."""
    pairs, observed, run = asked.pairs, asked.observed, fit.run
    require_memory(
        16 * len(pairs) * run.total * (1 - is_brief + predictive + log_likelihood),
        f"Draws for {len(pairs):,} pairs",
        "Pass fewer pairs. bayesrec.loo(fit) gives PSIS-LOO without holding the log likelihood.",
    )
    labels: dict[str, Variable] = {"pair": (("pair",), pair_labels(asked.users, asked.items))}
    # ArviZ's rootogram takes only integers.
    dtype = (
        np.int32
        if scale.levels and all(np.int32(np.clip(scale.levels, -1e9, 1e9)) == scale.levels)
        else float
    )

    def per_pair(draws: Callable[[Pairs, slice], np.ndarray], dtype: Any) -> dict[str, Variable]:
        found = np.concatenate(fit.in_batches(draws, pairs)).astype(dtype, copy=False)
        return by_chain(run, {"rating": (("draw", "pair"), found.T)}) | labels

    groups = {"posterior": posterior_group(fit, asked, is_brief)}
    if predictive:
        groups["posterior_predictive"] = per_pair(
            lambda batch, _: _next_rating_draws(draw_predictive(batch), batch, run), dtype
        )
    if observed is not None:
        exact = observed.astype(dtype if np.isin(observed, scale.levels or ()).all() else float)
        groups["observed_data"] = {"rating": (("pair",), exact), **labels}
        if log_likelihood:
            groups["log_likelihood"] = per_pair(
                lambda batch, rows: log_likelihood_draws(draw_predictive(batch), observed[rows], run.total),
                float,
            )
    return groups


def id_group(asked: Asked) -> Groups:
    """Return each pair's ids. As coordinates of the posterior they would break ``az.summary``."""
    ids = {"pair": pair_labels(asked.users, asked.items), "user": asked.users, "item": asked.items}
    return {"constant_data": {name: (("pair",), values) for name, values in ids.items()}}
