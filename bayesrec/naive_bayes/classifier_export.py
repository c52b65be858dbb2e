"""A classifier's posterior for ArviZ, and its twin in PyMC."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesrec.naive_bayes.bags import Entries
from bayesrec.naive_bayes.dirichlet import draw_log_shares
from bayesrec.naive_bayes.scoring import known_rows
from bayesrec.naive_bayes.telling import strongest
from bayesrec.naive_bayes.tempering import softmax
from bayesrec.posterior.export import by_chain
from bayesrec.posterior.storage import Variable, to_json
from bayesrec.runtime.limits import require_memory
from bayesrec.runtime.streams import stream_key
from bayesrec.runtime.workers import batches

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

    from bayesrec.naive_bayes.classifier import ClassifierFit

_CLASS_STREAM, _FEATURE_STREAM = 2002, 2003
_BATCH_CELLS = 2**24


def _log_class_shares(fit: "ClassifierFit") -> np.ndarray:
    return draw_log_shares(
        stream_key(fit.run.seed, _CLASS_STREAM), fit.scorer.tally.class_rows, fit.run.total
    )


def _log_feature_shares(fit: "ClassifierFit", features: np.ndarray) -> np.ndarray:
    key, keys = stream_key(fit.run.seed, _FEATURE_STREAM), fit.scorer.tally.features.keys
    return fit.scorer.shares.draws(key, keys, features, fit.run.total)


def _words(fit: "ClassifierFit", features: np.ndarray) -> list[str]:
    return fit.encoder.spell(fit.scorer.tally.features.take(features))["word"]


def class_shares(fit: "ClassifierFit") -> dict[str, Variable]:
    """Return the draws of the classes' shares, by chain."""
    return by_chain(fit.run, {"class_share": (("draw", "label"), np.exp(_log_class_shares(fit)))})


def _probability_draws(fit: "ClassifierFit", entries: Entries) -> np.ndarray:
    """Return each row's class probabilities in each draw, of shape (rows, draws, classes)."""
    known, (matrix, features) = known_rows(entries), fit.scorer.tempered(entries)
    offsets, weight = fit.scorer.prior_terms(known)
    scores = offsets[:, None] + weight[:, None] * _log_class_shares(fit)
    cells = fit.run.total * len(fit.labels)
    for block in batches(len(features), _BATCH_CELLS // cells):
        logs = _log_feature_shares(fit, features[block]).reshape(-1, cells)
        scores += (matrix[:, block] @ logs).reshape(scores.shape)
    doubts = fit.scorer.tempering.doubt_draws(fit.run.seed, fit.run.total)
    return fit.scorer.hedged(softmax(scores), known[:, None, None], doubts[:, None])


def to_datatree(fit: "ClassifierFit", data: Any, n_words: int) -> "xr.DataTree":
    """Build the tree that ``to_arviz`` returns."""
    import xarray as xr

    bytes_each = 32 * fit.run.total * len(fit.labels)
    features = np.unique(strongest(fit.scorer.shares, n_words))
    require_memory(
        bytes_each * len(features), f"Draws for {len(features):,} words", "Lower n_words or draws."
    )
    variables: dict[str, Variable] = {}
    coords = {"label": fit.labels.to_numpy(), "word": _words(fit, features)}
    if data is not None:
        draws = np.concatenate(fit.in_batches(lambda rows: _probability_draws(fit, rows), data, bytes_each))
        variables["probability"] = (("draw", "row", "label"), draws.transpose(1, 0, 2))
        coords["row"] = np.arange(len(draws))
    shares = np.exp(_log_feature_shares(fit, features)).transpose(1, 2, 0)
    variables["word_share"] = (("draw", "label", "word"), shares)
    attrs = {"inference_library": "bayesrec", "sample_dims": ["chain", "draw"]}
    posterior = xr.Dataset(class_shares(fit) | by_chain(fit.run, variables), coords, attrs)
    tree = xr.DataTree.from_dict({"posterior": posterior})
    tree.attrs["manifest"] = to_json(fit.manifest)
    return tree


def to_pymc(fit: "ClassifierFit") -> "pm.Model":
    """Build the model that ``to_pymc`` returns."""
    import pymc as pm
    import pytensor.tensor as pt

    shares, n_classes = fit.scorer.shares, len(fit.labels)
    require_memory(
        200 * n_classes * len(shares.groups),
        f"A PyMC model of {len(shares.groups):,} words by {n_classes:,} classes",
        "Use fewer texts or ngrams=1; to_arviz has this posterior without sampling.",
    )
    features = np.argsort(shares.groups, kind="stable")
    with pm.Model(coords={"label": fit.labels.tolist(), "word": _words(fit, features)}) as model:
        # The flat prior and one row fewer of each class make the posterior Dirichlet(rows).
        class_share = pm.Dirichlet("class_share", np.ones(n_classes), dims="label")
        pm.Potential("labels", pt.sum((fit.scorer.tally.class_rows - 1) * pt.log(class_share)))
        parts = []
        for group in np.unique(shares.groups):
            prior = np.outer(shares.class_prior, shares.feature_prior[shares.groups == group])
            parts.append(
                pm.Dirichlet(f"share_{group}", prior) if prior.shape[1] > 1 else pt.ones(prior.shape)
            )
        word_share = pm.Deterministic("word_share", pt.concatenate(parts, axis=1), dims=("label", "word"))
        # A potential, as weighted counts are not whole numbers.
        pm.Potential("words", pt.sum(shares.counts[features].toarray().T * pt.log(word_share)))
    return model
