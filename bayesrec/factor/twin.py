"""The factor models in PyMC: the same posteriors, for reading, checking and editing."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesrec.factor.covariates import Covariates
from bayesrec.factor.preparation import Prepared
from bayesrec.factor.priors import LEVEL_SHAPE, RESOLUTION, SHRINKAGE_SHAPE, FactorPriors, factor_scale_shape


def hierarchical_twin(data: Prepared, rank: int, priors: FactorPriors) -> pm.Model:
    """Return the model that `MatrixFactorization.fit` samples, over the users and items with ratings."""
    link = data.link
    with _model(data, rank) as model:
        model.add_coord("entry", [*map(str, range(rank)), "bias"])
        shape = factor_scale_shape(len(data.users))
        factor_scale = pm.Gamma("factor_scale", shape, shape)
        stretch = pt.concatenate([pt.full((rank,), pt.sqrt(factor_scale)), pt.ones(1)])
        user_factors, user_bias = _rows("user", data.user_covariates, rank, priors, stretch)
        item_factors, item_bias = _rows("item", data.item_covariates, rank, priors, stretch)
        score = (user_factors[data.users] * item_factors[data.items]).sum(axis=1)
        score += user_bias[data.users] + item_bias[data.items]
        for kind, (keys, of_rating) in data.occasions.items():
            model.add_coord(kind, np.arange(len(keys)))
            effects = pm.HalfNormal(f"{kind}_sd", priors.day_sd) * pm.Normal(f"{kind}_offset", dims=kind)
            score += pm.Deterministic(f"{kind}_effect", effects, dims=kind)[of_rating]

        style = _styles(data, priors) if link.n_personal else None
        if link.user_noise:
            assert style is not None
            noise = pm.Deterministic("noise_sd", pt.exp(style[:, -1]), dims="user")[data.users]
        elif link.is_ordinal:
            noise = pt.ones(len(data.users))
        else:
            noise = pm.Deterministic(
                "noise_sd", pm.Gamma("noise_precision", priors.noise_shape, priors.noise_rate) ** -0.5
            )

        if not link.is_ordinal:
            unit = link.unit
            if style is not None and link.user_amplitude:
                unit *= pm.Deterministic("amplitude", pt.exp(style[:, 0]), dims="user")[data.users]
            pm.Normal(
                "rating", link.center + unit * score, unit * noise, observed=data.ratings.values, dims="pair"
            )
            if link.user_noise:
                pm.Potential("resolution", -0.5 * ((RESOLUTION * link.unit / (unit * noise)) ** 2).sum())
            return model
        model.add_coord("cut", np.arange(link.n_levels - 1))
        cutpoints = pt.full((int(data.rated_users.sum()), link.n_levels - 1), link.center, dtype="float64")
        if style is not None and link.n_gaps:
            cutpoints += pt.exp(style[:, : link.n_gaps]) @ link.gap_signs.T
        cutpoints = pm.Deterministic("cutpoints", cutpoints, dims=("user", "cut"))[data.users]
        observed = data.observed.astype(np.int64)
        pm.OrderedProbit(
            "rating",
            score / noise,
            cutpoints / noise[:, None],
            compute_p=False,
            observed=observed,
            dims="pair",
        )
    return model


def textbook_twin(data: Prepared, rank: int, penalty: float, item_means: np.ndarray) -> pm.Model:
    """Return the model whose negative log posterior is the textbook's cost."""
    with _model(data, rank) as model:
        users = pm.Normal("user_factors", 0, penalty**-0.5, dims=("user", "factor"))
        items = pm.Normal("item_factors", 0, penalty**-0.5, dims=("item", "factor"))
        mean = (users[data.users] * items[data.items]).sum(axis=1) + item_means[data.ratings.item_codes]
        pm.Normal("rating", mean, 1, observed=data.ratings.values, dims="pair")
    return model


def _model(data: Prepared, rank: int) -> pm.Model:
    users, items = data.ratings.users.labels[data.rated_users], data.ratings.items.labels[data.rated_items]
    if users.dtype == object or items.dtype == object:  # a trace can't hold ids of mixed types
        users, items = data.ratings.users.texts[data.rated_users], data.ratings.items.texts[data.rated_items]
    return pm.Model(
        coords={"user": users, "item": items, "factor": range(rank), "pair": range(len(data.users))}
    )


def _precision_and_root(name: str, variances: np.ndarray, priors: FactorPriors, stretch: Any = 1.0) -> Any:
    """Add a Wishart precision; return the matrix that gives rows of standard normals that precision."""
    degrees, inverse_scale = priors.wishart(variances)
    unscaled = pm.Wishart(f"{name}_unscaled", nu=degrees, V=np.linalg.inv(inverse_scale))
    precision = pm.Deterministic(name, (unscaled / stretch).T / stretch)
    return pt.linalg.solve_triangular(pt.linalg.cholesky(precision), pt.eye(len(variances)), lower=True)


def _rows(
    side: str, covariates: Covariates, rank: int, priors: FactorPriors, stretch: Any
) -> tuple[Any, Any]:
    covariate, groups = f"{side}_covariate", covariates.groups[1:] - 1
    pm.modelcontext(None).add_coord(covariate, np.arange(len(covariates.groups)))
    root = _precision_and_root(f"{side}_precision", priors.row_variances(rank), priors, stretch)
    shrinkage = pt.ones(1)
    if len(groups):
        level = pm.Gamma(f"{side}_shrinkage_level", LEVEL_SHAPE, np.bincount(groups) * (groups[-1] + 1))
        relative = pm.Gamma(f"{side}_relative_shrinkage", SHRINKAGE_SHAPE, 1, shape=len(groups))
        shrinkage = pt.concatenate([shrinkage, relative / level[groups]])
    offsets = pm.Normal(f"{side}_coefficient_offset", dims=(covariate, "entry"))
    coefficients = pm.Deterministic(
        f"{side}_coefficients", offsets / pt.sqrt(shrinkage)[:, None] @ root, dims=(covariate, "entry")
    )
    rows = (
        covariates.rated.astype(np.float64) @ coefficients
        + pm.Normal(f"{side}_offset", dims=(side, "entry")) @ root
    )
    factors = pm.Deterministic(f"{side}_factors", rows[:, :rank], dims=(side, "factor"))
    return factors, pm.Deterministic(f"{side}_bias", rows[:, rank], dims=side)


def _styles(data: Prepared, priors: FactorPriors) -> Any:
    link = data.link
    names = [f"log gap {gap}" for gap in range(link.n_gaps)]
    names += ["log amplitude"] * link.user_amplitude + ["log noise"] * link.user_noise
    pm.modelcontext(None).add_coord("style", names)
    root = _precision_and_root("style_precision", np.full(link.n_personal, priors.style_sd**2), priors)
    mean = pm.Normal("style_mean", *link.style_mean_prior(), dims="style")
    return mean + pm.Normal("style_offset", dims=("user", "style")) @ root
