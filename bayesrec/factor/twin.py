"""The factor model in PyMC: the same posterior, for reading, checking and editing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesrec.factor.design import Design
from bayesrec.factor.priors import FactorPriors


def twin(design: Design, parts: Sequence[Any]) -> pm.Model:
    """Return the model of a likelihood and terms, over the users and items with ratings."""
    ratings = design.ratings
    # A trace can't hold ids of mixed types.
    spelling = "texts" if object in (ratings.users.labels.dtype, ratings.items.labels.dtype) else "labels"
    coords = {
        "user": getattr(ratings.users, spelling)[design.users.codes],
        "item": getattr(ratings.items, spelling)[design.items.codes],
        "pair": range(len(design)),
    }
    likelihood, *terms = parts
    with pm.Model(coords=coords) as model:
        # The observed ratings keep the order of the user's own table.
        order = np.argsort(design.rows)
        scores: Any = sum(term.twin(design) for term in reversed(terms))
        likelihood.twin(design, scores[order], design.user_of[order])
        if ratings.weights is not None:  # the observed ratings count once already
            observed = model["rating"]
            pm.Potential(
                "weights", ((ratings.weights - 1) * pm.logp(observed, model.rvs_to_values[observed])).sum()
            )
    return model


def wishart_root(name: str, variances: np.ndarray, priors: FactorPriors, stretch: Any = 1.0) -> Any:
    """Add a Wishart precision; return the matrix that gives rows of standard normals that precision."""
    degrees, inverse_scale = priors.wishart(variances)
    unscaled = pm.Wishart(f"{name}_unscaled", nu=degrees, V=np.linalg.inv(inverse_scale))
    precision = pm.Deterministic(name, (unscaled / stretch).T / stretch)
    return pt.linalg.solve_triangular(pt.linalg.cholesky(precision), pt.eye(len(variances)), lower=True)
