from itertools import product

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import logit
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB

import bayesrec as br
from bayesrec.errors import DataWarning

PAGES = pd.Series(
    {
        "tea": "green tea 绿茶 leaves",
        "pot": "clay pot for green tea 茶壶",
        "cup": "<html><script>boots()</script><p>tea cup</p>茶杯</html>",
        "boot": "hiking boots 登山",
        "tent": "hiking tent 登山 帐篷",
        "map": "hiking map of trails",
    }
)
EVENTS = pd.DataFrame({"user": ["ann", "ann", 7, 7], "item": ["tea", "pot", "boot", "tent"]})
each_model = pytest.mark.parametrize("model", [br.InterestProfiles(), br.InterestProfiles.textbook()])


@pytest.fixture(scope="module")
def fit():
    return br.InterestProfiles().fit(EVENTS, PAGES, random_seed=0)


def test_lists_hold_unopened_pages_of_the_customers_topic(fit):
    lists = fit.recommend(n=1).set_index("user")
    assert lists["item"].to_dict() == {"ann": "cup", 7: "map"}
    assert lists["expected"].between(lists["lower"], lists["upper"]).all()
    assert (lists["upper"] - lists["lower"] > 0.25).all() and lists["known_item"].all()
    assert set(fit.recommend("ann", n=9)["item"]) == {"cup", "boot", "tent", "map"}


def test_a_plotted_list_shows_probabilities_and_says_so(fit):
    assert br.plots.top_n(fit, "ann", 2, ax=Figure().subplots()).get_xlabel() == "P(like)"


def test_an_unknown_customer_gets_even_odds(fit):
    table = fit.recommend("nobody", n=3)
    assert table["expected"].tolist() == [0.5] * 3 and not table["known_user"].any()
    assert fit.top_words("nobody").empty


def test_new_pages_and_top_words(fit):
    table = fit.score_pages("ann", ["green leaves", "hiking boots", "zzz"])
    assert table["expected"][0] > table["expected"][2] == 0.5 > table["expected"][1]
    assert table["known"].tolist() == [True, True, False]
    assert set(fit.top_words("ann", 2)["word"]) == {"green", "green tea"}
    assert "script" not in fit.catalogue.features.names.to_pylist()


def test_textbook_is_naive_bayes_on_opened_against_unopened():
    pages = PAGES.drop("cup")
    counts = CountVectorizer(analyzer=br.tokenize).fit_transform(pages)
    peer = MultinomialNB(fit_prior=False).fit(counts, pages.index.isin(["tea", "pot"]))
    ours = br.InterestProfiles.textbook().fit(EVENTS, pages).predict([("ann", item) for item in pages.index])
    np.testing.assert_allclose(ours["expected"], peer.predict_proba(counts)[:, 1], atol=1e-9)


def test_a_purchase_weighs_as_much_as_that_many_pages():
    pages = pd.Series({"tea": "tea", "boot": "boot", "new": "tea"})
    events = pd.DataFrame({"user": 1, "item": ["tea", "boot", "tea"], "event": ["view", "view", "Buy"]})
    fit = br.InterestProfiles(alpha=1, calibrate=False, purchase_weight=3).fit(events, pages)
    like, dislike = (3 + 1) / (4 + 2), (1 + 1) / (1 + 2)
    assert fit.recommend(1)["expected"].tolist() == [pytest.approx(like / (like + dislike))]


def test_textbook_draws_are_from_the_dirichlet_posterior():
    pages = pd.Series({"read": "a a a b", "other": "b b b b", "new": "a a b"})
    events = pd.DataFrame({"user": [1], "item": ["read"]})
    fit = br.InterestProfiles.textbook().fit(events, pages, draws=1500, random_seed=0)
    like, dislike = np.random.default_rng(0).beta([4, 3], [2, 6], (200_000, 2)).T
    odds = (like / dislike) ** 2 * (1 - like) / (1 - dislike)
    for table in fit.predict([(1, "new")]), fit.score_pages(1, ["a a b"]):
        np.testing.assert_allclose(
            table.loc[0, ["lower", "upper"]].astype(float),
            np.quantile(odds / (1 + odds), [0.055, 0.945]),
            atol=0.03,
        )


@pytest.mark.parametrize("by", ["expected", "lower", "upper", "thompson", "like"])
def test_textbook_pages_that_round_to_one_are_ordered_by_log_odds(by):
    pages = {"read": "tea " * 900, "other": "boot " * 9000} | {n: "tea " * n for n in (200, 400, 100, 300)}
    fit = br.InterestProfiles.textbook().fit(pd.DataFrame({"user": [1], "item": ["read"]}), pages)
    table = fit.recommend(n=3, by=by)
    assert table["expected"].tolist() == [1.0] * 3
    assert table["item"].tolist() == [400, 300, 200]


