"""What naive Bayes on ratings and the regression on features both promise."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesrec as br
from bayesrec.ranking.pairs import Pairs
from benchmarks.intervals import covered, simulated

MODELS = {
    "naive Bayes": br.NaiveBayesCF(),
    "naive Bayes by users": br.NaiveBayesCF(evidence="users"),
    "textbook naive Bayes": br.NaiveBayesCF.textbook(),
    "regression": br.ContentRegression(),
    "textbook regression": br.ContentRegression.textbook(),
}
LEVELS = [-1, 0, 0.5, 2]
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
seeds = given(st.integers(0, 10**6))


def random_case(seed, n_items=None):
    """Return ratings, item features, and all pairs of their ids and an unknown one."""
    rng = np.random.default_rng(seed)
    n_users, n_items = rng.integers(1, 12), n_items or rng.integers(2, 25)
    pairs = pd.DataFrame(np.ndindex(n_users + 1, n_items + 1), columns=["user", "item"])
    frame = pairs.query("user < @n_users and item < @n_items")
    frame = frame.sample(rng.integers(2, len(frame) + 1), random_state=rng)
    features = pd.DataFrame(rng.normal(size=(n_items, 2))).add_prefix("x").rename_axis("item")
    return frame.assign(rating=rng.choice(LEVELS[:3], len(frame))), features, pairs


def fitted(model, frame, features, levels=LEVELS, **options):
    if isinstance(model, br.ContentRegression):
        options["item_features"] = features
    return model.fit(br.Ratings.from_frame(frame, levels=levels), **{"draws": 25, "random_seed": 0} | options)


@every_model
@settings(max_examples=10)
@seeds
def test_probabilities_sum_to_one_whatever_the_row_order_and_ids(model, seed):
    frame, features, pairs = random_case(seed)
    probabilities = fitted(model, frame, features).predict_proba(pairs)
    assert (probabilities >= 0).all(axis=None)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)

    def renamed(code):
        return f"id {code * 7919 % 101}"

    def with_new_ids(table):
        return table.assign(user=table["user"].map(renamed), item=table["item"].map(renamed))

    other = fitted(model, with_new_ids(frame[::-1]), features.rename(renamed)[::-1])
    np.testing.assert_allclose(other.predict_proba(with_new_ids(pairs)), probabilities, atol=1e-9)


def test_the_ratings_left_out_of_a_large_set_ignore_row_order_and_ids():
    frame = br.datasets.simulate(600, 300, 35_000).to_frame()
    other = frame[::-1].assign(user=-frame["user"], item=-frame["item"])
    first, second = (
        br.NaiveBayesCF().fit(table).predict_proba(table.loc[range(50)]) for table in (frame, other)
    )
    np.testing.assert_allclose(first, second, atol=1e-6)


@every_model
@settings(max_examples=5)
@seeds
def test_update_equals_fitting_everything(model, seed):
    frame, features, pairs = random_case(seed)
    early, late = frame[: len(frame) // 2], frame[len(frame) // 2 :]
    revised = pd.concat([late, early[:1].assign(rating=2)])
    updated = fitted(model, early, features).update(revised)
    whole = fitted(model, pd.concat([early[1:], revised]), features)
    np.testing.assert_allclose(updated.predict_proba(pairs), whole.predict_proba(pairs), atol=1e-9)


@every_model
@pytest.mark.parametrize("n_items", [5, 24])
def test_batches_threads_and_saving_change_no_draw(model, n_items, tmp_path):
    frame, features, table = random_case(3, n_items)
    fit = fitted(model, frame, features, cores=1).update(
        pd.DataFrame({"user": [0], "item": [99], "rating": [2]})
    )
    pairs = fit.coded(table)
    draws = fit.expected_draws(pairs)
    assert draws.std(axis=1).min() > 0
    for row in range(0, len(pairs), 7):
        np.testing.assert_array_equal(
            fit.expected_draws(pairs[row : row + 1], slice(11, 18))[0], draws[row, 11:18]
        )
    assert fit.expected_draws(pairs[:0]).shape == (0, 50)
    fit.save(tmp_path / "fit.nc")
    loaded = br.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.predict(table), fit.predict(table), check_exact=True)
    pd.testing.assert_frame_equal(loaded.recommend(n=3), fit.recommend(n=3), check_exact=True)


@every_model
def test_ranks_and_next_ratings_come_from_the_same_draws(model):
    frame, features, _ = random_case(3, 24)
    fit = fitted(model, frame, features)
    draws = fit.expected_draws(Pairs.crossing(np.array([0]), np.arange(fit.ratings.n_items)))
    top = fit.recommend(0, n=4, include_rated=True)
    in_top = (-draws).argsort(axis=0).argsort(axis=0) < 4
    np.testing.assert_allclose(top["p_top"], in_top.mean(axis=1)[fit.ratings.items.codes(top["item"])])
    if isinstance(model, br.NaiveBayesCF):  # the regression's likelihood counts missed taste as noise
        pairs = Pairs.crossing(np.array([0]), np.arange(3))
        np.testing.assert_allclose(fit.draw_predictive(pairs).mean(), draws[:3].ravel(), atol=1e-5)


DEFAULTS = pytest.mark.parametrize("model", [MODELS["naive Bayes"], MODELS["regression"]], ids=type)


@pytest.fixture(scope="module")
def world():
    return simulated(16, 21_000, seed=7)


@DEFAULTS
def test_intervals_cover_pairs_and_averages_where_the_model_misses_taste(model, world):
    fit = fitted(model, world.train, world.features, None, draws=100)
    draws = fit.expected_draws(Pairs.crossing(np.arange(400), np.arange(250))).T.reshape(-1, 400, 250)
    pairs = covered(draws, world.truth)
    averages = [covered(draws.mean(axis=axis + 1), world.truth.mean(axis=axis)) for axis in (0, 1)]
    for inside in (pairs[world.rated], pairs[~world.rated], *averages):
        assert 0.82 < inside.mean() < 0.95


@DEFAULTS
def test_draws_average_to_the_point_prediction_of_rated_and_unrated_pairs(model):
    ratings = br.datasets.simulate(30, 20, 300)
    fit = fitted(model, ratings.to_frame(), pd.DataFrame({"x": np.sqrt(range(20))}), None, draws=5000)
    pairs = Pairs.crossing(np.arange(-1, 8), np.arange(-1, 20))
    np.testing.assert_allclose(fit.expected_draws(pairs).mean(axis=1), fit.expected(pairs), atol=0.04)


@DEFAULTS
def test_a_pairs_own_rating_moves_it_by_its_lasting_share(model, world):
    pair = world.test[:1]
    low, high = (
        fitted(model, pd.concat([world.train, pair.assign(rating=rating)]), world.features, None).predict(
            pair
        )
        for rating in (2, 4)
    )
    assert 0.2 < (high["expected"] - low["expected"]).item() / 2 < 0.45


@DEFAULTS
def test_a_small_update_of_a_large_fit_is_near_a_refit_and_many_end_in_one(model, world):
    newcomer = pd.DataFrame({"user": 400, "item": range(10), "rating": 1})
    panned = pd.DataFrame({"user": range(150), "item": 250, "rating": 1})
    new, pairs = pd.concat([newcomer, panned]), [(400, 20), (400, 21), (200, 250), (3, 3)]
    updated = fitted(model, world.train, world.features, None).update(new)
    assert updated.n_stale == len(new)
    whole = fitted(model, pd.concat([world.train, new]), world.features, None)
    np.testing.assert_allclose(*(fit.predict(pairs)["expected"] for fit in (updated, whole)), atol=0.15)
    assert updated.update(world.test[:300]).n_stale == 0


@every_model
def test_a_visitor_gets_nearly_the_list_of_a_new_user_even_if_one_is_called_visitor(model, world):
    train = world.train[:4000].astype({"user": object}).replace({"user": {3: "visitor"}})
    fit = fitted(model, train, world.features, None)
    history = pd.DataFrame({"item": range(8), "rating": [1, 2, 1, 5, 1, 1, 2, 3]})
    listed = fit.recommend(history=history, n=240)
    assert set(listed["item"]).isdisjoint(history["item"])
    wanted = fit.update(history.assign(user="new")).predict(listed.assign(user="new"))
    np.testing.assert_allclose(listed["expected"], wanted["expected"], atol=0.2)
    assert listed["expected"].mean() < train["rating"].mean() - 0.2


@every_model
def test_erasing_users_gives_the_fit_without_them(model):
    frame, features, pairs = random_case(4, 6)
    erased = fitted(model, frame, features).without(users=[0, 2])
    wanted = fitted(model, frame[~frame["user"].isin([0, 2])], features)
    np.testing.assert_allclose(erased.predict_proba(pairs), wanted.predict_proba(pairs), atol=1e-6)
    assert {0, 2}.isdisjoint(erased.ratings.users.labels)


@every_model
def test_a_file_without_history_predicts_unrated_pairs_alike_or_is_refused(model, world, tmp_path):
    fit, path = fitted(model, world.train[:2000], world.features, None), tmp_path / "fit.nc"
    if isinstance(model, br.NaiveBayesCF):
        with pytest.raises(br.InputError, match="history=False"):
            fit.save(path, history=False)
        return
    fit.save(path, history=False)
    loaded, pairs, history = br.load(path), world.test[:50], {1: 5, 2: 1, "unknown": 2}
    assert len(loaded.ratings) == 0
    pd.testing.assert_frame_equal(loaded.predict(pairs), fit.predict(pairs))
    pd.testing.assert_frame_equal(loaded.recommend(history=history), fit.recommend(history=history))
    gone = loaded.without(users=pairs["user"][0]).predict(pairs)
    assert not gone["known_user"][0]
    assert gone["expected"][1] == pytest.approx(fit.predict(pairs)["expected"][1])


@pytest.fixture(scope="module")
def u1(real_data):
    folder = real_data / "ml-100k"
    train, test = (
        pd.read_csv(folder / name, sep="\t", names=["user", "item", "rating", "time"])
        for name in ("u1.base", "u1.test")
    )
    genres = pd.read_csv(folder / "u.item", sep="|", header=None, encoding="latin-1", index_col=0).iloc[:, 4:]
    return train, test, genres


def scores(fit, test):
    """Return the RMSE, the log loss, and the share of randomised PIT values in the central 90%."""
    probabilities, cells = fit.predict_proba(test).to_numpy(), (np.arange(len(test)), test["rating"] - 1)
    pit = probabilities.cumsum(axis=1)[cells] - probabilities[cells] * np.random.default_rng(0).random(
        len(test)
    )
    errors = fit.expected(fit.coded(test)) - test["rating"]
    return np.sqrt(np.mean(errors**2)), -np.log(probabilities[cells]).mean(), np.mean(abs(pit - 0.5) < 0.45)


@pytest.mark.parametrize(
    ("name", "rmse"), [("textbook naive Bayes", 1.1026), ("textbook regression", 1.0798)]
)
def test_textbook_forms_on_movielens(u1, name, rmse):
    train, test, genres = u1
    assert scores(fitted(MODELS[name], train, genres, None), test)[0] == pytest.approx(rmse, abs=5e-5)


@pytest.mark.parametrize(("name", "most_loss"), [("naive Bayes", 1.245), ("regression", 1.27)])
def test_defaults_are_accurate_and_calibrated_on_movielens(u1, name, most_loss):
    train, test, genres = u1
    rmse, loss, coverage = scores(fitted(MODELS[name], train, genres, None), test)
    assert rmse <= 0.940
    assert loss <= most_loss
    assert coverage == pytest.approx(0.9, abs=0.02)
    is_new = train["user"] % 5 == 0
    assert scores(fitted(MODELS[name], train[~is_new], genres, None), train[is_new])[2] == pytest.approx(
        0.9, abs=0.03
    )
