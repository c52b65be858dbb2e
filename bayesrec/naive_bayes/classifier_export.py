"""A classifier's posterior for ArviZ, and its twin in PyMC."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesrec.naive_bayes.bags import Encoder, Entries
from bayesrec.naive_bayes.dirichlet import draw_log_shares
from bayesrec.naive_bayes.scoring import Scorer, known_rows
from bayesrec.naive_bayes.tempering import softmax
from bayesrec.naive_bayes.top_features import strongest
from bayesrec.posterior.export import MOST_PLOTTED, by_chain
from bayesrec.posterior.model import Run
from bayesrec.posterior.storage import Variable
from bayesrec.runtime.limits import require_memory
from bayesrec.runtime.streams import stream_key
from bayesrec.runtime.workers import batches

if TYPE_CHECKING:
    import pymc as pm

_CLASS_STREAM, _FEATURE_STREAM = 2002, 2003
_BATCH_CELLS = 2**24  # features x draws x classes at a time: 128 MB


def _log_class_shares(scorer: Scorer, run: Run) -> np.ndarray:
    return draw_log_shares(stream_key(run.seed, _CLASS_STREAM), scorer.training.class_rows, run.total)


def _log_feature_shares(scorer: Scorer, run: Run, features: np.ndarray) -> np.ndarray:
    key, keys = stream_key(run.seed, _FEATURE_STREAM), scorer.training.features.keys
    return scorer.shares.draws(key, keys, features, run.total)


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


def posterior_group(
    scorer: Scorer, encoder: Encoder, run: Run, draws: np.ndarray | None = None, n_words: int | None = None
) -> dict[str, Variable]:
    """Return the labelled posterior, with some rows' `probability_draws` if given.

    Without `n_words` it has as many top words as ArviZ can plot. ArviZ reserves the dimension "label".
    """
    n_classes = len(scorer.labels)
    variables: dict[str, Variable] = {
        "class_share": (("draw", "class"), np.exp(_log_class_shares(scorer, run)))
    }
    labels = {"class": scorer.labels.to_numpy()}
    if draws is not None:
        variables["probability"] = (("draw", "row", "class"), draws.transpose(1, 0, 2))
        labels["row"] = np.arange(len(draws))
    room = None if n_words else MOST_PLOTTED // n_classes - 1
    if room is None or room > 0:
        features = pd.unique(strongest(scorer.shares, n_words or room or 1).ravel())[:room]
        size = 32 * run.total * n_classes * len(features)
        require_memory(size, f"Draws for {len(features):,} words", "Lower n_words or draws.")
        shares = np.exp(_log_feature_shares(scorer, run, features)).transpose(1, 2, 0)
        variables["word_share"] = (("draw", "class", "word"), shares)
        labels["word"] = np.array(encoder.spell(scorer.training.features.take(features))["word"], object)
    return by_chain(run, variables) | {dim: ((dim,), names) for dim, names in labels.items()}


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
            "class": scorer.labels.tolist(),
            "word": encoder.spell(scorer.training.features.take(features))["word"],
        }
    ) as model:
        # The flat prior and one row fewer of each class make the posterior Dirichlet(rows).
        class_share = pm.Dirichlet("class_share", np.ones(n_classes), dims="class")
        pm.Potential("labels", pt.sum((scorer.training.class_rows - 1) * pt.log(class_share)))
        parts = []
        for group in np.unique(shares.groups):
            prior = np.outer(shares.class_prior, shares.feature_prior[shares.groups == group])
            parts.append(
                pm.Dirichlet(f"share_{group}", prior) if prior.shape[1] > 1 else pt.ones(prior.shape)
            )
        word_share = pm.Deterministic("word_share", pt.concatenate(parts, axis=1), dims=("class", "word"))
        # A potential, as weighted counts are not whole numbers.
        pm.Potential("words", pt.sum(shares.counts[features].toarray().T * pt.log(word_share)))
    return model
