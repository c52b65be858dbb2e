import numpy as np
import pandas as pd
import pytest
from scipy.io import loadmat

import bayesrec as br

MOVIE_MEANS = [2.5, 2.5, 2, 2.25, 5 / 3]


@pytest.fixture(scope="module")
def movies():
    return br.datasets.five_movies()


@pytest.mark.parametrize(("penalty", "cost"), [(0, 22.224604), (1.5, 31.344056)])
def test_cost_of_the_course_exercise(real_data, penalty, cost):
    data = loadmat(real_data / "coursera-ex8/ex8_movies.mat") | loadmat(
        real_data / "coursera-ex8/ex8_movieParams.mat"
    )
    ratings = br.Ratings.from_matrix(np.where(data["R"], data["Y"], np.nan)[:5, :4].T)
    model = br.MatrixFactorization.textbook(3, penalty, center=False)
    assert model.cost(ratings, data["Theta"][:4, :3], data["X"][:5, :3]) == pytest.approx(cost, abs=1e-6)


def test_gradient_matches_finite_differences(movies):
    model, factors = br.MatrixFactorization.textbook(3, 1.5), np.random.default_rng(0).normal(size=(2, 5, 3))
    steps = 1e-6 * np.eye(30).reshape(-1, 2, 5, 3)
    slopes = [
        (model.cost(movies, *(factors + step)) - model.cost(movies, *(factors - step))) / 2e-6
        for step in steps
    ]
    np.testing.assert_allclose(np.ravel(model.gradient(movies, *factors)), slopes, atol=1e-6)


def test_find_map_reaches_a_minimum_and_eve_gets_the_movie_means(movies):
    model = br.MatrixFactorization.textbook(2, 1)
    found = model.find_map(movies)
    np.testing.assert_allclose(found.matrix().loc["Eve"], MOVIE_MEANS)
    np.testing.assert_allclose(
        np.ravel(model.gradient(movies, found.user_factors, found.item_factors)), 0, atol=1e-4
    )
    assert found.cost == pytest.approx(model.cost(movies, found.user_factors[::-1], found.item_factors))
    np.testing.assert_allclose(found.predict_from(found.user_factors.loc["Bob"]), found.matrix().loc["Bob"])
    assert (
        found.matrix().loc["Alice", "Cute puppies of love"]
        > 3
        > found.matrix().loc["Dave", "Cute puppies of love"]
    )
    assert (
        br.MatrixFactorization.textbook(2, 1, center=False).find_map(movies).matrix().loc["Eve"] == 0
    ).all()


def test_find_map_of_a_full_matrix_soft_thresholds_its_singular_values():
    matrix = np.random.default_rng(0).normal(size=(12, 9))
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    found = br.MatrixFactorization.textbook(3, 0.7, center=False).find_map(br.Ratings.from_matrix(matrix))
    np.testing.assert_allclose(found.matrix(), left[:, :3] * (values[:3] - 0.7) @ right[:3], atol=1e-3)


def test_the_posterior_centres_eve_and_strangers_on_the_movie_means(movies):
    fit = br.MatrixFactorization.textbook(2, 1).fit(movies, draws=1000, thin=1, random_seed=0)
    for user in ("Eve", "stranger"):
        table = fit.predict(pd.DataFrame({"user": user, "item": movies.items.labels}))
        np.testing.assert_allclose(table["expected"], MOVIE_MEANS, atol=0.08)
    sequel = pd.DataFrame({"user": ["Alice", "Bob"], "item": "Sequel", "rating": [5, 4]})
    assert fit.update(sequel).predict(sequel.assign(user="Eve"))["expected"][0] == pytest.approx(
        4.5, abs=0.08
    )


def test_similar_items_measures_distance_within_each_draw(movies):
    fit = br.MatrixFactorization.textbook(2, 1).fit(movies, random_seed=0)
    table = fit.similar_items("Nonstop car chases", n=2)
    factors = fit.items.rows.stored[:, :, :-1]
    distances = pd.DataFrame(np.linalg.norm(factors - factors[:, [3]], axis=2), columns=movies.items.labels)
    distances = distances.drop(columns="Nonstop car chases")
    assert table["item"][0] == "Swords vs. karate"
    np.testing.assert_allclose(table["distance"], distances.mean().nsmallest(2), rtol=1e-5)
    np.testing.assert_allclose(table["upper"], distances[table["item"]].quantile(0.945), rtol=1e-5)
    np.testing.assert_allclose(table["p_top"], (distances.rank(axis=1) <= 2).mean()[table["item"]])
    assert len(fit.similar_items("Love at last", n=50)) == 4
    with pytest.raises(br.InputError, match="'Heat' is not in this fit"):
        fit.similar_items("Heat")


def test_refusals(movies):
    with pytest.raises(br.InputError, match="penalty must be a positive number, not 0"):
        br.MatrixFactorization.textbook(2, 0).fit(movies)
    with pytest.raises(br.InputError, match=r"shape \(5, 2\), not \(4, 2\)"):
        br.MatrixFactorization.textbook(2).cost(movies, np.zeros((4, 2)), np.zeros((5, 2)))
