import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesrec as br
from bayesrec.factor import fold_in

SHORT = {"draws": 100, "tune": 100, "thin": 2, "chains": 2, "random_seed": 0}
SMALL, STEADY = br.MatrixFactorization(rank=4), br.MatrixFactorization(rank=4, drift=False)


def rmse(first, second):
    return np.sqrt(np.mean((np.asarray(first) - np.asarray(second)) ** 2))


def without_missed_taste(fit, pairs):
    """A rated pair's own rating tells of its missed taste, of which these worlds have none."""
    return fit.chain_draws(fit.coded(pairs)).mean(axis=1)


@pytest.fixture(scope="module")
def simulated():
    ratings, truth = br.datasets.simulate(300, 150, 12_000, return_truth=True)
    return *ratings.split(), truth


@pytest.fixture(scope="module")
def fit(simulated):
    return STEADY.fit(simulated[0], **SHORT)


def test_intervals_cover_the_true_expected_ratings(simulated):
    table = br.MatrixFactorization().fit(simulated[0], **SHORT).predict(simulated[1])
    true = simulated[2].expected(table["user"], table["item"])
    # This world has four factors and misses no taste, so spare factors and that prior err on the wide side.
    assert 0.87 <= np.mean((table["lower"] <= true) & (true <= table["upper"])) <= 0.965


def test_the_five_movies_get_wide_sensible_intervals():
    movies = br.datasets.five_movies()
    with warnings.catch_warnings(action="error"):
        fit = br.MatrixFactorization().fit(movies, random_seed=0)
    table = fit.predict(
        pd.MultiIndex.from_product(
            [movies.users.labels, movies.items.labels], names=["user", "item"]
        ).to_frame()
    )
    assert table[["lower", "upper", "rating_lower", "rating_upper"]].stack().between(0, 5).all()
    assert (table["upper"] - table["lower"]).min() > 1.5
    love = table[table["item"] == "Love at last"].set_index("user")["expected"]
    assert love["Alice"] - 0.4 > love["Eve"] > love["Dave"] + 0.4


@pytest.mark.parametrize("levels", [(1, 2, 3, 4, 5), None])
def test_other_units_give_the_same_predictions(levels):
    frame = br.datasets.simulate(60, 40, 900, levels=levels).to_frame()
    plain = SMALL.fit(frame, **SHORT).predict(frame[:50])
    moved = SMALL.fit(frame.assign(rating=20 * frame["rating"] - 1000), **SHORT).predict(frame[:50])
    assert np.abs(((moved["expected"] + 1000) / 20 - plain["expected"]) / plain["sd"]).max() < 0.5
    assert (moved["rating_sd"] / plain["rating_sd"]).mean() == pytest.approx(20, rel=0.02)


@pytest.mark.parametrize(
    ("levels", "likelihood"),
    [((0, 1), "ordinal"), (np.arange(1, 11) / 2, "ordinal"), (range(101), "gaussian"), (None, "gaussian")],
)
def test_each_kind_of_scale_gets_its_likelihood_and_stays_inside(levels, likelihood):
    train, test = br.datasets.simulate(100, 60, 3000, levels=levels).split()
    assert SMALL.resolved(train).likelihood == likelihood
    table = SMALL.fit(train, **SHORT).predict(test)
    assert rmse(table["expected"], test.values) < 0.9 * test.values.std()
    assert (
        table[["expected", "lower", "upper", "rating_lower", "rating_upper"]]
        .stack()
        .between(train.scale.low, train.scale.high)
        .all()
    )


def test_users_who_use_more_or_less_of_a_scale_get_their_own_amplitude():
    rng = np.random.default_rng(0)
    amplitudes, quality = np.exp(rng.normal(0, 0.5, (200, 1))), rng.normal(size=40)
    true = amplitudes * (quality - quality.mean())
    matrix = true + amplitudes * rng.normal(0, 0.4, true.shape)
    frame = br.Ratings.from_matrix(matrix).to_frame()
    # One factor, and so little room for it that it can't stand in for the amplitude.
    model = br.MatrixFactorization(rank=1, priors={"interaction_sd": 1e-4, "strength": 1000})
    late = frame["user"] >= 180
    known = br.Ratings.from_frame(frame[~late])
    inside = frame["rating"].between(known.scale.low, known.scale.high)
    fit = model.fit(known, **SHORT).update(frame[late & inside])
    table = fit.predict(frame).assign(expected=without_missed_taste(fit, frame))
    for users in (slice(180), slice(180, None)):
        expected, sds = (
            table[name].to_numpy().reshape(true.shape)[users] for name in ("expected", "rating_sd")
        )
        assert rmse(expected / amplitudes[users], true[users] / amplitudes[users]) < 0.12
        assert np.corrcoef(sds.mean(axis=1), amplitudes[users, 0])[0, 1] > 0.95


