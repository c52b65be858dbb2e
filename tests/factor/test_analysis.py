import dataclasses

import arviz as az
import numpy as np
import pandas as pd
import pytest

import bayesrec as br
from bayesrec.factor.design import Design
from bayesrec.factor.sweep import Chain
from bayesrec.posterior.diagnostics import r_hat_and_ess
from bayesrec.ranking.pairs import Pairs

SHORT = {"draws": 100, "tune": 60, "thin": 1, "chains": 2, "random_seed": 0}
SMALL = br.MatrixFactorization(rank=2, pattern_rank=0)
PLAIN = br.MatrixFactorization(2, "gaussian", user_noise=False, pattern_rank=0)


def world(seed=0, n_users=200, n_items=120, share=0.3):
    """Return ratings on which the phone, the price and an item's length have known effects, and features."""
    rng = np.random.default_rng(seed)
    users, items = np.nonzero(rng.random((n_users, n_items)) < share)
    features = pd.DataFrame({"length": rng.normal(100, 20, n_items), "noise": rng.normal(size=n_items)})
    quality = 0.02 * (features["length"].to_numpy() - 100) + rng.normal(0, 0.3, n_items)
    frame = pd.DataFrame({"user": users, "item": items, "price": rng.normal(10, 4, len(users))})
    frame["device"] = np.where(rng.random(len(users)) < rng.beta(0.3, 0.3, n_users)[users], "phone", "tv")
    frame["truth"] = quality[items] + rng.normal(0, 0.5, n_users)[users] - 0.05 * frame["price"]
    frame["truth"] += 0.6 * (frame["device"] == "phone")
    return frame.assign(rating=frame["truth"] + rng.normal(0, 0.6, len(users))), features


@pytest.fixture(scope="module")
def fit():
    frame, features = world()
    return SMALL.fit(
        br.Ratings.from_frame(frame, context=["device", "price"]), item_features=features, **SHORT
    )


def test_effects_are_in_ratings_and_the_users_own_units(fit):
    table = fit.effects().set_index(["term", "level"])
    contrast = table.loc[("device", "phone"), "effect"] - table.loc[("device", "tv"), "effect"]
    assert contrast == pytest.approx(0.6, abs=0.06)
    for term, truth in (("price", -0.05), ("length", 0.02), ("noise", 0.0)):
        assert abs(table.loc[(term, ""), "effect"] - truth) < 3 * table.loc[(term, ""), "sd"]
    assert table.loc[("price", ""), "sd"] < 0.003
    assert (table["ess_bulk"] > 60).all()


def test_a_pair_without_its_context_is_averaged_over_it(fit):
    pairs = pd.DataFrame(
        {"user": 3, "item": [500] * 4, "device": ["phone", "tv", None, "watch"], "price": 10.0}
    )
    table = fit.predict(pairs)
    share = (fit.ratings.context["device"] == "phone").mean()
    assert table["expected"][2] == pytest.approx(table["expected"][:2] @ [share, 1 - share], abs=0.01)
    assert table["rating_sd"][2] ** 2 - table["rating_sd"][0] ** 2 == pytest.approx(0.09, abs=0.04)
    assert table["rating_sd"][3] > table["rating_sd"][0]


