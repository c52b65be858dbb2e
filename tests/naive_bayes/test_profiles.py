import numpy as np
import pandas as pd
import pytest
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


@pytest.fixture(scope="module")
def fit():
    return br.InterestProfiles().fit(EVENTS, PAGES, random_seed=0)


def test_lists_hold_unopened_pages_of_the_customers_topic(fit):
    lists = fit.recommend(n=1).set_index("user")
    assert lists["item"].to_dict() == {"ann": "cup", 7: "map"}
    assert lists["expected"].between(lists["lower"], lists["upper"]).all()
    assert (lists["upper"] < 0.9).all() and lists["known_item"].all()
    assert set(fit.recommend("ann", n=9)["item"]) == {"cup", "boot", "tent", "map"}


def test_a_stranger_gets_even_odds(fit):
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


def test_updating_saving_and_batching_change_nothing(fit, tmp_path):
    grown = br.InterestProfiles().fit(EVENTS[:2], PAGES[:3], random_seed=0).update(EVENTS[2:], PAGES[2:])
    pairs = [("ann", "map"), (7, "cup"), ("ann", "cup"), ("ann", "unknown")]
    pd.testing.assert_series_equal(grown.predict(pairs)["expected"], fit.predict(pairs)["expected"])
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(br.load(tmp_path / "fit.nc").recommend(), fit.recommend())
    together, alone = (fit.to_arviz(given).posterior["expected_rating"] for given in (pairs, pairs[2:3]))
    np.testing.assert_allclose(together[..., 2], alone[..., 0], atol=1e-6)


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
