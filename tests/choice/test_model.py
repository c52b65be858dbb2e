"""What the choice model promises, on logs whose truth is known."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from pandas.testing import assert_frame_equal

import bayesrec as br


def chances(fit, user=None, **options):
    return (
        fit.recommend(user, 10_000, uncertainty=False, **options).set_index("item")["expected"].sort_index()
    )


def walks(n_users=300, n_items=40, length=8):
    """Users who step from item i to item i + 1 four times in five."""
    rng = np.random.default_rng(0)
    steps = np.where(rng.random((n_users, length)) < 0.8, 1, rng.integers(n_items, size=(n_users, length)))
    items = (rng.integers(n_items, size=(n_users, 1)) + steps.cumsum(axis=1)) % n_items
    users, order = np.indices(items.shape)
    return pd.DataFrame({"user": users.ravel(), "item": items.ravel(), "order": order.ravel()})


def test_probabilities_and_every_draw_sum_to_one(fit):
    pairs = pd.DataFrame({"user": 5, "item": fit.seen.items.labels})
    assert fit.predict(pairs)["expected"].sum() == pytest.approx(1)
    np.testing.assert_allclose(fit.expected_draws(fit.coded(pairs)).sum(axis=0), 1, atol=1e-4)
    assert chances(fit, "stranger").sum() == pytest.approx(1)


def test_lists_find_tastes_and_hit_as_often_as_they_promise(fit, shop):
    table, lists = br.evaluate(fit, shop[1]), fit.recommend(n=5, uncertainty=False)
    assert (lists["user"] % 8 == lists["item"] % 8).mean() > 0.85
    assert table.loc["recall", "value"] > table.loc["recall"].filter(like="baseline").max()
    assert abs(table.loc["promised_less_real", "value"]) < 3 * table.loc["promised_less_real", "se"]


def test_the_next_pick_has_its_true_probability():
    fit = br.ChoiceModel(repeats=True).fit(walks(), random_seed=0)
    best = pd.concat([fit.recommend(history=[item - 2, item - 1, item], n=1) for item in range(2, 39)])
    assert best["item"].tolist() == list(range(3, 40))
    assert best["expected"].mean() == pytest.approx(0.805, abs=0.05)
    assert fit.similar_items(7, 1)["item"][0] == 8
    assert fit.explain(0, walks()["item"][7] + 1, 1)["item"][0] == walks()["item"][7]


def test_without_repeats_seen_items_get_nothing(shop):
    fit = br.ChoiceModel(repeats=False).fit(shop[0], random_seed=0)
    seen = shop[0].query("user == 5")
    assert (fit.predict(seen)[["expected", "upper"]] == 0).all(axis=None)
    assert chances(fit, 5).sum() == pytest.approx(1)


def test_a_visitor_without_history_gets_what_is_popular_now():
    rng = np.random.default_rng(0)
    days = rng.uniform(0, 100, 4000)
    items = np.where(rng.random(4000) < 0.3, 100 + days // 30, rng.integers(30, size=4000)).astype(int)
    log = pd.DataFrame({"user": rng.integers(500, size=4000), "item": items, "time": 1.7e9 + days * 86_400})
    fit = br.ChoiceModel().fit(log, random_seed=0)
    assert log["item"].mode()[0] != 103
    assert fit.top_items(1)["item"][0] == fit.recommend("nobody", 1)["item"][0] == 103


def test_the_order_of_rows_does_not_matter(shop):
    baskets = shop[0].assign(time=shop[0]["time"] // 604_800 * 604_800)
    first, second = (
        br.ChoiceModel().fit(log, random_seed=0) for log in (baskets, baskets.sample(frac=1, random_state=0))
    )
    assert_frame_equal(first.recommend(range(9)), second.recommend(range(9)), check_exact=True)


@pytest.mark.parametrize("telling", ["view", "purchase"])
def test_what_a_kind_is_worth_is_learnt(shop, telling):
    noise = shop[0].assign(item=shop[0]["item"].sample(frac=1, random_state=0).to_numpy())
    other = ({"view", "purchase"} - {telling}).pop()
    log = pd.concat([shop[0].assign(event=telling), noise.assign(event=other, time=noise["time"] - 60)])
    worth = br.ChoiceModel().fit(log, random_seed=0).worth
    assert worth[telling] == 1
    assert worth[other] < 0.4


def test_large_counts_weigh_more_where_they_say_more(shop):
    noise = shop[0].assign(item=shop[0]["item"].sample(frac=1, random_state=0).to_numpy())
    log = pd.concat([shop[0].assign(count=50), noise.assign(count=1)]).drop(columns="time")
    assert br.ChoiceModel().fit(log, random_seed=0).predictor.plan.worth.exponent > 0.2


@pytest.mark.parametrize("against", [{"event": "order_cancelled"}, {"event": "dislike"}, {"count": -1}])
def test_negative_events_never_count_in_favour(fit, shop, against):
    log, liked = shop[0].assign(event="buy", count=1), chances(fit, 5).idxmax()
    refusals = pd.DataFrame(
        {"user": [*range(400), 5], "item": [999] * 400 + [liked], "time": log["time"].max()}
    )
    after = br.ChoiceModel().fit(
        pd.concat([log, refusals.assign(**{"event": "buy", "count": 1} | against)]), random_seed=0
    )
    assert chances(after, "stranger").idxmin() == 999
    assert chances(after, 5)[liked] == chances(after, 5).min()


def test_an_item_without_events_is_placed_by_its_text(shop):
    texts = pd.Series({item: f"product {item:03} of kind{item % 8}" for item in range(128)})
    fit = br.ChoiceModel().fit(shop[0], texts, random_seed=0)
    best = fit.recommend(range(80), 1, candidates=range(120, 128))
    assert (best["item"] % 8 == best["user"] % 8).mean() > 0.8
    assert not best["known_item"].any()


def test_a_history_gives_much_the_same_as_its_user(fit, shop):
    own = chances(fit, history=shop[0].query("user == 5").drop(columns="user"))
    np.testing.assert_allclose(np.log(own), np.log(chances(fit, 5)), atol=0.5)
    with pytest.warns(br.DataWarning, match="'typo'"):
        assert chances(fit, history=["typo"]).equals(chances(fit, history=[]))


def test_update_takes_in_users_items_and_time(fit, shop):
    fresh = pd.DataFrame({"user": [*range(100), "new"], "item": "fresh", "time": shop[1]["time"].max()})
    updated = fit.update(pd.concat([shop[1], fresh]))
    assert updated.predictor.logits is fit.predictor.logits
    assert "fresh" in updated.top_items(5)["item"].tolist()
    assert updated.recommend("new")["known_user"].all()
    assert "fresh" not in fit.seen.items.labels


def test_intervals_anticipate_another_sample_of_users():
    log = br.datasets.simulate_events(1200, 120, 20_000)
    fits = [br.ChoiceModel().fit(log[log["user"] // 600 == half], random_seed=half) for half in (0, 1)]
    ratios = []
    for _, history in br.datasets.simulate_events(40, 120, 600, random_seed=1).groupby("user"):
        visited = [fit.with_visitor(history)[0] for fit in fits]
        pairs = visited[0].recommend(uncertainty=False)
        first, second = (np.log(fit.expected_draws(fit.coded(pairs))) for fit in visited)
        ratios.append((first - second).mean(axis=1) / np.sqrt(first.var(axis=1) + second.var(axis=1)))
    assert 0.7 < np.std(ratios) < 1.4


def test_erased_users_and_histories_leave_no_trace(shop, tmp_path):
    log = shop[0].assign(user="person-" + shop[0]["user"].astype(str) + "!")
    fit = br.ChoiceModel().fit(log, random_seed=0)
    erased, never = (
        fit.without(users=["person-5!"]),
        br.ChoiceModel().fit(log.query("user != 'person-5!'"), random_seed=0),
    )
    assert_frame_equal(erased.recommend(n=2, uncertainty=False), never.recommend(n=2, uncertainty=False))
    fit.save(tmp_path / "fit.nc", history=False)
    assert b"person-" not in (tmp_path / "fit.nc").read_bytes()
    loaded = br.load(tmp_path / "fit.nc")
    assert len(loaded.events) == 0
    assert (loaded.recommend(history=[3, 11, 19], n=3)["item"] % 8 == 3).all()


@pytest.mark.parametrize("plot", [az.summary, az.plot_forest, az.plot_trace, az.plot_rank])
def test_arviz_needs_no_arguments(fit, tmp_path, plot):
    fit.save(tmp_path / "fit.nc")
    saved = az.from_netcdf(tmp_path / "fit.nc")
    assert set(saved.posterior.dims) <= set(saved.posterior.coords)
    assert saved.posterior.to_dataset().equals(fit.to_arviz().posterior.to_dataset())
    plot(saved if plot in (az.summary, az.plot_trace) else fit.to_arviz())
    plt.close("all")


def test_the_laplace_posterior_is_that_of_the_pymc_model():
    fit = br.ChoiceModel().fit(walks(150), random_seed=0)
    weights, logit = fit.weights()["weight"].to_numpy(), fit.predictor.logits[0]
    density, root = fit.to_pymc().compile_logp(mode="FAST_COMPILE"), logit.root[logit.varies]
    for step in np.random.default_rng(0).normal(size=(3, root.shape[1])) * 0.2:
        above, below = (density({"weight": weights + sign * root @ step}) for sign in (1, -1))
        deviation = root @ step
        wanted = deviation @ np.linalg.solve(root @ root.T, deviation)
        assert 2 * density({"weight": weights}) - above - below == pytest.approx(wanted, rel=0.1)
        assert abs(above - below) < 0.4


def test_counting_on_a_cluster_changes_nothing(fit, shop):
    with Client(processes=True, host="127.0.0.1", dashboard_address=None, n_workers=1) as client:
        remote = br.ChoiceModel().fit(shop[0], random_seed=0, client=client)
        assert_frame_equal(remote.recommend(range(5), client=client), fit.recommend(range(5)))


@pytest.mark.parametrize(
    "extra", [{}, {"order": [0, 1, 0]}, {"time": [1.7e9, 1.8e9, np.nan]}, {"count": [1, 0, 9]}]
)
@pytest.mark.parametrize("rows", [1, 3])
def test_tiny_logs_give_probabilities(extra, rows):
    log = pd.DataFrame({"user": ["a", "a", "b"], "item": ["x", "y", "x"], **extra})[:rows]
    table = br.ChoiceModel().fit(log, random_seed=0).recommend(["a", "b", "c"])
    np.testing.assert_allclose(table.groupby("user")["expected"].sum(), 1, atol=1e-5)
    assert table.notna().all(axis=None)


@pytest.mark.parametrize(
    ("options", "columns", "words"),
    [
        ({"horizon": 14}, {}, "horizon=14.*14D"),
        ({"horizon": "14D"}, {}, "needs events with a time"),
        ({"horizon": "next"}, {}, "time or an order"),
        ({"horizon": "14D"}, {"time": [1.7e9, 1.7e9 + 60]}, "longer than"),
        ({"repeats": "yes"}, {}, "repeats"),
        ({"target": "buy"}, {"event": "view"}, "which has 'view'"),
        ({}, {"event": "refund"}, "None of the 2 events"),
    ],
)
def test_bad_options_name_the_cause(options, columns, words):
    with pytest.raises(br.InputError, match=words):
        br.ChoiceModel(**options).fit(pd.DataFrame({"user": 1, "item": [1, 2], **columns}))