def test_noise_free_ratings_stay_finite_and_are_recovered():
    rng = np.random.default_rng(0)
    train, test = br.Ratings.from_matrix(rng.normal(size=(300, 2)) @ rng.normal(size=(2, 200))).split()
    assert rmse(SMALL.fit(train, **SHORT).predict(test)["expected"], test.values) < 0.05


def test_users_who_always_give_one_value_do_not_spoil_a_long_run():
    rng = np.random.default_rng(0)
    true = rng.normal(size=(100, 2)) @ rng.normal(size=(2, 200))
    matrix = true + rng.normal(size=true.shape)
    matrix[:4] = [[3], [3], [matrix.max()], [0]]
    frame = br.Ratings.from_matrix(matrix).to_frame()
    fit = SMALL.fit(frame, **SHORT | {"tune": 2000, "chains": 1})
    table, expected = fit.predict(frame), without_missed_taste(fit, frame).reshape(true.shape)
    assert rmse(expected[:4], matrix[:4]) < 0.02
    assert rmse(expected[4:], true[4:]) < 0.25
    assert table["rating_sd"].min() > 0.005 * matrix.std()


def test_a_known_day_moves_the_prediction_and_a_new_one_is_integrated_out():
    rng = np.random.default_rng(0)
    users, items = np.divmod(np.arange(2400), 40)
    moods = rng.normal(0, 1, (60, 4))
    days = rng.integers(4, size=len(users))
    frame = pd.DataFrame(
        {
            "user": users,
            "item": items,
            "rating": moods[users, days] + rng.normal(0, 0.3, len(users)),
            "time": days * 86_400.0,
        }
    )
    fit = STEADY.fit(frame, **SHORT)
    known, untimed, later = (
        fit.predict(pairs) for pairs in (frame, frame.drop(columns="time"), frame.assign(time=1e9))
    )
    assert rmse(known["expected"], moods[users, days]) < 0.15
    pd.testing.assert_frame_equal(untimed, later)
    assert known["rating_sd"].mean() == pytest.approx(0.32, abs=0.04)
    assert untimed["rating_sd"].mean() == pytest.approx(1.05, abs=0.15)


def test_sittings_have_effects_within_their_days_in_a_fit_and_an_update():
    rng = np.random.default_rng(0)
    users, items = np.divmod(np.arange(4800), 80)
    days, hours = rng.integers(4, size=(2, len(users)))
    true = rng.normal(0, 1, (60, 4))[users, days] + rng.normal(0, 0.6, (60, 4, 4))[users, days, hours]
    times = days * 86_400.0 + hours * 3600 + rng.integers(900, size=len(users))
    frame = pd.DataFrame({"user": users, "item": items, "rating": rng.normal(true, 0.3), "time": times})
    late = (users == 7) & (days == 0)
    fit = STEADY.fit(frame[~late], **SHORT).update(frame[late])
    known = fit.predict(frame)
    assert rmse(known["expected"], true) < 0.16
    assert rmse(known["expected"][late], true[late]) < 0.25
    for shift, sd in ((0, 0.33), (8 * 3600, 0.73), (1e9, 1.2)):  # the same sitting, the same day, neither
        assert fit.predict(frame.assign(time=times + shift))["rating_sd"].mean() == pytest.approx(sd, rel=0.1)


@pytest.mark.parametrize("seconds_apart", [0, 3600])
def test_sittings_are_left_out_where_they_equal_days_or_single_ratings(seconds_apart):
    frame = br.datasets.simulate(30, 20, 300).to_frame()
    fit = SMALL.fit(frame.assign(time=frame["item"] * seconds_apart), draws=4, tune=4, random_seed=0)
    assert "day_sd" in fit.diagnose().index
    assert "sitting_sd" not in fit.diagnose().index


def test_features_predict_and_recommend_items_with_no_ratings():
    rng = np.random.default_rng(0)
    features = pd.DataFrame(
        {"quality": rng.normal(size=80), "genres": rng.choice(["Action|Comedy", "Drama", None], 80)}
    )
    likes_drama = rng.choice([-1, 1], 100)
    true = features["quality"].to_numpy() + np.outer(likes_drama, features["genres"] == "Drama")
    seen = np.where(rng.random(true.shape) < 0.5, true + rng.normal(0, 0.3, true.shape), np.nan)
    fit = SMALL.fit(br.Ratings.from_matrix(seen[:, :70]), item_features=features, **SHORT)
    table = fit.recommend(n=10, candidates=range(70, 80))
    assert not table["known_item"].any()
    assert rmse(table["expected"], true[table["user"], table["item"]]) < 0.3
    assert fit.recommend(0, n=80)["item"].isin(range(70, 80)).sum() == 10


