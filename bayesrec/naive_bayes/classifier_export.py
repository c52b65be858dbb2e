"""A classifier's posterior for ArviZ, and its twin in PyMC."""

from typing import TYPE_CHECKING

import numpy as np

from bayesrec.naive_bayes.bags import Encoder, Entries
from bayesrec.naive_bayes.dirichlet import draw_log_shares
from bayesrec.naive_bayes.scoring import Scorer, known_rows
from bayesrec.naive_bayes.tempering import softmax
from bayesrec.naive_bayes.top_features import strongest
from bayesrec.posterior.export import by_chain
from bayesrec.posterior.model import Run
from bayesrec.posterior.storage import Variable
from bayesrec.runtime.limits import require_memory
from bayesrec.runtime.streams import stream_key
from bayesrec.runtime.workers import batches

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

_CLASS_STREAM, _FEATURE_STREAM = 2002, 2003
_BATCH_CELLS = 2**24  # features x draws x classes at a time: 128 MB


def _log_class_shares(scorer: Scorer, run: Run) -> np.ndarray:
    return draw_log_shares(stream_key(run.seed, _CLASS_STREAM), scorer.training.class_rows, run.total)


def _log_feature_shares(scorer: Scorer, run: Run, features: np.ndarray) -> np.ndarray:
    key, keys = stream_key(run.seed, _FEATURE_STREAM), scorer.training.features.keys
    return scorer.shares.draws(key, keys, features, run.total)


def class_shares(scorer: Scorer, run: Run) -> dict[str, Variable]:
    """Return the draws of the classes' shares, by chain."""
    return by_chain(run, {"class_share": (("draw", "label"), np.exp(_log_class_shares(scorer, run)))})


def probability_draws(scorer: Scorer, run: Run, entries: Entries) -> np.ndarray:
    """Return each row's class probabilities in each draw, of shape (rows, draws, classes)."""
    known, (matrix, features) = known_rows(entries), scorer.tempered(entries)
    offsets, weight = scorer.prior_terms(known)
    scores = offsets[:, None] + weight[:, None] * _log_class_shares(scorer, run)
    cells = run.total * len(scorer.labels)
    for block in batches(len(features), _BATCH_CELLS // cells):
        logs = _log_feature_shares(scorer, run, features[block]).reshape(-1, cells)
        scores += (matrix[:, block] @ logs).reshape(scores.shape)
    scores *= scorer.tempering.sharpness_draws(run.seed, run.total)[:, None]
    noise = scorer.tempering.label_noise_draws(run.seed, run.total)
    return scorer.with_label_noise(softmax(scores), known[:, None, None], noise[:, None])


def to_datatree(
    scorer: Scorer, encoder: Encoder, run: Run, draws: np.ndarray | None, n_words: int
) -> "xr.DataTree":
    """Build the tree that ``to_arviz`` returns, with some rows' `probability_draws` if given."""
    import xarray as xr

    bytes_each = 32 * run.total * len(scorer.labels)
    features = np.unique(strongest(scorer.shares, n_words))
    require_memory(
        bytes_each * len(features), f"Draws for {len(features):,} words", "Lower n_words or draws."
    )
    variables: dict[str, Variable] = {}
    coords = {
        "label": scorer.labels.to_numpy(),
        "word": encoder.spell(scorer.training.features.take(features))["word"],
    }
    if draws is not None:
        variables["probability"] = (("draw", "row", "label"), draws.transpose(1, 0, 2))
        coords["row"] = np.arange(len(draws))
    shares = np.exp(_log_feature_shares(scorer, run, features)).transpose(1, 2, 0)
    variables["word_share"] = (("draw", "label", "word"), shares)
    attrs = {"inference_library": "bayesrec", "sample_dims": ["chain", "draw"]}
    posterior = xr.Dataset(class_shares(scorer, run) | by_chain(run, variables), coords, attrs)
    return xr.DataTree.from_dict({"posterior": posterior})


def to_pymc(scorer: Scorer, encoder: Encoder) -> "pm.Model":
    """Build the model that ``to_pymc`` returns."""
    import pymc as pm
    import pytensor.tensor as pt

    shares, n_classes = scorer.shares, len(scorer.labels)
    require_memory(
        200 * n_classes * len(shares.groups),
        f"A PyMC model of {len(shares.groups):,} words by {n_classes:,} classes",
        "Use fewer texts or ngrams=1; to_arviz has this posterior without sampling.",
    )
    features = np.argsort(shares.groups, kind="stable")
    with pm.Model(
        coords={
            "label": scorer.labels.tolist(),
            "word": encoder.spell(scorer.training.features.take(features))["word"],
        }
    ) as model:
        # The flat prior and one row fewer of each class make the posterior Dirichlet(rows).
        class_share = pm.Dirichlet("class_share", np.ones(n_classes), dims="label")
        pm.Potential("labels", pt.sum((scorer.training.class_rows - 1) * pt.log(class_share)))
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
