import numpy as np
import pandas as pd
import pytest

import bayesrec as br


def simulated_lists(seed):
    """Top-10 lists from simulated ratings, with each item's true place among the user's unrated items."""
    ratings, truth = br.datasets.simulate(600, 120, 15_000, rank=4, random_seed=seed, return_truth=True)
    model = br.MatrixFactorization()
    fit = model.fit(ratings, chains=2, tune=70, draws=150, thin=1, random_seed=0, progressbar=False)
    expected = truth.matrix()
    expected[ratings.user_codes, ratings.item_codes] = -np.inf
    places = (-expected).argsort(axis=1).argsort(axis=1) + 1
    table = fit.recommend(n=10)
    return table.assign(place=places[table["user"], table["item"]])


@pytest.fixture(scope="module")
def lists():
    # One world's users share its items, so their errors go together: pool a few worlds.
    return pd.concat(map(simulated_lists, range(3)), ignore_index=True)


def test_p_top_is_calibrated(lists):
    gaps = (lists["p_top"] - (lists["place"] <= 10)).groupby(np.minimum(lists["p_top"] * 15 // 1, 14)).sum()
    assert gaps.clip(lower=0).sum() / len(lists) <= 0.01
    assert -gaps.sum() / len(lists) <= 0.1  # these worlds miss no taste, so its prior makes p_top shy


def test_rank_intervals_cover(lists):
    # Whole-number ends are rounded outwards, so coverage runs above 89%.
    assert 0.87 <= lists["place"].between(lists["position_lower"], lists["position_upper"]).mean() <= 0.98
