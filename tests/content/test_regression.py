"""The regression's closed forms, against the formulas, PyMC and simulated truth."""

import numpy as np
import pandas as pd
import pytest

import bayesrec as br
from bayesrec.content.conditionals import Conditionals, _ridges
from bayesrec.content.pooling import variances_of
from bayesrec.ranking.pairs import Pairs

MOVIES, FEATURES = br.datasets.five_movies(), br.datasets.five_movies_features()
PUPPIES = ("Alice", "Cute puppies of love")


def simulated(n_users=300, n_items=120, share=0.15):
    """Return continuous ratings drawn from the default model, features, and every true score."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(n_items, 3))
    weights = [0.5, -0.2, 0.0] + rng.normal(size=(n_users, 3)) * [0.4, 0.3, 0.1]
    scores = 10 + rng.normal(0, 0.5, (n_users, 1)) + rng.normal(0, 0.4, n_items) + weights @ features.T
    taste, noise = rng.normal(size=(2, *scores.shape)) * rng.lognormal(-0.4, 0.2, (n_users, 1))
    scores += np.sqrt(0.25) * taste
    matrix = scores + np.sqrt(0.75) * noise
    matrix[rng.random(matrix.shape) > share] = np.nan
    return matrix, pd.DataFrame(features, columns=["a", "b", "c"]), scores


def test_five_movies():
    fit = br.ContentRegression.textbook().fit(MOVIES, item_features=FEATURES)
    weights = fit.weights("Alice")
    assert weights["feature"].tolist() == ["intercept", "romance", "action"]
    np.testing.assert_allclose(weights["weight"], [2.5059, 1.6598, -1.7504], atol=5e-5)
    assert fit.predict([PUPPIES]).loc[0, "expected"] == pytest.approx(4.1491, abs=5e-5)
    eve = fit.recommend("Eve")
    np.testing.assert_allclose(eve["expected"], MOVIES.values.mean())
    assert (eve["upper"] - eve["lower"]).min() > 5


@pytest.mark.parametrize(("penalty", "romance"), [(1.0, 0.9804), (1e-9, 1.0)])
def test_item_features_follow_from_known_tastes(penalty, romance):
    tastes = pd.DataFrame(
        {"romance": [5, 5, 0, 0], "action": [0, 0, 5, 5]}, ["Alice", "Bob", "Carol", "Dave"]
    )
    ratings = br.Ratings.from_frame(MOVIES.to_frame())
    fit = br.ContentRegression.textbook(penalty, intercept=False).fit(ratings.T, item_features=tastes)
    np.testing.assert_allclose(fit.weights("Love at last")["weight"], [romance, 0], atol=5e-5)


def test_textbook_weights_have_the_gaussian_posterior():
    fit = br.ContentRegression.textbook(2.0).fit(MOVIES, item_features=FEATURES, draws=5000, random_seed=0)
    design = np.c_[np.ones(5), FEATURES]
    covariance = np.linalg.inv(design[[0, 1, 3, 4]].T @ design[[0, 1, 3, 4]] + np.diag([0, 2.0, 2.0]))
    table = fit.weights("Alice", ci_prob=0.95)
    np.testing.assert_allclose(table["sd"] ** 2, covariance.diagonal())
    np.testing.assert_allclose(table["upper"] - table["weight"], 1.959964 * table["sd"], rtol=1e-6)
    draws = fit.expected_draws(Pairs.crossing(np.array([0]), np.arange(5)))
    np.testing.assert_allclose(np.cov(draws), design @ covariance @ design.T, atol=0.02)


@pytest.mark.parametrize(
    "model", [br.ContentRegression.textbook(2.0), br.ContentRegression()], ids=["textbook", "default"]
)
def test_the_posterior_mean_is_the_pymc_twins_mode(model):
    matrix, features, _ = simulated(12, 10, 0.6)
    ratings = br.Ratings.from_matrix(matrix)
    gaussian = model.fit(ratings, item_features=features).gaussian
    twin = model.to_pymc(ratings, item_features=features)
    point = {"weights": gaussian.own_means[:-1] + gaussian.shared_mean}
    if model.pooled:
        point |= {"shared_weights": gaussian.shared_mean, "item_effects": gaussian.effect_means[:-1]}
    at = twin.initial_point() | point
    logp = twin.compile_logp(mode="FAST_COMPILE")
    for name, values in point.items():
        step = np.random.default_rng(0).normal(size=values.shape)
        down, here, up = (logp(at | {name: values + size * step}) for size in (-1, 0, 1))
        curvature = 2 * here - up - down
        assert abs(up - down) / 2 / np.sqrt(curvature) < 0.01  # the distance from the mode, in sds
        if name == "weights":
            assert curvature == pytest.approx(
                np.sum(np.linalg.solve(gaussian.own_roots[:-1], step[..., None]) ** 2), rel=0.02
            )


def test_the_defaults_intervals_cover_the_truth():
    matrix, features, scores = simulated()
    matrix[:40], matrix[:, :30] = np.nan, np.nan
    fit = br.ContentRegression().fit(
        br.Ratings.from_matrix(matrix), item_features=features, draws=150, random_seed=0
    )
    table = fit.predict(list(np.ndindex(matrix.shape)))
    covered = pd.Series(scores.ravel()).between(table["lower"], table["upper"])
    np.testing.assert_allclose(
        covered.groupby([table["known_user"], table["known_item"]]).mean(), 0.89, atol=0.05
    )
    np.testing.assert_allclose(fit.weights("new")["weight"][1:], [0.5, -0.2, 0.0], atol=0.12)


@pytest.mark.parametrize("sizes", [(12, 10, 0.6), (50, 40, 0.5), (60, 100, 0.04)])
def test_effects_have_the_twins_exact_posterior(sizes):
    matrix, features, _ = simulated(*sizes)
    ratings = br.Ratings.from_matrix(matrix)
    fit = br.ContentRegression().fit(ratings, item_features=features, draws=2000, random_seed=0)
    learnt, prior = variances_of(fit.gaussian), Conditionals(ratings, fit.design.matrix, 1)
    users, items = ratings.user_codes, ratings.item_codes
    design = fit.design.matrix[items]
    covariance = (users[:, None] == users) * (design @ learnt.taste @ design.T)
    covariance += (items[:, None] == items) * learnt.effect + np.diag(learnt.noise[users])
    weighted = np.linalg.solve(covariance, design).T
    exact = np.linalg.inv(weighted @ design + prior.shared_precision)
    means, sds = exact @ weighted @ (ratings.values - ratings.values.mean()), np.sqrt(exact.diagonal())
    table = fit.effects()
    assert list(table) == ["term", "level", "effect", "sd", "lower", "upper"]
    assert table["term"].tolist() == ["a", "b", "c"]
    np.testing.assert_allclose(table["effect"], means[1:], atol=0.1 * sds.min())
    np.testing.assert_allclose(table["sd"], sds[1:], rtol=0.1)
    draws = fit.to_arviz().posterior["shared_weights"]
    np.testing.assert_allclose(draws.std(["chain", "draw"]), sds, rtol=0.12)


def test_more_features_than_ratings_give_the_same_solution():
    rng = np.random.default_rng(0)
    design, targets = rng.normal(size=(3, 4, 6)), rng.normal(size=(3, 4))
    padded = np.pad(design, ((0, 0), (0, 3), (0, 0))), np.pad(targets, ((0, 0), (0, 3)))
    for dual, primal in zip(_ridges(design, targets), _ridges(*padded), strict=True):
        np.testing.assert_allclose(dual, primal)


def test_a_new_item_is_predicted_from_its_features():
    features = pd.concat([FEATURES, pd.DataFrame({"romance": [1.0], "action": [0.0]}, ["New romance"])])
    fit = br.ContentRegression().fit(MOVIES, item_features=features, random_seed=0)
    table = fit.predict([("Alice", "New romance"), ("Carol", "New romance"), ("Alice", "Nothing known")])
    assert table.loc[0, "expected"] > 3 > table.loc[2, "expected"] > 2 > table.loc[1, "expected"]
    assert table.loc[2, "sd"] > table.loc[0, "sd"]
    assert not table["known_item"].any()
    assert "New romance" in fit.recommend("Alice")["item"].tolist()


def test_the_default_is_unsure_of_the_five_movies_and_stays_on_the_scale():
    table = br.ContentRegression().fit(MOVIES, item_features=FEATURES, random_seed=0).recommend()
    assert (table["upper"] - table["lower"]).min() > 1.5
    assert 0 <= table["lower"].min() <= table["upper"].max() <= 5
    expected = table.set_index(["user", "item"])["expected"]
    assert expected[PUPPIES] > 3 > 2 > expected["Carol", "Romance forever"]


def test_the_default_suits_any_units():
    matrix, features, _ = simulated(30, 20, 0.5)
    plain, rescaled = (
        br.ContentRegression()
        .fit(br.Ratings.from_matrix(unit * matrix), item_features=1990 + features / unit, random_seed=0)
        .predict([(0, 0), (1, 5)])[["expected", "lower", "rating_sd"]]
        for unit in (1, 8)
    )
    np.testing.assert_allclose(rescaled, 8 * plain)


def test_refuses_what_it_cannot_use(monkeypatch):
    model = br.ContentRegression()
    for features, message in [
        ({}, "needs item_features"),
        ({"item_features": FEATURES, "user_features": FEATURES}, "can't use user_features"),
        ({"item_features": FEATURES * 0}, "tells items apart"),
    ]:
        with pytest.raises(br.InputError, match=message):
            model.fit(MOVIES, **features)
    with pytest.raises(br.InputError, match="penalty must be a positive"):
        model.textbook(0)
    with pytest.raises(br.InputError, match="needs a penalty"):
        br.ContentRegression(intercept=False)
    with pytest.raises(br.InputError, match="rescale the features"):
        model.textbook(1e-9).fit(
            MOVIES, item_features=pd.concat([FEATURES * 1e9] * 3, axis=1, ignore_index=True)
        )
    monkeypatch.setattr("bayesrec.runtime.limits.memory_size", lambda: 10**6)
    with pytest.raises(br.InputError, match="fewer features"):
        model.fit(
            MOVIES,
            item_features=pd.DataFrame(np.random.default_rng(0).integers(2, size=(5, 150)), FEATURES.index),
        )
