"""What every rating model promises."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from threadpoolctl import threadpool_info

import bayesrec as br
from bayesrec.rating.policies import POLICIES
from tests.contract.models import FITTERS

PREDICT = [
    "user",
    "item",
    "expected",
    "sd",
    "lower",
    "upper",
    "most_likely",
    "rating_sd",
    "rating_lower",
    "rating_upper",
]
RECOMMEND = [
    "user",
    "position",
    "item",
    "score",
    "expected",
    "lower",
    "upper",
    "p_top",
    "position_lower",
    "position_upper",
]
KNOWN = ["known_user", "known_item"]
ODD_IDS = {0: "007", 1: 7_000_000_000_000_000_001, 2: "NA", 3: "用户🙂", 4: "1e5", 5: "a\x00b", 6: 7}
USERS = [ODD_IDS.get(code, f"u{code}") for code in range(40)]
PAIRS = pd.DataFrame(
    {"user": ["007", 7, "stranger", "u9", "stranger", "idle"], "item": [3, 0, 1, 777, 777, 2]}
)
NEW = pd.DataFrame({"user": ["new"] * 3 + ["u9"] * 2, "item": [0, 1, 2, 0, 500], "rating": [5, 5, 4, 1, 5]})


@pytest.fixture(scope="module")
def frame():
    frame = br.datasets.simulate(40, 25, 450, random_seed=1).to_frame()
    return frame.assign(user=pd.Series([USERS[code] for code in frame["user"]], dtype=object))


@pytest.fixture(scope="module", params=FITTERS)
def fitter(request):
    return FITTERS[request.param]


@pytest.fixture(scope="module")
def ratings(frame):
    return br.Ratings.from_frame(frame).with_ids(users=["idle"])


@pytest.fixture(scope="module")
def fit(fitter, ratings):
    return fitter(ratings, random_seed=0)


def draws_of(fit, pairs):
    return (
        fit.to_arviz(pairs, predictive=False).posterior["expected_rating"].to_numpy().reshape(-1, len(pairs))
    )


def unrated(fit, user):
    rated = fit.ratings.to_frame().query("user == @user")["item"]
    return [item for item in fit.ratings.items.labels if item not in set(rated)]


def test_predict_has_a_row_per_pair_and_flags_the_unknown(fit):
    table = fit.predict(PAIRS.assign(note="ignored"))
    assert list(table) == PREDICT + KNOWN
    assert_frame_equal(table[["user", "item"]], PAIRS)
    assert table["known_user"].tolist() == [True, True, False, True, False, False]
    assert table["known_item"].tolist() == [True, True, True, False, False, True]
    assert np.isfinite(table[PREDICT[2:]].to_numpy()).all()
    assert (table["lower"] <= table["upper"]).all()
    assert (table["rating_lower"] <= table["rating_upper"]).all()
    assert table.attrs == {"ci_prob": 0.89, "ci_kind": "eti"}


def test_intervals_are_those_of_the_exported_draws(fit):
    table, draws = fit.predict(PAIRS, ci_prob=0.5), draws_of(fit, PAIRS)
    np.testing.assert_allclose(
        table[["lower", "upper"]].T, np.quantile(draws, [0.25, 0.75], axis=0), atol=1e-5
    )
    np.testing.assert_allclose(table["sd"], draws.std(axis=0), atol=1e-4)


def test_probabilities_sum_to_one(fit):
    table = fit.predict_proba(PAIRS)
    assert table.columns.tolist() == [1, 2, 3, 4, 5]
    assert (table >= 0).all(axis=None)
    np.testing.assert_allclose(table.sum(axis=1), 1, atol=1e-9)
    assert table.idxmax(axis=1).tolist() == fit.predict(PAIRS)["most_likely"].tolist()


def test_ids_match_by_their_text(fit):
    table = fit.predict(
        pd.DataFrame({"user": pd.Series([7, 7.0, "7", "007"], dtype=object), "item": [3, "3", 3.0, 3]})
    )
    assert table[KNOWN].all(axis=None)
    assert table["expected"][:3].nunique() == 1
    assert table["expected"][3] != table["expected"][0]


def test_a_draw_is_the_same_world_in_every_batch(fit):
    one_by_one = np.hstack([draws_of(fit, PAIRS[row : row + 1]) for row in range(len(PAIRS))])
    np.testing.assert_allclose(draws_of(fit, PAIRS), one_by_one, atol=1e-6)
    assert_frame_equal(fit.recommend(["u9", "stranger"], 4)[:4], fit.recommend("u9", 4))


def test_empty_requests_give_empty_tables(fit):
    assert fit.predict(PAIRS[:0]).shape == (0, 12)
    assert fit.predict_proba(PAIRS[:0]).shape == (0, 5)
    for table in (
        fit.recommend([]),
        fit.recommend("u9", candidates=[]),
        fit.recommend("u9", exclude=range(25)),
    ):
        assert list(table) == RECOMMEND + KNOWN
        assert table.empty


@pytest.mark.parametrize("user", ["u9", "stranger"])
def test_recommend_matches_brute_force(fit, user):
    pairs = pd.DataFrame({"user": user, "item": unrated(fit, user)})
    table, predicted = fit.recommend(user, 3), fit.predict(pairs).set_index("item")
    assert list(table) == RECOMMEND + KNOWN
    np.testing.assert_allclose(table["expected"], predicted["expected"].nlargest(3), atol=1e-6)
    np.testing.assert_allclose(
        table[["lower", "upper"]], predicted.loc[table["item"], ["lower", "upper"]], atol=1e-6
    )
    draws = pd.DataFrame(draws_of(fit, pairs), columns=pairs["item"])
    worst, best = (draws.rank(axis=1, ascending=False, method=ties)[table["item"]] for ties in ("max", "min"))
    assert ((worst <= 3).mean().to_numpy() <= table["p_top"]).all()
    assert ((best <= 3).mean().to_numpy() >= table["p_top"]).all()


@pytest.mark.parametrize("by", POLICIES)
def test_lists_hold_exactly_the_eligible_items(fit, by):
    users = ["007", "u9", "idle", "stranger"]
    for n in (3, 100):
        table = fit.recommend(users, n, by)
        for user in users:
            listed, eligible = table[table["user"] == user], unrated(fit, user)
            assert listed["position"].tolist() == list(range(1, 1 + min(n, len(eligible))))
            assert listed["item"].is_unique
            assert set(listed["item"]) <= set(eligible)
            assert listed["score"].is_monotonic_decreasing
    assert (table["p_top"] == 1).all()


def test_policies_score_what_they_say(fit):
    pairs = pd.DataFrame({"user": "u9", "item": unrated(fit, "u9")})
    predicted, likes = fit.predict(pairs), fit.predict_proba(pairs)[[4, 5]].sum(axis=1)
    for by, values in (("lower", predicted["lower"]), ("upper", predicted["upper"]), ("like", likes)):
        np.testing.assert_allclose(fit.recommend("u9", 2, by)["score"], values.nlargest(2), atol=1e-6)
    sampled = [fit.recommend("u9", 1, "thompson", random_seed=seed)["score"][0] for seed in (0, 0, 1, 2, 3)]
    assert sampled[0] == sampled[1]
    assert len(set(sampled)) > 1
    assert np.abs(draws_of(fit, pairs).max(axis=1) - sampled[0]).min() < 1e-6


def test_prefers_compares_within_each_draw(fit):
    first, second = draws_of(fit, pd.DataFrame({"user": "u9", "item": [0, 1]})).T
    assert fit.prefers("u9", 0, 1) == pytest.approx(np.mean(first > second) + np.mean(first == second) / 2)
    assert fit.prefers("u9", 0, 1) + fit.prefers("u9", 1, 0) == pytest.approx(1)


def test_candidates_and_exclusions(fit):
    table = fit.recommend("u9", 10, candidates=[4, "2", 2, 777, 9], exclude=[9], include_rated=True)
    assert sorted(map(str, table["item"])) == ["2", "4", "777"]
    assert table["known_item"].sum() == 2
    offers = pd.DataFrame({"user": ["u9", "u9", "idle"], "item": [1, 2, 3]})
    table = fit.recommend(["idle", "u9", "u10"], candidates=offers, exclude=offers[1:2], include_rated=True)
    assert table[["user", "item"]].to_numpy().tolist() == [["idle", 3], ["u9", 1]]


def test_all_users_without_uncertainty(fit):
    table = fit.recommend(n=2, uncertainty=False)
    assert list(table) == ["user", "position", "item", "score", "expected", *KNOWN]
    assert set(table["user"]) <= {*USERS, "idle"}
    assert_frame_equal(table, fit.recommend(n=2)[table.columns])


def test_one_seed_gives_one_fit_whatever_the_cores(fitter, frame):
    before, blas = frame.copy(), threadpool_info()
    first, second, third = (
        fitter(frame, random_seed=seed, cores=cores) for seed, cores in ((5, 1), (5, 5), (6, 1))
    )
    np.testing.assert_array_equal(draws_of(first, PAIRS), draws_of(second, PAIRS))
    assert not np.array_equal(draws_of(first, PAIRS), draws_of(third, PAIRS))
    assert_frame_equal(frame, before)
    assert threadpool_info()[: len(blas)] == blas


@pytest.mark.parametrize("updated", [False, True])
def test_a_loaded_fit_gives_identical_tables(fit, updated, tmp_path):
    fit = fit.update(NEW) if updated else fit
    fit.save(tmp_path / "fit.nc")
    for loaded in (br.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert_frame_equal(loaded.predict(PAIRS), fit.predict(PAIRS), check_exact=True)
        assert_frame_equal(loaded.recommend(n=3), fit.recommend(n=3), check_exact=True)
        assert_frame_equal(loaded.update(NEW).predict(NEW), fit.update(NEW).predict(NEW), check_exact=True)
        assert_frame_equal(loaded.ratings.to_frame(), fit.ratings.to_frame())
        assert (loaded.model, loaded.manifest, repr(loaded)) == (fit.model, fit.manifest, repr(fit))
    assert az.from_netcdf(tmp_path / "fit.nc").posterior["expected_rating"].dims == ("chain", "draw", "pair")


def test_update_returns_a_new_fit_that_knows_the_newcomers(fit):
    before, updated = fit.predict(NEW), fit.update(NEW)
    assert_frame_equal(fit.predict(NEW), before)
    assert updated.predict(NEW)[KNOWN].all(axis=None)
    assert sorted(updated.recommend("new", 100)["item"]) == [*range(3, 25), 500]
    grumpy = fit.update(NEW.assign(rating=1))
    assert updated.predict(NEW[:3])["expected"].mean() > grumpy.predict(NEW[:3])["expected"].mean()
    with pytest.raises(br.InputError, match="9"):
        fit.update(NEW.assign(rating=9))


def test_arviz_opens_the_posterior(fit):
    tree = fit.to_arviz(PAIRS)
    assert tree.posterior["expected_rating"].dims == ("chain", "draw", "pair")
    assert tree.posterior["user"].to_numpy().tolist() == PAIRS["user"].tolist()
    assert len(az.summary(tree, var_names="expected_rating")) == len(PAIRS)
    az.plot_forest(tree, var_names="expected_rating", backend="matplotlib")
    plt.close("all")
    checks = fit.to_arviz()
    assert set(np.unique(checks.posterior_predictive["rating"])) <= {1, 2, 3, 4, 5}
    assert (
        np.corrcoef(
            checks.posterior_predictive["rating"].mean(["chain", "draw"]), checks.observed_data["rating"]
        )[0, 1]
        > 0.2
    )
    assert fit.diagnose().loc["predictions", "ess_bulk"] > 10


def test_threads_and_forks_get_the_same_answers(fit):
    wanted = fit.recommend(n=3)
    with ThreadPoolExecutor(4) as pool:
        for table in pool.map(lambda _: fit.recommend(n=3), range(4)):
            assert_frame_equal(table, wanted)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_frame_equal(fit.recommend(n=3), wanted)
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize(
    "options",
    [{"n": 0}, {"n": 2.5}, {"by": "best"}, {"ci_prob": 89}, {"ci_kind": "wide"}, {"like_threshold": 11}],
)
def test_bad_arguments_are_quoted(fit, options):
    ((name, value),) = options.items()
    with pytest.raises(br.InputError, match=f"{name}.*{value}"):
        fit.recommend("u9", **options)


def test_printing_shows_the_sizes(fit):
    assert "450 ratings by 41 users" in repr(fit)
    assert "450 ratings by 41 users" in fit._repr_html_()
