"""Splits of logs, and scores of picks against sums by hand."""

import numpy as np
import pandas as pd
import pytest

import bayesrec as br
from bayesrec.data.event_splits import windows
from bayesrec.data.events import Events

DAY = 86_400
LOG = pd.DataFrame(
    {
        "user": list("aaabbbccd"),
        "item": list("xyzxywxvv"),
        "time": 1_704_067_200 + DAY * np.array([0, 1, 30, 0, 2, 2, 3, 29, 30]),
    }
)


@pytest.mark.parametrize(
    ("at", "tested"), [("last", "az bw by cv"), ("2024-01-30", "az cv dv"), ("1D", "az dv"), (None, "az dv")]
)
def test_the_test_is_what_came_later(at, tested):
    train, test = br.split_events(LOG, at)
    assert " ".join(test["user"] + test["item"]) == tested
    assert len(train) + len(test) == len(LOG)


@pytest.mark.parametrize(
    ("at", "words"), [("2030-01-01", "no test"), ("soon", "not a date"), (14, "not a date")]
)
def test_bad_splits_are_refused(at, words):
    with pytest.raises(br.InputError, match=words):
        br.split_events(LOG, at)


def test_rolling_windows_never_train_on_their_future(shop):
    for train, test in windows(Events.of(shop[0]), 3, "7D"):
        assert train.times.max() < test.times.min() <= test.times.max() < test.times.min() + 7 * DAY
    table = br.cross_validate(br.ChoiceModel(), shop[0], 2, "7D", draws=5)
    assert table.loc["recall", "value"] > table.loc["recall", "popularity_baseline"]
    assert table.loc["recall", "fold_sd"] > 0


def test_scores_equal_sums_by_hand(fit, shop):
    test, lists = shop[1][["user", "item"]].drop_duplicates(), fit.recommend(n=4, uncertainty=False)
    table = br.evaluate(fit, shop[1], 4, lists={"same": lists.sample(frac=1, random_state=0)})
    hits = test.merge(lists, how="left").assign(loss=-np.log(fit.predict(test)["expected"]))
    by_user = hits.assign(hit=hits["position"].notna()).groupby("user")
    wanted = {
        "hit_rate": by_user["hit"].max().mean(),
        "recall": by_user["hit"].mean().mean(),
        "log_loss": by_user["loss"].mean().mean(),
        "promised_hits": lists[lists["user"].isin(test["user"])].groupby("user")["expected"].sum().mean(),
    }
    assert table["value"][list(wanted)].to_dict() == pytest.approx(wanted)
    assert table.loc["ndcg", "same"] == pytest.approx(table.loc["ndcg", "value"])
    assert br.check_promises(fit, shop[1], 4, groups=1)["real"][1] == pytest.approx(wanted["recall"])


def test_baselines_by_hand():
    log = pd.concat([LOG, LOG[:1].assign(time=LOG["time"][1])])
    fit = br.ChoiceModel(repeats=True, horizon="2D").fit(log, random_seed=0)
    test = pd.DataFrame({"user": list("abcd"), "item": list("xxvv")})
    found = br.evaluate(fit, test, 1).loc["hit_rate"].filter(like="baseline")
    # The most picked item is x, and lately v. Each user's own best is x, one of y and w, v, and v.
    assert found.tolist() == [0.5, 0.5, 0.75]


def test_only_picks_that_could_be_listed_count():
    fit = br.ChoiceModel(repeats=False).fit(LOG, random_seed=0)
    test = pd.DataFrame(
        {"user": list("aaaez"), "item": ["x", "w", "new", "x", "y"], "event": ["buy"] * 4 + ["refund"]}
    )
    assert br.evaluate(fit, test).attrs["picks_scored"] == 1
    assert br.evaluate(fit, test, newcomers=True).loc["recall", "value"] == 0.75
    only = br.evaluate(fit, test, candidates=["w", "x"])["value"]
    assert only[["log_loss", "promised_hits"]].tolist() == pytest.approx([0, 1])
    with pytest.raises(br.InputError, match="No test event"):
        br.evaluate(fit, test[:1])
    with pytest.raises(br.InputError, match="among"):
        br.evaluate(fit, test, among="test")


def test_plots_and_the_report(fit, shop, tmp_path):
    titles = {item: f"<b>thing {item}" for item in range(120)}
    br.write_report(fit, tmp_path / "page.html", shop[1], titles)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert all(words in page for words in ("Popular lately", "&lt;b&gt;thing", "A visitor", "<img"))
    assert br.plots.top_n(fit, 3).get_xlabel() == "Probability of a pick"
    assert br.plots.rank_probabilities(fit, 3).get_title()
    assert br.plots.promises(fit, shop[1]).get_title()
