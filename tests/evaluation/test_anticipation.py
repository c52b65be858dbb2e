import numpy as np
import pandas as pd
import pytest

import bayesrec as br

FEATURES = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 2)), columns=["a", "b"])


def simulated(noise):
    """Return ratings from the textbook regression's prior, with this noise where the model assumes 1."""
    rng = np.random.default_rng(1)
    matrix = rng.normal(size=(400, 2)) @ FEATURES.to_numpy().T + rng.normal(0, noise, (400, 80))
    return br.Ratings.from_matrix(np.where(rng.random(matrix.shape) < 0.4, matrix, np.nan))


@pytest.mark.parametrize(("noise", "least_coverage", "most_coverage"), [(1, 0.87, 0.91), (2, 0.6, 0.8)])
def test_the_ratio_is_how_much_too_sure_a_model_is(noise, least_coverage, most_coverage):
    model = br.ContentRegression.textbook(intercept=False)
    table = br.check_intervals(model, simulated(noise), item_features=FEATURES, draws=100)
    assert table.index.tolist() == ["random", "users with few ratings", "items with few ratings", "listed"]
    np.testing.assert_allclose(table["ratio"], noise, rtol=0.15)
    assert table["coverage"].between(least_coverage, most_coverage).all()


def test_refuses_a_fit_and_a_full_matrix():
    with pytest.raises(br.InputError, match=r"fit\.model"):
        br.check_intervals(br.NaiveBayesCF().fit(br.datasets.five_movies()), br.datasets.five_movies())
    with pytest.raises(br.InputError, match="everyone rated everything"):
        br.check_intervals(br.NaiveBayesCF(), br.Ratings.from_matrix(np.eye(5)))