def test_the_context_step_draws_from_its_exact_conditional():
    frame = world(1, 12, 10, 0.6)[0]
    frame["w"] = np.resize([1.0, 2.5, 0.5], len(frame))
    ratings = br.Ratings.from_frame(frame, context=["price"], weight="w")
    design = Design.of(ratings)
    chain, drawn = Chain(design, PLAIN.resolved(ratings).parts(design), 0, (0,)), []
    chain.sweep()
    chain.embeddings.set_scores(0, 12)
    step, users = chain.others[0], chain.embeddings.sides["users"]
    step.add_scores(0, 12, 1.0, chain.scores)
    price = frame["price"].to_numpy()[design.rows]
    matrix = np.c_[(price - price.mean()) / price.std(), np.eye(12)[design.user_of]]
    weights = frame["w"].to_numpy()[design.rows] * chain.roots[0] ** 2
    targets = (chain.latent - chain.scores)[: len(design)] + matrix @ np.r_[
        step.coefficients, users.rows[:, -1]
    ]
    prior = np.r_[4.0, np.full(12, users.precisions[0, -1, -1])]
    covariance = np.linalg.inv(matrix.T * weights @ matrix + np.diag(prior))
    mean = covariance @ (
        matrix.T @ (weights * targets) + prior * np.r_[0, users.rows[:, -1] - users.bias_deviations()]
    )
    for number in range(3000):
        chain._key = number
        step.draw()
        drawn.append(np.r_[step.coefficients, users.rows[:, -1]])
    white = np.linalg.solve(np.linalg.cholesky(covariance), (drawn - mean).T)
    assert np.abs(white.mean(axis=1)).max() < 4.5 / np.sqrt(3000)
    assert np.abs(np.cov(white) - np.eye(13)).max() < 6.5 / np.sqrt(3000)


@pytest.mark.parametrize("likelihood", ["ordinal", "gaussian"])
def test_a_weight_of_two_is_a_rating_given_twice(likelihood):
    once = br.datasets.simulate(25, 15, 220).to_frame().drop(columns="time")
    once["w"] = 1.0 + (once.index % 2)
    weighted = br.Ratings.from_frame(once, weight="w")
    rows = np.r_[np.arange(len(once)), np.flatnonzero(once["w"] == 2)]
    codes = weighted.user_codes[rows], weighted.item_codes[rows]
    twice = br.Ratings(weighted.users, weighted.items, *codes, weighted.values[rows], None, weighted.scale)
    # The sampler takes a pair once, so the second time it is with a weight that differs in the last digit.
    twice = dataclasses.replace(twice, weights=np.where(np.arange(len(rows)) < len(once), 1.0, 1 - 1e-7))
    model = br.MatrixFactorization(2, likelihood, user_noise=False, pattern_rank=0, priors={"strength": 50})
    pairs = Pairs.crossing(np.arange(0, 25, 4), np.arange(15))
    first, second, plain = (
        model.fit(data, draws=1000, tune=100, thin=2, chains=2, random_seed=0).chain_draws(pairs)
        for data in (weighted, twice, dataclasses.replace(weighted, weights=None))
    )

    def errors_apart(one, other):
        variance = sum(each.var(axis=1) / r_hat_and_ess(each, 2)[1] for each in (one, other))
        return np.sqrt(np.mean((one.mean(axis=1) - other.mean(axis=1)) ** 2 / variance))

    assert errors_apart(first, second) < 2 < 4 < errors_apart(first, plain)
    assert np.mean(first.std(axis=1) / second.std(axis=1)) == pytest.approx(1, abs=0.03)


def test_assigned_ratings_correct_for_selection():
    rng = np.random.default_rng(0)
    true = rng.normal(0, 0.5, (300, 1)) + rng.normal(0, 0.5, 60) + rng.normal(0, 1, (300, 60))
    chosen, assigned = rng.random(true.shape) < 0.6 * (true > 0) + 0.05, rng.random(true.shape) < 0.05
    frame = br.Ratings.from_matrix(true).to_frame().assign(at_random=assigned.ravel())
    train, test = frame[(chosen | assigned).ravel()], frame.sample(3000, random_state=0)[["user", "item"]]
    naive = SMALL.fit(train.drop(columns="at_random"), **SHORT)
    fit = SMALL.fit(br.Ratings.from_frame(train, assigned="at_random"), **SHORT)
    new = test[~(chosen | assigned)[test["user"], test["item"]]]
    assert naive.predict(new)["expected"].mean() > true.mean() + 0.4
    assert fit.predict(new)["expected"].mean() == pytest.approx(true.mean(), abs=0.15)
    listed = fit.recommend(0, 5)
    draws = fit.to_arviz([(0, item) for item in fit.ranks(0)["item"].values])["posterior"]["expected_rating"]
    among = (draws.to_numpy().argsort().argsort() >= draws.sizes["pair"] - 5).mean(axis=(0, 1))
    np.testing.assert_allclose(
        pd.Series(among, fit.ranks(0)["item"])[listed["item"]], listed["p_top"], atol=0.03
    )


