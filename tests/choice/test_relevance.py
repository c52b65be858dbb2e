import numpy as np
import pandas as pd
import pytest

import bayesrec as br
from bayesrec.choice.predictor import Predictor
from bayesrec.ranking.pairs import Pairs
from bayesrec.rating.relevance import dates_picks
from tests.contract.models import fitted


@pytest.fixture(scope="module")
def ratings():
    return br.datasets.simulate(80, 30, 600).with_ids(users=["idle"], items=["unrated"])


def test_relevance_lists_equal_scoring_every_item(ratings):
    fit = br.NaiveBayesCF().fit(ratings, draws=5, random_seed=0, progressbar=False)
    grid = pd.MultiIndex.from_product([ratings.users.labels, ratings.items.labels], names=["user", "item"])
    likes = fit.predict_proba(grid.to_frame(index=False))[[4, 5]].sum(axis=1).to_numpy().reshape(81, 31)
    relevance = likes * fit.pick_model.chances(np.arange(81), np.arange(31))
    relevance[ratings.user_codes, ratings.item_codes] = -1
    best = -np.sort(-relevance)[:, :3]
    assert fit.recommend(n=3, by="relevance")["score"].to_numpy() == pytest.approx(best[best >= 0])


@pytest.mark.filterwarnings("ignore::bayesrec.errors.ConvergenceWarning")
@pytest.mark.parametrize("by", ["like", "relevance"])
@pytest.mark.parametrize("name", ["factor", "content", "naive_bayes", "naive_bayes_textbook"])
def test_ranks_describe_the_ordering_that_was_asked_for(name, by):
    fit = fitted(name)
    table = fit.recommend("u9", 3, by)
    user, items = fit.seen.users.codes(["u9"]), np.arange(25)
    pairs = Pairs.crossing(user, np.setdiff1d(items, fit.seen.items_of(user[0])))
    draws = 1 - fit.predictive_given_taste(pairs).below_and_up_to(4)[0].reshape(len(pairs), -1)
    draws *= fit.pick_model.expected_draws(pairs) if by == "relevance" else 1
    ranks = pd.DataFrame(draws, pairs.items).rank(ascending=False).loc[table["item"]]
    np.testing.assert_allclose(table["p_top"], (ranks <= 3).mean(axis=1), atol=0.03)


def test_what_was_learnt_survives_saving_and_updates(ratings, tmp_path, monkeypatch):
    fit = br.NaiveBayesCF().fit(ratings, draws=5, random_seed=0)
    before = fit.recommend(n=3, by="relevance")
    fit.save(tmp_path / "fit.nc")
    monkeypatch.setattr(Predictor, "learnt", None)
    loaded = br.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.recommend(n=3, by="relevance"), before)
    loaded.update(pd.DataFrame({"user": "new", "item": [1, "fresh"], "rating": 5})).save(tmp_path / "fit.nc")
    updated = br.load(tmp_path / "fit.nc")
    assert updated.pick_model.predict([(0, "fresh")])["known_item"][0]
    assert updated.recommend("new", 3, "relevance")["score"].min() > 0


@pytest.mark.filterwarnings("ignore::bayesrec.errors.ConvergenceWarning")
def test_a_visitor_gets_the_picks_of_their_own_history():
    fit, history = fitted("factor"), pd.DataFrame({"item": [3, 4, 999], "rating": [5, 2, 4]})
    table = fit.recommend(history=history, n=30, by="relevance")
    picks = fit.pick_model.recommend(
        history=history[:2].assign(event=["liked", "rated"], order=0)[["item", "event", "order"]], n=30
    )
    likes = table.set_index("item")["score"] / picks.set_index("item")["expected"]
    assert likes.between(0, 1).all()
    assert likes.corr(table.set_index("item")["expected"]) > 0.95
    assert fit.without(users=["u9"]).picks is None


def test_times_count_only_if_users_come_back():
    frame = pd.DataFrame(
        {"user": np.repeat(range(10), 5), "item": list(range(5)) * 10, "rating": [1, 5] * 25}
    )
    assert dates_picks(br.Ratings.from_frame(frame.assign(time=1e9 + 1e5 * frame["item"])))
    assert not dates_picks(
        br.Ratings.from_frame(frame.assign(time=1e9 + 1e6 * frame["user"] + frame["item"]))
    )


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
