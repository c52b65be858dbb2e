"""The formula, its tables and its defaults."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesrec as br
from bayesrec.naive_bayes.dirichlet import log_marginal_likelihood
from bayesrec.naive_bayes.ratings.counts import CoRatings
from bayesrec.naive_bayes.ratings.scores import Side
from bayesrec.ranking.pairs import Pairs

PUPPIES = ("Alice", "Cute puppies of love")
AGGARWAL = "1 -1 1 -1 1 -1 / 1 1 ? -1 -1 -1 / ? 1 1 -1 -1 ? / -1 -1 -1 1 1 1 / -1 ? -1 1 1 1"
VALDIVIEZO = (
    "? 1 2 2 5 ? 4 3 5 / 1 5 3 ? 2 3 4 3 ? / 1 1 2 ? 2 4 4 5 ? / 3 2 2 3 ? 1 3 2 ? / 5 1 5 5 4 4 5 2 ?"
)


def from_rows(text):
    return br.Ratings.from_matrix(
        np.array([row.replace("?", "nan").split() for row in text.split("/")], float)
    )


def unnormalised(fit, user, item):
    return np.exp(fit.scorer.scores(fit.scorer.evidence(Pairs(np.array([user]), np.array([item])))))[0]


def brute_force(matrix, levels, alpha, user, item):
    scores = []
    for level in levels:
        peers = matrix[matrix[:, item] == level]
        score = (len(peers) + alpha) / (np.isfinite(matrix[:, item]).sum() + len(levels) * alpha)
        for other in np.flatnonzero(np.isfinite(matrix[user])):
            if other != item:
                agree, rated = (
                    (peers[:, other] == matrix[user, other]).sum(),
                    np.isfinite(peers[:, other]).sum(),
                )
                score *= (agree + alpha) / (rated + len(levels) * alpha)
        scores.append(score)
    return np.array(scores) / sum(scores)


def random_matrix(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.choice([-1.0, 0.0, 2.0, np.nan], rng.integers(2, 8, 2), p=[0.2, 0.3, 0.2, 0.3])
    matrix[0, 0] = 0.0
    return matrix


def test_five_movies():
    fit = br.NaiveBayesCF.textbook().fit(br.datasets.five_movies(), draws=4000, random_seed=0)
    assert fit.predict_proba([PUPPIES]).loc[0, 4] == pytest.approx(0.657034, abs=1e-6)
    row = fit.predict([PUPPIES]).iloc[0]
    assert (row["expected"], row["most_likely"]) == (pytest.approx(3.345437, abs=1e-6), 4)
    assert fit.to_arviz([PUPPIES]).posterior["expected_rating"].mean() == pytest.approx(3.09, abs=0.035)
    np.testing.assert_allclose(fit.predict_proba([("Alice", "Unseen")]), 1 / 6)


def test_aggarwals_example():
    fit = br.NaiveBayesCF.textbook(alpha=1e-12).fit(from_rows(AGGARWAL))
    np.testing.assert_allclose(unnormalised(fit, 2, 0), [0, 1 / 8], atol=1e-9)
    np.testing.assert_allclose(unnormalised(fit, 2, 5), [1 / 8, 0], atol=1e-9)


def test_valdiviezo_diazs_example():
    ratings, model = from_rows(VALDIVIEZO), br.NaiveBayesCF.textbook(alpha=0.01)
    for fit, level, score in [
        (model.fit(ratings), 1, 1.13551e-5),
        (model.fit(ratings.T), 2, 1.24922e-5),
        (br.NaiveBayesCF(0.01, "users", calibrate=False).fit(ratings), 2, 1.24922e-5),
    ]:
        assert fit.predict([(0, 0)]).loc[0, "most_likely"] == level
        assert unnormalised(fit, 0, 0).max() == pytest.approx(score, rel=1e-5)


@given(st.integers(0, 10**6), st.sampled_from([0.01, 1.0, 3.0]))
def test_matches_brute_force(seed, alpha):
    matrix, levels = random_matrix(seed), [-1, 0, 1, 2]
    fit = br.NaiveBayesCF.textbook(alpha).fit(br.Ratings.from_matrix(matrix, levels))
    pairs = list(np.ndindex(matrix.shape))
    np.testing.assert_allclose(
        fit.predict_proba(pairs), [brute_force(matrix, levels, alpha, *pair) for pair in pairs]
    )


@given(st.integers(0, 10**6))
def test_leaving_one_out_equals_counting_without_it(seed):
    matrix, levels = random_matrix(seed), [-1, 0, 1, 2]
    prior, pair = np.array([0.5, 1.0, 2.0, 0.7]), (np.array([0]), np.array([0]))
    left_out = CoRatings.of(br.Ratings.from_matrix(matrix, levels), prior).evidence(*pair, np.array([1]))
    matrix[0, 0] = np.nan
    without = br.Ratings.from_matrix(np.vstack([matrix, [np.nan] * (matrix.shape[1] - 1) + [2]]), levels)
    for actual, expected in zip(left_out, CoRatings.of(without, prior).evidence(*pair), strict=True):
        np.testing.assert_allclose(actual, expected)


def test_counting_by_target_and_by_rated_item_agree_exactly():
    ratings = br.datasets.simulate(200, 150, 1500)
    counts = CoRatings.of(ratings, np.ones(5))
    everyone = Pairs.crossing(np.arange(200), np.arange(150))
    together = counts.evidence(everyone.users, everyone.items).log_likelihood.reshape(200, 150, 5)
    for user in range(20):
        alone = counts.evidence(np.full(150, user), np.arange(150)).log_likelihood
        np.testing.assert_array_equal(alone, together[user])


@pytest.mark.parametrize("levels", [range(1, 6), range(11)])
@pytest.mark.parametrize(
    "model", [br.NaiveBayesCF(), br.NaiveBayesCF(calibrate=False)], ids=["default", "raw"]
)
def test_lists_from_large_blocks_equal_those_from_single_pairs(model, levels, monkeypatch):
    fit = model.fit(br.datasets.simulate(60, 50, 500, levels=levels), draws=20, random_seed=0)
    options = {"users": [*range(60), "new"], "candidates": [*range(50), "new"], "include_rated": True}
    wanted = fit.recommend(**options)
    monkeypatch.setattr("bayesrec.naive_bayes.ratings.fit._LARGE_BLOCK", 0)
    pd.testing.assert_frame_equal(fit.recommend(**options), wanted)


def test_most_likely_ranking_breaks_ties_by_probability():
    fit = br.NaiveBayesCF.textbook().fit(br.datasets.simulate(60, 30, 600))
    top = fit.recommend(3, n=30, by="most_likely", uncertainty=False)
    keys = list(zip(top["score"], fit.predict_proba(top).max(axis=1), strict=True))
    assert top["score"].duplicated().any()
    assert keys == sorted(keys, reverse=True)


def test_dirichlet_posteriors_are_labelled():
    fit = br.NaiveBayesCF(0.5, calibrate=False).fit(br.datasets.five_movies())
    posterior = fit.dirichlet("Love at last")
    assert posterior["shares"].values.tolist() == [2.5, 0.5, 0.5, 0.5, 0.5, 2.5]
    table = posterior["tables"].sel(rating=0, other_item="Nonstop car chases")
    assert table.values.tolist() == [0.5, 0.5, 0.5, 0.5, 1.5, 1.5]
    assert "Love at last" not in posterior["other_item"]
    assert fit.dirichlet(user="Alice")["tables"].sel(rating=0, other_user="Carol", other_rating=5) == 2.5
    assert (fit.dirichlet("Unseen")["tables"] == 0.5).all()
    with pytest.raises(br.InputError, match="evidence='both'"):
        br.NaiveBayesCF.textbook().fit(br.datasets.five_movies()).dirichlet(user="Alice")


def test_explain_gives_each_ratings_effect():
    ratings = br.datasets.five_movies()
    fit = br.NaiveBayesCF.textbook().fit(ratings)
    table = fit.explain(*PUPPIES).set_index("item")
    # Bob's 5 for "Love at last" doubles the odds of his level, 4, against Carol's, 0: 2/7 against 1/7.
    probabilities = fit.predict_proba([PUPPIES]).iloc[0].to_numpy()
    without = probabilities / [1 / 7, 1 / 6, 1 / 6, 1 / 6, 2 / 7, 1 / 6]
    assert table.loc["Love at last", "effect"] == pytest.approx(
        (probabilities - without / without.sum()) @ range(6)
    )
    assert table.index[-1] == "Romance forever"
    assert table.loc["Romance forever", ["rating", "effect", "log_odds"]].tolist() == pytest.approx([5, 0, 0])
    assert fit.explain("Eve", "Love at last").empty
    both = br.NaiveBayesCF().fit(ratings).explain(*PUPPIES, n=None)
    assert sorted(both["user"]) == ["Alice"] * 4 + ["Bob", "Carol"]


def test_the_default_explains_a_rated_pair_without_its_own_rating():
    frame = br.datasets.simulate(30, 20, 300).to_frame()
    fit, pair = br.NaiveBayesCF().fit(frame), frame.loc[0, ["user", "item"]].astype(int)
    without = dataclasses.replace(fit, ratings=fit.ratings.take(slice(1, None)))
    sides = [Side("item", counts := CoRatings.of(without.ratings, fit.scorer.sides[0].counts.prior))]
    sides.append(Side("user", counts.transposed()))
    without = dataclasses.replace(without, scorer=dataclasses.replace(fit.scorer, sides=tuple(sides)))
    pd.testing.assert_frame_equal(fit.explain(*pair), without.explain(*pair), atol=0.01)


def test_the_pymc_twin_has_the_same_posterior():
    ratings, model = br.datasets.five_movies(), br.NaiveBayesCF(0.7, calibrate=False)
    fit, twin = model.fit(ratings), model.to_pymc(ratings)
    from pymc.model.transform.conditioning import remove_value_transforms

    rng, point, closed_form = np.random.default_rng(0), {}, 0.0
    for kind, ids in [("item", ratings.items), ("user", ratings.users)]:
        for name, shape in [("shares", (5,)), ("tables", (5, 6, 5))]:
            point[f"{kind}_{name}"] = rng.dirichlet(np.ones(6), shape)
        for code, label in enumerate(ids.labels):
            posterior = fit.dirichlet(**{kind: label})
            tables = np.insert(posterior["tables"].values, code, 0.7, axis=1)
            for name, rows in [("shares", posterior["shares"].values), ("tables", tables)]:
                rows, values = rows.reshape(-1, 6), point[f"{kind}_{name}"][code].reshape(-1, 6)
                counts = np.round(rows - 0.7)
                orderings = stats.multinomial.logpmf(counts, counts.sum(axis=1), [1 / 6] * 6).sum()
                closed_form += sum(map(stats.dirichlet.logpdf, values, rows))
                closed_form += log_marginal_likelihood(counts, 0.7) + orderings + counts.sum() * np.log(6)
    assert remove_value_transforms(twin).compile_logp(mode="FAST_COMPILE")(point) == pytest.approx(
        closed_form
    )


def test_the_default_is_unsure_of_the_five_movies():
    table = br.NaiveBayesCF().fit(br.datasets.five_movies(), random_seed=0).recommend()
    assert (table["upper"] - table["lower"]).min() > 1.5
    expected = table.set_index(["user", "item"])["expected"]
    assert expected[PUPPIES] > 3 > 2 > expected["Carol", "Romance forever"]
    assert expected["Eve"].between(1.5, 3).all()


def test_refuses_what_it_cannot_use():
    with pytest.raises(br.InputError, match="Bin them"):
        br.NaiveBayesCF().fit(br.datasets.simulate(20, 20, levels=None))
    with pytest.raises(br.InputError, match="item_features"):
        br.NaiveBayesCF().fit(br.datasets.five_movies(), item_features=br.datasets.five_movies_features())
    for settings in [{"alpha": 0}, {"alpha": np.nan}, {"evidence": "all"}, {"calibrate": "yes"}]:
        with pytest.raises(br.InputError, match=next(iter(settings))):
            br.NaiveBayesCF(**settings)


def test_refuses_what_memory_cannot_hold(monkeypatch):
    monkeypatch.setattr("bayesrec.runtime.limits.memory_size", lambda: 10**7)
    with pytest.raises(br.InputError, match="fewer levels"):
        br.NaiveBayesCF().fit(br.datasets.simulate(levels=range(101)))
    with pytest.raises(br.InputError, match="fewer users and items"):
        br.NaiveBayesCF().to_pymc(br.datasets.simulate())


def test_a_partitioned_frame_on_a_cluster_gives_the_local_fit():
    distributed, dataframe = pytest.importorskip("dask.distributed"), pytest.importorskip("dask.dataframe")
    frame = br.datasets.simulate(80, 50, 1500).to_frame()
    local = br.NaiveBayesCF().fit(frame, random_seed=1)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(processes=True, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        remote = br.NaiveBayesCF().fit(dataframe.from_pandas(frame, 4), random_seed=1, client=client)
        tasks = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(tasks.values()) > 32
    pd.testing.assert_frame_equal(remote.recommend(n=3), local.recommend(n=3), check_exact=True)