def test_drift_widens_intervals_for_later_dates():
    rng = np.random.default_rng(0)
    users, items = np.divmod(np.arange(4000), 40)
    levels = rng.normal(0, 0.4, (100, 8)).cumsum(axis=1)
    months = rng.integers(8, size=len(users))
    frame = pd.DataFrame({"user": users, "item": items, "time": months * 30 * 86_400.0})
    fit = SMALL.fit(frame.assign(rating=rng.normal(levels[users, months], 0.3)), **SHORT)
    assert fit.to_arviz()["posterior"]["drift_sd"].mean() == pytest.approx(0.4, abs=0.05)
    asked = pd.DataFrame({"user": range(100), "item": 99})
    now, soon, late = (fit.predict(asked.assign(time=month * 30 * 86_400.0)) for month in (np.nan, 8, 16))
    assert np.corrcoef(now["expected"], levels[:, -1])[0, 1] > 0.97
    assert (late["sd"] ** 2 - soon["sd"] ** 2).median() == pytest.approx(8 * 0.16, rel=0.3)


def test_one_rave_does_not_lead_the_chart_and_its_values_are_averages_over_users():
    frame = br.datasets.simulate(150, 40, 2500).to_frame()
    fit = SMALL.fit(pd.concat([frame, frame[:1].assign(item=999, rating=5)]), **SHORT)
    chart = fit.top_items(41)
    assert chart["item"][0] != 999
    everyone = fit.predict([(user, item) for item in chart["item"] for user in fit.ratings.users.labels])
    np.testing.assert_allclose(
        chart["expected"], everyone.groupby("item", sort=False)["expected"].mean(), atol=0.05
    )
    assert (
        chart.set_index("item").eval("upper - lower").idxmax(),
        fit.top_items(3)["p_top"].sum() > 1.5,
    ) == (999, True)


def test_explain_names_a_rating_whose_absence_moves_the_prediction_as_it_says():
    frame = br.datasets.simulate(150, 40, 1200).to_frame().drop(columns="time")
    fit, agreed = SMALL.fit(frame, **SHORT), []
    for user in frame["user"].value_counts().loc[lambda counts: counts.between(3, 8)].index[:8]:
        item = fit.recommend(user, 8)["item"].iloc[-1]
        table = fit.explain(user, item)
        before = fit.predict([(user, item)])["expected"][0]
        assert sum(table.attrs["parts"].values()) == pytest.approx(before)
        refit = SMALL.fit(frame.query("user != @user or item != @table.item[0]"), **SHORT)
        agreed.append((before - refit.predict([(user, item)])["expected"][0]) / table["effect"][0])
    assert np.mean(np.array(agreed) > 0) >= 7 / 8
    assert 0.5 < np.median(agreed) < 2


def test_prior_draws_match_the_twins_and_feed_arviz():
    import pymc as pm

    frame = (
        br.datasets.simulate(20, 12, 120).to_frame().assign(arm=lambda rows: np.resize(["a", "b"], len(rows)))
    )
    ratings = br.Ratings.from_frame(frame, context=["arm"])
    tree = SMALL.fit(ratings, **SHORT | {"draws": 500}).to_arviz(prior=True)
    twin = pm.sample_prior_predictive(1000, SMALL.to_pymc(ratings), random_seed=0)
    own, other = (np.ravel(each["prior_predictive"]["rating"]) for each in (tree, twin))
    np.testing.assert_allclose(
        *(np.unique(each, return_counts=True)[1] / each.size for each in (own, other)), atol=0.02
    )
    assert {"prior", "likelihood"} <= set(az.psense_summary(tree, var_names=["noise_sd", "day_sd"]).columns)
