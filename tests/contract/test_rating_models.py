"""What every model of ratings promises, beyond what every recommender does."""

import pickle

import arviz as az
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import bayesrec as br
from tests.contract.models import FITTERS, KNOWN, PAIRS, fitted

PREDICT = ["user", "item", "expected", "sd", "lower", "upper"]
PREDICT += ["most_likely", "rating_sd", "rating_lower", "rating_upper"]
NEW = pd.DataFrame({"user": ["new"] * 3 + ["u9"] * 2, "item": [0, 1, 2, 0, 500], "rating": [5, 5, 4, 1, 5]})


@pytest.fixture(scope="module", params=FITTERS)
def fit(request):
    return fitted(request.param)


def draws_of(fit, pairs):
    return (
        fit.to_arviz(pairs, predictive=False).posterior["expected_rating"].to_numpy().reshape(-1, len(pairs))
    )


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


def test_no_pairs_give_empty_tables(fit):
    assert fit.predict(PAIRS[:0]).shape == (0, 12)
    assert fit.predict_proba(PAIRS[:0]).shape == (0, 5)


def test_lists_agree_with_predictions(fit):
    pairs = pd.DataFrame({"user": "u9", "item": range(25)})
    predicted, likes = fit.predict(pairs), fit.predict_proba(pairs)[[4, 5]].sum(axis=1)
    for by, values in predicted[["expected", "lower", "upper"]].assign(like=likes).items():
        listed = fit.recommend("u9", 2, by, include_rated=True)
        np.testing.assert_allclose(listed["score"], values.nlargest(2), atol=1e-6)


@pytest.mark.parametrize("updated", [False, True])
def test_a_loaded_fit_gives_identical_tables(fit, updated, tmp_path):
    fit = fit.update(NEW) if updated else fit
    fit.save(tmp_path / "fit.nc")
    for loaded in (br.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert_frame_equal(loaded.predict(PAIRS), fit.predict(PAIRS), check_exact=True)
        assert_frame_equal(loaded.update(NEW).predict(NEW), fit.update(NEW).predict(NEW), check_exact=True)
        assert_frame_equal(loaded.ratings.to_frame(), fit.ratings.to_frame())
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
    assert tree.constant_data["user"].to_numpy().tolist() == PAIRS["user"].tolist()
    checks = fit.to_arviz()
    assert set(np.unique(checks.posterior_predictive["rating"])) <= {1, 2, 3, 4, 5}
    assert (
        np.corrcoef(
            checks.posterior_predictive["rating"].mean(["chain", "draw"]), checks.observed_data["rating"]
        )[0, 1]
        > 0.2
    )
    assert fit.diagnose().loc["predictions", "ess_bulk"] > 10


def test_printing_shows_the_sizes(fit):
    assert "450 ratings by 41 users" in repr(fit)
    assert "450 ratings by 41 users" in fit._repr_html_()
