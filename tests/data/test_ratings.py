import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array

from bayesrec.data.datasets import five_movies, simulate
from bayesrec.data.features import encode_features
from bayesrec.data.ids import Ids
from bayesrec.data.ratings import Ratings, as_ratings
from bayesrec.data.scale import Scale
from bayesrec.data.splits import SPLITS, folds
from bayesrec.errors import InputError


@given(st.permutations([7, 7.0, "7", "007", 10, "b", 2**70]))
def test_ids_match_by_text_in_one_order_and_round_trip(values):
    ids, codes = Ids.encode(values)
    assert ids.texts.tolist() == ["7", "10", str(2**70), "007", "b"]
    assert ids.codes(values).tolist() == codes.tolist()
    assert Ids.from_arrays(ids.to_arrays()).labels.tolist() == [7, 10, 2**70, "007", "b"]
    assert ids.codes([8])[0] == Ids.from_labels(["x"]).codes(["8"])[0] < 0


def test_levels_are_seen_only_on_a_grid():
    assert Scale.infer([100, 0, 80]).levels == (0, 80, 100)
    assert Scale.infer([0.13, 1.7, 2.94]).levels is None
    assert Scale.infer([1, 5], range(1, 6)).codes([4, 1]).tolist() == [3, 0]
    with pytest.raises(InputError, match="limit is 101"):
        Scale.infer([1], range(10**9))


def test_frames_and_matrices():
    ratings = five_movies()
    assert as_ratings(pl.from_pandas(ratings.to_frame())).to_frame().equals(ratings.to_frame())
    assert pickle.loads(pickle.dumps(ratings)).checksum() == ratings.checksum() != ratings.T.checksum()
    assert ratings.by_item.order[:6].tolist() == [0, 4, 8, 12, 1, 13]
    sparse = Ratings.from_matrix(coo_array(([0, 3], ([0, 2], [1, 1])), shape=(4, 2)))
    assert (sparse.to_frame().to_numpy().tolist(), sparse.n_users) == ([[0, 1, 0], [2, 1, 3]], 4)


def test_merging_replaces_and_appends():
    old = five_movies()
    new = pd.DataFrame({"user": ["Alice", 7], "item": "Love at last", "rating": 1})
    merged = old.merged(as_ratings(new, old.scale))
    assert merged.users.labels.tolist() == [*old.users.labels, 7]
    assert merged.values.tolist() == [*old.values[1:], 1, 1]


@pytest.mark.parametrize("by", SPLITS)
def test_splits_share_out_the_ratings(by):
    ratings = simulate(100, 80)
    train, test = ratings.split(by=by)
    assert len(train) + len(test) == len(train.merged(test)) == len(ratings)
    if by == "rating":
        assert np.array_equal(
            test.values, ratings.values[np.random.default_rng(0).random(len(ratings)) < 0.2]
        )
    if by == "user":
        assert (train.users.codes(test.users.labels) < 0).all()
    if by == "time":
        assert all(
            past.times.max() < future.times.min() for past, future in [(train, test), *folds(ratings, 3, by)]
        )
    else:
        assert sum(len(held_out) for _, held_out in folds(ratings, 3, by)) == len(ratings)


def test_simulated_ratings_scatter_round_the_truth():
    ratings, truth = simulate(return_truth=True)
    line = np.polyfit(truth.expected(ratings.user_codes, ratings.item_codes), ratings.values, 1)
    assert line == pytest.approx([1, 0], abs=0.06)
    assert ratings.pattern().nnz == 20_000


def test_features():
    table = pd.DataFrame({"size": [1, 3, None], "genres": ["a|b", "a", "b"], "title": list("xyz")}, [1, 2, 9])
    ids = Ids.from_labels(["2", "1"])
    features = encode_features(table, ids)
    assert features.names == ["size", "size (missing)", "genres=a", "genres=b"]
    assert features.ids.texts.tolist() == ["2", "1", "9"]
    assert features.matrix[:, 3] == pytest.approx([-2 / 3, 1 / 3, 1 / 3])
    assert encode_features(table, ids, standardize=False).matrix[:, 0].tolist() == [3, 1, 2]
    by_column = encode_features(pl.from_pandas(table.reset_index(names="item_id")), ids)
    assert np.array_equal(by_column.matrix, features.matrix)
    with pytest.raises(InputError, match="match none"):
        encode_features(table, Ids.from_labels([5]))
    with pytest.raises(InputError, match="more than once"):
        encode_features(table.set_axis([1, 1, 2]), ids)


def test_an_outlier_leaves_the_other_values_apart():
    table = pd.DataFrame({"price": [*range(99), 1e12]})
    assert encode_features(table, Ids.from_labels(range(100))).matrix[:99].std() > 0.7


@pytest.mark.parametrize(
    ("levels", "liked"),
    [(range(1, 6), 4), (np.arange(1, 11) / 2, 4), ([0, 1], 1), (np.arange(1, 6) / 10, 0.4)],
)
def test_the_least_liked_rating_is_a_level(levels, liked):
    assert Scale.infer([], list(levels)).like_threshold == liked
    assert Scale(-10, 10, None).like_threshold == 5
