import numpy as np
import pandas as pd
import pytest

import bayesrec as br
from bayesrec.data.ratings import ratings_like
from bayesrec.evaluation.held_out import coded_pairs

FRAME = pd.DataFrame(
    {
        "user": [1, 1, 2, 2, 3],
        "item": list("ababa"),
        "rating": [1, 2, 3, 4, 5],
        "device": ["tv", "app", None, "tv", "app"],
        "hour": [1, 2, None, 4, 5],
        "w": [1, 2, 0.5, 1, 1],
        "random": [True, False, False, True, False],
    }
)
OPTIONS = {"context": ["device", "hour"], "weight": "w", "assigned": "random"}


@pytest.fixture(scope="module")
def ratings():
    return br.Ratings.from_frame(FRAME, **OPTIONS)


def test_extras_survive_files_and_rearranging(ratings, tmp_path):
    ratings.to_frame().to_csv(tmp_path / "r.csv", index=False)
    assert br.read_ratings(tmp_path / "r.csv", **OPTIONS).checksum() == ratings.checksum()
    assert ratings.T.T.checksum() == ratings.checksum() != br.Ratings.from_frame(FRAME).checksum()
    rejoined = ratings.take([0, 1]).merged(ratings.take(slice(1, None)))
    pd.testing.assert_frame_equal(rejoined.to_frame(), ratings.to_frame())


def test_new_rows_get_defaults_and_keep_old_codes(ratings):
    new = pd.DataFrame({"user": [4, 1], "item": "a", "rating": 2, "device": ["aaa", "tv"]})
    merged = ratings.merged(ratings_like(ratings, new))
    assert merged.context["device"].cat.codes.tolist() == [0, -1, 1, 0, 2, 1]
    assert np.isnan(merged.context["hour"][-2:]).all()
    assert (merged.weights[-2:].tolist(), merged.assigned[-2:].tolist()) == ([1, 1], [False, False])


def test_a_fit_saves_them_and_finds_them_by_name(ratings, tmp_path):
    br.MatrixFactorization(rank=1).fit(ratings, tune=2, draws=4, thin=1).save(tmp_path / "fit.nc")
    fit = br.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(fit.ratings.to_frame(), ratings.to_frame())
    asked = FRAME.iloc[[3, 2]].drop(columns="hour")
    for pairs in (fit.coded(fit.asked(asked)), coded_pairs(fit, ratings_like(ratings, asked))):
        assert pairs.context["device"].cat.codes.tolist() == [1, -1]
        assert pairs[1:].context["hour"].isna().to_dict() == {0: True}


@pytest.mark.parametrize("change", [{"w": 0}, {"w": None}, {"w": "x"}, {"random": 2}, {"hour": np.inf}])
def test_bad_cells_are_refused(change):
    with pytest.raises(br.InputError, match=f"row 0.*'{next(iter(change))}'"):
        br.Ratings.from_frame(FRAME.assign(**change), **OPTIONS)


def test_other_models_refuse_them(ratings):
    with pytest.raises(br.InputError, match="NaiveBayesCF can't use context="):
        br.NaiveBayesCF().fit(ratings)
    with pytest.raises(br.InputError, match="made without"):
        br.NaiveBayesCF().fit(FRAME).update(ratings)
