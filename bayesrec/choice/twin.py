"""The weights' model in PyMC: the posterior that the fit approximates by Laplace's method."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesrec.choice.counts import Workers, counted
from bayesrec.choice.learning import blocks, sampled
from bayesrec.choice.logit import PRIOR_SD, prior_means
from bayesrec.choice.predictor import Predictor
from bayesrec.data.events import Events
from bayesrec.errors import InputError


def twin(predictor: Predictor, events: Events, cores: int | None) -> pm.Model:
    """Return the logit of users with a history, on the held-out picks of `events` and their rivals."""
    counts, logit, samples = predictor.counts, predictor.logits[0], []
    for part in predictor.plan.held_out(events):
        samples += sampled(part, counted([part.log], counts.setting, counts.states, Workers(cores))[0], cores)
    if not (choices := blocks(samples, slice(None), personal=True)):
        raise InputError(
            "No user has a history and a later pick to hold out, so the weights are their prior."
        )
    kept = logit.varies
    basis = np.concatenate([logit.basis(block.values)[kept] for block in choices], axis=1)
    offsets, shares = (np.concatenate([block[field] for block in choices]) for field in (1, 2))
    means = prior_means(counts.priors(predictor.plan.histories(events), personal=True), len(logit.biases))
    with pm.Model(coords={"signal": logit.labels[kept]}) as model:
        weight = pm.Normal("weight", means[kept], PRIOR_SD, dims="signal")
        scores = pt.tensordot(weight, basis, axes=1) + offsets
        pm.Potential("picks", (pt.special.log_softmax(scores, axis=1) * shares).sum())
    return model