def test_useless_features_do_no_harm(simulated, fit):
    train, test, _ = simulated
    rng = np.random.default_rng(0)
    noise = {
        "user_features": pd.DataFrame(rng.normal(size=(300, 30))),
        "item_features": pd.DataFrame(rng.normal(size=(150, 30))),
    }
    errors = [
        rmse(each.predict(test)["expected"], test.values)
        for each in (fit, SMALL.fit(train, **noise, **SHORT))
    ]
    assert errors[1] < errors[0] + 0.003


def test_probabilities_are_the_ordered_probit_of_the_stored_draws(fit):
    user = fit.users.rows.stored[:, 5]
    item = fit.items.rows.stored[:, 7]
    sizes = np.exp(fit.likelihood.responses.rows.stored[:, 5])
    score = (user[:, :-1] * item[:, :-1]).sum(axis=1) + user[:, -1] + item[:, -1]
    cutpoints = np.c_[np.zeros(len(sizes)), sizes[:, :-1].cumsum(axis=1)]
    cutpoints += fit.likelihood.center - cutpoints[:, [fit.likelihood.anchor]]
    wanted = np.diff(
        stats.norm.cdf(
            cutpoints, score[:, None], np.hypot(sizes[:, -1], fit.terms[0].fitted["day"].sd)[:, None]
        ),
        prepend=0,
        append=1,
    )
    pair = pd.DataFrame(
        {"user": fit.ratings.users.labels[[5]], "item": fit.ratings.items.labels[[7]], "rating": 4}
    )
    np.testing.assert_allclose(fit.predict_proba(pair).iloc[0], wanted.mean(axis=0), atol=1e-6)
    tree = fit.to_arviz(pair, log_likelihood=True)
    np.testing.assert_allclose(fit.chain_draws(fit.coded(pair))[0], wanted @ [1, 2, 3, 4, 5], atol=1e-5)
    np.testing.assert_allclose(np.ravel(tree.log_likelihood["rating"]), np.log(wanted[:, 3]), atol=1e-4)


@pytest.mark.parametrize("by", ["expected", "lower", "upper", "like"])
def test_the_shortlist_changes_no_list_by_more_than_monte_carlo_error(fit, by, monkeypatch):
    quick = fit.recommend(n=5, by=by)
    monkeypatch.setattr(type(fit), "shortlist", lambda self, block, n, n_sds: block.eligible)
    full = fit.recommend(n=5, by=by)
    assert np.mean(quick["item"] == full["item"]) > 0.99
    assert (
        (full["score"] - quick["score"]) <= (full["upper"] - full["lower"]) / 3.2 / np.sqrt(fit.run.total)
    ).all()


def test_update_comes_close_to_a_refit_and_needs_no_more_sweeps(simulated, fit, monkeypatch):
    train, test, _ = simulated
    others, newcomers = train.split(0.2, by="user")
    pairs = test.to_frame().query("user in @newcomers.users.labels")
    base = SMALL.fit(others, **SHORT)
    updated, refitted = base.update(newcomers).predict(pairs), fit.predict(pairs)
    assert rmse(updated["expected"], pairs["rating"]) < rmse(refitted["expected"], pairs["rating"]) + 0.015
    monkeypatch.setattr(fold_in, "_SWEEPS", 200)
    settled = base.update(newcomers).predict(pairs)
    assert np.sqrt(
        np.mean(((updated["expected"] - settled["expected"]) / settled["sd"]) ** 2)
    ) < 1.5 * np.sqrt(2 / base.run.total)
    assert (updated["sd"] / settled["sd"]).mean() == pytest.approx(1, abs=0.03)


def test_a_new_item_learns_from_successive_updates(fit):
    frame = pd.DataFrame({"user": fit.ratings.users.labels[:40], "item": "new", "rating": 5})
    once = fit.update(frame[:3])
    asked = pd.DataFrame({"user": fit.ratings.users.labels[100:], "item": "new"})
    means = [each.predict(asked)["expected"].mean() for each in (fit, once, once.update(frame[3:]))]
    assert means[0] + 0.2 < means[1] < means[2] - 0.2


def test_a_short_run_warns_and_says_what_to_change(simulated):
    with pytest.warns(br.ConvergenceWarning, match="R-hat.*thin=2") as caught:
        SMALL.fit(simulated[0], draws=10, tune=0, thin=1, random_seed=0)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ({"rank": 10**6}, {}, "rank=1000000 is past the limit"),
        ({"likelihood": "probit"}, {}, "'probit'"),
        ({"priors": {"bias": 1}}, {}, "'bias'"),
        ({"priors": {"bias_sd": -1}}, {}, "bias_sd.*-1"),
        ({}, {"draws": 10**10}, "GB.*Lower draws"),
        ({}, {"chains": 10**9}, "GB.*Lower chains"),
        ({}, {"thin": 0}, "thin.*0"),
    ],
)
def test_refusals_name_the_cause(model, options, message):
    with pytest.raises(br.InputError, match=message):
        br.MatrixFactorization(**model).fit(br.datasets.five_movies(), **options)