@pytest.mark.parametrize("n_opened", [3, 20])
def test_intervals_say_how_far_another_history_would_move_the_log_odds(n_opened):
    rng, words = np.random.default_rng(0), np.array([f"w{number}" for number in range(1500)])
    topics = np.arange(3000) % 6
    zipf = 1 / np.arange(1.0, 1501)
    shares = zipf * rng.lognormal(0, 1, (6, 1500))
    texts = [rng.choice(words, (500, 12), p=row / row.sum()) for row in shares]
    pages = pd.Series([" ".join(texts[topic][number // 6]) for number, topic in enumerate(topics)])
    offered, readable = list(range(300)), np.arange(300, 3000)

    def fit_on(n_pages):
        read = [rng.choice(readable[user % 6 :: 6], n_pages, replace=False) for user in range(18)]
        events = pd.DataFrame({"user": np.repeat(range(18), n_pages), "item": np.ravel(read)})
        return br.InterestProfiles().fit(events, pages, random_seed=0)

    pairs = [(user, item) for user in range(18) for item in offered[:30]]
    first, second = (logit(fit_on(n_opened).predict(pairs)[["expected", "lower", "upper"]]) for _ in range(2))
    sds = np.hypot(*((half["upper"] - half["lower"]) / 3.2 for half in (first, second)))
    assert 0.7 < ((first["expected"] - second["expected"]) / sds).std() < 1.4


@each_model
def test_every_list_holds_distinct_unseen_pages_after_updating_and_saving(model, tmp_path):
    whole = model.fit(EVENTS, PAGES, draws=10, random_seed=0)
    grown = model.fit(EVENTS[:2], PAGES[:3], draws=10, random_seed=0).update(EVENTS[2:], PAGES[2:])
    pairs = [("ann", "map"), (7, "cup"), ("ann", "cup"), ("ann", "unknown")]
    pd.testing.assert_series_equal(grown.predict(pairs)["expected"], whole.predict(pairs)["expected"])
    whole.save(tmp_path / "fit.nc")
    loaded, users = br.load(tmp_path / "fit.nc"), ["ann", 7, "nobody"]
    for by, n in product(whole.policies, (2, 5)):
        tables = [each.recommend(users, n, by) for each in (whole, loaded, grown)]
        pd.testing.assert_frame_equal(*tables[:2], check_exact=True)
        for table, user in product(tables, users):
            unseen = set(PAGES.index) - set(EVENTS["item"][EVENTS["user"] == user])
            items = table["item"][table["user"] == user]
            assert len(items) == len(unseen & set(items)) == min(n, len(unseen))
    for query in (lambda fit: fit.score_pages("ann", ["green boots"]), lambda fit: fit.top_words()):
        pd.testing.assert_frame_equal(query(loaded), query(whole), check_exact=True)


@each_model
def test_batching_changes_no_draw(model, monkeypatch):
    fit = model.fit(EVENTS, PAGES, draws=10, random_seed=0)
    pairs, lists = list(product(["ann", 7, "nobody"], [*PAGES.index, "unknown"])), fit.recommend(n=2)
    together = fit.to_arviz(pairs).posterior["expected_rating"]
    monkeypatch.setattr(type(fit), "batch_cells", fit.run.total)
    monkeypatch.setattr(type(fit), "grid_cells", len(PAGES))
    np.testing.assert_allclose(fit.to_arviz(pairs).posterior["expected_rating"], together, atol=1e-6)
    pd.testing.assert_frame_equal(fit.recommend(n=2), lists, atol=1e-6)


def test_a_visitor_gets_the_list_of_a_customer_with_the_same_pages(fit):
    columns, own = ["item", "expected"], EVENTS[EVENTS["user"] == "ann"].drop(columns="user")
    pd.testing.assert_frame_equal(fit.recommend(history=own)[columns], fit.recommend("ann")[columns])
    assert fit.recommend(history=["boot", "tent"], n=1)["item"].tolist() == ["map"]
    assert (fit.recommend(history=[])["expected"] == 0.5).all()


def test_erasing_a_customer_gives_the_fit_without_them(fit, tmp_path):
    wanted = br.InterestProfiles().fit(EVENTS[EVENTS["user"] != 7], PAGES, random_seed=0)
    erased = fit.without(users=[7])
    assert erased.events.to_dict() == wanted.events.to_dict()
    assert erased.tempering == wanted.tempering
    with pytest.raises(br.InputError, match="history=False"):
        fit.save(tmp_path / "fit.nc", history=False)


def test_events_without_pages():
    with pytest.warns(DataWarning, match="1 events.*'gone'"):
        br.InterestProfiles().fit(pd.DataFrame({"user": 1, "item": ["tea", "gone"]}), PAGES)
    with pytest.raises(br.InputError, match="Index the pages by item"):
        br.InterestProfiles().fit(EVENTS, PAGES.reset_index(drop=True))


def test_headline_readers_get_their_topics(real_data):
    path = real_data / "text" / "thucnews-titles-train.tsv"
    headlines, rng = pd.read_csv(path, sep="\t", names=["text", "topic"], quoting=3), np.random.default_rng(0)
    wanted = np.array([headlines["topic"].isin(rng.choice(10, 2, replace=False)) for _ in range(100)])
    read = np.ravel([rng.choice(np.flatnonzero(row), 10, replace=False) for row in wanted])
    fit = br.InterestProfiles().fit(
        pd.DataFrame({"user": np.arange(1000) // 10, "item": read}), headlines["text"]
    )
    lists = fit.recommend(uncertainty=False)
    assert wanted[lists["user"], lists["item"]].mean() >= 0.87
