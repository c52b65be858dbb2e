"""Questions about a factor model's posterior: effects, explanations, items' averages, and its prior."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesrec.errors import InputError
from bayesrec.factor.draws import CELLS
from bayesrec.factor.likelihoods.base import Latent
from bayesrec.factor.posterior import FactorPosterior
from bayesrec.posterior.diagnostics import r_hat_and_ess
from bayesrec.posterior.export import by_chain
from bayesrec.posterior.intervals import Interval
from bayesrec.posterior.storage import Variable
from bayesrec.ranking.pairs import Pairs
from bayesrec.runtime.limits import require_count
from bayesrec.runtime.streams import generator
from bayesrec.runtime.workers import batches

if TYPE_CHECKING:
    import xarray as xr

_SAMPLE = 4000  # users, items or pairs that stand for all in an average
_FEW_DRAWS = 64  # enough for a mean that varies little between draws
_STEP = 0.05  # of finite differences on the latent scale: large enough for float32
_REGRESSION_STREAM = 2**32 + 4  # beyond any chain's
_TABLE_USERS, _TABLE_MEANS = 500, 25  # of the table from an item's scores to its average rating


def _sampled(is_known: np.ndarray, count: int = _SAMPLE) -> np.ndarray:
    return np.sort(generator(0).permutation(np.flatnonzero(is_known))[:count])


def _few_draws(fit: FactorPosterior) -> np.ndarray:
    return np.unique(np.linspace(0, fit.run.total - 1, _FEW_DRAWS).astype(np.int64))


def _shifted(latent: Latent, shift: float) -> Latent:
    return latent._replace(scores=latent.scores + np.float32(shift))


def _slopes(fit: FactorPosterior, latent: Latent) -> np.ndarray:
    """Return the slope (pairs, draws) of the expected rating in the score."""
    above, below = (
        fit.likelihood.expected_draws(_shifted(latent, step), fit.ratings.scale) for step in (_STEP, -_STEP)
    )
    return (above - below) / (2 * _STEP)


def _rating_units(fit: FactorPosterior, pairs: Pairs) -> np.ndarray:
    """Return the pairs' average slope (draws,). It varies between draws as the latent unit does."""
    draws, units = _few_draws(fit), fit.records["scales"][0]
    return units * _slopes(fit, fit.latent(pairs, draws)).mean() / units[draws].mean()


