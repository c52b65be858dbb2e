import numpy as np
import pandas as pd
import pytest

import bayesrec as br
from bayesrec.rating.relevance import PENALTY_PER_PICK, RARITY_BOOST, SHARPNESS, UNLIKED_PICK, PickModel


@pytest.fixture(scope="module")
def ratings():
    return br.datasets.simulate(80, 30, 600).with_ids(users=["idle"], items=["unrated"])


@pytest.mark.parametrize("n_predictors", [31, 8])
def test_scores_equal_one_ridge_regression_per_item(ratings, n_predictors):
    model, pattern = PickModel.learnt(ratings, n_predictors), ratings.pattern().toarray().astype(float)
    counts, activity = pattern.sum(axis=0), np.maximum(pattern.sum(axis=1), 1)
    pattern[ratings.user_codes, ratings.item_codes] = np.where(ratings.values >= 4, 1, UNLIKED_PICK)
    voices = activity**-0.5 * activity.sum() / np.sqrt(activity).sum()
    predictors, wanted = np.argsort(-counts, kind="stable")[:n_predictors], np.empty_like(pattern)
    for item in range(ratings.n_items):
        inputs = pattern[:, predictors[predictors != item]]
        gram = inputs.T * voices @ inputs
        gram += np.diag(PENALTY_PER_PICK * gram.diagonal() + model.penalty)
        wanted[:, item] = inputs @ np.linalg.solve(gram, inputs.T * voices @ pattern[:, item])
    users = np.flatnonzero(pattern[:, predictors].any(axis=1))
    wanted = np.maximum(wanted[users], 0) * model.popularity**-RARITY_BOOST
    assert model.scores(users, np.arange(ratings.n_items)) == pytest.approx(wanted**SHARPNESS, abs=2e-5)


def test_unknown_and_idle_users_get_popularity(ratings):
    scores = PickModel.learnt(ratings).scores(
        np.array([-7, ratings.n_users - 1, 3]), np.r_[np.arange(31), -5]
    )
    counts = np.bincount(ratings.item_codes, minlength=32)
    assert scores[:2] == pytest.approx(np.tile((counts + 0.5) / (ratings.n_users + 1), (2, 1)))
    assert 0 < scores[2, -1] == scores[2].min()


def test_relevance_lists_equal_scoring_every_item(ratings):
    fit = br.NaiveBayesCF().fit(ratings, draws=5, random_seed=0, progressbar=False)
    grid = pd.MultiIndex.from_product([ratings.users.labels, ratings.items.labels], names=["user", "item"])
    likes = fit.predict_proba(grid.to_frame(index=False))[[4, 5]].sum(axis=1).to_numpy().reshape(81, 31)
    relevance = likes * fit.pick_model.scores(np.arange(81), np.arange(31))
    relevance[ratings.user_codes, ratings.item_codes] = -1
    best = -np.sort(-relevance)[:, :3]
    assert fit.recommend(n=3, by="relevance")["score"].to_numpy() == pytest.approx(best[best >= 0])


def test_users_get_items_of_their_own_circle():
    rng = np.random.default_rng(0)
    circles = np.arange(200)[:, None] % 2 == np.arange(40) % 2
    stars = np.where(circles & (rng.random(circles.shape) < 0.3), rng.integers(1, 6, circles.shape), np.nan)
    fit = br.NaiveBayesCF().fit(br.Ratings.from_matrix(stars), draws=5, progressbar=False)
    lists = fit.recommend(n=3, by="relevance", uncertainty=False).query("known_user")
    assert circles[lists["user"], lists["item"]].all()


def test_a_single_item_can_be_listed():
    fit = br.NaiveBayesCF().fit(br.Ratings.from_matrix(np.array([[1], [5], [np.nan]])), progressbar=False)
    assert fit.recommend(by="relevance")[["user", "item"]].to_numpy().tolist() == [[2, 0]]


@pytest.mark.filterwarnings("ignore::bayesrec.errors.ConvergenceWarning")
def test_relevance_on_movielens(real_data):
    train, test = (br.read_ratings(real_data / "ml-100k" / name) for name in ("u1.base", "u1.test"))
    fit = br.MatrixFactorization().fit(train, tune=60, draws=50, thin=2, random_seed=0, progressbar=False)
    assert br.evaluate(fit, test, by="relevance").loc["ndcg", "value"] >= 0.49
