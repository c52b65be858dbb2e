import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bayesrec as br

PLAIN = br.MatrixFactorization(
    rank=2, likelihood="gaussian", user_noise=False, pattern_rank=0, day_effect=False
)
MODELS = {
    "gaussian": br.MatrixFactorization(rank=2, likelihood="gaussian", pattern_rank=2),
    "ordinal": br.MatrixFactorization(rank=2, pattern_rank=2),
    "with extras": br.MatrixFactorization(rank=2, user_noise=False, pattern_rank=0, day_effect=False),
    "textbook": br.MatrixFactorization.textbook(rank=2, penalty=2),
}


@pytest.fixture(scope="module")
def ratings():
    frame = br.datasets.simulate(9, 8, 45, rank=2, levels=(1, 2, 3, 4), random_seed=3).to_frame()
    frame["time"] = 86_400.0 * (frame["user"] % 3 == 0) * (frame.index % 2) + 3600 * (frame.index % 2)
    frame.loc[:1, "time"] = np.nan
    return br.Ratings.from_frame(frame).with_ids(users=[99])


def nuts(model, draws):
    return pm.sample(
        draws, tune=400, chains=2, cores=1, model=model, target_accept=0.9, random_seed=0, progressbar=False
    )


def sampled(fit, pairs):
    """Return the posterior without missed taste, whose noise would hide a difference between samplers."""
    posterior = fit.to_arviz(pairs).posterior.to_dataset()
    posterior["expected_rating"][:] = fit.chain_draws(fit.coded(pairs)).T.reshape(
        posterior["expected_rating"].shape
    )
    return posterior


@pytest.mark.parametrize("name", MODELS)
def test_gibbs_and_nuts_agree_within_monte_carlo_error(name, ratings):
    model, features = MODELS[name], {}
    if name in ("gaussian", "ordinal"):
        features["item_features"] = pd.DataFrame({"length": np.arange(8.0) % 3})
    if name == "with extras":
        rows = np.arange(len(ratings))
        extras = {"device": np.array(list("abc"))[rows % 3], "price": rows % 5.0, "w": 1.0 + rows % 2}
        frame = ratings.to_frame().assign(**extras, at_random=rows % 4 == 0)
        ratings = br.Ratings.from_frame(frame, context=["device", "price"], weight="w", assigned="at_random")
    trace = nuts(model.to_pymc(ratings, **features), 900)
    fits = (
        model.from_arviz(trace, ratings, **features),
        model.fit(ratings, draws=900, thin=4, random_seed=0, **features),
    )
    assert all(
        [term.layers for term in fit.terms if term.name == "time"]
        == [("drift", "day", "sitting")] * len(features)
        for fit in fits
    )
    pairs = pd.concat(
        [
            ratings.to_frame()[::4],
            pd.MultiIndex.from_product([[0, 4, 8, 99], range(8)], names=["user", "item"]).to_frame(),
        ]
    )
    first, second = (sampled(fit, pairs) for fit in fits)
    for method, statistic in (("mean", xr.Dataset.mean), ("sd", xr.Dataset.std)):
        error = np.hypot(az.mcse(first, method=method), az.mcse(second, method=method))
        z = (
            (statistic(first, ["chain", "draw"]) - statistic(second, ["chain", "draw"])) / error
        ).to_dataarray()
        assert np.abs(z).max() < 4.2
    assert error["expected_rating"].max() < 0.04
    np.testing.assert_allclose(fits[0].predict_proba(pairs), fits[1].predict_proba(pairs), atol=0.045)


@pytest.fixture(scope="module")
def edited(ratings):
    """A user's own priors, on shuffled coordinates, sampled from the prior to keep it quick."""
    coords = {"user": np.arange(9)[::-1], "item": np.arange(8), "factor": range(3)}
    with pm.Model(coords=coords):
        for side in ("user", "item"):
            pm.StudentT(f"{side}_factors", 5, sigma=0.2, dims=(side, "factor"))
            pm.Normal(f"{side}_bias", 0, 0.2, dims=side)
        pm.LogNormal("noise_sd", 0, 0.1)
        return xr.DataTree.from_dict(
            {"posterior": pm.sample_prior_predictive(400, random_seed=0).prior.to_dataset()}
        )


def test_an_edited_twin_becomes_an_ordinary_fit(edited, ratings, tmp_path):
    fit = PLAIN.from_arviz(edited, ratings)
    at = edited.posterior.sel(user=2, item=5)
    score = (at["user_factors"] * at["item_factors"]).sum("factor") + at["user_bias"] + at["item_bias"]
    wanted = np.clip(ratings.values.mean() + ratings.values.std() * score, 1, 4)
    np.testing.assert_allclose(
        sampled(fit, pd.DataFrame({"user": [2], "item": [5]}))["expected_rating"][..., 0],
        wanted,
        atol=1e-5,
    )
    fit.save(tmp_path / "own.nc")
    newcomer = pd.DataFrame({"user": "new", "item": [0, 1], "rating": [4, 1]})
    assert len(br.load(tmp_path / "own.nc").update(newcomer).recommend("new", 3)) == 3


def test_a_trace_without_amplitudes_or_sittings_is_read_as_a_model_without_them(ratings):
    model = MODELS["gaussian"]
    prior = pm.sample_prior_predictive(20, model.to_pymc(ratings), random_seed=0).prior.to_dataset()
    own = prior.drop_vars(
        ["amplitude", "drift_effect", "sitting_effect", "sitting_sd", "style_mean", "style_precision"]
    )
    fit = model.from_arviz(xr.DataTree.from_dict({"posterior": own}), ratings)
    at = own.sel(user=2, item=5)
    score = (at["user_factors"] * at["item_factors"]).sum("factor") + at["user_bias"] + at["item_bias"]
    found = sampled(fit, pd.DataFrame({"user": [2], "item": [5]}))
    wanted = np.clip(ratings.values.mean() + ratings.values.std() * score, 1, 4)
    np.testing.assert_allclose(found["expected_rating"][..., 0], wanted, atol=1e-5)
    np.testing.assert_allclose(
        fit.taste.shares, fit.taste.unexplained * own["missed_taste_share"][0], rtol=1e-5
    )
    assert "day_sd" in found
    assert "sitting_sd" not in found


def test_a_trace_that_does_not_match_is_refused(edited, ratings):
    with pytest.raises(br.InputError, match="no variable 'item_bias'"):
        PLAIN.from_arviz(
            xr.DataTree.from_dict({"posterior": edited.posterior.to_dataset().drop_vars("item_bias")}),
            ratings,
        )
    with pytest.raises(br.InputError, match="lacks the user 'Alice'"):
        PLAIN.from_arviz(edited, br.datasets.five_movies())
