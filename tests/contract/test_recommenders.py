"""What every recommender promises, whether or not it models ratings."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from threadpoolctl import threadpool_info

import bayesrec as br
from tests.contract.models import KNOWN, PAIRS, RECOMMENDERS, USERS, fitted, training_frame

POINT = ["user", "position", "item", "score", "expected"]
RECOMMEND = [*POINT, "lower", "upper", "p_top", "position_lower", "position_upper"]


@pytest.fixture(scope="module", params=RECOMMENDERS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def fit(name):
    return fitted(name)


def draws_of(fit, pairs):
    return fit.expected_draws(fit.coded(pairs)).T


def eligible_pairs(fit, user):
    seen = [] if fit.repeats else training_frame().query("user == @user")["item"]
    return pd.DataFrame({"user": user, "item": np.setdiff1d(range(25), seen).astype(int)})


def test_a_draw_is_the_same_in_every_batch(fit):
    one_by_one = np.hstack([draws_of(fit, PAIRS[row : row + 1]) for row in range(len(PAIRS))])
    np.testing.assert_allclose(draws_of(fit, PAIRS), one_by_one, atol=1e-6)
    np.testing.assert_allclose(
        fit.expected_draws(fit.coded(PAIRS), slice(3, 5)).T, one_by_one[3:5], atol=1e-6
    )
    assert_frame_equal(fit.recommend(["u9", "stranger"], 4)[:4], fit.recommend("u9", 4))


def test_empty_requests_give_empty_tables(fit):
    for users, options in (([], {}), ("u9", {"candidates": []}), ("u9", {"exclude": range(25)})):
        table = fit.recommend(users, **options)
        assert list(table) == RECOMMEND + KNOWN
        assert table.empty


@pytest.mark.parametrize("user", ["u9", "stranger"])
def test_recommend_matches_brute_force(fit, user):
    pairs, table = eligible_pairs(fit, user), fit.recommend(user, 3)
    assert list(table) == RECOMMEND + KNOWN
    assert (table["known_user"] == (user == "u9")).all()
    np.testing.assert_allclose(table["expected"], np.sort(fit.expected(fit.coded(pairs)))[:-4:-1], atol=1e-6)
    draws = pd.DataFrame(draws_of(fit, pairs), columns=pairs["item"])
    ends = draws[table["item"]].quantile([0.055, 0.945]).T
    np.testing.assert_allclose(table[["lower", "upper"]], ends, atol=1e-6)
    worst, best = (draws.rank(axis=1, ascending=False, method=ties)[table["item"]] for ties in ("max", "min"))
    assert ((worst <= 3).mean().to_numpy() <= table["p_top"]).all()
    assert ((best <= 3).mean().to_numpy() >= table["p_top"]).all()


def test_lists_hold_exactly_the_eligible_items(fit):
    eligible = {user: set(eligible_pairs(fit, user)["item"]) for user in ("007", "u9", "idle", "stranger")}
    for by in fit.policies:
        for n in (3, 100):
            table = fit.recommend(list(eligible), n, by)
            for user, items in eligible.items():
                listed = table[table["user"] == user]
                assert listed["position"].tolist() == list(range(1, 1 + min(n, len(items)))), by
                assert listed["item"].is_unique, by
                assert set(listed["item"]) <= items, by
                assert listed["score"].is_monotonic_decreasing, by
        assert (table["p_top"] == 1).all(), by


def test_policies_score_what_they_say(fit):
    draws = draws_of(fit, eligible_pairs(fit, "u9"))
    for by, tail in (("lower", 0.055), ("upper", 0.945)):
        ends = np.sort(np.quantile(draws, tail, axis=0))
        np.testing.assert_allclose(fit.recommend("u9", 2, by)["score"], ends[:-3:-1], atol=1e-6)
    sampled = [fit.recommend("u9", 1, "thompson", random_seed=seed)["score"][0] for seed in (0, 0, 1, 2, 3)]
    assert sampled[0] == sampled[1]
    assert len(set(sampled)) > 1
    assert np.abs(draws.max(axis=1) - sampled[0]).min() < 1e-6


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
    assert list(table) == POINT + KNOWN
    assert set(table["user"]) <= {*USERS, "idle"}
    assert_frame_equal(table, fit.recommend(n=2)[table.columns])


def test_one_seed_gives_one_fit_whatever_the_cores(name):
    frame, blas = training_frame(), threadpool_info()
    first, second, third = (
        RECOMMENDERS[name](frame, random_seed=seed, cores=cores) for seed, cores in ((5, 1), (5, 5), (6, 1))
    )
    np.testing.assert_array_equal(draws_of(first, PAIRS), draws_of(second, PAIRS))
    assert not np.array_equal(draws_of(first, PAIRS), draws_of(third, PAIRS))
    assert_frame_equal(frame, training_frame())
    assert all(pool in threadpool_info() for pool in blas)


def test_a_loaded_fit_gives_identical_lists(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    for loaded in (br.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert_frame_equal(loaded.recommend(n=3), fit.recommend(n=3), check_exact=True)
        assert (loaded.model, loaded.manifest, repr(loaded)) == (fit.model, fit.manifest, repr(fit))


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


def test_ranks_are_those_behind_p_top(fit):
    user = fit.seen.users.labels[1]
    table = fit.recommend(user, 3)
    ranks = fit.ranks(user)
    assert ranks.dims == ("chain", "draw", "item")
    np.testing.assert_allclose(
        (ranks.sel(item=table["item"].to_numpy()) <= 3).mean(["chain", "draw"]), table["p_top"], atol=0.02
    )
    np.testing.assert_array_equal(np.sort(ranks[0, 0]), np.arange(ranks.sizes["item"]) + 1)


def test_the_best_users_for_an_item_have_not_seen_it(fit):
    item = fit.seen.items.labels[2]
    table = fit.top_users(item, 4)
    everyone = fit.recommend(n=1, candidates=[item], uncertainty=False)
    np.testing.assert_allclose(table["expected"], everyone["expected"].nlargest(4), rtol=1e-4)


def test_a_cap_passes_over_items_of_a_full_category(fit):
    users, items = fit.seen.users.labels[:3], fit.seen.items.labels
    categories = pd.Series(np.arange(len(items)) % 3, items)
    whole = fit.recommend(users, len(items), uncertainty=False)
    wanted = whole.groupby(["user", categories[whole["item"]].to_numpy()]).head(2).groupby("user").head(5)
    capped = {"categories": categories, "max_per_category": 2}
    assert fit.recommend(users, 5, **capped)["item"].tolist() == wanted["item"].tolist()


@pytest.mark.parametrize("most", [None, 1])
def test_thompson_lists_say_how_often_an_item_is_shown(fit, most):
    user, items = fit.seen.users.labels[0], fit.seen.items.labels
    capped = (
        {"categories": pd.Series(np.arange(len(items)) % 3, items), "max_per_category": most} if most else {}
    )
    table = fit.recommend(user, 2, "thompson", random_seed=0, **capped)
    lists = [
        fit.recommend(user, 2, "thompson", random_seed=seed, uncertainty=False, **capped)
        for seed in range(60)
    ]
    shown = pd.concat(lists)["item"].value_counts()[table["item"]] / 60
    np.testing.assert_allclose(table["p_shown"], shown, atol=0.25)