def _average_scores(fit: FactorPosterior, name: str, codes: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Return the mean and variance (2, draws, codes) of users' scores over items, or of items' over users.

    The variance leaves out the other side's own levels.
    """
    own, other = (fit.users, fit.items)[:: 1 if name == "users" else -1]
    sample, found = _sampled(other.covariates.was_rated), np.empty((2, len(draws), len(codes)), np.float32)
    for part in batches(len(draws), CELLS // ((len(codes) + len(sample)) * own.size)):
        rows, others = own.take(codes, draws[part]), other.take(sample, draws[part])
        mean = others.mean(axis=1, keepdims=True)
        found[0, part] = (rows[:, :, :-1] @ mean[:, :, :-1].mT)[:, :, 0] + rows[:, :, -1] + mean[:, :, -1]
        others = (others - mean)[:, :, :-1]
        factors = rows[:, :, :-1] - rows[:, :, :-1].mean(axis=1, keepdims=True)
        found[1, part] = np.einsum("dik,dik->di", factors @ (others.mT @ others / len(sample)), factors)
    return found


def _feature_effects(fit: FactorPosterior, name: str) -> list[tuple[str, Any, np.ndarray]]:
    """Regress one side's average scores on its features in each draw, with that regression's own error."""
    covariates = fit.embeddings.sides[name].covariates
    if covariates.features.shape[1] == 0:
        return []
    codes = _sampled(covariates.was_rated, 5 * _SAMPLE)
    features = covariates.features[codes].astype(np.float64)
    basis, sizes, directions = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)
    real = sizes > 1e-5 * sizes[0]  # a category's indicators sum to a constant
    scores = _average_scores(fit, name, codes, np.arange(fit.run.total))[0].astype(np.float64)
    scores -= scores.mean(axis=1, keepdims=True)
    projected, random = scores @ basis[:, real], generator(fit.run.seed, _REGRESSION_STREAM)
    residuals = np.maximum((scores**2).sum(axis=1) - (projected**2).sum(axis=1), 0)
    sds = np.sqrt(residuals / random.chisquare(max(len(codes) - 1 - real.sum(), 1), len(scores)))
    slopes = random.normal(projected, sds[:, None]) / sizes[real] @ directions[real]
    unnamed = [(f"{name[:-1]} feature {number}", 1.0) for number in range(slopes.shape[1])]
    found = []
    for (label, unit), draws in zip(fit.embeddings.labels.get(name, unnamed), slopes.T, strict=True):
        term, *level = re.split(r"=| (?=\((?:missing|other)\)$)", label, maxsplit=1)
        found.append((term, "".join(level), draws / unit))
    return found


def effects(fit: FactorPosterior, interval: Interval) -> pd.DataFrame:
    """Return the table of `FactorFit.effects`."""
    random, sides = generator(0), (fit.users, fit.items)
    rated = anywhere = Pairs(
        *(random.choice(np.flatnonzero(side.covariates.was_rated), _SAMPLE) for side in sides)
    )
    if len(fit.ratings):
        rated = Pairs.of(fit.ratings, np.sort(random.integers(len(fit.ratings), size=_SAMPLE)))
    of_ratings = [row for term in fit.terms for row in term.effects()]
    of_features = [*_feature_effects(fit, "items"), *_feature_effects(fit, "users")]
    if not of_ratings + of_features:
        raise InputError(
            "This fit has no effects to show. Fit it with features, or to ratings with a context."
        )
    units = [
        _rating_units(fit, pairs)
        for pairs, rows in ((rated, of_ratings), (anywhere, of_features))
        for _ in rows[:1]
    ]
    draws = np.array([row[2] * units[0] for row in of_ratings] + [row[2] * units[-1] for row in of_features])
    table = pd.DataFrame(
        [row[:2] for row in of_ratings + of_features], columns=["term", "level"], dtype=object
    )
    lower, upper = interval.of(draws)
    table = table.assign(
        effect=draws.mean(axis=1),
        sd=draws.std(axis=1),
        lower=lower,
        upper=upper,
        r_hat=np.nan,
        ess_bulk=np.nan,
    )
    if (
        len(found := np.transpose(r_hat_and_ess(draws, fit.run.chains)))
        == (varies := np.ptp(draws, axis=1) > 0).sum()
    ):
        table.loc[varies, ["r_hat", "ess_bulk"]] = found
    table.attrs = interval.attrs
    return table


def explain(fit: FactorPosterior, user: Any, item: Any, n: int | None) -> pd.DataFrame:
    """Return the table of `FactorFit.explain`."""
    fit.require_history("explain")
    data = fit.ratings
    pair = Pairs(data.users.codes([user]), data.items.codes([item]))
    rows = np.flatnonzero(data.user_codes == pair.users[0])
    table = pd.DataFrame({"item": data.items.labels[data.item_codes[rows]], "rating": data.values[rows]})
    table["effect"] = _leave_one_out(fit, pair, rows) if len(rows) else np.empty(0)
    table = table.sort_values("effect", key=abs, ascending=False, ignore_index=True)
    table = table if n is None else table.head(require_count("n", n))

    users, items = (
        generator(0).choice(np.flatnonzero(side.covariates.was_rated), _TABLE_USERS)
        for side in (fit.users, fit.items)
    )
    average, of_user, of_item = (
        float(fit.chain_draws(pairs).mean())
        for pairs in (
            Pairs(users, items),
            Pairs.crossing(pair.users, items),
            Pairs.crossing(users, pair.items),
        )
    )
    taste = float(fit.expected(pair)[0]) - of_user - of_item + average
    table.attrs = {
        "parts": {"average": average, "user": of_user - average, "item": of_item - average, "taste": taste}
    }
    return table


def _leave_one_out(fit: FactorPosterior, pair: Pairs, rows: np.ndarray) -> np.ndarray:
    """Return what each of a user's ratings adds to a prediction, by one Newton step on their embedding.

    A rating acts through its residual, and through the implicit feedback in the user's prior mean.
    """
    from scipy.sparse import csr_array

    draws, data, own = _few_draws(fit), fit.ratings, Pairs.of(fit.ratings, rows)
    latent, values = fit.latent(own, draws), data.values[rows].repeat(len(draws))
    below, at, above = (
        fit.likelihood.draw_predictive(_shifted(latent, step), data.scale)
        .log_score(values)
        .reshape(len(rows), -1)
        .T
        for step in (-4 * _STEP, 0.0, 4 * _STEP)
    )
    weights = 1.0 if data.weights is None else data.weights[rows]
    slopes = weights * (above - below) / (8 * _STEP)
    curvatures = weights * np.maximum(2 * at - above - below, 0) / (4 * _STEP) ** 2
    regressors = fit.items.take(np.r_[own.items, pair.items], draws).astype(np.float64)
    regressors[:, :, -1] = 1
    rated, prior = regressors[:, :-1], fit.users.precisions[draws].astype(np.float64)
    solved = regressors @ np.linalg.inv(prior + rated.mT * curvatures[:, None] @ rated)
    leverages = curvatures * (solved[:, :-1] * rated).sum(axis=2)
    changes = (rated @ solved[:, -1, :, None])[:, :, 0] * slopes / np.maximum(1 - leverages, 0.05)

    covariates, count = fit.users.covariates, len(rows)
    for part in batches(count, CELLS // count):
        kept = np.arange(count) != np.r_[-1, np.arange(count)[part]][:, None]
        lines, columns = np.nonzero(kept)
        feedback = csr_array(
            (np.ones(len(lines), np.float32), (lines, own.items[columns])), (len(kept), data.n_items)
        )
        given = covariates.given(pair.users.repeat(len(kept)), feedback)
        changes[:, part] += (
            (given[0] - given[1:]) @ (fit.users.coefficients[draws] @ (prior @ solved[:, -1, :, None]))
        )[:, :, 0]
    effect = (changes * _slopes(fit, fit.latent(pair, draws)).T).mean(axis=0)
    if (same := own.items == pair.items[0]).any():  # its own rating tells of the pair's missed taste too
        effect[same] += fit.expected(pair)[0] - fit.chain_draws(pair).mean()
    return effect


def item_average_draws(fit: FactorPosterior, items: np.ndarray) -> np.ndarray:
    """Return items' expected ratings (items, draws) averaged over users, taking users' tastes as normal."""
    from scipy.interpolate import CubicSpline

    draws, users = np.arange(fit.run.total), _sampled(fit.users.covariates.was_rated, _TABLE_USERS)
    everything = np.union1d(items, _sampled(fit.items.covariates.was_rated))
    means, variances = _average_scores(fit, "items", everything, draws)
    typical = means.mean(axis=1, keepdims=True)
    means, variances = (each[:, np.searchsorted(everything, items)] for each in (means - typical, variances))
    for term in fit.terms[:-1]:
        extra = np.zeros((len(draws), 1, len(everything)), np.float32)
        term.add_to_grid(np.array([-1]), everything, draws, extra)
        means += (extra[:, 0] - extra[:, 0].mean(axis=1, keepdims=True))[
            :, np.searchsorted(everything, items)
        ]

    # Each sampled user's level, as their scores of an unknown item less that item's part.
    latent = fit.latent(Pairs.crossing(users, np.array([-1])), draws)
    fit.embeddings.add_scores(
        Pairs.crossing(users, np.array([-1])), draws, unknown := np.zeros_like(latent.scores)
    )
    levels = _average_scores(fit, "users", users, draws)[0]
    latent.scores[:] -= unknown
    latent.scores[:, : len(draws)] += (levels - levels.mean(axis=1, keepdims=True) + typical).T

    knots = np.linspace(means.min() - _STEP, means.max() + _STEP, _TABLE_MEANS)
    widest = variances.mean() + 1e-6
    tables = [
        [
            fit.likelihood.expected_draws(
                _shifted(latent._replace(sds=np.sqrt(latent.sds**2 + variance)), knot), fit.ratings.scale
            ).mean(axis=0)
            for knot in knots
        ]
        for variance in (np.float32(0), np.float32(2 * widest))
    ]
    found = np.empty(means.shape)
    for draw, table in enumerate(np.transpose(tables, (2, 1, 0))):
        narrow, wide = CubicSpline(knots, table)(means[draw]).T
        found[draw] = narrow + (wide - narrow) * np.minimum(variances[draw] / (2 * widest), 2)
    return found.T.clip(fit.ratings.scale.low, fit.ratings.scale.high)


def with_priors(tree: "xr.DataTree", unfitted: "xr.DataTree", fit: FactorPosterior) -> "xr.DataTree":
    """Add to `tree` the same pairs' tree under the prior, and the log prior of the posterior's draws."""
    import xarray as xr

    tree["prior"], tree["prior_predictive"] = unfitted["posterior"], unfitted["posterior_predictive"]
    densities: dict[str, Variable] = {
        name: (("draw",), np.asarray(draws, float))
        for part in fit.parts
        for name, draws in part.log_prior().items()
    }
    tree["log_prior"] = xr.Dataset(by_chain(fit.run, densities), attrs=tree["posterior"].attrs)
    return tree
